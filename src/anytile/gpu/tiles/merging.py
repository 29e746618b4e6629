"""In: a reduction of a reduction, as over a whole matrix. Out: one reduction over both axes.

A thread then combines all of its own elements before any crosses to another.
"""

from anytile import ir, passes
from anytile.gpu.tiles.strips import LARGEST_WHOLE_TILE


def merge_reductions(function: ir.Function) -> ir.Function:
    if not any(map(_continues, function.body.walk())):
        return function
    uses = passes.use_counts(function.body)

    class Merging(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if not (_continues(op) and uses[op.operands[0]] == 1):
                return super().rewrite(op, operands)
            inner = operands[0].defined_by("reduce")
            assert inner
            (x,), axis = inner.operands, op.attrs["axis"]
            shape = *x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]
            return super().rewrite(op, [ir.reshape(x, shape)])

    return passes.remove_dead_code(Merging(function).run())


def _continues(op: ir.Op) -> bool:
    """Whether it reduces the result of another by the same operation, along the axis beside."""
    inner = op.operands[0].defined_by("reduce") if op.name == "reduce" else None
    if not inner or ir.identity_of(op) is None or ir.identity_of(inner) is None:
        return False
    if inner.operands[0].count > LARGEST_WHOLE_TILE:
        return False  # once reshaped, it could not be cut into strips
    first, second = (x.regions[0].ops[0] for x in (inner, op))
    is_beside = inner.attrs["axis"] - op.attrs["axis"] in (0, 1)
    return is_beside and (first.name, first.attrs) == (second.name, second.attrs)
