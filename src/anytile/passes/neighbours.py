"""An analysis: which values differ between neighbouring programs or iterations, and by how much."""

from anytile import ir


class Neighbours:
    """Neighbours are programs along the grid's first axis, or given an `index`, its values."""

    def __init__(self, function: ir.Function, index: ir.Value | None = None) -> None:
        self.function = function
        # For each value that varies, its constant step from one neighbour to the next, if any.
        self.slopes: dict[ir.Value, int | None] = {index: 1} if index else {}
        self._is_by_program = index is None
        count = -1
        while count != len(self.slopes):
            count = len(self.slopes)
            for op in function.body.walk():
                self._visit(op)

    def varies(self, *values: ir.Value) -> bool:
        return any(x in self.slopes for x in values)

    def slope(self, value: ir.Value) -> int | None:
        return self.slopes.get(value, 0)

    def _visit(self, op: ir.Op) -> None:
        if op.name == "program_id" and op.attrs["axis"] == 0 and self._is_by_program:
            self.slopes[op.result] = 1
        elif op.name in ("for", "if"):
            for i in range(-len(op.results), 0):
                carried = [op.regions[0].params[i], op.operands[i]] if op.name == "for" else []
                if self.varies(*carried, *(region.results[i] for region in op.regions)):
                    self.slopes |= dict.fromkeys([op.results[i], *carried[:1]])
        elif op.name == "atomic" or self.varies(*op.operands):
            self.slopes |= dict.fromkeys(op.results, self._slope_of(op))

    def _slope_of(self, op: ir.Op) -> int | None:
        slopes = [slope for x in op.operands if (slope := self.slope(x)) is not None]
        if len(slopes) < len(op.operands) or not all(x.dtype.is_integer for x in op.results):
            return None
        if op.name == "mul" and isinstance(factor := op.operands[1], ir.Constant):
            return slopes[0] * factor.value
        if op.name in ("add", "sub", "cast"):
            return slopes[0] - slopes[1] if op.name == "sub" else sum(slopes)
        return None
