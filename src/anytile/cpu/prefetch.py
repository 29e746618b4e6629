"""Fetches what a view will touch next, where the hardware's prefetcher would not.

That one rests while a program computes, cannot follow short rows, and is slow to start on each page
of a lone stream. On several plain streams it does better than we can, so we neither prefetch those
nor unroll a lone stream into several.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anytile import ir
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.routines import STREAM_LEAD
from anytile.cpu.rows import rows_walked
from anytile.cpu.tiles import Buffer, Memo, Point, Tile

_PAGE = 4096
_LEAD = 4096  # bytes that should be on their way, to cover the latency of memory
_LARGEST_TILE = 1 << 17  # the next would push this one out of the cache


@dataclass
class Prefetcher:
    """Fetches the tile that `view` will be next, which lies at `ahead`, at one plan position."""

    frame: Frame
    view: Buffer
    position: int
    ahead: ir.Value | None
    is_paced: bool = False  # by a `Pacer`, so reading a vector fetches nothing

    @property
    def is_due(self) -> bool:
        return self.ahead is not None and self.frame.position == self.position

    def __call__(self, point: Point) -> None:
        """For each vector of `view`."""
        if point.shape and self.ahead and self.is_due and not self.is_paced:
            for line in range(0, point.width * self.view.dtype.size, CACHE_LINE):
                ir.emit("prefetch", [self.ahead, self.view.offset_of(point.at) + line])


class Prefetching(Buffer):
    """An array where it lies.

    Left alone, LLVM reads a wide vector's lines from last to first, which hides the stream from the
    hardware. Volatile reads keep their order.
    """

    fetch: Prefetcher

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        half, last = point.width // 2, len(self.shape) - 1
        is_along = point.shape and point.axis == last
        if is_along and not point.width % 2 and half * self.dtype.size >= CACHE_LINE:
            halves = [point._replace(width=half).moved(last, point.at[last] + i) for i in (0, half)]
            first, second = (self._compute(x, memo) for x in halves)
            return ir.shuffle(first, second, range(point.width))
        self.fetch(point)
        if not is_along:
            return super()._compute(point, memo)
        return ir.read(
            self.address, self.offset_of(point.at), self.dtype, point.shape, volatile=True
        )


def lone_stream(function: ir.Function) -> ir.Op | None:
    """The kernel's only load from an argument, if a loop takes it along one row."""
    ops = list(function.body.walk())
    loads = [op for op in ops if op.name == "load" and not op.operands[0].defined_by("scratch")]
    if len(loads) != 1 or len(loads[0].result.shape) != 1:
        return None
    loops = [op for op in ops if op.name == "for" and loads[0] in op.regions[0].ops]
    return loads[0] if loops and loads[0] in rows_walked(function, loops[0]) else None


def prefetcher(
    frame: Frame, view: Buffer, position: int, is_busy: bool, is_lone_stream: bool = False
) -> Prefetcher:
    """`is_busy` says that memory would be idle at `position`."""
    size, row_bytes = math.prod(view.shape) * view.dtype.size, view.shape[-1] * view.dtype.size
    has_short_rows = len(view.shape) > 1 and row_bytes < _PAGE
    if is_lone_stream and not is_busy:
        lead = ir.as_i64(STREAM_LEAD)
    elif has_short_rows and size > _LARGEST_TILE:
        lead = view.strides[-2] * -(-_LEAD // row_bytes)
    elif has_short_rows or (is_busy and size <= 2 * _LARGEST_TILE):
        # It is taken to move as far as it did last time, in a loop or from program to program.
        word = frame.lasting_word()
        lead = (view.address - ir.read(frame.arena, word, ir.I64)) * -(-_LEAD // size)
        ir.write(frame.arena, word, view.address)
    else:
        return Prefetcher(frame, view, position, None)
    return Prefetcher(frame, view, position, view.address + lead)


class Pacer:
    """Spreads the fetching of a dot's next operands over its blocks, a line in each step.

    All at once, the lines would wait for each other while the multipliers stood idle. So a block
    takes one *track*: a column of lines, down as many rows as the block has steps.
    """

    def __init__(self, views: Sequence[Prefetching], steps: int, blocks: int) -> None:
        self.steps, self.tracks = steps, 0
        self.first_tracks: dict[Prefetching, int] = {}
        for x in views:
            tracks = _lines_in_row(x) * (x.shape[0] // steps)
            if not x.shape[0] % steps and self.tracks + tracks <= blocks:
                x.fetch.is_paced, self.first_tracks[x] = True, self.tracks
                self.tracks += tracks

    def track(self, block: ir.Value) -> Callable[[ir.Value], None]:
        """What that block calls in each step. Blocks that are left over repeat one line."""
        start = stride = ir.as_i64(0)
        for x, first in self.first_tracks.items():
            assert x.fetch.ahead
            number, pitch = ir.minimum(block, self.tracks - 1) - first, x.fetch.view.strides[0]
            band, line = (f(number, _lines_in_row(x)) for f in (ir.quotient, ir.remainder))
            own = x.fetch.ahead + band * self.steps * pitch + line * CACHE_LINE
            start, stride = (ir.select(number >= 0, *y) for y in ((own, start), (pitch, stride)))
        stride = ir.select(block < self.tracks, stride, 0)

        def fetch(step: ir.Value) -> None:
            if self.tracks:
                ir.emit("prefetch", [start, step * stride])

        return fetch


class RowPacer:
    """The same for a dot of few rows, which has fewer steps than its right operand has lines.

    Each step fetches a pair of those, in the order in which they lie.
    """

    def __init__(self, view: Prefetching, steps: int) -> None:
        self.view, self.steps, view.fetch.is_paced = view, steps, True

    def track(self, block: ir.Value) -> Callable[[ir.Value], None]:
        view, ahead = self.view.fetch.view, self.view.fetch.ahead
        assert ahead
        pairs = _lines_in_row(view) // 2
        first = ir.minimum(block * self.steps, max(view.shape[0] * pairs - self.steps, 0))

        def fetch(step: ir.Value) -> None:
            number = ir.cast(first + step, ir.U64)
            row, pair = (ir.as_i64(f(number, pairs)) for f in (ir.quotient, ir.remainder))
            offset = row * view.strides[0] + pair * (2 * CACHE_LINE)
            for line in (0, CACHE_LINE):
                ir.emit("prefetch", [ahead, offset + line])

        return fetch


def pacer_for(right: Tile, left: Tile, steps: int, blocks: int) -> Pacer | RowPacer:
    sources = [x for x in right.sources | left.sources if isinstance(x, Prefetching)]
    views = [x for x in sources if x.fetch.is_due and len(x.shape) == 2]
    for x in (x for x in views if x in right.sources and not _lines_in_row(x) % 2):
        if 1 < x.shape[0] * _lines_in_row(x) / (steps * blocks) <= 2:
            return RowPacer(x, steps)
    return Pacer(views, steps, blocks)


def _lines_in_row(view: Buffer) -> int:
    return -(-view.shape[-1] * view.dtype.size // CACHE_LINE)
