"""Lowers `dot` to a microkernel that holds a block of the result in registers."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from anytile import ir
from anytile.cpu.gathered_rows import GatheredRows
from anytile.cpu.packing import Reader, Right
from anytile.cpu.prefetch import Prefetching, pacer_for
from anytile.cpu.tiles import ZERO, Buffer, Point, Tile, converted

_MOST_ROWS = 8
_NARROW_VECTORS = 2  # a step of such a panel is so short that the loop's own work shows
_UNROLLED_STEPS = 4


def block_height(b: Right) -> int:
    spare = b.frame.registers - b.vectors - (1 if b.method.accumulates else 2)
    return min(spare // b.vectors, _MOST_ROWS)


def _add_product(b: Right, x: ir.Value, y: ir.Value, accumulator: ir.Value) -> ir.Value:
    text, accumulates = b.method.instruction, b.method.accumulates
    if not text:
        is_fused = x.dtype.is_float and b.frame.machine.has_fma
        return ir.fma(x, y, accumulator) if is_fused else x * y + accumulator
    operands, constraints = [ir.broadcast(x, y.shape), y], "=v,v,v"
    if accumulates:
        operands, constraints = [*operands, accumulator], f"{constraints},0"
    types = [accumulator.type]
    op = ir.emit("asm", operands, types, text=text, constraints=constraints, volatile=False)
    return op.result if accumulates else op.result + accumulator


def multiply_block(
    starts: ir.Values,
    b: Right,
    read: Reader,
    accumulators: ir.Values,
    at_once: int,
    fetch: Callable[[ir.Value], None],
) -> ir.Values:
    """Adds the products of a panel, which `read` gives, and the rows that lie at `starts`.

    Those are whole addresses, as LLVM would add the array's to each row's offset in every step.
    """
    rows = [Buffer.dense(b.method.word, (b.steps,), start, 0) for start in starts]

    def advance(accumulators: ir.Values, step: ir.Value) -> ir.Values:
        fetch(step)
        ys = read(step)
        advanced: list[ir.Value] = []
        # Each element of a is read just before its use, so that few registers hold them.
        for row in rows:
            x = row.lanes(Point((step,)))
            advanced += [
                _add_product(b, x, *pair)
                for pair in zip(ys, accumulators[len(advanced) :], strict=False)
            ]
        return advanced

    def steps(first: ir.Value, carried: ir.Values) -> ir.Values:
        return reduce(advance, [first + i for i in range(at_once)], carried)

    return ir.for_(0, b.steps, at_once, accumulators, steps)


class Product:
    """`result` may be a buffer that only `accumulator` reads, and only lane for lane.

    The rows from `needed` on may be left out.
    """

    def __init__(
        self, result: Buffer, a: Tile, b: Right, accumulator: Tile, needed: ir.Value | None
    ) -> None:
        self.result, self.needed, self.height = result, needed, block_height(b)
        blocks = -(-result.shape[-2] // self.height)
        self.panels = -(-result.shape[-1] // b.width)
        self.pacer = pacer_for(b.tile, a, b.steps, blocks * self.panels)
        # An array's rows may all fall in one set of the cache, which narrow panels feel most.
        is_narrow = b.vectors <= _NARROW_VECTORS
        is_worth_a_copy = isinstance(a, Prefetching) and is_narrow and self.panels > 2
        self.a = (
            a if isinstance(a, Buffer | GatheredRows) and not is_worth_a_copy else b.frame.copy(a)
        )
        # With a wider panel, unrolling makes LLVM spill.
        is_unrolled = is_narrow and not b.method.instruction and not b.steps % _UNROLLED_STEPS
        self.steps_at_once = _UNROLLED_STEPS if is_unrolled else 1
        self.b = b
        self.initial = converted(accumulator, b.method.accumulator)

    def build(self) -> None:
        height = self.result.shape[-2]

        def panel(vectors: Sequence[Point]) -> None:
            pack, read = self.b.readers(vectors, height > self.height)
            # The odd rows need code of their own anyway, so they do the packing.
            odd = height % self.height or (self.height if pack else 0)
            if odd:
                self._block(vectors, pack or read, 1, ZERO, odd)
            whole = partial(self._block, vectors, read, self.steps_at_once)
            stop = self.needed or height
            if odd < height:
                ir.for_(odd, stop, self.height, (), lambda first, _: whole(first, self.height))

        self.b.each_panel(panel)

    def _block(
        self, vectors: Sequence[Point], read: Reader, at_once: int, first: ir.Value, count: int
    ) -> None:
        points = [x.moved(self.b.rows, first + i) for i in range(count) for x in vectors]
        block = ir.quotient(first + (self.height - 1), self.height)
        fetch = self.pacer.track(block * self.panels + ir.quotient(vectors[0].at[-1], self.b.width))
        starts = [
            self.a.address_of(x.moved(self.b.columns, ZERO).at) for x in points[:: len(vectors)]
        ]
        initial = [self.initial.lanes(x) for x in points]
        sums = multiply_block(starts, self.b, read, initial, at_once, fetch)
        for point, each in zip(points, sums, strict=True):
            self.result.put(point, ir.cast(each, self.result.dtype))
