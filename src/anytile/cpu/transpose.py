"""Transposes a buffer in square blocks, each by shuffles in registers."""

import math

from anytile import ir
from anytile.cpu.tiles import Broadcast, Buffer, Index, Point, each_index, fill, inner_axis

LEAST_SIDE = 4
_AVX512_WORDS = 16  # in a register; no other machine transposes so many


def transposed(rows: list[ir.Value]) -> list[ir.Value]:
    """Each round swaps one bit of the row's number with that bit of the lane's."""
    count, bit = len(rows), 1
    while bit < count:
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        high = [count + lane if lane & bit else lane + bit for lane in range(count)]
        for i in (i for i in range(count) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = ir.shuffle(a, b, low), ir.shuffle(a, b, high)
        bit *= 2
        if bit < count == _AVX512_WORDS and rows[0].dtype.size == 4:
            rows = [_opaque(x) for x in rows]
    return rows


def _opaque(x: ir.Value) -> ir.Value:
    """Or LLVM would search at length for a way to merge one round's shuffles with the next's."""
    return ir.emit("asm", [x], [x.type], text="", constraints="=v,0", volatile=False).result


def transpose(result: Buffer, tile: Broadcast, lanes: int) -> Buffer:
    shape, source_axis = tile.shape, inner_axis(tile.source.shape)
    across, along = inner_axis(shape), None if source_axis is None else tile.axes[source_axis]
    assert across is not None and along is not None
    side = math.gcd(lanes, shape[across], shape[along])
    if side < LEAST_SIDE:
        return fill(result, tile, lanes)

    def block(corner: Point) -> None:
        i, j = corner.at[along], corner.at[across]
        rows = [tile.lanes(Point(corner.at, along, side).moved(across, j + k)) for k in range(side)]
        for k, row in enumerate(transposed(rows)):
            result.put(corner.moved(along, i + k), row)

    def plane(index: Index) -> None:
        def band(j: ir.Value, _: object) -> None:
            corner = Point(index, across, side).moved(across, j)
            ir.for_(0, shape[along], side, (), lambda i, _: block(corner.moved(along, i)))

        ir.for_(0, shape[across], side, (), band)

    each_index(shape, [across, along], plane)
    return result
