"""Lowers a loop's chain of dots as a batch-reduce GEMM, which keeps its sums in registers.

Each iteration has a slot of the arena, into which it packs its right operand. The slots outlast the
program, so the next one need not pack the same operands again. An iteration then only notes where
its left operand lies, and the products of many slots follow at once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

from anytile import ir, llvm
from anytile.cpu import job as jobs
from anytile.cpu.amx import Block
from anytile.cpu.dot import Product, block_height, multiply_block
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.matmul_loops import (
    MatmulLoop,
    matmul_loops,
    may_defer,
    neighbours_may_share,
    take_equally_long,
)
from anytile.cpu.packing import Right
from anytile.cpu.prefetch import Prefetching
from anytile.cpu.products import AMX_ROWS, Method, method_for
from anytile.cpu.tiles import ZERO, Broadcast, Buffer, Point, Tile, Uniform, each_strip, fill

_PACKED_BYTES = 1 << 19  # a quarter or a half of the second-level cache
_LEAST_SLOTS, _MOST_SLOTS = 4, 128
_LEAST_ROWS = 4 * AMX_ROWS  # with fewer, the operand is seldom any other program's
_USUAL_GROUP = 8  # of programs that share a right operand
# A slot's words: where its left operand lies, and where its latest right one did.
_LEFT, _LEFT_STRIDE, _RIGHT, _RIGHT_STRIDE, _STATE = map(ir.as_i64, range(5))
_REUSED, _NEW, _NOT_KEPT = map(ir.as_i64, range(3))  # the states of that one
_UNROLLED_STEPS = 4  # on Intel's cores, the loop's own instructions compete with the products
_PANEL_LEAD = 2048  # bytes; the panels come from the second-level cache


def _slots_for(dot: ir.Op, method: Method) -> int:
    a, b, _ = dot.operands
    return min(_PACKED_BYTES // (max(a.count, b.count) * method.right.size), _MOST_SLOTS)


def chained_dots(function: ir.Function, machine: llvm.Machine) -> list[ir.Op]:
    """Those that are lowered so. A processor without AVX-512 may have too small a cache."""

    def is_chained(it: MatmulLoop) -> bool:
        (a, _, sums), method = it.dot.operands, method_for(machine, *it.dot.operands)
        is_large = a.shape[0] >= _LEAST_ROWS and _slots_for(it.dot, method) >= _LEAST_SLOTS
        if not is_large or sums.dtype is not method.accumulator or not may_defer(function, it):
            return False
        if method.is_amx:
            return True
        is_plain = {op for op in it.loop.nested() if op.name == "dot"} <= {x.dot for x in loops}
        return machine.vector_bytes == 64 and is_plain and neighbours_may_share(function, it)

    loops = list(matmul_loops(function))
    return [it.dot for it in loops if is_chained(it)]


def programs_in_a_row(function: ir.Function, chained: Sequence[ir.Op]) -> int:
    """How many neighbours a thread should take, to reuse its slots."""
    return _USUAL_GROUP if chained and take_equally_long(function, chained) else 1


def batch_for(frame: Frame, dot: ir.Op) -> "BatchReduce":
    method = method_for(frame.machine, *dot.operands)
    return (_AmxBatch if method.is_amx else _VectorBatch)(frame, dot, method)


class BatchReduce(ABC):
    """It is made as a thread starts, so its room in the arena is no one else's."""

    def __init__(self, frame: Frame, dot: ir.Op, method: Method) -> None:
        a, b, _ = dot.operands
        self.frame, self.method, self.slots = frame, method, _slots_for(dot, method)
        self._shaped = Uniform(ir.constant(0, method.right), b.shape)  # for one that is packed
        self.table = frame.buffer(ir.I64, (self.slots + 1, 5), math.inf)
        self.next_slot = frame.buffer(ir.I64, (), math.inf)
        self.lefts = frame.buffer(a.dtype, (self.slots, *a.shape), math.inf)
        words = math.prod(Right(frame, method, self._shaped).packed_shape)
        self.rights = frame.buffer(method.word, (self.slots + 1, words), math.inf)
        fill(self.table, Uniform(ZERO, self.table.shape), frame.width)
        self.next_slot.put(Point(()), ZERO)

    @abstractmethod
    def add(
        self, sums: Buffer, a: Tile, b: Tile, needed: ir.Value | None, is_last: ir.Value
    ) -> None:
        """After the last iteration, the `needed` first rows of `sums` have every product."""

    def _word(self, slot: ir.Value, word: ir.Value) -> ir.Value:
        return self.table.lanes(Point((slot, word)))

    def _note(self, slot: ir.Value, first: ir.Value, address: ir.Value, stride: ir.Value) -> None:
        self.table.put(Point((slot, first)), address)
        self.table.put(Point((slot, first + 1)), stride)

    def _is_in_an_array(self, buffer: Buffer) -> ir.Value:
        """Rather than in the arena, where the next iteration will put something else."""
        size = ir.read(self.frame.job, jobs.ARENA_PITCH, ir.U64)
        return ir.cast(buffer.address - self.frame.arena, ir.U64) >= size

    def _note_left(self, slot: ir.Value, a: Tile) -> None:
        def copy() -> None:
            own = Buffer.dense(a.dtype, a.shape, self.lefts.address_of((slot, ZERO, ZERO)), 0)
            self._note(slot, _LEFT, fill(own, a, self.frame.width).address, own.strides[0])

        if not isinstance(a, Buffer):
            return copy()
        in_place = partial(self._note, slot, _LEFT, a.address_of((ZERO, ZERO)), a.strides[0])
        ir.if_(self._is_in_an_array(a), in_place, copy)

    def _left(self, slot: ir.Value) -> Buffer:
        strides = self._word(slot, _LEFT_STRIDE), ir.as_i64(self.method.left.size)
        return Buffer(self.method.left, self.lefts.shape[1:], self._word(slot, _LEFT), 0, strides)

    def _claim(self, slot: ir.Value, b: Tile) -> ir.Value:
        """Notes that the slot is for `b`, and gives whether it holds that already."""
        source = b.source if isinstance(b, Broadcast) else b
        assert isinstance(source, Buffer)
        address = ir.select(self._is_in_an_array(source), source.address, 0)
        is_held = ir.equal(self._word(slot, _RIGHT), address) & ir.not_equal(address, 0)
        is_held &= ir.equal(self._word(slot, _RIGHT_STRIDE), source.strides[0])
        self._note(slot, _RIGHT, address, source.strides[0])
        return is_held

    def _right(self, slot: ir.Value, b: Tile | None = None) -> Right:
        """The one in a slot, or `b`, which is yet to be packed there."""
        right = Right(self.frame, self.method, b or self._shaped)
        right.keep_at(self.rights.address_of((slot, ZERO)), is_packed=b is None)
        return right


class _AmxBatch(BatchReduce):
    """Moving sums to and from tile registers is so slow that every product waits for the rest."""

    def add(
        self, sums: Buffer, a: Tile, b: Tile, needed: ir.Value | None, is_last: ir.Value
    ) -> None:
        slot = self.next_slot.lanes(Point(()))
        self._note_left(slot, a)
        if isinstance(b, Prefetching):
            b.fetch.ahead = None  # only a transpose has enough work for a prefetch to hide behind
        ir.if_(~self._claim(slot, b), self._right(slot, b).pack_every_panel)
        is_due = is_last | ir.equal(slot + 1, self.slots)
        self.next_slot.put(Point(()), ir.select(is_due, 0, slot + 1))
        ir.if_(is_due, partial(self._multiply, sums, slot + 1, needed))

    def _multiply(self, sums: Buffer, count: ir.Value, needed: ir.Value | None) -> None:
        def multiply(vectors: Sequence[Point], first: ir.Value, height: int) -> None:
            block = Block(self.frame, self.method, vectors, first, height)

            def add(slot: ir.Value, _: object) -> None:
                block.multiply(self._left(slot), self._right(slot).packed(vectors))

            block.load(sums)
            ir.for_(0, count, 1, (), add)
            block.store(sums)

        def panel(vectors: Sequence[Point]) -> None:
            each_strip(sums.shape[0], 2 * AMX_ROWS, partial(multiply, vectors), needed)

        self._right(ZERO).each_panel(panel)


class _VectorBatch(BatchReduce):
    """An iteration that must pack multiplies at once, as its products hide the wait for memory.

    Those that were put off come first. So the order of the sums, and every bit of the result, is
    the same whichever programs a thread ran before.
    """

    def __init__(self, frame: Frame, dot: ir.Op, method: Method) -> None:
        super().__init__(frame, dot, method)
        self.first_pending = frame.buffer(ir.I64, (), math.inf)
        self.first_pending.put(Point(()), ZERO)

    def add(
        self, sums: Buffer, a: Tile, b: Tile, needed: ir.Value | None, is_last: ir.Value
    ) -> None:
        trip, first = (x.lanes(Point(())) for x in (self.next_slot, self.first_pending))
        is_held, slot = self._choose_slot(trip, b)
        ir.if_(is_held, partial(self._note_left, slot, a))
        stop = trip + ir.as_i64(is_held)
        is_due = (is_last | ~is_held) & (first < stop)
        ir.if_(is_due, partial(self._multiply, sums, first, stop, needed))
        ir.if_(~is_held, lambda: Product(sums, a, self._right(slot, b), sums, needed).build())
        self.next_slot.put(Point(()), ir.select(is_last, 0, trip + 1))
        first = ir.select(is_held, first, trip + 1)
        self.first_pending.put(Point(()), ir.select(is_last, 0, first))

    def _choose_slot(self, trip: ir.Value, b: Tile) -> tuple[ir.Value, ir.Value]:
        """Whether `b` is packed already, and where it is or should be.

        Filling slots in vain would flood the cache. So where the last operand came only once, or
        the loop is too long, a new one goes to the spare slot, and is kept only if it comes again.
        """
        spare = ir.as_i64(self.slots)
        slot = ir.minimum(trip, spare)
        is_same, state = self._claim(slot, b) & (trip < spare), self._word(slot, _STATE)
        is_kept = is_same | ir.equal(state, _REUSED)
        new_state = ir.select(is_same, _REUSED, ir.select(is_kept, _NEW, _NOT_KEPT))
        self.table.put(Point((slot, _STATE)), new_state)
        return is_same & ir.not_equal(state, _NOT_KEPT), ir.select(is_kept, slot, spare)

    def _multiply(
        self, sums: Buffer, start: ir.Value, stop: ir.Value, needed: ir.Value | None
    ) -> None:
        right = self._right(ZERO)
        height = block_height(right)

        def multiply(first: ir.Value, count: int, vectors: Sequence[Point]) -> None:
            points = [x.moved(0, first + i) for i in range(count) for x in vectors]
            at_once = math.gcd(right.steps, _UNROLLED_STEPS) if count == height else 1

            def add(slot: ir.Value, totals: ir.Values) -> ir.Values:
                a, b = self._left(slot), self._right(slot)
                starts = [a.address_of((first + i, ZERO)) for i in range(count)]
                _, read = b.readers(vectors, is_reread=True)
                fetch = partial(_fetch_ahead, b.packed(vectors))
                return multiply_block(starts, b, read, totals, at_once, fetch)

            totals = ir.for_(start, stop, 1, [sums.lanes(x) for x in points], add)
            for point, total in zip(points, totals, strict=True):
                sums.put(point, total)

        def block(first: ir.Value, count: int) -> None:
            right.each_panel(partial(multiply, first, count))

        each_strip(sums.shape[0], height, block, needed)


def _fetch_ahead(panel: Buffer, step: ir.Value) -> None:
    """Only every other line, which gains as much as all of them do."""
    for line in range(0, panel.shape[1] * panel.dtype.size, 2 * CACHE_LINE):
        offset = panel.offset_of((step, ZERO)) + (_PANEL_LEAD + line)
        ir.emit("prefetch", [panel.address, offset], imminent=True)
