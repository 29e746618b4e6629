"""The shadow of values that the original leaves undefined, or that come from unwritten memory."""

from collections.abc import Collection
from functools import partial

from anytile import ir
from anytile.check.shadows import Origin, Shadow, address_operands, aligns, merged, only
from anytile.passes.analysis.flow import Flow


def _may_be_wild(limit: str, undefined: Collection[ir.Value], x: ir.Value) -> bool:
    """Whether an undefined operand could take `x` anywhere on the side that `limit` would bound."""
    if x.dtype.is_integer and (x.dtype.bits <= 8 or (limit == "max" and not x.dtype.is_signed)):
        return False
    if x.dtype is ir.BOOL or x.defined_by(limit, "rem"):
        return False
    if op := x.defined_by("select"):  # as in `where(in_range, index, 0)`
        return op.operands[0] not in undefined
    return not (op := x.defined_by("and")) or aligns(op)


class Undefined(Shadow):
    """Zero times an undefined float is undefined, as that float may be a NaN.

    A load is `clamped` if what may be undefined in its address is kept within bounds. That does no
    harm, but what it reads is undefined too. `unwritten` are the accesses that may read memory
    which nothing has written.
    """

    def __init__(self, new: ir.Rewriter, flow: Flow, unwritten: Collection[ir.Op]) -> None:
        ops = list(new.function.body.walk())
        seeds = {x for op in ops if op.name == "undefined" or op in unwritten for x in op.results}
        loads = [op for op in ops if op.name == "load"]
        addresses = {op: address_operands(ir.Access.split(op.operands)[0]) for op in loads}
        while True:
            tracked = flow.downstream(seeds)
            sides = (partial(_may_be_wild, limit, tracked) for limit in ("min", "max"))
            wild = {x for side in sides for x in flow.downstream(seeds, side)}
            self.clamped = {
                op
                for op, xs in addresses.items()
                if not tracked.isdisjoint(xs) and wild.isdisjoint(xs)
            }
            if seeds.issuperset(more := [op.result for op in self.clamped]):
                break
            seeds.update(more)
        super().__init__(new, tracked)
        self._unwritten: dict[ir.Op, ir.Value] = {}

    def note_unwritten(self, op: ir.Op, lanes: ir.Value, array: str | None) -> None:
        """For an access that is about to be followed."""
        self._unwritten[op] = self._starting(lanes, Origin(op.location, "unwritten", array))

    @ir.rule("undefined")
    def _undefined(self, op: ir.Op) -> ir.Values:
        x, lanes = op.operands
        origin = Origin(op.location, op.attrs["cause"], op.attrs["label"])
        return [merged([self[x], self._starting(self.new[lanes], origin)])]

    def _elementwise(
        self, op: ir.Op, xs: ir.Values, shadows: ir.Values, result: ir.Value
    ) -> ir.Value:
        if op.name == "select":
            return merged([shadows[0], ir.select(xs[0], *shadows[1:])])
        shadow = merged(shadows)
        if op.name in ("and", "or", "mul") and not result.dtype.is_float:
            absorbing = -1 if op.name == "or" else 0
            for x, own in zip(xs, shadows, strict=True):
                shadow = only(ir.not_equal(x, absorbing) | ir.not_equal(own, 0), shadow)
        return shadow

    def _load(self, op: ir.Op) -> ir.Values:
        old = ir.Access.split(op.operands)[0]
        shadows = [*super()._load(op), self.of_liveness(old)]
        if op in self.clamped:
            live = ir.Access.split(self.new.operands(op))[0].live_lanes()
            shadows.append(only(live, self.of_address(old)))
        if op in self._unwritten:
            shadows.append(self._unwritten[op])
        return [merged(shadows)]

    @ir.rule("atomic")
    def _atomic(self, op: ir.Op) -> ir.Values:
        unwritten = [self._unwritten[op]] if op in self._unwritten else []
        return [merged([*self._any_other(op), *unwritten])]
