"""Lowers a `bulk_store`: each warp passes its part of the tile through its share of a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from anytile import ir
from anytile.cuda.operations import TensorMap
from anytile.cuda.pipelines.tma import LEAST_BOX_BYTES, LEAST_BOX_ROWS, is_whole
from anytile.gpu import words
from anytile.gpu.block_ir import buffer_of
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, inverse, log2, span
from anytile.gpu.lowering.program import Lowering
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES, SharedTile, swizzled_order
from anytile.gpu.thread_ir import WARP, Among


@dataclass(frozen=True)
class _Boxes:
    """A warp's part of a tile, by the bits of an element's index."""

    columns: Bits
    rows: Bits
    together: Bits  # tell apart the boxes that leave in one round
    rounds: Bits


def lower_bulk_store(lowering: Lowering, op: ir.Op) -> None:
    """A tile that its mask cuts short, or whose layout makes no boxes, is left to the threads."""
    access, (tile, buffer) = ir.Access.split(op.operands)
    layout = lowering.layout(tile)
    share = buffer_of(buffer).stage_bytes * WARP // lowering.mapping.threads
    by_threads = partial(_by_threads, lowering, op, layout)
    if not (boxes := _boxes_of(layout, tile.dtype.size, _axes_of(access, tile.dtype), share)):
        return by_threads()
    lows, highs = (tuple(map(lowering.scalar, bounds)) for bounds in (access.lows, access.highs))
    whole = is_whole(replace(access, lows=lows, highs=highs))
    ir.if_(whole, partial(_by_tma, lowering, op, boxes, share), by_threads)


def _axes_of(access: ir.Access, dtype: ir.DType) -> list[Bits]:
    """The bits of the contiguous axis, and those of the other."""
    axes = [axis for axis, size in enumerate(access.shape) if size > 1]
    axes.sort(key=lambda axis: (not ir.equals(access.strides[axis], dtype.size), -axis))
    return [axis_bits(access.shape, axis) for axis in axes]


def _boxes_of(layout: Layout, size: int, axes: Sequence[Bits], share: int) -> _Boxes | None:
    lanes = layout.threads[: log2(WARP)]
    columns, rows = (tuple(takewhile({*layout.registers, *lanes}.__contains__, x)) for x in axes)
    columns = columns[: log2(BANK_ROW_BYTES // size)]
    rows = rows[: max(log2(share // size) - len(columns), 0)]
    if (
        size << len(columns) < LEAST_BOX_BYTES
        or 1 << len(rows) < LEAST_BOX_ROWS
        or layout.copy_mask
        or not {*lanes} <= {*columns, *rows}
    ):
        return None
    others = tuple(bit for bit in layout.registers if bit not in (*columns, *rows))
    room = log2(share // size) - len(columns) - len(rows)
    # If they do not all fit, one half of the share is filled while the other is read.
    count = room if len(others) <= room else max(room - 1, 0)
    return _Boxes(columns, rows, others[:count], others[count:])


def _by_threads(lowering: Lowering, op: ir.Op, layout: Layout) -> None:
    box: TensorMap = op.attrs["box"]
    name, attrs = "store", {**ir.OPERATIONS["store"].attrs, "vector": op.attrs["vector"]}
    if box.adds:
        name, relaxed = "atomic", {"kind": "add", "order": ir.Order.RELAXED}
        attrs = {**ir.OPERATIONS[name].attrs, **relaxed, "vector": op.attrs["vector"]}
    plain = ir.Op(name, op.operands[:-1], (), attrs, (), op.location)
    if box.adds:
        lowering.accesses.atomic(plain, layout, is_used=False)
    else:
        lowering.accesses.store(plain, layout)


def _by_tma(lowering: Lowering, op: ir.Op, boxes: _Boxes, share: int) -> None:
    access, (tile, buffer) = ir.Access.split(op.operands)
    mapping, layout, size = lowering.mapping, lowering.layout(tile), tile.dtype.size
    box: TensorMap = op.attrs["box"]
    box = box._replace(columns=1 << len(boxes.columns), rows=1 << len(boxes.rows), panels=1)
    order = [*swizzled_order(boxes.columns, boxes.rows, size), *boxes.together]
    places = {bit: position * size for bit, position in inverse(order).items()}
    round_bytes, in_round = size << len(order), layout.without(boxes.rounds)
    halves = min(share // round_bytes, 2)

    def offset_of(index: ir.Value) -> ir.Value:
        """Builds how far an element is from the tile's first, in global memory."""
        total: ir.Value = ir.constant(0, ir.I64)
        for axis, extent in enumerate(access.shape):
            for bit in axis_bits(access.shape, axis)[:1]:
                place = ir.cast(index >> log2(bit) & extent - 1, ir.I64)
                total += place * lowering.scalar(access.strides[axis])
        return total

    warp_bits = [*[0] * log2(WARP), *layout.threads[log2(WARP) :]]
    origin = lowering.scalar(access.base) + lowering.scalar(access.start)
    origin += offset_of(words.warp_uniform(mapping.spread(warp_bits)))
    own = lowering.scalar(buffer) + words.warp_uniform(mapping.local_id() >> log2(WARP)) * share
    held = dict(zip(layout.indices, lowering.registers(tile), strict=True))
    for number, corner in enumerate(span(boxes.rounds)):
        start = own + number % halves * round_bytes
        if number == 0 or number >= halves:
            ir.emit("tma_store_wait", pending=halves - 1 if number else 0)
            ir.emit("thread_barrier", among=Among.WARP)
        target = SharedTile(mapping, start, tile.dtype, places, ir.constant(0, ir.U32))
        registers = [held[index ^ corner] for index in in_round.indices]
        target.write(registers, in_round, lowering.stores_matrices)
        ir.emit("fence_proxy_async")
        ir.emit("thread_barrier", among=Among.WARP)
        for first in span(boxes.together):
            address = origin + offset_of(ir.constant(first ^ corner, ir.U32))
            ir.emit("tma_store_box", [start + target.offset_at(first), address], tensor_map=box)
        ir.emit("tma_store_commit")
