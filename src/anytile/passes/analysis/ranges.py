"""Bounds on the elements of integer and boolean values, and so their signs."""

from collections.abc import Sequence

from anytile import ir
from anytile.passes.analysis.dataflow import Dataflow
from anytile.passes.analysis.divisibility import Divisibility
from anytile.passes.analysis.intervals import RULES, Interval, hull, interval_of


def _has_range(value: ir.Value) -> bool:
    return value.dtype.is_integer or value.dtype is ir.BOOL


def _picks_an_element(reduce: ir.Op) -> bool:
    (region,) = reduce.regions
    last = region.results[0].defined_by("min", "max", "and")
    if not last or len(reduce.results) > 1 or set(last.operands) != set(region.params):
        return False
    return last.name != "and" or reduce.result.dtype is ir.BOOL


class Ranges(Dataflow[Interval]):
    """A value is in it only if the operation that gives it cannot wrap."""

    meet = staticmethod(hull)

    def __init__(
        self, function: ir.Function, divisibility: Divisibility, sizes: Sequence[Interval] = ()
    ) -> None:
        self._divisibility = divisibility
        self._grid = sizes[:3] or [(1, ir.I32.highest)] * 3
        integers = [x for x in function.body.params if x.dtype.is_integer]
        for value, bounds in zip(integers, sizes[3:], strict=bool(sizes)):
            self[value] = bounds
        self.visit(function.body)

    def __missing__(self, value: ir.Value) -> Interval:
        if isinstance(value, ir.Constant):
            return value.value, value.value
        highest = value.dtype.highest
        return value.dtype.lowest, highest - highest % min(self._divisibility[value], highest + 1)

    def __setitem__(self, value: ir.Value, bounds: Interval | None) -> None:
        """Bounds that pass the ends of the type say nothing, as the value may have wrapped."""
        if bounds and value.dtype.lowest <= bounds[0] and bounds[1] <= value.dtype.highest:
            super().__setitem__(value, bounds)

    def is_non_negative(self, value: ir.Value) -> bool:
        return self[value][0] >= 0

    def transfer(self, op: ir.Op, result: ir.Value) -> Interval | None:
        if not (_has_range(result) and all(map(_has_range, op.operands))):
            return None
        if op.name in ("program_id", "num_programs"):
            low, high = self._grid[op.attrs["axis"]]
            return (0, max(high - 1, 0)) if op.name == "program_id" else (low, high)
        if op.name == "iota":
            return 0, result.count - 1
        if op.name == "and":
            low, high = self[op.operands[1]]
            if low >= 0 and high < self._divisibility[op.operands[0]]:
                return 0, 0
        if op.name == "reduce" and _picks_an_element(op):
            return self[op.operands[0]]
        return interval_of(op.name, [self[x] for x in op.operands], op.attrs.get("rounding"))

    def visit_control(self, op: ir.Op) -> None:
        """A loop is passed once, as a range could grow by one at each of a billion passes."""
        if op.name == "if":
            return super().visit_control(op)
        if op.name == "for":
            self.enter_for(op)
        for region in op.regions:
            self.visit(region)

    def enter_for(self, loop: ir.Op) -> None:
        """Also bounds each carried value that only grows, by something from outside."""
        (body,) = loop.regions
        start, stop, step = (self[x] for x in loop.operands[:3])
        indices = (start[0], max(start[0], stop[1] - 1)) if step[0] >= 0 else hull(start, stop)
        if (last := indices[1] - indices[1] % self._divisibility[body.params[0]]) >= indices[0]:
            indices = indices[0], last
        self[body.params[0]] = indices
        trips = (indices[1] - indices[0]) // max(step[0], -step[1], 1)
        for initial, param, result in zip(
            loop.operands[3:], body.params[1:], body.results, strict=True
        ):
            update = result.defined_by("add", "sub") if param.dtype.is_integer else None
            if update and update.operands[0] is param:
                total = RULES["mul"]((0, trips), self._ahead_of_visit(update.operands[1]))
                self[param] = RULES[update.name](self[initial], total)

    def _ahead_of_visit(self, value: ir.Value, depth: int = 4) -> Interval:
        """For a value in a loop's body, before the body is visited."""
        op = value.op
        if value not in self and op and depth and op.name in RULES:
            for x in filter(_has_range, op.operands):
                self._ahead_of_visit(x, depth - 1)
            self[value] = self.transfer(op, value)
        return self[value]
