"""In: programs whose loops grow or shrink along an axis of the grid. Out: the longest start first.

Blocks start in the order of their numbers, so in causal attention the last head's longest program
would run on alone. Here a few heads go together, few enough to share L2, and from long to short.
"""

from collections.abc import Callable
from typing import NamedTuple

from anytile import ir
from anytile.passes.analysis.dataflow import Dataflow
from anytile.passes.analysis.flow import Flow

_GROUP_PROGRAMS = 256  # about two waves
_MOST_PROGRAMS = 2.0**30

_RISES, _FALLS = 1, -1
Trend = frozenset[int]  # the ways in which a value may change from one program to the next


class Order(NamedTuple):
    axis: int
    is_reversed: bool


def may_reorder(function: ir.Function) -> bool:
    """Whether its programs provably never wait for one another, or tell when they run."""
    return not any(op.name in ("asm", "while") or _is_signal(op) for op in function.body.walk())


def order_of(function: ir.Function) -> Order | None:
    """None if no order is likely to be better."""
    for axis in range(3) if may_reorder(function) else ():
        # A loop with both ends moving, as over a window or a diagonal, keeps its length.
        lengths = (trend for trend in _lengths(function, axis) if len(trend) == 1)
        if len(clear := _sum(*lengths)) == 1:
            return Order(axis, is_reversed=_RISES in clear)
    return None


def window_axis(function: ir.Function) -> int | None:
    """The only uneven axis, if no loaded value says how long a program is, as in a window."""
    axes = uneven_axes(function)
    if len(axes) != 1:
        return None
    deciding = Flow(function).upstream(x for loop in _loops(function) for x in loop.operands[:2])
    return None if any(x.defined_by("load") for x in deciding) else axes[0]


def uneven_axes(function: ir.Function) -> list[int]:
    """Those along which programs may differ in length."""
    return [axis for axis in range(3) if any(_lengths(function, axis))]


def _loops(function: ir.Function) -> list[ir.Op]:
    """Those of dots."""
    loops = (op for op in function.body.walk() if op.name == "for")
    return [op for op in loops if any(x.name == "dot" for x in op.nested())]


def _lengths(function: ir.Function, axis: int) -> list[Trend]:
    ends = [op.operands[:2] for op in _loops(function)]
    trends = _Trends(function, axis) if ends else {}
    return [_sum(trends[stop], _negated(trends[start])) for start, stop in ends]


def _is_signal(op: ir.Op) -> bool:
    return ir.is_strong(op) and not (op.name == "atomic" and op.attrs["kind"] == "add")


def _sum(*trends: Trend) -> Trend:
    return frozenset().union(*trends)


def _negated(trend: Trend) -> Trend:
    return frozenset(-x for x in trend)


_RULES: dict[str, Callable[..., Trend]] = {
    **dict.fromkeys(("add", "mul", "max", "cast", "shl"), _sum),
    # `min(size, n - start)` only cuts short the last program.
    "min": lambda a, b: frozenset() if {a, b} == {frozenset(), frozenset([_FALLS])} else a | b,
    **dict.fromkeys(("sub", "idiv", "shr"), lambda a, b: _sum(a, _negated(b))),
    "neg": _negated,
    "select": lambda condition, a, b: _sum(a, b),
}


class _Trends(Dataflow[Trend]):
    """It takes factors to be positive. Any order is right, so a wrong guess costs only time."""

    meet = staticmethod(_sum)

    def __init__(self, function: ir.Function, axis: int) -> None:
        self._axis = axis
        self.visit(function.body)

    def __missing__(self, value: ir.Value) -> Trend:
        return frozenset()

    def transfer(self, op: ir.Op, result: ir.Value) -> Trend | None:
        if op.name == "program_id":
            return frozenset([_RISES]) if op.attrs["axis"] == self._axis else None
        trends = [self[x] for x in op.operands]
        if op.name == "mul" and isinstance(factor := op.operands[1], ir.Constant):
            return _negated(trends[0]) if factor.value < 0 else trends[0]
        if op.name == "cast" and op.operands[0].dtype is ir.BOOL:
            return None  # such as the 1 that rounds a quotient up
        if op.name in _RULES:
            return _RULES[op.name](*trends)
        return frozenset([_RISES, _FALLS]) if any(trends) else None


def reorder_programs(function: ir.Function, order: Order) -> ir.Function:
    class Reordering(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op is function.body.ops[0]:
                self.ids = _program_ids(order)
            if op.name == "program_id":
                return [self.ids[op.attrs["axis"]]]
            return super().rewrite(op, operands)

    return Reordering(function).run()


def _program_ids(order: Order) -> dict[int, ir.Value]:
    """Builds the program that this block runs. A *row* is the programs along `order.axis`."""
    blocks = [ir.cast(ir.program_id(axis), ir.U32) for axis in range(3)]
    sizes = [ir.cast(ir.num_programs(axis), ir.U32) for axis in range(3)]
    inner, outer = (axis for axis in range(3) if axis != order.axis)
    length, rows = sizes[order.axis], sizes[inner] * sizes[outer]
    number = blocks[0] + sizes[0] * (blocks[1] + sizes[1] * blocks[2])
    # The first group is the short one, as the last decides how evenly the SMs end.
    full = ir.quotient(length + (_GROUP_PROGRAMS - 1), length)
    missing = full - 1 - ir.remainder(rows - 1, full)
    end = (ir.quotient(number + missing * length, full * length) + 1) * full - missing
    height = ir.minimum(end, full)
    within = number - (end - height) * length
    step, row = ir.quotient(within, height), end - height + ir.remainder(within, height)
    ids = {
        order.axis: length - 1 - step if order.is_reversed else step,
        inner: ir.remainder(row, sizes[inner]),
        outer: ir.quotient(row, sizes[inner]),
    }
    x, y, z = (ir.cast(size, ir.F32) for size in sizes)
    fits = x * y * z < _MOST_PROGRAMS
    return {
        axis: ir.cast(ir.select(fits, new, blocks[axis]) & ir.I32.highest, ir.I32)
        for axis, new in ids.items()
    }
