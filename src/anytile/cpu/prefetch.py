"""Fetches what a view will touch next, where the hardware's prefetcher would not.

That one rests while a program computes, and cannot follow short rows; on a plain stream it does
better than we can. An access is taken to move as far next time as it did last time, which
covers both loops and neighbouring programs.
"""

import math

from anytile import ir
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.tiles import Buffer, Memo, Point

_PAGE = 4096
_LEAD = 4096  # bytes that should be on their way, to cover the latency of memory
_LARGEST_TILE = 1 << 17  # the next would push this one out of the cache


class Prefetching(Buffer):
    """A buffer whose every vector, at one position of the plan, fetches its like in `ahead`."""

    def __init__(self, buffer: Buffer, ahead: Buffer, frame: Frame, position: int) -> None:
        super().__init__(buffer.dtype, buffer.shape, buffer.address, buffer.offset, buffer.strides)
        self.ahead = ahead
        self.frame = frame
        self.position = position

    def _fetch(self, point: Point) -> None:
        if point.shape and self.frame.position == self.position:
            offset = self.ahead.offset_of(point.at)
            for line in range(0, point.width * self.dtype.size, CACHE_LINE):
                ir.emit("prefetch", [self.ahead.address, offset + line])

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        self._fetch(point)
        return super()._compute(point, memo)

    def put(self, point: Point, value: ir.Value) -> None:
        self._fetch(point)
        super().put(point, value)


def prefetching(frame: Frame, buffer: Buffer, view: Buffer, position: int, is_busy: bool) -> Buffer:
    """`buffer` stands for `view`. `is_busy` says that memory would be idle at `position`."""
    row_bytes = view.shape[-1] * view.dtype.size
    size, has_short_rows = (
        math.prod(view.shape) * view.dtype.size,
        len(view.shape) > 1 and row_bytes < _PAGE,
    )
    if has_short_rows and size > _LARGEST_TILE:
        lead = view.strides[-2] * -(-_LEAD // row_bytes)
    elif has_short_rows or (is_busy and size <= 2 * _LARGEST_TILE):
        word = frame.lasting_word()
        lead = (view.address - ir.read(frame.arena, word, ir.I64)) * -(-_LEAD // size)
        ir.write(frame.arena, word, view.address)
    else:
        return buffer
    ahead = Buffer(view.dtype, view.shape, view.address + lead, 0, view.strides)
    return Prefetching(buffer, ahead, frame, position)
