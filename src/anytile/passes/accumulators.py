"""In: `x + dot(a, b, 0)`. Out: `dot(a, b, x)`, which needs no room for a second result."""

from collections import Counter
from collections.abc import Iterator, Sequence

from anytile import ir
from anytile.passes.analysis.uses import use_counts
from anytile.passes.dead_code import remove_dead_code


def fuse_accumulators(function: ir.Function) -> ir.Function:
    if not any(op.name == "dot" for op in function.body.walk()):
        return function
    sums = dict(sums_of_dots(function.body, use_counts(function.body)))

    class Fusing(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
            if op not in sums:
                return super().rewrite(op, operands)
            dot = sums[op]
            a, b, _ = self.operands(dot)
            return [ir.dot(a, b, operands[1 - op.operands.index(dot.result)], **dot.attrs)]

    return remove_dead_code(Fusing(function).run()) if sums else function


def sums_of_dots(block: ir.Block, uses: Counter[ir.Value]) -> Iterator[tuple[ir.Op, ir.Op]]:
    """A narrow sum rounds twice, and an fp8 dot may sum in few bits: both are left alone."""
    products = {}
    for op in block.ops:
        for region in op.regions:
            yield from sums_of_dots(region, uses)
        if op.name == "dot" and ir.equals(op.operands[2], 0) and uses[op.result] == 1:
            if not (op.operands[0].dtype.saturates and op.attrs["precision"] == "tf32"):
                products[op.result] = op
        elif op.name == "add" and op.result.dtype.size >= 4:
            yield from ((op, products[x]) for x in op.operands if x in products)
