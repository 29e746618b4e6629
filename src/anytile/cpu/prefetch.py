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
_LEAD = 4096  # bytes that should be on their way, to cover the latency of memory
_LARGEST_TILE = 1 << 17  # the next would push this one out of the cache


class Prefetching(Buffer):
    fetch: Callable[[Point], None]

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        self.fetch(point)
        return super()._compute(point, memo)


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
