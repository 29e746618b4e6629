"""Spares a matmul the last rows of its left operand, where those are all padding.

An expert's tokens, or a small batch, seldom fill a tile. The first dead row is still multiplied, as
zero times infinity is NaN, and its sums are then copied to the others.
"""

from anytile import ir
from anytile.cpu.tiles import ZERO, Buffer, Point, Tile, Uniform, each_strip


def rows_needed(mask: Tile, high: ir.Value) -> ir.Value:
    """Up to the first of the dead rows that end a tile. Each row is live or dead as a whole."""

    def look(row: ir.Value, live: ir.Values) -> ir.Values:
        return [ir.select(mask.lanes(Point((row, ZERO))), row + 1, live[0])]

    live = ir.maximum(ir.as_i64(high), 0)
    if not isinstance(mask, Uniform):
        (live,) = ir.for_(0, ir.minimum(live, mask.shape[0]), 1, [ZERO], look)
    return ir.minimum(live + 1, mask.shape[0])


def repeat_last_row(sums: Buffer, needed: ir.Value, width: int) -> None:
    def copy_row(row: ir.Value, _: object) -> None:
        def copy(column: ir.Value, count: int) -> None:
            lanes = sums.lanes(Point((needed - 1, column), 1, count))
            sums.put(Point((row, column), 1, count), lanes)

        each_strip(sums.shape[1], width, copy)

    ir.for_(needed, sums.shape[0], 1, (), copy_row)
