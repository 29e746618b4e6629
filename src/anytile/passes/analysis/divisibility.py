"""For each integer value, a power of two that divides all its elements. For memory, its address."""

from collections.abc import Callable, Sequence

from anytile import ir
from anytile.passes.analysis.dataflow import Dataflow
from anytile.passes.analysis.intervals import Interval

UNLIMITED = 1 << 62  # the divisibility of zero
_WIDEST_TILE = 1 << 9


def divisibility_of(number: int) -> int:
    return min(number & -number, UNLIMITED) or UNLIMITED


def alignment_of(bounds: Interval) -> int:
    """The divisibility of a launch's size, as far as it could matter to a tile."""
    return min(divisibility_of(bounds[0]), _WIDEST_TILE) if bounds[0] == bounds[1] else 1


def _second_constant(op: ir.Op) -> int:
    """The second operand if it is a constant, and otherwise a negative number."""
    return op.operands[1].value if isinstance(op.operands[1], ir.Constant) else -1


# Each is given the operation, and the divisibility of each operand.
_RULES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("add", "sub", "min", "max", "or", "xor", "rem"), lambda op, a, b: min(a, b)),
    **dict.fromkeys(("neg", "abs", "broadcast_in_dim", "reshape", "address"), lambda op, a: a),
    "mul": lambda op, a, b: a * b,
    "and": lambda op, a, b: max(a, b),
    "shl": lambda op, a, b: a << bits if 0 <= (bits := _second_constant(op)) < 64 else a,
    "shr": lambda op, a, b: max(a >> bits, 1) if 0 <= (bits := _second_constant(op)) < 64 else 1,
    "idiv": lambda op, a, b: max(a // b, 1) if _second_constant(op) == b else 1,
    "select": lambda op, condition, a, b: min(a, b),
    "cast": lambda op, a: 1 if op.attrs["saturate"] or op.result.dtype is ir.BOOL else a,
    "scratch": lambda op, at=16: at,
}


class Divisibility(Dataflow[int]):
    meet = staticmethod(min)

    def __init__(self, function: ir.Function, alignments: Sequence[int] = ()) -> None:
        """`alignments` are those of a launch's integer arguments."""
        self.update(
            zip(function.body.params, [x.divisor for x in function.parameters], strict=True)
        )
        integers = [x for x in function.body.params if x.dtype.is_integer]
        for value, alignment in zip(integers, alignments, strict=bool(alignments)):
            self[value] = max(self[value], alignment)
        self.visit(function.body)

    def __missing__(self, value: ir.Value) -> int:
        if isinstance(value, ir.Constant) and not value.dtype.is_float:
            return divisibility_of(value.value)
        return 1

    def transfer(self, op: ir.Op, result: ir.Value) -> int | None:
        if op.name not in _RULES or result.dtype.is_float:
            return None
        return min(_RULES[op.name](op, *[self[x] for x in op.operands]), UNLIMITED)

    def enter_for(self, loop: ir.Op) -> None:
        start, _, step = loop.operands[:3]
        self[loop.regions[0].params[0]] = min(self[start], self[step])
