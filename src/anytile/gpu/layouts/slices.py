"""Finds the tiles that are read slice by slice, as an unrolled loop reads a TileLang fragment.

If each thread holds its part of every slice, then all those takes only pick registers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.gpu.linear_layout import Bits, Layout, axis_bits
from anytile.gpu.tiles.cuts import slice_starts

_MANY_SLICES = 8


class Slice(NamedTuple):
    names: Mapping[int, int]  # for each bit of the slice's index, that of the tile's
    picked: Bits  # the tile's other bits, which tell its slices apart

    def around(self, layout: Layout) -> Layout:
        """The layout in which the tile has its slices in `layout`."""
        inner = layout.renamed(self.names)
        return Layout.of((*inner.registers, *self.picked), inner.threads)


def many_slices(ops: Sequence[ir.Op]) -> dict[ir.Op, Slice]:
    takes = defaultdict[tuple[ir.Value, ir.Shape], list[ir.Op]](list)
    for op in ops:
        if (starts := slice_starts(op)) and not any(
            start % size for start, size in zip(starts, op.result.shape, strict=True)
        ):
            takes[op.operands[0], op.result.shape].append(op)
    return {
        op: _slice(x.shape, shape)
        for (x, shape), found in takes.items()
        if len(found) >= _MANY_SLICES and all(map(int.__le__, shape, x.shape))
        for op in found
    }


def _slice(whole: ir.Shape, part: ir.Shape) -> Slice:
    pairs = (zip(axis_bits(part, k), axis_bits(whole, k), strict=False) for k in range(len(part)))
    names = {own: bit for axis in pairs for own, bit in axis}
    bits = (bit for k in range(len(whole)) for bit in axis_bits(whole, k))
    return Slice(names, tuple([bit for bit in bits if bit not in names.values()]))
