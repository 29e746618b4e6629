"""In: a long loop whose last tile is partial. Out: a loop over whole tiles, and then that tile.

The whole tiles need no masks, so their accesses are vectors whatever the length of the row.
"""

from anytile import ir, passes
from anytile.gpu.tiles.loops import constant_range

_LEAST_TRIPS = 8
_MOST_OPERATIONS = 256


def peel_tails(function: ir.Function) -> ir.Function:
    lasts = {op: x for op in function.body.walk() if (x := _partial_iteration(op)) is not None}

    class Peeling(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op not in lasts:
                return super().rewrite(op, operands)
            start, _, step, *initial = operands
            last = ir.constant(lasts[op], start.dtype)
            carried = super().rewrite(op, [start, last, step, *initial])
            return self.inline(op.regions[0], [last, *carried])

    if not lasts:
        return function
    return passes.remove_dead_code(passes.drop_settled_bounds(Peeling(function).run()))


def _partial_iteration(op: ir.Op) -> int | None:
    """Its index, for a small loop of accesses that has one."""
    indices = constant_range(*op.operands[:3]) if op.name == "for" else None
    if not indices or len(indices) < _LEAST_TRIPS or indices.step < 0:
        return None
    stop, names = op.operands[1], [x.name for x in op.nested()]
    assert isinstance(stop, ir.Constant)
    is_small = len(names) <= _MOST_OPERATIONS and {"for", "while", "dot"}.isdisjoint(names)
    return indices[-1] if is_small and 0 < stop.value - indices[-1] < indices.step else None
