"""How a value changes along one axis, and the rules for that under elementwise operations.

The axis may be a tile's, the grid's first, or the iterations of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.passes.analysis.divisibility import UNLIMITED, divisibility_of


class AxisInfo(NamedTuple):
    """The axis falls into groups of `contiguity` elements, which is a power of two.

    Each starts at a multiple of `divisibility`, and steps by `stride`, wrapping as its type does.
    Where a group is a single element, `stride` is what is likely, and good only for heuristics.
    """

    contiguity: int = 1
    stride: int | None = None
    divisibility: int = 1

    @property
    def constancy(self) -> int:
        """The length of the groups whose elements are equal."""
        return self.contiguity if self.stride == 0 else 1

    def split(self, length: int) -> AxisInfo:
        """The same, for groups no longer than `length`."""
        if length >= self.contiguity:
            return self
        between = divisibility_of(length * (self.stride or 0))
        return AxisInfo(length, self.stride, min(self.divisibility, between))

    def meet(self, other: AxisInfo) -> AxisInfo:
        if self.stride != other.stride:
            return AxisInfo(1, None, min(self.split(1).divisibility, other.split(1).divisibility))
        return _combined(self, other, self.stride)


UNKNOWN = AxisInfo()
CONSTANT = AxisInfo(UNLIMITED, 0)
COUNTING = AxisInfo(UNLIMITED, 1, UNLIMITED)


def _combined(a: AxisInfo, b: AxisInfo, stride: int | None) -> AxisInfo:
    length = min(a.contiguity, b.contiguity)
    return AxisInfo(length, stride, min(a.split(length).divisibility, b.split(length).divisibility))


def _sum(a: AxisInfo, b: AxisInfo, sign: int) -> AxisInfo:
    stride = None if a.stride is None or b.stride is None else a.stride + sign * b.stride
    return _combined(a, b, stride)


def _scaled(a: AxisInfo, factor: int) -> AxisInfo:
    stride = None if a.stride is None else a.stride * factor
    return AxisInfo(a.contiguity, stride, divisibility_of(a.divisibility * factor))


def _unwrapped(a: AxisInfo) -> AxisInfo:
    """Groups that cannot straddle the end of their type's range, as they are aligned."""
    if not a.stride:
        return a
    is_power_of_two = a.stride == divisibility_of(a.stride)
    return a.split(max(a.divisibility // a.stride, 1) if is_power_of_two else 1)


def _between_multiples(a: AxisInfo, b: AxisInfo, stride: int) -> AxisInfo | None:
    """If `a` counts up and `b` stands still, the groups in which `a` meets no new multiple of `b`.

    In these, `a < b` and the floor of `a / b` have a stride of 0, and what remains has one of 1.
    """
    if a.stride != 1 or b.stride != 0:
        return None
    length = min(_unwrapped(a).contiguity, b.contiguity, b.divisibility)
    return AxisInfo(length, stride, length if stride else 1)


def _by_power_of_two(a: AxisInfo, power: int, stride: int) -> AxisInfo | None:
    return _between_multiples(a, AxisInfo(UNLIMITED, 0, power), stride)


def _likely_after_division(op: ir.Op, a: AxisInfo, divisor: ir.Constant) -> AxisInfo | None:
    if a.stride is None or a.stride < 0 or divisor.dtype.is_float or divisor.value <= 0:
        return None
    return AxisInfo(1, a.stride // divisor.value if op.name == "idiv" else a.stride % divisor.value)


def _cast(op: ir.Op, a: AxisInfo) -> AxisInfo | None:
    source, to = op.operands[0].dtype, op.result.dtype
    if not (source.is_integer and to.is_integer) or op.attrs["saturate"]:
        return None
    return a if to.bits <= source.bits else _unwrapped(a)


_RULES: dict[str, Callable[..., AxisInfo | None]] = {
    "add": lambda op, a, b: _sum(a, b, 1),
    "sub": lambda op, a, b: _sum(a, b, -1),
    "lt": lambda op, a, b: _between_multiples(a, b, stride=0),
    "le": lambda op, a, b: _between_multiples(b, a, stride=0),
    "idiv": lambda op, a, b: _between_multiples(a, b, stride=0),
    "rem": lambda op, a, b: _between_multiples(a, b, stride=1),
    "select": lambda op, condition, a, b: a.meet(b).split(condition.constancy),
    "cast": _cast,
}
# For `a op n`, where `n` is a constant. Shifting right divides, and masking takes what remains.
_RULES_WITH_A_CONSTANT: dict[str, Callable[[AxisInfo, int], AxisInfo | None]] = {
    "mul": _scaled,
    "shl": lambda a, n: _scaled(a, 1 << n) if 0 <= n < 62 else None,
    "shr": lambda a, n: _by_power_of_two(a, 1 << n, stride=0) if 0 <= n < 62 else None,
    "and": lambda a, n: _by_power_of_two(a, divisibility_of(~n), stride=1) if n & 1 else None,
}


def elementwise(
    op: ir.Op, operands: Sequence[AxisInfo], is_non_negative: Callable[[ir.Value], bool]
) -> AxisInfo:
    """Along one axis, for the result of `op`."""
    strides = {x.stride for x in operands}
    if op.name != "select" and None in strides:
        return UNKNOWN
    constancy, last = min([x.constancy for x in operands]), op.operands[-1]
    if op.name != "select" and strides == {0}:
        return AxisInfo(constancy, 0)
    # A longer group than this could wrap in its type however well it is aligned.
    longest = 1 << last.dtype.bits - 1
    operands = [AxisInfo(x.contiguity, x.stride, min(x.divisibility, longest)) for x in operands]
    if last.dtype.is_float:
        info = None
    elif op.name in _RULES_WITH_A_CONSTANT and isinstance(last, ir.Constant):
        info = _RULES_WITH_A_CONSTANT[op.name](operands[0], last.value)
    else:
        info = _RULES[op.name](op, *operands) if op.name in _RULES else None
    if info is None and op.name in ("idiv", "rem") and isinstance(last, ir.Constant):
        info = _likely_after_division(op, operands[0], last)
    if info is None:
        return AxisInfo(constancy, 0) if constancy > 1 else UNKNOWN
    if op.name in ("idiv", "rem") and info.contiguity > 1 and last.dtype.is_signed:
        # If this is negative, the quotient changes just after each multiple, so within a group.
        deciding = last if op.attrs["rounding"] == "down" else op.operands[0]
        return info if is_non_negative(deciding) else info.split(1)
    return info
