"""Finds the loads and stores that TMA can do, and their tensor maps.

A tensor map here spans all of memory, and knows nothing of an array but the stride of its rows.
Its base is null, and two more axes take the address, so one map serves every array. No box may
leave the map's bounds: one that lies wholly outside them faults on a null base, though it reads
nothing. So TMA is given only whole tiles, and never masks.
"""

import operator
from functools import reduce

from anytile import ir
from anytile.cuda.operations import TensorMap
from anytile.gpu.layouts.coalescing import Footprint
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES
from anytile.gpu.thread_ir import VECTOR_BYTES

LEAST_BOX_ROWS, LEAST_BOX_BYTES = 8, 32
_BOX_ROWS = range(LEAST_BOX_ROWS, 257)
_LARGEST_STRIDE_SCALE = 1 << 8  # times an argument of 32 bits, it stays within a map's 40


def is_whole(access: ir.Access) -> ir.Value:
    """Builds whether the bounds of a view leave all its lanes live."""
    ends = map(ir.equal, access.highs, access.shape)
    return reduce(operator.and_, [*ends, *(ir.equal(low, 0) for low in access.lows)])


def tensor_map_for(function: ir.Function, load: ir.Op, footprint: Footprint) -> TensorMap | None:
    """For an aligned view of two axes that may be whole, and whose stride the launch can tell."""
    access = ir.Access.split(load.operands)[0]
    axes = {i for i, size in enumerate(access.shape) if size > 1}
    if len(axes) != 2 or not _may_be_a_box(access, footprint):
        return None
    axis = footprint.axis_of(access.shape)
    (other,), size, row_bytes = axes - {axis}, footprint.size, access.shape[axis] * footprint.size
    if (
        not LEAST_BOX_BYTES <= row_bytes <= BANK_ROW_BYTES * max(_BOX_ROWS)
        or access.shape[other] not in _BOX_ROWS
    ):
        return None
    box = size, min(row_bytes, BANK_ROW_BYTES) // size, access.shape[other]
    stride = row_stride(function, access.strides[other])
    return TensorMap(*box, *stride, access.shape[axis] // box[1]) if stride else None


def vector_map_for(load: ir.Op, footprint: Footprint) -> TensorMap | None:
    """The same for a view of one axis, which is a box of one row."""
    access, count, size = ir.Access.split(load.operands)[0], footprint.count, footprint.size
    fits = count in access.shape and count in _BOX_ROWS and count * size >= BANK_ROW_BYTES
    return TensorMap(size, count, 1, None, 0) if fits and _may_be_a_box(access, footprint) else None


def _may_be_a_box(access: ir.Access, footprint: Footprint) -> bool:
    is_always_cut = any(
        isinstance(bound, ir.Constant) and bound.value != whole
        for size, low, high in zip(access.shape, access.lows, access.highs, strict=True)
        for bound, whole in ((low, 0), (high, size))
    )
    is_view = ir.equals(access.offsets, 0) and ir.equals(access.mask, 1)
    return is_view and not is_always_cut and footprint.size << footprint.vector_bits >= VECTOR_BYTES


def row_stride(function: ir.Function, stride: ir.Value) -> tuple[int | None, int] | None:
    """The `parameter` and `scale` of a tensor map, if the launch can tell this stride."""
    scale = 1
    while (op := stride.op) and (_is_scaling(op) or _is_widening(op)):
        stride, scale = op.operands[0], scale * getattr(op.operands[-1], "value", 1)
    if isinstance(stride, ir.Constant):
        scale *= stride.value
        return (None, scale) if 0 <= scale < 1 << 40 else None
    if stride in function.body.params and 0 < scale <= _LARGEST_STRIDE_SCALE:
        return function.body.params.index(stride), scale
    return None


def _is_scaling(op: ir.Op) -> bool:
    """Only in 64 bits, where it cannot wrap."""
    return (
        op.name == "mul" and op.result.dtype is ir.I64 and isinstance(op.operands[1], ir.Constant)
    )


def _is_widening(op: ir.Op) -> bool:
    return op.name == "cast" and op.result.dtype is ir.I64 and op.operands[0].dtype.is_integer
