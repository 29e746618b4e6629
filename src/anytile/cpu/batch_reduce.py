"""Lowers a loop's chain of AMX dots as a batch-reduce GEMM, which keeps its sums in registers.

An iteration only notes where its left operand lies, and packs the right one into a slot of the
arena. The products follow the loop, or its last slot. The slots outlast the program, so the next
one need not pack the same operands again.
"""

import math
from collections.abc import Sequence
from functools import partial

from anytile import ir, llvm, passes
from anytile.cpu import job as jobs
from anytile.cpu.accesses import is_view
from anytile.cpu.amx import Block
from anytile.cpu.frame import Frame
from anytile.cpu.packing import Right
from anytile.cpu.plan import is_never_written
from anytile.cpu.prefetch import Prefetching
from anytile.cpu.products import AMX_ROWS, method_for
from anytile.cpu.tiles import ZERO, Broadcast, Buffer, Point, Tile, Uniform, each_strip, fill
from anytile.passes.analysis.flow import Flow

_PACKED_BYTES = 1 << 19  # a quarter of the second-level cache
_LEAST_SLOTS, _MOST_SLOTS = 4, 128
_LEAST_ROWS = 4 * AMX_ROWS  # with fewer, the operand is seldom any other program's
_USUAL_GROUP = 8  # of programs that share a right operand
# A slot's words: where its left operand lies, and where the right one that it holds did.
_LEFT, _LEFT_STRIDE, _RIGHT, _RIGHT_STRIDE = map(ir.as_i64, range(4))


def _slots_for(dot: ir.Op) -> int:
    return min(*(_PACKED_BYTES // (x.count * x.dtype.size) for x in dot.operands[:2]), _MOST_SLOTS)


def chained_dots(function: ir.Function, machine: llvm.Machine) -> list[ir.Op]:
    """The dots whose accumulator only they change and read, in a loop that writes nothing."""
    bodies = [op.regions[0] for op in function.body.walk() if op.name == "for"]
    dots = [(op, body) for body in bodies for op in body.ops if op.name == "dot"]
    dots = [x for x in dots if method_for(machine, *x[0].operands).is_amx]
    uses = passes.use_counts(function.body) if dots else {}

    def is_chained(dot: ir.Op, body: ir.Block) -> bool:
        a, b, sums = dot.operands
        transpose = b.defined_by("broadcast_in_dim")
        load = (transpose.operands[0] if transpose else b).defined_by("load")
        return (
            (sums, dot.result) in zip(body.params[1:], body.results, strict=True)
            and uses[sums] == uses[dot.result] == 1
            and sums.dtype in (ir.F32, ir.I32)
            and len(sums.shape) == 2
            and a.shape[0] >= _LEAST_ROWS
            and _slots_for(dot) >= _LEAST_SLOTS
            and load is not None
            and load in body.ops
            and load.result.count == b.count
            and is_view(load)
            and is_never_written(function, load)
            and not any(op.name == "while" or _writes(op) for op in body.walk())
        )

    return [dot for dot, body in dots if is_chained(dot, body)]


def programs_in_a_row(function: ir.Function, chained: Sequence[ir.Op]) -> int:
    """How many neighbours a thread should take, to reuse its slots, if they take equally long."""
    loops = [op for op in function.body.ops if op.name == "for"]
    if not chained or not set(chained) <= {op for loop in loops for op in loop.regions[0].ops}:
        return 1
    deciding = Flow(function).upstream(x for loop in loops for x in loop.operands[:3])
    return 1 if any(x.defined_by("program_id", "load") for x in deciding) else _USUAL_GROUP


def _writes(op: ir.Op) -> bool:
    return ir.acts(op) and not (op.name == "store" and ir.is_scratch(op.operands[0]))


class BatchReduce:
    """It is made as a thread starts, so its room in the arena is no one else's."""

    def __init__(self, frame: Frame, dot: ir.Op) -> None:
        a, b, _ = dot.operands
        self.frame, self.method = frame, method_for(frame.machine, *dot.operands)
        self.slots, self.shape = _slots_for(dot), b.shape
        self.table = frame.buffer(ir.I64, (self.slots, 4), math.inf)
        self.count = frame.buffer(ir.I64, (), math.inf)
        self.lefts = frame.buffer(a.dtype, (self.slots, *a.shape), math.inf)
        padded = b.shape[0], -(-b.shape[1] // (2 * AMX_ROWS)) * 2 * AMX_ROWS
        self.rights = frame.buffer(b.dtype, (self.slots, *padded), math.inf)
        fill(self.table, Uniform(ZERO, self.table.shape), frame.width)
        self.count.put(Point(()), ZERO)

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

    def _packed(self, slot: ir.Value, b: Tile) -> Right:
        right = Right(self.frame, self.method, b)
        right.keep_at(self.rights.address_of((slot, ZERO, ZERO)))
        return right

    def add(self, sums: Buffer, a: Tile, b: Tile) -> None:
        slot, source = self.count.lanes(Point(())), b.source if isinstance(b, Broadcast) else b
        assert isinstance(source, Buffer)
        self._note_left(slot, a)
        if isinstance(source, Prefetching):
            source.fetch.ahead = None  # there are no products yet for a prefetch to hide behind
        place = ir.select(self._is_in_an_array(source), source.address, 0), source.strides[0]
        is_same = ir.equal(self._word(slot, _RIGHT), place[0])
        is_same &= ir.equal(self._word(slot, _RIGHT_STRIDE), place[1]) & ir.not_equal(place[0], 0)
        ir.if_(~is_same, self._packed(slot, b).pack_every_panel)
        self._note(slot, _RIGHT, *place)
        self.count.put(Point(()), slot + 1)
        ir.if_(ir.equal(slot + 1, self.slots), partial(self.finish, sums))

    def finish(self, sums: Buffer) -> None:
        """Adds the products that are noted to `sums`."""
        count, left = self.count.lanes(Point(())), self.method.left
        shaped = Uniform(ir.constant(0, self.method.right), self.shape)  # it is packed already

        def multiply(vectors: Sequence[Point], first: ir.Value, height: int) -> None:
            block = Block(self.frame, self.method, vectors, first, height)

            def add(slot: ir.Value, _: object) -> None:
                strides = self._word(slot, _LEFT_STRIDE), ir.as_i64(left.size)
                a = Buffer(left, self.lefts.shape[1:], self._word(slot, _LEFT), 0, strides)
                block.multiply(a, self._packed(slot, shaped).packed(vectors))

            block.load(sums)
            ir.for_(0, count, 1, (), add)
            block.store(sums)

        right, rows = self._packed(ZERO, shaped), partial(each_strip, sums.shape[0], 2 * AMX_ROWS)
        right.each_panel(lambda vectors: rows(partial(multiply, vectors)))
        self.count.put(Point(()), ZERO)
