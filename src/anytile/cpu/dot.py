"""Lowers `dot` to a microkernel that holds a block of the result in registers."""

from collections.abc import Sequence
from functools import partial, reduce

from anytile import ir
from anytile.cpu.gathered_rows import GatheredRows
from anytile.cpu.packing import Reader, Right
from anytile.cpu.prefetch import Pacer, Prefetching
from anytile.cpu.tiles import ZERO, Buffer, Point, Tile, converted, each_strip

_MOST_ROWS = 8
_NARROW_VECTORS = 2  # a step of such a panel is so short that the loop's own work shows
_UNROLLED_STEPS = 4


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
        self.a = (
            a
            if isinstance(a, Buffer | GatheredRows) and not is_worth_a_copy
            else self.frame.copy(a)
        )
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
        rows = [Buffer.dense(word, (self.b.steps,), self.a.address_of(at), 0) for at in starts]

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
