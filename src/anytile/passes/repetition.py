"""In: loops and branches that carry a tile which only repeats a smaller one. Out: they carry that.

Welford's count of elements is such a tile. Its arithmetic is then done before the broadcast.
"""

from anytile import ir
from anytile.passes.analysis.dataflow import Dataflow
from anytile.passes.dead_code import remove_dead_code


def compact_carried(function: ir.Function) -> ir.Function:
    carried = [x for op in function.body.walk() if op.name in ("for", "if") for x in op.results]
    if any(x.count > 1 for x in carried):
        varying = _VaryingAxes()
        varying.visit(function.body)
        if smaller := {x: sorted(varying[x]) for x in carried if varying[x] < ir.varying_axes(x)}:
            return remove_dead_code(_Compacting(function, smaller).run())
    return function


class _VaryingAxes(Dataflow[set[int]]):
    def __missing__(self, value: ir.Value) -> set[int]:
        return ir.varying_axes(value)

    def meet(self, a: set[int], b: set[int]) -> set[int]:
        return a | b

    def transfer(self, op: ir.Op, result: ir.Value) -> set[int] | None:
        if op.name == "broadcast_in_dim":
            return {op.attrs["axes"][axis] for axis in self[op.operands[0]]}
        return set().union(*(self[x] for x in op.operands)) if op.name in ir.ELEMENTWISE else None

    def visit_control(self, op: ir.Op) -> None:
        if op.name != "while":
            return super().visit_control(op)
        for region in op.regions:
            self.visit(region)


class _Compacting(ir.Rewriter):
    def __init__(self, function: ir.Function, smaller: dict[ir.Value, list[int]]) -> None:
        super().__init__(function)
        self.smaller = smaller

    def _compact(self, op: ir.Op, values: ir.Values) -> ir.Values:
        pairs = zip(values, map(self.smaller.get, op.results), strict=True)
        return [x if axes is None else ir.compact(x, axes) for x, axes in pairs]

    def _expand(self, op: ir.Op, values: ir.Values) -> ir.Values:
        return [
            ir.broadcast_in_dim(x, old.shape, self.smaller[old]) if old in self.smaller else x
            for x, old in zip(values, op.results, strict=True)
        ]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if self.smaller.keys().isdisjoint(op.results):
            return super().rewrite(op, operands)

        def side(region: ir.Block, *arguments: ir.Value) -> ir.Values:
            return self._compact(op, self.inline(region, arguments))

        first, last = op.regions[0], op.regions[-1]
        if op.name == "if":
            return self._expand(op, ir.if_(operands[0], lambda: side(first), lambda: side(last)))
        (start, stop, step), initial = operands[:3], self._compact(op, operands[3:])
        final = ir.for_(
            start, stop, step, initial, lambda i, x: side(first, i, *self._expand(op, x))
        )
        return self._expand(op, final)
