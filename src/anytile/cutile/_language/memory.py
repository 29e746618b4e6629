"""Where an array's elements lie, and the rules that every load, store and atomic shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from anytile import ir
from anytile.cutile._exception import TileTypeError, TileValueError
from anytile.cutile._language import operands
from anytile.cutile._language.casts import widen
from anytile.cutile._language.context import BadArgument
from anytile.cutile._language.dtypes import DType, Kind, bool_, float8_e5m2
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile
from anytile.cutile._memory_model import MemoryOrder, MemoryScope
from anytile.cutile._numeric_semantics import PaddingMode

_FARTHEST_ORIGIN = 1 << 62
_PADDINGS = {
    PaddingMode.NEG_ZERO: -0.0,
    PaddingMode.NAN: math.nan,
    PaddingMode.POS_INF: math.inf,
    PaddingMode.NEG_INF: -math.inf,
}
_SCOPES = {
    MemoryScope.NONE: ir.Scope.DEVICE,  # of a weak access, where it means nothing
    MemoryScope.BLOCK: ir.Scope.BLOCK,
    MemoryScope.DEVICE: ir.Scope.DEVICE,
    MemoryScope.SYS: ir.Scope.SYSTEM,
}
_ORDERS = {
    "tile_load": (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.ACQUIRE),
    "tile_store": (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.RELEASE),
    "tile_atomic_rmw": tuple(order for order in MemoryOrder if order is not MemoryOrder.WEAK),
}
_ORDERS["tile_atomic_cas"] = _ORDERS["tile_atomic_rmw"]


@dataclass(frozen=True)
class Layout:
    """Element 0 is `start` bytes into `base`. Sizes and strides count elements."""

    dtype: DType
    base: ir.Value
    start: ir.Value
    sizes: tuple[ir.Value, ...] = ()
    strides: tuple[ir.Value, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def values(self) -> list[ir.Value]:
        return [self.base, self.start, *self.sizes, *self.strides]

    def with_values(self, values: Sequence[ir.Value]) -> "Layout":
        base, start, *rest = values
        return Layout(self.dtype, base, start, tuple(rest[: self.rank]), tuple(rest[self.rank :]))

    def permuted(self, order: Sequence[int]) -> "Layout":
        sizes, strides = (tuple(each[i] for i in order) for each in (self.sizes, self.strides))
        return replace(self, sizes=sizes, strides=strides)

    def byte_stride(self, axis: int) -> ir.Value:
        return ir.cast(self.strides[axis], ir.I64) * self.dtype._ir.size

    def count_tiles(self, axis: int, step: int) -> Tile:
        count = ir.quotient(ir.cast(self.sizes[axis], ir.I64) + (step - 1), step)
        return Tile(ir.cast(count, ir.I32))

    def tile(
        self, index: Sequence[ir.Value], shape: ir.Shape, steps: ir.Shape, check_bounds: bool = True
    ) -> ir.Access:
        """The tile whose first element is at `index * steps`. A shape of `()` is one element."""
        if ir.is_checked():
            counts = [self.count_tiles(axis, step)._value for axis, step in enumerate(steps)]
            ir.expect_within(index, counts, tiles_of=self.base)
        origins = [_origin(at, step) for at, step in zip(index, steps, strict=True)]
        if not shape:
            return self.elements(origins, check_bounds)
        strides = [self.byte_stride(axis) for axis in range(self.rank)]
        start = sum((at * stride for at, stride in zip(origins, strides, strict=True)), self.start)
        if not operands.constant_bool(check_bounds, "check_bounds"):
            return ir.Access.view(self.base, shape, start, strides, [0] * self.rank, shape)
        highs = [ir.cast(size, ir.I64) - at for size, at in zip(self.sizes, origins, strict=True)]
        return ir.Access.view(self.base, shape, start, strides, [-at for at in origins], highs)

    def elements(self, indices: Sequence[ir.Value], check_bounds: bool = True) -> ir.Access:
        """The elements at `indices`, which broadcast together. A negative index is outside."""
        checks = operands.constant_bool(check_bounds, "check_bounds")
        offsets, mask = self.start, ir.broadcast(ir.TRUE, ())
        for axis, (index, size) in enumerate(zip(indices, self.sizes, strict=True)):
            offsets += ir.cast(index, ir.I64) * self.byte_stride(axis)
            if checks:
                fits = index.dtype.highest <= ir.I32.highest and size.dtype is ir.I32
                index, size = (ir.cast(x, ir.I32 if fits else ir.I64) for x in (index, size))
                mask &= (index >= 0) & (index < size)
        return ir.Access.gather(self.base, offsets, mask)


def _origin(index: ir.Value, step: int) -> ir.Value:
    """A product that wrapped could land inside the array, so a far index is brought nearer."""
    origin, farthest = ir.cast(index, ir.I64), _FARTHEST_ORIGIN // step
    if index.dtype.highest > farthest:
        origin = ir.clamp(origin, -farthest, farthest)
    return origin * step


def masked(access: ir.Access, mask: Operand | None) -> ir.Access:
    if mask is None:
        return access
    if (mask := operands.tile(mask, "mask")).dtype is not bool_:
        raise operands.wrong("mask", "a boolean tile", mask)
    lanes = operands.broadcast(mask._value, access.shape, "Mask", "the index shape")
    return replace(access, mask=access.mask & lanes)


def check_hints(latency: int | None, allow_tma: bool | None = None) -> None:
    """The compiler makes these choices itself, so the hints have no other effect."""
    if latency is not None and not 1 <= operands.constant_int(latency, "latency") <= 10:
        raise TileValueError(f"Latency must be between 1 and 10, not {operands.known(latency)}")
    if allow_tma is not None:
        operands.constant_bool(allow_tma, "allow_tma")


def load(
    access: ir.Access,
    dtype: DType,
    mode: PaddingMode,
    order: ir.Order = ir.Order.WEAK,
    scope: ir.Scope = ir.Scope.DEVICE,
) -> Tile:
    """What lies outside the array is padded as `mode` says."""
    mode = operands.choice(mode, PaddingMode, "padding_mode")
    value = ir.load(access, dtype._ir, padding(mode, dtype), order=order, scope=scope)
    if mode is PaddingMode.UNDETERMINED:
        value = ir.undefined_where_dead(value, access, "padding")
    return Tile(value, dtype)


def padding(mode: PaddingMode, dtype: DType) -> ir.Value:
    number, held_as = _PADDINGS.get(mode, 0.0), dtype._ir
    if dtype is float8_e5m2 and math.isinf(number):  # `ir.constant` would saturate
        return ir.bitcast(ir.constant(0x7C if number > 0 else 0xFC, ir.U8), held_as)
    if (math.isinf(number) and held_as.saturates) or (number and not held_as.is_float):
        raise BadArgument("padding_mode", f"{dtype} has no {mode.name}")
    return ir.constant(number, held_as)


def ordering(
    kind: str, memory_order: MemoryOrder, memory_scope: MemoryScope
) -> tuple[ir.Order, ir.Scope]:
    order = operands.choice(memory_order, MemoryOrder, "memory_order")
    scope = operands.choice(memory_scope, MemoryScope, "memory_scope")
    if order not in _ORDERS[kind]:
        allowed = ", ".join(each.name for each in _ORDERS[kind])
        raise TileTypeError(f"Invalid memory order for {kind}: {order.name}", hint=f"use {allowed}")
    if scope is MemoryScope.CLUSTER:
        raise TileTypeError(f"Invalid memory scope for {kind}: {scope.name}")
    if (order is MemoryOrder.WEAK) != (scope is MemoryScope.NONE):
        rule = "cannot specify" if order is MemoryOrder.WEAK else "requires"
        raise TileTypeError(f"{kind} with {order.name} memory ordering {rule} a memory scope")
    return ir.Order(order.value), _SCOPES[scope]


def lane_values(
    value: Operand, dtype: DType, access: ir.Access, what: str, target: str
) -> ir.Value:
    """What to write, or to pad with: `value`, widened to `dtype` and broadcast to the access."""
    return operands.broadcast(widen(value, dtype, what), access.shape, what.capitalize(), target)


def gather(access: ir.Access, dtype: DType, padding_value: Operand) -> Tile:
    other = lane_values(padding_value, dtype, access, "padding", "the index shape")
    return Tile(ir.load(access, dtype._ir, other), dtype)


def atomic(
    kind: str,
    access: ir.Access,
    dtype: DType,
    data: Sequence[Operand],
    memory_order: MemoryOrder = MemoryOrder.RELAXED,
    memory_scope: MemoryScope = MemoryScope.DEVICE,
    owner: str = "array",
) -> Tile:
    """`data` is the update, then for "cas" the expected value, which is what dead lanes give."""
    is_bitwise = kind in ("and", "or", "xor")
    is_word = dtype._kind is Kind.INTEGER and dtype.bitwidth >= 32
    if not is_word and (is_bitwise or dtype._kind is not Kind.FLOAT):
        raise TileTypeError(
            f"Unsupported {owner} dtype for an atomic {kind}: {dtype}",
            hint=f"use integers of 32 or 64 bits{'' if is_bitwise else ', or floats'}",
        )
    if is_bitwise and isinstance(data[0], Tile) and data[0].dtype is not dtype:
        raise TileTypeError(
            "Bitwise atomic read-modify-write operations require the update dtype "
            f"({data[0].dtype}) to exactly match the target dtype ({dtype})",
            hint=f"write .astype(ct.{dtype})",
        )
    values = [lane_values(each, dtype, access, "update", "the tile shape") for each in data]
    name = "tile_atomic_cas" if kind == "cas" else "tile_atomic_rmw"
    order, scope = ordering(name, memory_order, memory_scope)
    old = ir.atomic(kind, access, *values, order=order, scope=scope)
    return Tile(ir.select(access.live_lanes(), old, values[1]) if kind == "cas" else old)
