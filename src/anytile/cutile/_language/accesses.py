"""The functions that read and write arrays: by tiles, by elements, and atomically."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import memory, operands
from anytile.cutile._language.arrays import Array, layout_of
from anytile.cutile._language.casts import widen
from anytile.cutile._language.context import BadArgument, operation
from anytile.cutile._language.memory import Layout
from anytile.cutile._language.operands import Ints, Operand, Operands
from anytile.cutile._language.tile import Tile
from anytile.cutile._memory_model import MemoryOrder, MemoryScope
from anytile.cutile._numeric_semantics import PaddingMode
from anytile.frontend import named


def _in_order(array: Array, order: str | Ints) -> Layout:
    layout = layout_of(array)
    if not isinstance(order, str):
        return layout.permuted(operands.permutation(order, layout.rank, "order"))
    if order not in ("C", "F"):
        raise BadArgument("order", f"Expected 'C', 'F' or a tuple of axes, not {order!r}")
    return layout.permuted(range(layout.rank)[:: 1 if order == "C" else -1])


def _tile_at(layout: Layout, index: Operands, shape: ir.Shape, check_bounds: bool) -> ir.Access:
    at = operands.tile_index(index, layout.rank, "array")
    return layout.tile(at, shape, shape or (1,) * layout.rank, check_bounds)


@operation
def num_tiles(array: Array, /, axis: int, shape: Ints, order: str | Ints = "C") -> Tile:
    """How many tiles of `shape` cover the array along `axis`, as an int32."""
    layout = _in_order(array, order)
    axis, sizes = operands.axis(axis, layout.rank), operands.shape(shape, rank=layout.rank)
    return layout.count_tiles(axis, sizes[axis] if sizes else 1)


@operation
def load(
    array: Array,
    /,
    index: Operands,
    shape: Ints,
    *,
    order: str | Ints = "C",
    padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> Tile:
    """Permutes the array's axes by `order`, cuts it into tiles of `shape`, and gives one.

    `index` counts tiles, not elements. What lies outside the array is padded.
    """
    layout = _in_order(array, order)
    access = _tile_at(layout, index, operands.shape(shape, rank=layout.rank), check_bounds)
    memory.check_hints(latency, allow_tma)
    ordering = memory.ordering("tile_load", memory_order, memory_scope)
    return memory.load(access, layout.dtype, padding_mode, *ordering)


@operation
def store(
    array: Array,
    /,
    index: Operands,
    tile: Operand,
    *,
    order: str | Ints = "C",
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
) -> None:
    """Writes `tile` where `load` would find it, leaving out what lies outside the array."""
    layout = _in_order(array, order)
    value = widen(tile, layout.dtype, "tile")
    if len(value.shape) not in (0, layout.rank):
        raise TileTypeError(
            f"a tile of shape {value.shape} does not match the array rank {layout.rank}",
            hint="reshape it first",
        )
    access = _tile_at(layout, index, value.shape, check_bounds)
    memory.check_hints(latency, allow_tma)
    ordered, scope = memory.ordering("tile_store", memory_order, memory_scope)
    ir.store(access, value, order=ordered, scope=scope)


def _elements(
    layout: Layout, indices: Operands, check_bounds: bool, mask: Operand | None = None
) -> ir.Access:
    items = [operands.integers(item, "indices") for item in operands.as_tuple(indices)]
    if len(items) != layout.rank:
        raise BadArgument("indices", f"it has {len(items)}, for an array of rank {layout.rank}")
    return memory.masked(layout.elements(items, check_bounds), mask)


@operation
def gather(
    array: Array,
    indices: Operands,
    /,
    *,
    mask: Operand | None = None,
    padding_value: Operand = 0,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    """The elements at `indices`, which has a tile or scalar for each axis. They broadcast.

    `padding_value` stands in where `mask` is false, or an index is negative or past the end.
    """
    layout = layout_of(array)
    memory.check_hints(latency)
    access = _elements(layout, indices, check_bounds, mask)
    return memory.gather(access, layout.dtype, padding_value)


@operation
def scatter(
    array: Array,
    indices: Operands,
    value: Operand,
    /,
    *,
    mask: Operand | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> None:
    """Writes `value` to the elements that `gather` would read."""
    layout = layout_of(array)
    memory.check_hints(latency)
    access = _elements(layout, indices, check_bounds, mask)
    ir.store(access, memory.lane_values(value, layout.dtype, access, "value", "the index shape"))


@operation
def atomic_cas(
    array: Array,
    indices: Operands,
    expected: Operand,
    desired: Operand,
    /,
    *,
    check_bounds: bool = True,
    memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
    memory_scope: MemoryScope = MemoryScope.DEVICE,
) -> Tile:
    """Writes `desired` to each element that holds `expected`, and gives the old elements."""
    layout = layout_of(array)
    access, data = _elements(layout, indices, check_bounds), [desired, expected]
    return memory.atomic("cas", access, layout.dtype, data, memory_order, memory_scope)


def _atomic(name: str, kind: str) -> Callable[..., Tile]:
    @operation
    @named(
        f"atomic_{name}", f"Applies `{kind}` to each element atomically, and gives the old ones."
    )
    def apply(
        array: Array,
        indices: Operands,
        update: Operand,
        /,
        *,
        check_bounds: bool = True,
        memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope = MemoryScope.DEVICE,
    ) -> Tile:
        layout = layout_of(array)
        access = _elements(layout, indices, check_bounds)
        return memory.atomic(kind, access, layout.dtype, [update], memory_order, memory_scope)

    return apply


atomic_xchg = _atomic("xchg", "exchange")
atomic_add, atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor = (
    _atomic(kind, kind) for kind in ("add", "max", "min", "and", "or", "xor")
)


@dataclass(frozen=True)
class Slice:
    """`length` adjacent elements from `start`, as an index for `load_advanced_indexing`."""

    start: Operand
    length: int


def _rows(layout: Layout, indices: Sequence[Tile | Slice]) -> ir.Access:
    if len(items := operands.as_tuple(indices)) != layout.rank:
        raise BadArgument("indices", f"its length does not match array rank {layout.rank}")
    listed = [operands.tile(x, "indices").ndim for x in items if not isinstance(x, Slice)]
    if listed != [1]:
        raise BadArgument(
            "indices", "exactly one index must be a 1D integer Tile, beside ct.Slices"
        )
    rows = [_run(x) if isinstance(x, Slice) else operands.integers(x, "indices") for x in items]
    shape = tuple(row.count for row in rows)
    return layout.elements(
        [ir.broadcast_in_dim(row, shape, [axis]) for axis, row in enumerate(rows)]
    )


def _run(part: Slice) -> ir.Value:
    (length,) = operands.shape(operands.constant_int(part.length, "length"), "length")
    return ir.iota(length, ir.I64) + ir.cast(operands.signed_scalar(part.start, "start"), ir.I64)


@operation
def load_advanced_indexing(
    array: Array,
    indices: Sequence[Tile | Slice],
    /,
    *,
    padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
    latency: int | None = None,
    allow_tma: bool | None = None,
) -> Tile:
    """A tile picked by a row of element indices along one axis, and a `Slice` along each other."""
    layout = layout_of(array)
    memory.check_hints(latency, allow_tma)
    return memory.load(_rows(layout, indices), layout.dtype, padding_mode)


@operation
def store_advanced_indexing(
    array: Array,
    indices: Sequence[Tile | Slice],
    tile: Operand,
    /,
    *,
    latency: int | None = None,
    allow_tma: bool | None = None,
) -> None:
    """Writes `tile` to the elements that `load_advanced_indexing` would read."""
    layout = layout_of(array)
    memory.check_hints(latency, allow_tma)
    access = _rows(layout, indices)
    ir.store(access, memory.lane_values(tile, layout.dtype, access, "tile", "the index shape"))


@operation
def grid_dependency_control_wait() -> None:
    """Does nothing: a launch always starts after the one before it has ended."""


@operation
def grid_dependency_control_launch_dependents() -> None:
    """Does nothing: the next launch always waits for this one to end."""
