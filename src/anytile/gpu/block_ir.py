"""Block IR: what the threads of one program do together.

It is tile IR with shared buffers, dots that run asynchronously, and warp roles. A target adds its
own operations, such as those on mbarriers. Once `layouts.distribution` has run, every tile has
a layout in its type, and only `convert_layout` and `to_dot_operand` move a tile to another.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.gpu.linear_layout import Layout, axis_bits, bits_below, moved_bits
from anytile.gpu.thread_ir import Role
from anytile.ir import Operation


class Handle(ir.DType):
    """The type of something in shared memory. It is opaque, as `ir.MEMORY` is."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "handle", 32, np.dtype(np.uint32))


class SharedBuffer(Handle):
    """Room for `stages` tiles, each swizzled and contiguous along `axis`."""

    def __init__(self, tile: ir.Type, axis: int, stages: int) -> None:
        (self.element, self.shape), self.axis, self.stages = tile, axis, stages
        super().__init__(f"shared<{stages} x {self.element}{list(self.shape)} along {axis}>")

    @property
    def stage_bytes(self) -> int:
        return math.prod(self.shape) * self.element.size

    @property
    def index_bits(self) -> tuple[list[int], list[int]]:
        """Those of an element's index that lie along the contiguous axis, and the others."""
        along = list(axis_bits(self.shape, self.axis))
        return along, [bit for bit in bits_below(math.prod(self.shape)) if bit not in along]


# The layout of a tile that is read where it lies in a `SharedBuffer`.
IN_SHARED_MEMORY = "shared"


class DotOperand(NamedTuple):
    """The layout of a tile that is where a dot's instructions take it from."""

    side: int  # 0 for A, and 1 for B
    unit: Enum
    shape: ir.Shape  # of the accumulator
    accumulator: Layout

    def __str__(self) -> str:
        return f"operand {'AB'[self.side]} of {self.unit.name.lower()}"


class Part(Enum):
    """How much of K one `dot_start` covers. The second half takes the first's result."""

    WHOLE = auto()
    FIRST_HALF = auto()
    SECOND_HALF = auto()


def buffer_of(value: ir.Value) -> SharedBuffer:
    if not isinstance(value.dtype, SharedBuffer):
        raise ValueError(f"{value} is not a shared buffer")
    return value.dtype


def unpermuted(operand: ir.Value) -> tuple[ir.Value, Sequence[int | None]]:
    """What an operand is a permutation of, and the operand's axis for each of that tile's."""
    op = operand.defined_by("broadcast_in_dim")
    if op and op.operands[0].count == operand.count:
        return op.operands[0], op.attrs["axes"]
    return operand, range(len(operand.shape))


def source_bits(op: ir.Op) -> dict[int, int]:
    """The operand's bit for each bit of a broadcast's result that is not a repetition."""
    moved = moved_bits(op.operands[0].shape, op.result.shape, op.attrs["axes"])
    return {new: old for old, new in moved.items()}


def result_bits(op: ir.Op) -> dict[int, int]:
    """For a `reduce`, the result's bit for each bit of the operand that survives."""
    shape, axis = op.operands[0].shape, op.attrs["axis"]
    axes = [*range(axis), None, *range(axis, len(shape) - 1)]
    return moved_bits(shape, op.results[0].shape, axes)


def _allocates(op: ir.Op) -> bool:
    return not op.operands and buffer_of(op.result).stages > 0


def _is_stage_of(tile: ir.Type, buffer: ir.Value, stage: ir.Value) -> bool:
    held = buffer_of(buffer)
    return (held.element, held.shape) == tile and stage.type == (ir.U32, ())


def _views_stage(op: ir.Op) -> bool:
    buffer, stage = op.operands
    return _is_stage_of(op.result.type, buffer, stage)


def _stores_in_bulk(op: ir.Op) -> bool:
    access, (tile, buffer) = ir.Access.split(op.operands)
    has_room = buffer_of(buffer).stage_bytes.bit_count() == 1
    return ir.is_access(access) and tile.shape == access.shape and has_room and not op.results


def _copies(op: ir.Op) -> bool:
    access, (fill, buffer, stage) = ir.Access.split(op.operands)
    tile = fill.dtype, access.shape
    return ir.is_access(access) and _is_stage_of(tile, buffer, stage) and not op.results


def _keeps_type(op: ir.Op) -> bool:
    return [x.type for x in op.operands] == [op.result.type]


def _starts_dot(op: ir.Op) -> bool:
    a, b, accumulator = op.operands
    *batch, rows, columns = op.result.shape
    return (
        accumulator.type == op.result.type
        and (a.shape, b.shape) == ((*batch, rows, a.shape[-1]), (*batch, a.shape[-1], columns))
        and a.dtype.is_float == b.dtype.is_float == accumulator.dtype.is_float
    )


def _has_one_region(op: ir.Op) -> bool:
    (region,) = op.regions
    return ir.signature()(op) and not region.params and not region.results


OPERATIONS = {
    "shared_buffer": Operation("reads", rule=_allocates),
    # (*the operands of a load, buffer, stage): starts to copy the tile there, if it can be copied
    # asynchronously, and otherwise moves it through registers.
    "copy_to_shared": Operation("acts", ir.OPERATIONS["load"].attrs, _copies),
    # (*the operands of a store, buffer): starts to store the tile from the layout that it is in,
    # through the buffer. `box` tells the target how, and it has the means to wait for the store.
    "bulk_store": Operation("acts", {"box": None}, _stores_in_bulk),
    # (buffer, stage): the tile that lies there, which is good until the stage is filled again.
    "shared_tile": Operation("reads", rule=_views_stage),
    # (a, b, accumulator): a `dot` on one `unit` of the target, with the types that the unit takes.
    # If the unit is asynchronous, only another `dot_start` may use the result before a `dot_wait`.
    "dot_start": Operation(
        "reads", {"unit": None, "part": Part.WHOLE, "tf32x3": False}, _starts_dot
    ),
    # (accumulator), given back once at most `pending` later dots are still running.
    "dot_wait": Operation("acts", {"pending": None}, _keeps_type),
    "elected": Operation("reads", rule=_has_one_region),  # one thread runs its region for all
    "convert_layout": Operation(rule=_keeps_type),
    "to_dot_operand": Operation("reads", rule=_keeps_type),
}

ir.OPERATIONS.update(OPERATIONS)


def elected(build: Callable[[], object]) -> None:
    ir.emit("elected", regions=[ir.region(build)])


def roles(builders: Mapping[Role, Callable[[], object]]) -> None:
    ir.emit("roles", regions=[*map(ir.region, builders.values())], roles=tuple(builders))
