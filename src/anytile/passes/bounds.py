"""In: integer comparisons and clamps. Out: none whose outcome is the same in every launch."""

from collections.abc import Sequence

from anytile import ir
from anytile.passes.analysis.index import IndexAnalysis


def drop_settled_bounds(function: ir.Function) -> ir.Function:
    ranges = IndexAnalysis(function).ranges

    class Settler(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
            if op.name in ("min", "max", "lt", "le", "eq") and op.operands[0].dtype.is_integer:
                low, high = ranges[op.result]
                if low == high:
                    return [ir.constant(low, *op.result.type)]
                for smaller, larger in ((0, 1), (1, 0)) if op.name in ("min", "max") else ():
                    if ranges[op.operands[smaller]][1] <= ranges[op.operands[larger]][0]:
                        return [operands[smaller if op.name == "min" else larger]]
            return super().rewrite(op, operands)

    return Settler(function).run()
