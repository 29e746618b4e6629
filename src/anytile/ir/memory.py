"""Describes and builds accesses to memory. All offsets and strides are i64, and count bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from anytile.ir.arithmetic import cast, clamp, select
from anytile.ir.builder import emit
from anytile.ir.constants import TRUE, constant, equals
from anytile.ir.core import Function, Op, Operand, Value
from anytile.ir.machine import as_i64
from anytile.ir.ordering import Cache, Order, Scope
from anytile.ir.shapes import broadcast, compact, coordinates, dense_strides, varying_axes
from anytile.ir.types import I32, I64, MEMORY, DType, Shape

ACCESSES = ("load", "store", "atomic", "watch")  # the last is the checker's, and no target's


@dataclass(frozen=True)
class Access:
    """Which elements a load, store or atomic touches.

    Lane `i` is at `start + sum(i[k] * strides[k]) + offsets[i]` in `base`. It is live where
    `lows[k] <= i[k] < highs[k]` on every axis, and `mask[i]` holds.

    A *view* uses only the scalars, and a *gather* only the two tiles. An access may be a view
    along some axes and a gather along the others.
    """

    base: Value  # a scalar, or a tile where lanes reach different arrays
    start: Value
    offsets: Value
    mask: Value
    strides: tuple[Value, ...]
    lows: tuple[Value, ...]  # i32, from 0 to the axis's size, as are `highs`
    highs: tuple[Value, ...]

    @staticmethod
    def gather(base: Value, offsets: Value, mask: Value = TRUE) -> Access:
        shape = offsets.shape
        view = Access.view(base, shape, 0, [0] * len(shape), [0] * len(shape), shape)
        return replace(view, offsets=offsets, mask=broadcast(mask, shape))

    @staticmethod
    def view(
        base: Value,
        shape: Shape,
        start: Operand,
        strides: Sequence[Operand],
        lows: Sequence[Operand],
        highs: Sequence[Operand],
    ) -> Access:
        """`lows` and `highs` may lie outside the tile, and have any signed type."""

        def within(bounds: Sequence[Operand]) -> tuple[Value, ...]:
            values = (x if isinstance(x, Value) else constant(x, I64) for x in bounds)
            return tuple(cast(clamp(x, 0, n), I32) for x, n in zip(values, shape, strict=True))

        return Access(
            broadcast(base, shape) if varying_axes(base) else compact(base, ()),
            as_i64(start),
            constant(0, I64, shape),
            broadcast(TRUE, shape),
            tuple(map(as_i64, strides)),
            within(lows),
            within(highs),
        )

    @staticmethod
    def dense(base: Value, dtype: DType, shape: Shape, start: Operand = 0) -> Access:
        """A whole tile in row-major order."""
        strides = dense_strides(shape, dtype.size)
        return Access.view(base, shape, start, strides, [0] * len(shape), shape)

    @staticmethod
    def split(operands: Sequence[Value]) -> tuple[Access, Sequence[Value]]:
        """Parts an operation's operands into its access and its data."""
        base, start, offsets, mask, *rest = operands
        rank = len(offsets.shape)
        strides, lows, highs = (tuple(rest[i * rank : (i + 1) * rank]) for i in range(3))
        return Access(base, start, offsets, mask, strides, lows, highs), rest[3 * rank :]

    @property
    def operands(self) -> tuple[Value, ...]:
        scalars = (*self.strides, *self.lows, *self.highs)
        return self.base, self.start, self.offsets, self.mask, *scalars

    @property
    def shape(self) -> Shape:
        return self.offsets.shape

    @property
    def gathered_axes(self) -> set[int]:
        """The axes along which this is not a view."""
        return varying_axes(self.base) | varying_axes(self.offsets) | varying_axes(self.mask)

    def lane_offsets(self) -> Value:
        """Builds the tile of each lane's offset in `base`."""
        offsets = self.offsets + self.start
        for axis, stride in enumerate(self.strides):
            if not equals(stride, 0):
                offsets += coordinates(self.shape, axis, I64) * stride
        return offsets

    def live_lanes(self) -> Value:
        """Builds the tile that says which lanes are live."""
        live = self.mask
        for axis, (low, high) in enumerate(zip(self.lows, self.highs, strict=True)):
            if not equals(low, 0):
                live &= coordinates(self.shape, axis) >= low
            if not equals(high, self.shape[axis]):
                live &= coordinates(self.shape, axis) < high
        return live

    def as_gather(self) -> Access:
        return Access.gather(self.base, self.lane_offsets(), self.live_lanes())


def scratch(size: int, at: Value | None = None) -> Value:
    """The base of `size` bytes that are the program's own. A target may give their address."""
    return emit("scratch", [at] if at else [], [(MEMORY, ())], bytes=size).result


def is_scratch(base: Value) -> bool:
    return base.defined_by("scratch") is not None


def address_of(base: Value) -> Value:
    return emit("address", [base], [(I64, base.shape)]).result


def load(
    access: Access,
    dtype: DType,
    other: Value | None = None,
    volatile: bool = False,
    *,
    order: Order = Order.WEAK,
    scope: Scope = Scope.DEVICE,
    cache: Cache = Cache.DEFAULT,
    threads: int = 0,
) -> Value:
    """Dead lanes get `other`, or zero."""
    if other is not None and varying_axes(other):
        loaded = load(
            access, dtype, None, volatile, order=order, scope=scope, cache=cache, threads=threads
        )
        return select(access.live_lanes(), loaded, other)
    operands = [*access.operands, constant(0, dtype) if other is None else compact(other, ())]
    types, volatile = [(dtype, access.shape)], volatile or order is not Order.WEAK
    attrs = {"order": order, "scope": scope, "cache": cache, "threads": threads}
    return emit("load", operands, types, (), volatile=volatile, **attrs).result


def store(
    access: Access,
    value: Value,
    *,
    order: Order = Order.WEAK,
    scope: Scope = Scope.DEVICE,
    cache: Cache = Cache.DEFAULT,
    threads: int = 0,
) -> None:
    """Where live lanes coincide, one of them wins."""
    operands = [*access.operands, broadcast(value, access.shape)]
    emit("store", operands, order=order, scope=scope, cache=cache, threads=threads)


def atomic(
    kind: str, access: Access, *data: Value, order: str = Order.ACQ_REL, scope: str = Scope.DEVICE
) -> Value:
    """Gives each live lane's old value, and zero for the others.

    `data` is the operand, then for "cas" the expected value, which is compared bit for bit.
    """
    operands = [*access.operands, *(broadcast(x, access.shape) for x in data)]
    types = [(data[0].dtype, access.shape)]
    return emit("atomic", operands, types, kind=kind, order=Order(order), scope=Scope(scope)).result


def may_overlap(function: Function, a: Value, b: Value) -> bool:
    """Whether the bases `a` and `b` may reach the same bytes."""
    if a is b:
        return True
    first, second = function.parameter_of(a), function.parameter_of(b)
    if first and second:
        return first.group == second.group
    return not ((first or is_scratch(a)) and (second or is_scratch(b)))


def is_fence(op: Op) -> bool:
    """Whether `op` orders this program's accesses to all memory, for other programs to see."""
    order = op.attrs.get("order", Order.WEAK)
    return op.name == "barrier" or order.acquires or order.releases


def is_strong(op: Op) -> bool:
    """Whether other programs may touch the elements of an access meanwhile, as a signal."""
    return op.attrs.get("order", Order.WEAK) is not Order.WEAK or bool(op.attrs.get("volatile"))
