"""Block pointers and tensor descriptors: windows of a fixed shape on a strided array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partialmethod

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.casts import integer, scalar_integer
from anytile.triton._language.pointers import element_type, stored
from anytile.triton._language.tensors import (
    Ints,
    Operand,
    Operands,
    as_axis,
    as_shape,
    as_tuple,
    builtin,
    choice,
    tensor,
)

_PADDINGS = {None: 0, "": 0, "zero": 0, "nan": math.nan}
_WORDS = (ir.I32, ir.U32, ir.I64, ir.U64)
# What a GPU's tensor memory accelerator can combine, which is all that Triton allows.
_ATOMIC_TYPES = {
    "add": (ir.I32, ir.U32, ir.U64, ir.F32, ir.F16, ir.BF16),
    **dict.fromkeys(("min", "max"), (*_WORDS, ir.F16, ir.BF16)),
    **dict.fromkeys(("and", "or", "xor"), _WORDS),
}


def _per_axis(
    values: Operands, rank: int, what: str, dtype: ir.DType = ir.I64
) -> tuple[tensor, ...]:
    if len(items := as_tuple(values)) != rank:
        raise CompileError(
            f"expected {rank} {what}, but got {len(items)}", hint="give one for each axis"
        )
    return tuple(tensor(ir.cast(scalar_integer(x, f"each of the {what}"), dtype)) for x in items)


@dataclass(eq=False)
class _Window:
    """A dataclass, so that it passes through loops and branches."""

    base: tensor
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]
    block_shape: ir.Shape

    def __post_init__(self) -> None:
        self.block_shape = as_shape(self.block_shape)
        element_type(self.base)
        if self.base.shape:
            raise CompileError(f"the base must be one pointer, not {self.base}", hint="use offsets")
        self.shape = _per_axis(self.shape, len(self.block_shape), "sizes")
        self.strides = _per_axis(self.strides, len(self.block_shape), "strides")

    def __repr__(self) -> str:
        return f"a window of {self.block_type}"

    @property
    def block_type(self) -> dtypes.dtype:
        return dtypes.block_type(element_type(self.base), self.block_shape)

    def _view(self, offsets: Operands, checked: Sequence[int]) -> ir.Access:
        size, start = element_type(self.base)._ir.size, self.base.handle
        strides = [x.handle * size for x in self.strides]
        lows: list[ir.Operand] = [0] * len(strides)
        highs: list[ir.Operand] = list(self.block_shape)
        for axis, offset in enumerate(_per_axis(offsets, len(strides), "offsets")):
            start += offset.handle * strides[axis]
            if axis in checked:
                lows[axis] = -offset.handle
                highs[axis] = ir.cast(self.shape[axis].handle, ir.I64) - offset.handle
        return ir.Access.view(self.base._base, self.block_shape, start, strides, lows, highs)

    def _read(
        self,
        access: ir.Access,
        padding: str,
        volatile: bool = False,
        cache: ir.Cache = ir.Cache.DEFAULT,
    ) -> tensor:
        dtype = element_type(self.base)
        if padding == "nan" and not dtype.is_floating():
            raise CompileError(f"cannot pad {dtype} with NaN", hint='use "zero"')
        fill = stored(choice("padding_option", padding, _PADDINGS), dtype)
        value = ir.load(access, dtype._ir, fill, volatile, cache=cache)
        return tensor(
            value if padding else ir.undefined_where_dead(value, access, "boundary"), dtype
        )

    def _written(self, value: Operand) -> ir.Value:
        return stored(value, element_type(self.base, writes=True))


@dataclass(eq=False, repr=False)
class BlockPointer(_Window):
    offsets: tuple[tensor, ...]

    @property
    def dtype(self) -> dtypes.dtype:
        return self.base.dtype

    @property
    def type(self) -> dtypes.dtype:
        result = dtypes.pointer_type(self.block_type)
        result.element_ty = self.block_type
        return result

    def _checking(self, boundary_check: Ints | None) -> ir.Access:
        axes = () if boundary_check is None else as_tuple(boundary_check)
        checked = [as_axis(x, len(self.block_shape)) for x in axes]
        access = self._view(self.offsets, checked)
        if ir.is_checked():
            self._expect_in_shape(access, checked)
        return access

    def _expect_in_shape(self, access: ir.Access, checked: Sequence[int]) -> None:
        starts, sizes = [x.handle for x in self.offsets], [x.handle for x in self.shape]
        leaves = ir.FALSE
        for axis, length in enumerate(self.block_shape):
            if axis not in checked:
                leaves |= (starts[axis] < 0) | (starts[axis] + length > sizes[axis])

        def each_lane() -> None:
            indices = [ir.coordinates(access.shape, k, ir.I64) + x for k, x in enumerate(starts)]
            ir.expect_within(indices, sizes, access.live_lanes(), block_of=access.base)

        ir.if_(leaves, each_lane)

    def _load(
        self, boundary_check: Ints | None, padding: str, volatile: bool, cache: ir.Cache
    ) -> tensor:
        return self._read(self._checking(boundary_check), padding, volatile, cache)

    def _store(self, value: Operand, boundary_check: Ints | None, cache: ir.Cache) -> None:
        ir.store(self._checking(boundary_check), self._written(value), cache=cache)

    def advance(self, offsets: Operands) -> BlockPointer:
        """A block pointer that is `offsets` elements further along each axis."""
        steps = _per_axis(offsets, len(self.offsets), "offsets")
        moved = (tensor(a.handle + b.handle) for a, b in zip(self.offsets, steps, strict=True))
        return replace(self, offsets=tuple(moved))


@builtin
def make_block_ptr(
    base: tensor,
    shape: Operands,
    strides: Operands,
    offsets: Operands,
    block_shape: Ints,
    order: Ints,
) -> BlockPointer:
    """A pointer to the tile of `block_shape` at `offsets` in an array of `shape` and `strides`.

    All of these count elements. `order` is only a hint: the strides say how memory is laid out.
    """
    rank = len(as_shape(block_shape))
    if sorted(as_axis(axis, rank) for axis in as_tuple(order)) != list(range(rank)):
        raise CompileError(f"the order {order} is no permutation", hint="name each axis once")
    return BlockPointer(
        base,
        as_tuple(shape),
        as_tuple(strides),
        as_shape(block_shape),
        _per_axis(offsets, rank, "offsets"),
    )


@builtin
def advance(base: BlockPointer, offsets: Operands) -> BlockPointer:
    """The block pointer, moved by `offsets` elements along each axis. `base` stays as it is."""
    if not isinstance(base, BlockPointer):
        raise CompileError(f"expected a block pointer, not {base}", hint="use + on plain pointers")
    return base.advance(offsets)


@dataclass(eq=False, repr=False)
class tensor_descriptor(_Window):
    """Outside `shape`, loads give the padding and stores are dropped."""

    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shape = _per_axis(self.shape, len(self.shape), "sizes", ir.I32)

    @property
    def dtype(self) -> dtypes.dtype:
        return element_type(self.base)

    @property
    def type(self) -> dtypes.tensor_descriptor_type:
        types = (dtypes.tuple_type(tuple(x.type for x in xs)) for xs in (self.shape, self.strides))
        return dtypes.tensor_descriptor_type(self.block_type, *types)

    def _at(self, offsets: Operands) -> ir.Access:
        return self._view(offsets, range(len(self.block_shape)))

    def _rows(self, rows: Operand, column: Operand) -> ir.Access:
        at = ir.cast(integer(rows, "the rows"), ir.I64)
        if len(at.shape) != 1 or self.block_shape[:-1] != (1,):
            raise CompileError(
                f"cannot pick the rows {rows} of {self}",
                hint="the rows must be a vector, and the block shape [1, columns]",
            )
        at, shape = ir.reshape(at, (at.count, 1)), (at.count, self.block_shape[1])
        row = self._view((0, column), [1])
        zero, count = ir.constant(0, ir.I64), ir.constant(shape[0], ir.I32)
        return replace(
            row,
            offsets=ir.broadcast(at * row.strides[0], shape),
            mask=ir.broadcast((at >= 0) & (at < ir.cast(self.shape[0].handle, ir.I64)), shape),
            strides=(zero, row.strides[1]),
            highs=(count, row.highs[1]),
        )

    def _loaded(self, access: ir.Access) -> tensor:
        block = self._read(access, self.padding)
        if not (self.round_f32_to_tf32 and block.handle.dtype is ir.F32):
            return block
        nearest = numerics.round_to_tf32(block.handle)  # but a NaN keeps its bits
        return tensor(ir.select(ir.is_nan(block.handle), block.handle, nearest))

    def load(self, offsets: Operands) -> tensor:
        """Reads the tile whose first element is at `offsets`."""
        return self._loaded(self._at(offsets))

    def store(self, offsets: Operands, value: Operand) -> None:
        """Writes the tile whose first element is at `offsets`."""
        ir.store(self._at(offsets), self._written(value))

    def gather(self, x_offsets: Operand, y_offset: Operand) -> tensor:
        """Reads a block's width of each row in `x_offsets`, from column `y_offset`."""
        return self._loaded(self._rows(x_offsets, y_offset))

    def scatter(self, value: Operand, x_offsets: Operand, y_offset: Operand) -> None:
        """Writes a block's width of each row in `x_offsets`, from column `y_offset`."""
        ir.store(self._rows(x_offsets, y_offset), self._written(value))

    def _update(self, kind: str, offsets: Operands, value: Operand) -> None:
        if self.dtype._ir not in _ATOMIC_TYPES[kind]:
            names = ", ".join(str(dtypes.FROM_IR[x]) for x in _ATOMIC_TYPES[kind])
            message = f"a descriptor's atomic {kind} does not support {self.dtype}"
            raise CompileError(message, hint=f"it is for {names}")
        ir.atomic(kind, self._at(offsets), self._written(value), order="relaxed")


for _kind in _ATOMIC_TYPES:
    setattr(tensor_descriptor, f"atomic_{_kind}", partialmethod(tensor_descriptor._update, _kind))


@builtin
def make_tensor_descriptor(
    base: tensor,
    shape: Operands,
    strides: Operands,
    block_shape: Ints,
    padding_option: str = "zero",
) -> tensor_descriptor:
    """Describes an array of `shape` and `strides`, which is accessed in tiles of `block_shape`.

    Outside `shape`, stores are dropped and loads give the padding, which is "zero" or "nan".
    """
    return tensor_descriptor(
        base, as_tuple(shape), as_tuple(strides), as_shape(block_shape), padding_option
    )


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Operands) -> tensor:
    """The same as `desc.load(offsets)`."""
    return desc.load(offsets)


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Operands, value: Operand) -> None:
    """The same as `desc.store(offsets, value)`."""
    desc.store(offsets, value)
