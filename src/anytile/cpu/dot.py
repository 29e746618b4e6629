"""Lowers `dot` to a microkernel that holds a block of the result in registers."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from anytile import ir
from anytile.cpu.frame import Frame
from anytile.cpu.prefetch import Pacer, Prefetching
from anytile.cpu.products import Method
from anytile.cpu.tiles import ZERO, Buffer, Index, Point, Tile, converted, each_index, each_strip

Reader = Callable[[ir.Value], ir.Values]  # from a step to a panel's vectors of words

_MOST_ROWS = 8
_NARROW_VECTORS = 2  # a step of such a panel is so short that the loop's own work shows
_UNROLLED_STEPS = 4
_MOST_KEPT_BYTES = 1 << 18  # a larger operand would not stay in the cache, packed or not


class Right:
    """A right operand, read a word at a time, in panels of as many columns as a block has."""

    def __init__(self, frame: Frame, method: Method, tile: Tile) -> None:
        self.frame = frame
        self.method = method
        self.tile = converted(tile, method.right)
        self.rows, self.columns = len(tile.shape) - 2, len(tile.shape) - 1  # axes
        self.steps = tile.shape[-2] // method.pace
        self.lanes = frame.machine.vector_bytes // method.accumulator.size
        self.vectors = min(frame.registers // 8, -(-tile.shape[-1] // self.lanes))
        self.width = self.vectors * self.lanes
        self._kept: Buffer | None = None

    def keep_packed(self, until: int) -> None:
        """Packs every panel now, for a loop that multiplies by it again and again."""
        *batch, _, n = self.tile.shape
        shape = (*batch, -(-n // self.width), self.steps, self.width)
        if math.prod(shape) * self.method.word.size <= _MOST_KEPT_BYTES:
            self._kept = self.frame.buffer(self.method.word, shape, until)
            self.each_panel(self._keep)

    def _keep(self, vectors: Sequence[Point]) -> None:
        panel = self._kept_panel(vectors[0])

        def pack(step: ir.Value, _: ir.Values) -> None:
            self._pack(vectors, panel, step)

        ir.for_(0, self.steps, 1, (), pack)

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

    def readers(self, vectors: Sequence[Point], is_reread: bool) -> tuple[Reader | None, Reader]:
        """For a panel's first block, if it needs its own, and for the others.

        The first leaves them a dense copy, as the operand's own rows would evict each other.
        Its products hide the wait for those rows.
        """
        b, width = self.tile, sum(x.width for x in vectors)
        is_dense = isinstance(b, Buffer) and b.address is self.frame.arena and b.shape[-1] == width
        if self._kept:
            return None, partial(self._read, vectors, self._kept_panel(vectors[0]))
        if not is_reread or (is_dense and self.method.pace == 1):
            return None, lambda step: [self._words(x, step) for x in vectors]
        panel = self.frame.buffer(self.method.word, (self.steps, width))
        return partial(self._pack, vectors, panel), partial(self._read, vectors, panel)

    def _kept_panel(self, corner: Point) -> Buffer:
        assert self._kept
        *batch, _, column = corner.at
        offset = self._kept.offset_of((*batch, ir.quotient(column, self.width), ZERO, ZERO))
        return Buffer.dense(self._kept.dtype, self._kept.shape[-2:], self._kept.address + offset, 0)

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


class Product:
    """`result` may be a buffer that only `accumulator` reads, and only lane for lane."""

    def __init__(self, result: Buffer, a: Tile, b: Right, accumulator: Tile) -> None:
        self.frame, self.method = b.frame, b.method
        self.result = result
        spare = self.frame.registers - b.vectors - (1 if self.method.accumulates else 2)
        self.block_height = min(spare // b.vectors, _MOST_ROWS)
        self.blocks_in_panel = -(-result.shape[-2] // self.block_height)
        panels = -(-result.shape[-1] // b.width)
        self.pacer = Pacer([b.tile, a], b.steps, self.blocks_in_panel * panels)
        # An array's rows may all fall in one set of the cache, which narrow panels feel most.
        is_narrow = b.vectors <= _NARROW_VECTORS
        is_worth_a_copy = isinstance(a, Prefetching) and is_narrow and panels > 2
        self.a = self.frame.copy(a) if is_worth_a_copy else self.frame.as_buffer(a)
        # With a wider panel, unrolling makes LLVM spill.
        is_unrolled = is_narrow and not self.method.instruction and not b.steps % _UNROLLED_STEPS
        self.steps_at_once = _UNROLLED_STEPS if is_unrolled else 1
        self.b = b
        self.initial = converted(accumulator, self.method.accumulator)

    def build(self) -> None:
        height, block_height = self.result.shape[-2], self.block_height

        def panel(vectors: Sequence[Point]) -> None:
            pack, read = self.b.readers(vectors, height > block_height)
            # The odd rows need code of their own anyway, so they do the packing.
            odd = height % block_height or (block_height if pack else 0)
            if odd:
                self._block(vectors, pack or read, 1, ir.as_i64(height - odd), odd)
            whole_block = partial(self._block, vectors, read, self.steps_at_once)
            each_strip(height - odd, block_height, whole_block)

        self.b.each_panel(panel)

    def _add_product(self, x: ir.Value, y: ir.Value, accumulator: ir.Value) -> ir.Value:
        text, machine = self.method.instruction, self.frame.machine
        if not text:
            is_fused = x.dtype.is_float and machine.has_fma
            return ir.fma(x, y, accumulator) if is_fused else x * y + accumulator
        operands, constraints = [ir.broadcast(x, y.shape), y], "=v,v,v"
        if self.method.accumulates:
            operands, constraints = [*operands, accumulator], f"{constraints},0"
        types = [accumulator.type]
        op = ir.emit("asm", operands, types, text=text, constraints=constraints, volatile=False)
        return op.result if self.method.accumulates else op.result + accumulator

    def _block(
        self, vectors: Sequence[Point], read: Reader, at_once: int, first: ir.Value, count: int
    ) -> None:
        points = [x.moved(self.b.rows, first + i) for i in range(count) for x in vectors]
        word, panel = self.method.word, ir.quotient(vectors[0].at[-1], self.b.width)
        fetch = self.pacer.track(
            panel * self.blocks_in_panel + ir.quotient(first, self.block_height)
        )
        # Whole addresses, as LLVM would add the array's to each row's offset again in every step.
        starts = [x.moved(self.b.columns, ZERO).at for x in points[:: len(vectors)]]
        rows = [
            Buffer.dense(word, (self.b.steps,), self.a.address + self.a.offset_of(at), 0)
            for at in starts
        ]

        def advance(accumulators: ir.Values, step: ir.Value) -> ir.Values:
            fetch(step)
            ys = read(step)
            advanced: list[ir.Value] = []
            # Each element of a is read just before its use, so that few registers hold them.
            for row in rows:
                x = row.lanes(Point((step,)))
                advanced += [
                    self._add_product(x, *pair)
                    for pair in zip(ys, accumulators[len(advanced) :], strict=False)
                ]
            return advanced

        accumulators = ir.for_(
            0,
            self.b.steps,
            at_once,
            [self.initial.lanes(x) for x in points],
            lambda step, carried: reduce(advance, [step + i for i in range(at_once)], carried),
        )
        for point, accumulator in zip(points, accumulators, strict=True):
            self.result.put(point, ir.cast(accumulator, self.result.dtype))
