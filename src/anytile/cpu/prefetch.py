"""Fetches what a view will touch next, where the hardware's prefetcher would not.

That one rests while a program computes, and cannot follow short rows; on a plain stream it does
better than we can. An access is taken to move as far next time as it did last time, which
covers both loops and neighbouring programs.
"""

import math
from collections.abc import Callable

from anytile import ir
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.tiles import Buffer, Memo, Point

_PAGE = 4096
_READ_BYTES = 32  # two reads a line keep the hardware further ahead than one
_LEAD = 4096  # bytes that should be on their way, to cover the latency of memory
_LARGEST_TILE = 1 << 17  # the next would push this one out of the cache


class Prefetching(Buffer):
    """An array where it lies.

    Left alone, LLVM reads a wide vector's lines from last to first, which hides the stream from the
    hardware. Volatile reads keep their order.
    """

    fetch: Callable[[Point], None]

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        self.fetch(point)
        if point.axis != len(self.shape) - 1 or not point.shape:
            return super()._compute(point, memo)
        return self._forwards(self.offset_of(point.at), point.width)

    def _forwards(self, offset: ir.Value, width: int) -> ir.Value:
        half_bytes = width // 2 * self.dtype.size
        if width % 2 or half_bytes < _READ_BYTES:
            return ir.read(self.address, offset, self.dtype, (width,), volatile=True)
        first, second = (self._forwards(offset + i, width // 2) for i in (0, half_bytes))
        return ir.shuffle(first, second, range(width))


def prefetcher(frame: Frame, view: Buffer, position: int, is_busy: bool) -> Callable[[Point], None]:
    """What to call for each vector of `view`. It acts at one position of the plan.

    `is_busy` says that memory would be idle there.
    """
    size, row_bytes = math.prod(view.shape) * view.dtype.size, view.shape[-1] * view.dtype.size
    has_short_rows = len(view.shape) > 1 and row_bytes < _PAGE
    if has_short_rows and size > _LARGEST_TILE:
        lead = view.strides[-2] * -(-_LEAD // row_bytes)
    elif has_short_rows or (is_busy and size <= 2 * _LARGEST_TILE):
        word = frame.lasting_word()
        lead = (view.address - ir.read(frame.arena, word, ir.I64)) * -(-_LEAD // size)
        ir.write(frame.arena, word, view.address)
    else:
        return lambda point: None
    ahead = view.address + lead

    def fetch(point: Point) -> None:
        if point.shape and frame.position == position:
            for line in range(0, point.width * view.dtype.size, CACHE_LINE):
                ir.emit("prefetch", [ahead, view.offset_of(point.at) + line])

    return fetch
