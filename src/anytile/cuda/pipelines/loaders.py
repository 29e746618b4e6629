"""The two ways to keep a loop's rings filled: copies by every thread, and the tensor copy engine.

A *turn* counts iterations modulo twice the number of slots, so it names a slot and tells its
successive uses apart.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from anytile import ir
from anytile.gpu import words
from anytile.gpu.coalescing import Footprint
from anytile.gpu.layouts.linear import log2
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import VECTOR_BYTES
from anytile.ir.threads import WARP, TensorMap

Values = Sequence[ir.Value]

_BOX_ROWS = range(8, 257)
_LEAST_BOX_BYTES = 32
_LARGEST_STRIDE_FACTOR = 1 << 8  # times an argument of 32 bits, it stays within a map's 40
_GATE_BYTES = 8


class Source(NamedTuple):
    """How a load gets into its ring."""

    axis: int  # the contiguous one
    tensor_map: TensorMap | None


class CopyFeed:
    """Threads copy their own pieces, and a barrier at the top of each iteration shares them."""

    def __init__(
        self,
        mapping: ThreadMapping,
        sources: Mapping[ir.Op, Source],
        ahead: int,
        slots: int,
        fences: bool,
    ) -> None:
        self.mapping, self.sources, self.ahead, self.slots = mapping, sources, ahead, slots
        self.fences = fences
        self.rings = {
            op: ir.emit(
                "ring", (), [(ir.U32, ())], tile=op.result.type, axis=x.axis, slots=slots
            ).result
            for op, x in sources.items()
        }

    def later(self, turn: ir.Value, distance: int) -> ir.Value:
        return _modulo(turn + distance % (2 * self.slots), 2 * self.slots)

    def slot(self, turn: ir.Value) -> ir.Value:
        return _modulo(turn, self.slots)

    def tile(self, load: ir.Op, operands: Values, turn: ir.Value) -> ir.Value:
        """Stands for the load, once its turn has been waited for."""
        return self.held(load, turn)

    def held(self, load: ir.Op, turn: ir.Value) -> ir.Value:
        """The same tile again, until its turn is freed."""
        return ir.emit("ring_tile", [self.rings[load], self.slot(turn)], [load.result.type]).result

    def copy(self, loads: Mapping[ir.Op, Values], turn: ir.Value) -> None:
        """Starts the copies for a turn, given the operands that each load has in it."""
        for load, operands in loads.items():
            ir.set_location(load.location)
            ir.emit("copy_to_ring", [*operands, self.rings[load], self.slot(turn)], **load.attrs)

    def commit(self) -> None:
        """Comes after `copy`, also in the iterations that have nothing left to copy."""
        ir.emit("commit_copies")

    def wait(self, turn: ir.Value) -> None:
        ir.emit("wait_copies", pending=self.ahead - 1)
        if self.fences:
            ir.emit("proxy_fence")
        ir.emit("synchronize", among=self.mapping.reach)

    def free(self, turn: ir.Value, exists: ir.Value, is_awaited: bool) -> None:
        """This thread is done with a turn. `is_awaited` if a copy comes before the next `wait`."""
        if is_awaited:
            ir.emit("synchronize", among=self.mapping.reach)

    def close(self) -> None:
        ir.emit("release_rings", list(self.rings.values()))


class BoxFeed(CopyFeed):
    """One thread has whole boxes copied, and warps meet only at each slot's two gates.

    A tensor map here spans all of memory, and knows nothing of an array but the stride of its
    rows. Its base is null, so no box may leave the map's bounds: the engine faults on one that is
    wholly outside them. A tile that is cut short is copied and waited for as in `CopyFeed`.
    """

    def __init__(
        self,
        mapping: ThreadMapping,
        sources: Mapping[ir.Op, Source],
        ahead: int,
        slots: int,
        fences: bool,
    ) -> None:
        super().__init__(mapping, sources, ahead, slots, fences)
        self.may_be_short = False
        self.gates = mapping.allocate(2 * slots * _GATE_BYTES)
        # After a shuffle, the assembler knows that a warp agrees, and keeps the copies short.
        (warp,) = words.shuffle([mapping.local_id() >> log2(WARP)], ir.constant(0, ir.U32))
        self.is_first_warp = ir.equal(warp, 0)

        def open_gates() -> None:
            for gate in range(2 * slots):
                count = 1 if gate < slots else mapping.threads // WARP
                ir.emit("gate_open", [self.gates + gate * _GATE_BYTES], arrivals=count)

        ir.emit("phase", [self.gates], writes=True)
        self._by_one_thread(open_gates)
        ir.emit("proxy_fence")
        ir.emit("synchronize", among=mapping.reach, with_producer="opening")

    def _by_one_thread(self, build: Callable[[], None]) -> None:
        ir.if_(ir.emit("elect", [self.is_first_warp], [(ir.BOOL, ())]).result, build)

    def _filled(self, turn: ir.Value) -> ir.Value:
        return self.gates + self.slot(turn) * _GATE_BYTES

    def _freed(self, turn: ir.Value) -> ir.Value:
        return self._filled(turn) + self.slots * _GATE_BYTES

    def tile(self, load: ir.Op, operands: Values, turn: ir.Value) -> ir.Value:
        ir.if_(~_is_whole(operands), partial(CopyFeed.wait, self, turn))
        return super().tile(load, operands, turn)

    def copy(self, loads: Mapping[ir.Op, Values], turn: ir.Value) -> None:
        whole = {load: _is_whole(operands) for load, operands in loads.items()}

        def by_threads() -> None:
            ir.emit("synchronize", among=self.mapping.reach)  # by now, each has freed the slot
            for load, operands in loads.items():
                ir.if_(~whole[load], partial(CopyFeed.copy, self, {load: operands}, turn))

        def by_engine() -> None:
            sizes = (
                ir.cast(x, ir.U32) * (op.result.count * op.result.dtype.size)
                for op, x in whole.items()
            )
            ir.emit("gate_wait", [self._freed(turn), turn < self.slots])
            ir.emit("gate_expect", [self._filled(turn), reduce(operator.add, sizes)])
            for load, operands in loads.items():
                ir.set_location(load.location)
                ir.if_(whole[load], partial(self._copy_boxes, load, operands, turn))

        all_whole = reduce(operator.and_, whole.values())
        self.may_be_short |= all_whole is not ir.TRUE
        ir.if_(~all_whole, by_threads)
        self._by_one_thread(by_engine)

    def commit(self) -> None:
        if self.may_be_short:
            super().commit()

    def _copy_boxes(self, load: ir.Op, operands: Values, turn: ir.Value) -> None:
        (axis, box), access = self.sources[load], ir.Access.split(operands)[0]
        assert box
        first = ir.emit("address", [access.base], [(ir.I64, ())]).result + access.start
        target = self.rings[load] + self.slot(turn) * (math.prod(access.shape) * box.size)
        for start in range(0, access.shape[axis] * box.size, box.columns * box.size):
            ir.emit(
                "copy_box",
                [target + start * box.rows, self._filled(turn), first + start],
                tensor_map=box,
            )

    def wait(self, turn: ir.Value) -> None:
        ir.emit("gate_wait", [self._filled(turn), turn >= self.slots])

    def free(self, turn: ir.Value, exists: ir.Value, is_awaited: bool) -> None:
        ir.emit("gate_arrive", [self._freed(turn), exists & self.mapping.is_first_among(WARP - 1)])

    def close(self) -> None:
        def close_gates() -> None:
            for gate in range(2 * self.slots):
                ir.emit("gate_close", [self.gates + gate * _GATE_BYTES])

        ir.emit("synchronize", among=self.mapping.reach, with_producer="closing")
        ir.emit("phase", [self.gates], writes=True)
        self._by_one_thread(close_gates)
        super().close()


def _is_whole(operands: Values) -> ir.Value:
    access = ir.Access.split(operands)[0]
    ends = map(ir.equal, access.highs, access.shape)
    return reduce(operator.and_, [*ends, *(ir.equal(low, 0) for low in access.lows)])


def _modulo(x: ir.Value, modulus: int) -> ir.Value:
    """For an unsigned `x` below twice the modulus."""
    return ir.minimum(x, x - modulus)


def tensor_map_for(
    function: ir.Function, load: ir.Op, axis: int, footprint: Footprint
) -> TensorMap | None:
    """For an aligned view of two axes that may be whole, and whose stride the launch can tell."""
    access = ir.Access.split(load.operands)[0]
    others = [i for i, size in enumerate(access.shape) if size > 1 and i != axis]
    is_view = ir.equals(access.offsets, 0) and ir.equals(access.mask, 1)
    is_view &= not any(
        isinstance(bound, ir.Constant) and bound.value != whole
        for size, low, high in zip(access.shape, access.lows, access.highs, strict=True)
        for bound, whole in ((low, 0), (high, size))
    )
    size, row_bytes = footprint.size, access.shape[axis] * footprint.size
    if (
        not (is_view and len(others) == 1)
        or size << footprint.vector_bits < VECTOR_BYTES
        or row_bytes < _LEAST_BOX_BYTES
        or access.shape[others[0]] not in _BOX_ROWS
    ):
        return None
    stride, factor = access.strides[others[0]], 1
    while (op := stride.op) and (_is_scaling(op) or _is_widening(op)):
        stride, factor = op.operands[0], factor * getattr(op.operands[-1], "value", 1)
    box = size, min(row_bytes, BANK_ROW_BYTES) // size, access.shape[others[0]]
    if isinstance(stride, ir.Constant):
        return (
            TensorMap(*box, None, factor * stride.value)
            if 0 <= factor * stride.value < 1 << 40
            else None
        )
    if stride in function.body.params and 0 < factor <= _LARGEST_STRIDE_FACTOR:
        return TensorMap(*box, function.body.params.index(stride), factor)
    return None


def _is_scaling(op: ir.Op) -> bool:
    """Only in 64 bits, where it cannot wrap."""
    return (
        op.name == "mul" and op.result.dtype is ir.I64 and isinstance(op.operands[1], ir.Constant)
    )


def _is_widening(op: ir.Op) -> bool:
    return op.name == "cast" and op.result.dtype is ir.I64 and op.operands[0].dtype.is_integer
