"""Packs a dot's right operand into panels of words, each of which holds `pace` steps along K."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from anytile import ir
from anytile.cpu.frame import Frame
from anytile.cpu.products import AMX_ROWS, Method
from anytile.cpu.tiles import (
    ZERO,
    Broadcast,
    Buffer,
    Index,
    Point,
    Tile,
    converted,
    each_index,
    each_strip,
    inner_axis,
)
from anytile.cpu.transpose import LEAST_SIDE, transposed

Reader = Callable[[ir.Value], ir.Values]  # from a step to a panel's vectors of words

_MOST_KEPT_BYTES = 1 << 18  # a larger operand would not stay in the cache, packed or not


def _runs_along(tile: Tile, axis: int) -> bool:
    """Whether `tile` transposes one whose adjacent lanes lie along its `axis`."""
    if not isinstance(tile, Broadcast) or (inner := inner_axis(tile.source.shape)) is None:
        return False
    return tile.axes[inner] == axis and axis + 1 in tile.axes


class Right:
    """A right operand, read a word at a time, in panels of as many columns as a block has."""

    def __init__(self, frame: Frame, method: Method, tile: Tile) -> None:
        self.frame = frame
        self.method = method
        self.tile = converted(tile, method.right)
        self.rows, self.columns = len(tile.shape) - 2, len(tile.shape) - 1  # axes
        self.steps = tile.shape[-2] // method.pace
        lanes = frame.machine.vector_bytes // method.accumulator.size
        self.lanes, most = (AMX_ROWS, 2) if method.is_amx else (lanes, frame.registers // 8)
        self.vectors = min(most, -(-tile.shape[-1] // self.lanes))
        self.width = self.vectors * self.lanes
        self._side = math.gcd(lanes, self.lanes, self.steps, tile.shape[-1])
        self._is_transposed = _runs_along(tile, self.rows) and self._side >= LEAST_SIDE
        panels = -(-tile.shape[-1] // self.width)
        self.packed_shape = (*tile.shape[:-2], panels, self.steps, self.width)
        self._kept: Buffer | None = None  # room for every panel
        self._is_packed = False

    def keep_packed(self, until: int) -> None:
        """Packs every panel now, for a loop that multiplies by it again and again."""
        if math.prod(self.packed_shape) * self.method.word.size <= _MOST_KEPT_BYTES:
            self._kept = self.frame.buffer(self.method.word, self.packed_shape, until)
            self.pack_every_panel()

    def keep_at(self, address: ir.Value, is_packed: bool) -> None:
        self._kept = Buffer.dense(self.method.word, self.packed_shape, address, 0)
        self._is_packed = is_packed

    def pack_every_panel(self) -> None:
        self.each_panel(lambda vectors: self._fill(vectors, self._panel(vectors)))
        self._is_packed = True

    def each_panel(self, body: Callable[[Sequence[Point]], object]) -> None:
        """Calls `body` with the vectors of each panel's first row."""

        def panel(index: Index, column: ir.Value, width: int) -> None:
            corner = Point(index, self.columns)
            spans = [(column + j, min(self.lanes, width - j)) for j in range(0, width, self.lanes)]
            body([corner._replace(width=n).moved(self.columns, at) for at, n in spans])

        each_index(
            self.tile.shape,
            [self.rows, self.columns],
            lambda index: each_strip(self.tile.shape[-1], self.width, partial(panel, index)),
        )

    def packed(self, vectors: Sequence[Point]) -> Buffer:
        """The panel, with a row of words for each step."""
        panel = self._panel(vectors)
        return panel if self._is_packed else self._fill(vectors, panel)

    def readers(self, vectors: Sequence[Point], is_reread: bool) -> tuple[Reader | None, Reader]:
        """For a panel's first block, if it needs its own, and for the others.

        The first leaves them a dense copy, as the operand's own rows would evict each other.
        Its products hide the wait for those rows.
        """
        b, width = self.tile, sum(x.width for x in vectors)
        is_dense = isinstance(b, Buffer) and b.address is self.frame.arena and b.shape[-1] == width
        if self._is_packed or self._is_transposed:
            return None, partial(self._read, vectors, self.packed(vectors))
        if not self._kept and (not is_reread or (is_dense and self.method.pace == 1)):
            return None, lambda step: [self._words(x, step) for x in vectors]
        panel = self._panel(vectors)
        return partial(self._pack, vectors, panel), partial(self._read, vectors, panel)

    def _panel(self, vectors: Sequence[Point]) -> Buffer:
        if not self._kept:
            return self.frame.buffer(self.method.word, (self.steps, sum(x.width for x in vectors)))
        *batch, _, column = vectors[0].at
        offset = self._kept.offset_of((*batch, ir.quotient(column, self.width), ZERO, ZERO))
        return Buffer.dense(self._kept.dtype, self._kept.shape[-2:], self._kept.address + offset, 0)

    def _fill(self, vectors: Sequence[Point], panel: Buffer) -> Buffer:
        def pack(step: ir.Value, _: int) -> None:
            self._pack(vectors, panel, step)

        def band(column: ir.Value, side: int) -> None:
            each_strip(self.steps, side, partial(self._transpose, vectors[0], panel, column))

        if self._is_transposed:
            each_strip(sum(x.width for x in vectors), self._side, band)
        else:
            each_strip(self.steps, 1, pack)
        return panel

    def _transpose(
        self, corner: Point, panel: Buffer, column: ir.Value, step: ir.Value, side: int
    ) -> None:
        """A square of words. Those of a transposed operand are whole already."""
        pace, first = self.method.pace, corner.at[-1] + column
        along = Point(corner.at, self.rows, side * pace).moved(self.rows, step * pace)
        columns = [self.tile.lanes(along.moved(self.columns, first + j)) for j in range(side)]
        for i, row in enumerate(transposed([ir.reinterpret(x, panel.dtype) for x in columns])):
            panel.put(Point((step + i, column), 1, side), row)

    def _words(self, vector: Point, step: ir.Value) -> ir.Value:
        pace, bits = self.method.pace, self.method.right.bits
        rows = [self.tile.lanes(vector.moved(self.rows, step * pace + i)) for i in range(pace)]
        if pace == 1:
            return rows[0]
        parts = [ir.cast(ir.bitcast(x, ir.U8 if bits == 8 else ir.U16), ir.U32) for x in rows]
        return reduce(or_, [x << bits * i for i, x in enumerate(parts)])

    def _places(self, vectors: Sequence[Point], step: ir.Value) -> list[Point]:
        return [Point((step, ir.as_i64(i * self.lanes)), 1, x.width) for i, x in enumerate(vectors)]

    def _read(self, vectors: Sequence[Point], panel: Buffer, step: ir.Value) -> ir.Values:
        return [panel.lanes(x) for x in self._places(vectors, step)]

    def _pack(self, vectors: Sequence[Point], panel: Buffer, step: ir.Value) -> ir.Values:
        words = [self._words(x, step) for x in vectors]
        for place, word in zip(self._places(vectors, step), words, strict=True):
            panel.put(place, word)
        return words
