"""What a kernel sees of its arrays: the arrays, and the other ways to look at their memory."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NoReturn, Self

from anytile import frontend, ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import memory, operands
from anytile.cutile._language.context import BadArgument, operation
from anytile.cutile._language.dtypes import DType
from anytile.cutile._language.memory import Layout
from anytile.cutile._language.operands import Ints, Operand, Operands
from anytile.cutile._language.tile import Tile
from anytile.cutile._memory_model import MemoryOrder, MemoryScope
from anytile.cutile._numeric_semantics import PaddingMode
from anytile.frontend import named


class Handle(frontend.Traced):
    """Refers to an array's memory. Two can meet where control flow joins if their forms agree."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._layout.dtype

    def _form(self) -> Hashable:
        return type(self), self._layout.dtype, self._layout.rank

    def _values(self) -> Sequence[ir.Value]:
        return self._layout.values

    def _with_values(self, values: Sequence[ir.Value]) -> Self:
        changed = copy.copy(self)
        changed._layout = self._layout.with_values(values)
        return changed

    def _widened(self, other: Handle) -> Self:
        """This with i64 sizes and strides wherever `other` has them."""
        pairs = list(zip(self._values(), other._values(), strict=True))
        if all(a.dtype.bits >= b.dtype.bits for a, b in pairs):
            return self
        return self._with_values([ir.cast(a, ir.I64) if b.dtype is ir.I64 else a for a, b in pairs])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}[{self._layout.dtype}]>"


class Array(Handle):
    """An argument of the kernel, or a slice of one."""

    @property
    def shape(self) -> tuple[Tile, ...]:
        """The sizes, as int32 unless the array needs or asks for int64."""
        return tuple(map(Tile, self._layout.sizes))

    @property
    def strides(self) -> tuple[Tile, ...]:
        """The distance between neighbours along each axis, in elements."""
        return tuple(map(Tile, self._layout.strides))

    @property
    def ndim(self) -> int:
        return self._layout.rank

    @operation
    def slice(self, axis: int, start: Operand, stop: Operand) -> Array:
        """The part from `start` up to `stop` along `axis`, which must lie within the array."""
        layout, axis = self._layout, operands.axis(axis, self.ndim)
        first, last = operands.signed_scalar(start, "start"), operands.signed_scalar(stop, "stop")
        for name, bound in (("start", first), ("stop", last)):
            if isinstance(bound, ir.Constant) and bound.value < 0:
                raise TileTypeError(f"Slice {name} must be non-negative")
        if (ir.cast(last, ir.I64) < ir.cast(first, ir.I64)) is ir.TRUE:
            raise TileTypeError("Slice stop must be greater than or equal to start")
        sizes = list(layout.sizes)
        sizes[axis] = ir.cast(last, sizes[axis].dtype) - ir.cast(first, sizes[axis].dtype)
        moved = layout.start + ir.cast(first, ir.I64) * layout.byte_stride(axis)
        return Array(replace(layout, start=moved, sizes=tuple(sizes)))

    @operation
    def tiled_view(
        self,
        tile_shape: Ints,
        *,
        padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
        traversal_steps: Ints | None = None,
    ) -> TiledView:
        """The array as a grid of tiles, whose origins are `traversal_steps` elements apart."""
        shape = operands.shape(tile_shape, rank=self.ndim)
        steps = shape or (1,) * self.ndim
        if traversal_steps is not None:
            steps = operands.shape(traversal_steps, "traversal_steps", self.ndim, or_scalar=False)
            if max(steps, default=0) > ir.I32.highest:
                raise BadArgument("traversal_steps", "a step must fit in an int32")
        mode = operands.choice(padding_mode, PaddingMode, "padding_mode")
        return TiledView(self._layout, shape, steps, mode)

    @operation
    def get_raw_memory(self) -> RawArrayMemory:
        """The memory from element 0 on, to be addressed by offsets."""
        return RawArrayMemory(replace(self._layout, sizes=(), strides=()))

    @property
    def foreign_pointer(self) -> ForeignPointer:
        """The address of element 0, for `Array.from_foreign`."""
        return ForeignPointer(replace(self._layout, sizes=(), strides=()))

    @staticmethod
    @operation
    def from_foreign(pointer: ForeignPointer, shape: Operands, strides: Operands) -> Array:
        """An array of any shape and strides over the memory at `pointer`."""
        if not isinstance(pointer, ForeignPointer):
            raise operands.wrong("pointer", "a foreign pointer", pointer)
        sizes = [operands.signed_scalar(x, "shape") for x in operands.as_tuple(shape)]
        steps = [operands.signed_scalar(x, "strides") for x in operands.as_tuple(strides)]
        if len(sizes) != len(steps):
            raise TileTypeError("shape and strides must have the same rank")
        if any(isinstance(x, ir.Constant) and x.value < 0 for x in sizes + steps):
            raise TileTypeError("shape and strides must be non-negative")
        return array_at(pointer._layout, sizes, steps)

    def __getitem__(self, *_: object) -> NoReturn:
        raise TileTypeError(
            "Arrays are not directly subscriptable",
            hint="use ct.load and ct.store for tiles, or ct.gather and ct.scatter for elements",
        )

    __setitem__ = __getitem__

    def __repr__(self) -> str:
        sizes = [x.value if isinstance(x, ir.Constant) else "?" for x in self._layout.sizes]
        return f"<array[{self.dtype}, {tuple(sizes)}]>".replace("'", "")


def array_at(
    place: Layout, sizes: Sequence[ir.Value], strides: Sequence[ir.Value], wide: bool = False
) -> Array:
    """Its sizes and strides are all i64 if it is `wide` or any of them is, and otherwise i32."""
    dtype = ir.I64 if wide or any(x.dtype.bits > 32 for x in (*sizes, *strides)) else ir.I32
    sizes, strides = (tuple(ir.cast(x, dtype) for x in each) for each in (sizes, strides))
    return Array(replace(place, sizes=sizes, strides=strides))


def layout_of(array: object) -> Layout:
    if not isinstance(array, Array):
        raise operands.wrong("array", "an array", array)
    return array._layout


class ArrayList:
    """A list of arrays that a kernel was given. Its index need not be a constant."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._arrays)

    def __getitem__(self, index: object) -> Array:
        at = operands.integers(operands.scalar(index, "index"), "index")
        if isinstance(index, int):
            return self._arrays[index]
        at = frontend.position(at, len(self), f"a list of {len(self)} arrays")
        widest = functools.reduce(Array._widened, self._arrays)
        chosen = widest._layout
        for position, array in enumerate(self._arrays[1:], 1):
            pairs = zip(array._widened(widest)._values(), chosen.values, strict=True)
            chosen = chosen.with_values([ir.select(ir.equal(at, position), *p) for p in pairs])
        return Array(chosen)


class ForeignPointer(Handle):
    shape = ()
    ndim = 0

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return foreign_pointer_dtype(self._layout.dtype)


def foreign_pointer_dtype(pointee_dtype: DType) -> str:
    """What `array.foreign_pointer.dtype` equals, for an array of `pointee_dtype`."""
    return f"foreign_pointer[{operands.dtype(pointee_dtype)}]"


def _atomic_store(kind: str) -> Callable[..., None]:
    @operation
    @named(f"atomic_store_{kind}", f"Applies `{kind}` to each element of a tile, atomically.")
    def apply(view: TiledView, index: Operands, update: Operand, /) -> None:
        memory.atomic(kind, view._access(index), view.dtype, [update], owner="tiled view")

    return apply


class TiledView(Handle):
    """An array as a grid of tiles, which may overlap or leave gaps. Indices count tiles.

    The part of a tile outside the array, which may be all of it, is padded or left unwritten.
    """

    def __init__(self, layout: Layout, shape: ir.Shape, steps: ir.Shape, mode: PaddingMode) -> None:
        super().__init__(layout)
        self._shape = shape
        self._steps = steps
        self._mode = mode

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def traversal_steps(self) -> tuple[int, ...]:
        """The distance between the origins of neighbouring tiles, along each axis."""
        return self._steps

    def _form(self) -> Hashable:
        return super()._form(), self._shape, self._steps, self._mode

    def _access(self, index: Operands, check_bounds: bool = True) -> ir.Access:
        at = operands.tile_index(index, self._layout.rank, "tiled view")
        return self._layout.tile(at, self._shape, self._steps, check_bounds)

    @operation
    def num_tiles(self, axis: int) -> Tile:
        """How many tiles start inside the array along `axis`, as an int32."""
        axis = operands.axis(axis, self._layout.rank)
        return self._layout.count_tiles(axis, self._steps[axis])

    @operation
    def load(
        self,
        index: Operands,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> Tile:
        """The tile at `index`."""
        memory.check_hints(latency, allow_tma)
        return memory.load(self._access(index, check_bounds), self.dtype, self._mode)

    @operation
    def store(
        self,
        index: Operands,
        tile: Operand,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> None:
        """Writes `tile` at `index`, broadcast to the tile shape and widened to the dtype."""
        memory.check_hints(latency, allow_tma)
        access = self._access(index, check_bounds)
        target = "the tiled view's tile shape"
        ir.store(access, memory.lane_values(tile, self.dtype, access, "tile", target))

    atomic_store_add = _atomic_store("add")
    atomic_store_max = _atomic_store("max")
    atomic_store_min = _atomic_store("min")
    atomic_store_and = _atomic_store("and")
    atomic_store_or = _atomic_store("or")
    atomic_store_xor = _atomic_store("xor")

    def __repr__(self) -> str:
        return f"<tiled_view[{self.dtype}, {self._shape}, steps {self._steps}, {self._mode.name}]>"


def _atomic_at_offset(name: str, kind: str) -> Callable[..., Tile]:
    @operation
    @named(f"atomic_{name}_offset", f"`ct.atomic_{name}`, at offsets.")
    def apply(
        raw: RawArrayMemory,
        offset: Operand,
        update: Operand,
        /,
        *,
        mask: Operand | None = None,
        memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope = MemoryScope.DEVICE,
    ) -> Tile:
        access = raw._access(offset, mask)
        return memory.atomic(kind, access, raw.dtype, [update], memory_order, memory_scope)

    return apply


class RawArrayMemory(Handle):
    """An array's memory, addressed in elements from element 0, with no regard to its shape."""

    def _access(self, offset: Operand, mask: Operand | None) -> ir.Access:
        offsets = ir.cast(operands.integers(offset, "offset"), ir.I64) * self.dtype._ir.size
        return memory.masked(
            ir.Access.gather(self._layout.base, offsets + self._layout.start), mask
        )

    @operation
    def load_offset(
        self,
        offset: Operand,
        /,
        *,
        mask: Operand | None = None,
        padding_value: Operand | None = 0,
        latency: int | None = None,
    ) -> Tile:
        """The elements at `offset`, and `padding_value` where `mask` is false."""
        memory.check_hints(latency)
        other = 0 if padding_value is None else padding_value
        return memory.gather(self._access(offset, mask), self.dtype, other)

    @operation
    def store_offset(
        self,
        offset: Operand,
        value: Operand,
        /,
        *,
        mask: Operand | None = None,
        latency: int | None = None,
    ) -> None:
        """Writes `value` at `offset`, where `mask` is true."""
        memory.check_hints(latency)
        access = self._access(offset, mask)
        ir.store(access, memory.lane_values(value, self.dtype, access, "value", "the offset shape"))

    @operation
    def atomic_cas_offset(
        self,
        offset: Operand,
        expected: Operand,
        desired: Operand,
        /,
        *,
        mask: Operand | None = None,
        memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope = MemoryScope.DEVICE,
    ) -> Tile:
        """`ct.atomic_cas`, at offsets."""
        access, data = self._access(offset, mask), [desired, expected]
        return memory.atomic("cas", access, self.dtype, data, memory_order, memory_scope)

    atomic_xchg_offset = _atomic_at_offset("xchg", "exchange")
    atomic_add_offset = _atomic_at_offset("add", "add")
    atomic_max_offset = _atomic_at_offset("max", "max")
    atomic_min_offset = _atomic_at_offset("min", "min")
    atomic_and_offset = _atomic_at_offset("and", "and")
    atomic_or_offset = _atomic_at_offset("or", "or")
    atomic_xor_offset = _atomic_at_offset("xor", "xor")
