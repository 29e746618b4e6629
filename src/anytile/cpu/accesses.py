"""Lowers the accesses that `orient` leaves, through the arena or lane by lane.

This is the way that always works; `views` and `gathered_rows` have the fast ones.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anytile import ir
from anytile.cpu import atomics
from anytile.cpu.frame import CACHE_LINE, Frame
from anytile.cpu.routines import checked
from anytile.cpu.tiles import ZERO, Buffer, Index, Point, Tile, Uniform, each_index, fill, sweep

Lowered = Any  # a scalar's value, or a `Tile`

_ROWS_AHEAD = 8
_LINES_AHEAD = 4  # of each such row; the hardware follows a longer one


def is_view(op: ir.Op) -> bool:
    """Whether `op` accesses a tile by scalars alone."""
    access = ir.Access.split(op.operands)[0]
    is_plain = ir.equals(access.offsets, 0) and ir.equals(access.mask, 1)
    return is_plain and bool(access.shape) and not access.base.shape


def has_rows(op: ir.Op) -> bool:
    """Whether `op` accesses a tile that is a view along its last axis."""
    access = ir.Access.split(op.operands)[0]
    gathers_columns = len(access.shape) - 1 in access.gathered_axes
    return bool(access.shape) and not gathers_columns and not access.base.shape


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
        self.base = _as_tile(self.access.base, self.shape)
        self.offsets = _as_tile(self.access.offsets, self.shape)
        self.mask = _as_tile(self.access.mask, self.shape)
        self.is_gather = not has_rows(op)

    def load(self, until: int) -> Lowered:
        (padding,) = self.data
        if not self.shape:
            volatile = self.op.attrs["volatile"]
            return self._lane((), padding, lambda at: ir.read(at, 0, self.dtype, (), volatile))
        staging = self._staging(until)
        if not self.is_gather:
            self.load_rows(staging)
            return staging
        if not ir.equals(self.source.mask, 1):
            fill(staging, Uniform(padding, self.shape), self.frame.width)
        self._move_lanes("gather", staging)
        return staging

    def _staging(self, until: int) -> Buffer:
        return self.frame.buffer(self.dtype, self.shape, until)

    def store(self) -> None:
        (value,) = self.data
        if not self.shape:
            self._lane((), value, lambda at: ir.write(at, 0, value))
        else:
            self._move_lanes("scatter", self.frame.copy(value))

    def atomic(self, until: int) -> Lowered:
        zero, data = ir.constant(0, self.dtype), [_as_tile(x, self.shape) for x in self.data]
        attrs = dict(self.op.attrs)
        kind = attrs.pop("kind")

        def update(point: Point, address: ir.Value) -> ir.Value:
            if point.width > 1:
                return atomics.add_to_word(address, data[0].lanes(point), **attrs)
            return ir.update(kind, address, *(x.lanes(point) for x in data), **attrs)

        if not self.shape:
            return self._lane((), zero, partial(update, Point(())))
        old, is_whole = self.frame.buffer(self.dtype, self.shape, until), ir.FALSE
        length = self.shape[-1]
        width = atomics.lanes_at_once(kind, self.dtype, length)
        if is_view(self.op):
            array = self.array()
            is_whole = self.is_direct(length) & ir.equal(self.access.highs[-1], length)
            if width > 1:
                is_whole &= array.rows_are_aligned(width * self.dtype.size)
        elif self.is_gather and not self.source.base.shape:
            self._fetch_scattered()

        def direct(point: Point) -> None:
            old.put(point, update(point, array.address_of(point.at)))

        def tested(point: Point) -> None:
            old.put(point, self._lane(point.at, zero, partial(update, point)))

        ir.if_(
            is_whole, lambda: sweep(self.shape, width, direct), lambda: sweep(self.shape, 1, tested)
        )
        return old

    def _fetch_scattered(self) -> None:
        """Each atomic update waits for its line alone, whereas prefetches overlap."""
        self.offsets, self.mask = self.frame.copy(self.offsets), self.frame.copy(self.mask)
        address = self.frame.record(self.access.base).address

        def fetch(point: Point) -> None:
            ir.emit("prefetch", [address, self._locate(point.at, len(self.shape))[0]])

        sweep(self.shape, 1, fetch)

    def array(self) -> Buffer:
        """A view where it lies, which may be touched only if `is_direct`."""
        address = self.frame.record(self.access.base).address + self.access.start
        strides = [*self.access.strides[:-1], ir.as_i64(self.dtype.size)]
        return Buffer(self.dtype, self.shape, address, 0, strides)

    def is_direct(self, length: ir.Operand) -> ir.Value:
        """Whether each row of a view starts live, with `length` adjacent lanes in the array."""
        access, size = self.access, self.dtype.size
        is_direct = ir.equal(access.strides[-1], size)
        for low in access.lows:
            is_direct &= ir.equal(low, 0)
        for high, count in zip(access.highs[:-1], self.shape, strict=False):
            is_direct &= ir.equal(high, count)
        strides, sizes = [*access.strides[:-1], ir.as_i64(size)], [*self.shape[:-1], length]
        record = self.frame.record(access.base)
        return is_direct & record.holds_view(access.start, strides, sizes, size, self.writes)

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

    def _call(self, name: str, *arguments: ir.Operand) -> None:
        ir.call(f"anytile_{name}{self.dtype.size}", self.frame.job, self.site, *arguments)

    def _padding_bits(self) -> ir.Value:
        (padding,) = self.data
        bits = ir.integer_type(self.dtype.bits) if self.dtype.is_float else None
        return ir.bitcast(padding, bits) if bits else padding

    def load_rows(self, staging: Buffer) -> None:
        length, bits = self.shape[-1], self._padding_bits()
        if self._rows_are_strided:
            self._move_planes("load_rows", staging, ZERO, self.shape[-2], bits)
        else:
            self._move_rows("load_row", staging, ZERO, length, bits)

    def store_rows(self, staging: Buffer, first: ir.Value) -> None:
        """The live lanes of each row, from `first` on."""
        if self._rows_are_strided:
            self._move_planes("store_rows", staging, first)
        else:
            self._move_rows("store_row", staging, first)

    @property
    def _rows_are_strided(self) -> bool:
        """Then a routine loops over them. A loop for each access would be slow to compile."""
        return len(self.shape) > 1 and len(self.shape) - 2 not in self.source.gathered_axes

    def _move_planes(self, name: str, buffer: Buffer, first: ir.Value, *more: ir.Operand) -> None:
        access, rows = self.access, len(self.shape) - 2

        def plane(index: Index) -> None:
            start, live = self._locate(index, rows)
            low = ir.maximum(ir.as_i64(access.lows[-1]), first)
            lanes = access.strides[-1], buffer.address_of(index), low, access.highs[-1]
            down = access.strides[rows], access.lows[rows], ir.select(live, access.highs[rows], 0)
            self._call(name, access.base, start, *lanes, self.shape[-1], *down, *more)

        each_index(self.shape, [rows, rows + 1], plane)

    def _move_rows(self, name: str, buffer: Buffer, first: ir.Value, *more: ir.Operand) -> None:
        access, last = self.access, len(self.shape) - 1

        def row(index: Index) -> None:
            if last:
                self._prefetch_row(index)
            start, live = self._locate(index, last)
            low = ir.maximum(ir.as_i64(access.lows[last]), first)
            at = buffer.address_of(index)
            high = ir.select(live, access.highs[last], 0)
            self._call(name, access.base, start, access.strides[last], at, low, high, *more)

        each_index(self.shape, [last], row)

    def _prefetch_row(self, index: Index) -> None:
        ahead = ir.minimum(index[-2] + _ROWS_AHEAD, self.shape[-2] - 1)
        start = self._locate((*index[:-2], ahead, ZERO), len(index) - 1)[0]
        address = self.frame.record(self.access.base).address + start
        for line in range(0, self.shape[-1] * self.dtype.size, CACHE_LINE)[:_LINES_AHEAD]:
            ir.emit("prefetch", [address, ir.as_i64(line)])

    def _move_lanes(self, name: str, buffer: Buffer) -> None:
        frame, varies = self.frame, bool(self.source.base.shape)
        bases = (0, _address(frame.copy(self.base))) if varies else (self.access.base, 0)
        tiles = frame.copy(self.offsets), frame.copy(self.mask), buffer
        self._call(name, *bases, *map(_address, tiles), self.source.offsets.count)
