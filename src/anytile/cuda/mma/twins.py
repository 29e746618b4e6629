"""Finds the operands of dots that are one tile, perhaps transposed, and so can share a buffer."""

from collections.abc import Iterator, Mapping, Sequence

from anytile import ir
from anytile.gpu.block_ir import source_bits
from anytile.gpu.linear_layout import bits_below

Names = Mapping[int, int]
Twin = tuple[ir.Value, Names]  # a placed operand, and the other operand's bit for each of its own


def twins_in(block: ir.Block, outer: Sequence[ir.Op] = ()) -> Iterator[tuple[ir.Op, list[Twin]]]:
    """For each `to_dot_operand`, the earlier ones of the same tile that are in scope."""
    earlier = list(outer)
    for op in block.ops:
        for region in op.regions:
            yield from twins_in(region, earlier)
        if op.name == "to_dot_operand":
            tile, names = _origin(op)
            others = ((other.result, *_origin(other)) for other in earlier)
            yield (
                op,
                [(x, {own[b]: names[b] for b in names}) for x, its, own in others if its is tile],
            )
            earlier.append(op)


def _origin(placement: ir.Op) -> tuple[ir.Value, Names]:
    """The tile that the operand rearranges, and the operand's bit for each of that tile's."""
    (x,) = placement.operands
    names = {bit: bit for bit in bits_below(x.count)}
    while (op := x.defined_by("convert_layout", "broadcast_in_dim")) and op.operands[
        0
    ].count == x.count:
        if op.name == "broadcast_in_dim":
            names = {old: names[new] for new, old in source_bits(op).items()}
        (x,) = op.operands
    return x, names
