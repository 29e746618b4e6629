"""Lowers loads, stores and atomics, as `orient` leaves them.

A view whose lanes are all live, adjacent and inside its array is used where it lies. Any other
access goes through a buffer in the arena, and the routines that test each lane.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

from anytile import ir
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.job import Record
from anytile.cpu.prefetch import prefetching
from anytile.cpu.routines import checked
from anytile.cpu.tiles import Buffer, Index, Point, Tile, Uniform, each_index, fill, sweep

Lowered = Any  # a scalar's value, or a `Tile`


def _as_tile(x: Lowered, shape: ir.Shape) -> Tile:
    return x if isinstance(x, Tile) else Uniform(x, shape)


def _address(buffer: Buffer) -> ir.Value:
    return buffer.address + buffer.offset


class LoweredAccess:
    def __init__(self, frame: Frame, op: ir.Op, operands: Sequence[Lowered]) -> None:
        self.frame = frame
        self.op = op
        self.source = ir.Access.split(op.operands)[0]
        self.data: Sequence[Lowered]
        self.access, self.data = ir.Access.split(operands)
        self.shape = self.source.shape
        self.dtype = op.operands[-1].dtype
        self.writes = op.name != "load"
        self.site = frame.site()
        self.base, self.offsets, self.mask = (
            _as_tile(x, self.shape)
            for x in (self.access.base, self.access.offsets, self.access.mask)
        )
        self.is_view = ir.equals(self.source.offsets, 0) and ir.equals(self.source.mask, 1)
        self.is_gather = (
            bool(self.source.base.shape) or len(self.shape) - 1 in self.source.gathered_axes
        )

    def load(self, until: int, may_borrow: bool, is_busy: bool) -> Lowered:
        (padding,) = self.data
        if not self.shape:
            volatile = self.op.attrs["volatile"]
            return self._lane((), padding, lambda at: ir.read(at, 0, self.dtype, (), volatile))
        staging = self.frame.buffer(self.dtype, self.shape, until)
        if self.is_gather:
            if not ir.equals(self.source.mask, 1):
                fill(staging, Uniform(padding, self.shape), self.frame.width)
            self._move_lanes("gather", staging)
            return staging
        bits = (
            ir.bitcast(padding, ir.integer_type(self.dtype.bits))
            if self.dtype.is_float
            else padding
        )

        def stage() -> None:
            self._move_rows("load_row", staging, self.shape[-1], bits)

        if not (may_borrow and self.is_view):
            stage()
            return self._prefetching(staging, until, is_busy)
        is_direct, buffer = self._in_place_or(staging)
        ir.if_(~is_direct, stage)
        return self._prefetching(buffer, until, is_busy)

    def store(self, may_stream: bool, is_busy: bool) -> None:
        (value,) = self.data
        if not self.shape:
            self._lane((), value, lambda at: ir.write(at, 0, value))
        elif self.is_gather:
            self._move_lanes("scatter", self.frame.copy(value))
        elif not self.is_view:
            self._move_rows("store_row", self.frame.copy(value))
        else:
            self._store_view(value, may_stream, is_busy)

    def _store_view(self, value: Tile, may_stream: bool, is_busy: bool) -> None:
        frame, staging = self.frame, self.frame.buffer(self.dtype, self.shape)
        is_direct, buffer = self._in_place_or(staging)

        def cached() -> None:
            fill(self._prefetching(buffer, frame.position, is_busy), value, frame.width)
            ir.if_(~is_direct, lambda: self._move_rows("store_row", staging))

        def stream(point: Point) -> None:
            ir.write(buffer.address, buffer.offset_of(point.at), value.lanes(point), streaming=True)

        width = max(frame.width, CACHE_LINE // self.dtype.size)
        if not may_stream or self.shape[-1] % width:
            return cached()
        is_aligned = ir.equal(reduce(or_, buffer.strides[:-1], buffer.address) & CACHE_LINE - 1, 0)
        ir.if_(is_direct & is_aligned, lambda: sweep(self.shape, width, stream), cached)

    def atomic(self, until: int) -> Lowered:
        zero, data = ir.constant(0, self.dtype), [_as_tile(x, self.shape) for x in self.data]
        attrs = dict(self.op.attrs)
        kind = attrs.pop("kind")

        def update(point: Point, address: ir.Value) -> ir.Value:
            return ir.update(kind, address, *(x.lanes(point) for x in data), **attrs)

        if not self.shape:
            return self._lane((), zero, partial(update, Point(())))
        old = self.frame.buffer(self.dtype, self.shape, until)
        is_direct, view = (
            self._in_place_or(old) if self.is_view and not self.is_gather else (ir.FALSE, old)
        )

        def direct(point: Point) -> None:
            old.put(point, update(point, view.address + view.offset_of(point.at)))

        def tested(point: Point) -> None:
            old.put(point, self._lane(point.at, zero, partial(update, point)))

        ir.if_(
            is_direct, lambda: sweep(self.shape, 1, direct), lambda: sweep(self.shape, 1, tested)
        )
        return old

    def _locate(self, index: Index, axes: int) -> tuple[ir.Value, ir.Value]:
        """A lane's offset, and whether the mask and the first `axes` axes' bounds keep it live."""
        access, point = self.access, Point(index)
        offset, live = access.start + self.offsets.lanes(point), self.mask.lanes(point)
        for k, i in enumerate(index[:axes]):
            offset += i * access.strides[k]
            live &= (ir.as_i64(access.lows[k]) <= i) & (i < ir.as_i64(access.highs[k]))
        return offset, live

    def _lane(
        self, index: Index, if_dead: ir.Value, touch: Callable[[ir.Value], ir.Value | None]
    ) -> ir.Value:
        offset, live = self._locate(index, len(index))
        at = self.frame.job, self.site, self.base.lanes(Point(index)), offset
        return ir.if_(
            live, lambda: [checked(*at, self.dtype, self.writes, touch)], lambda: [if_dead]
        )[0]

    def _in_place_or(self, staging: Buffer) -> tuple[ir.Value, Buffer]:
        """Whether the view can be used where it lies, and a buffer that is it or else `staging`."""
        access, size = self.access, self.dtype.size
        record = Record.read(self.frame.job, access.base)
        is_direct = ir.equal(access.strides[-1], size)
        for low, high, length in zip(access.lows, access.highs, self.shape, strict=True):
            is_direct &= ir.equal(low, 0) & ir.equal(high, length)
        strides = [*access.strides[:-1], staging.strides[-1]]
        is_direct &= record.holds_view(access.start, strides, self.shape, size, self.writes)
        address = ir.select(is_direct, record.address + access.start, _address(staging))
        strides = [
            ir.select(is_direct, *pair) for pair in zip(strides, staging.strides, strict=True)
        ]
        return is_direct, Buffer(self.dtype, self.shape, address, 0, strides)

    def _prefetching(self, buffer: Buffer, position: int, is_busy: bool) -> Buffer:
        access = self.access
        if not self.is_view or self.source.base.defined_by("scratch"):
            return buffer
        address = Record.read(self.frame.job, access.base).address + access.start
        array = Buffer(self.dtype, self.shape, address, 0, access.strides)
        return prefetching(self.frame, buffer, array, position, is_busy)

    def _call(self, name: str, *arguments: ir.Operand) -> None:
        ir.call(f"anytile_{name}{self.dtype.size}", self.frame.job, self.site, *arguments)

    def _move_rows(self, name: str, buffer: Buffer, *padding: ir.Operand) -> None:
        access, last = self.access, len(self.shape) - 1

        def row(index: Index) -> None:
            start, live = self._locate(index, last)
            bounds = access.lows[last], ir.select(live, access.highs[last], 0)
            at = buffer.address + buffer.offset_of(index)
            self._call(name, access.base, start, access.strides[last], at, *bounds, *padding)

        each_index(self.shape, [last], row)

    def _move_lanes(self, name: str, buffer: Buffer) -> None:
        frame, varies = self.frame, bool(self.source.base.shape)
        bases = (0, _address(frame.copy(self.base))) if varies else (self.access.base, 0)
        tiles = frame.copy(self.offsets), frame.copy(self.mask), buffer
        self._call(name, *bases, *map(_address, tiles), self.source.offsets.count)
