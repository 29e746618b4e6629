"""An analysis: how often each value is an operand or is yielded, at any depth of a block."""

from collections import Counter

from anytile import ir


def use_counts(block: ir.Block) -> Counter[ir.Value]:
    ops = list(block.walk())
    counts = Counter(x for op in ops for x in op.operands)
    counts.update(
        x for region in (block, *(r for op in ops for r in op.regions)) for x in region.results
    )
    return counts
