"""Lowers the loads and stores of views, so that they use an array where it lies.

That takes adjacent lanes, inside the array, of which only the end of each row may be dead.
Otherwise they go through a buffer in the arena, and the routines that test each lane.
"""

from functools import partial

from anytile import ir
from anytile.cpu.accesses import LoweredAccess
from anytile.cpu.frame import CACHE_LINE
from anytile.cpu.plan import Plan
from anytile.cpu.prefetch import Prefetching, prefetcher
from anytile.cpu.tiles import Buffer, Memo, Point, Tile, sweep

_SHORT_ROW = 8 * CACHE_LINE  # reading its dead lanes costs less than staging it


class _Padded(Tile):
    """`buffer` up to `high` along its last axis, and then `padding`."""

    def __init__(self, buffer: Buffer, high: ir.Value, padding: ir.Value) -> None:
        super().__init__(buffer.dtype, buffer.shape, buffer.sources)
        self.buffer = buffer
        self.high = high
        self.padding = padding

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        is_along = point.shape and point.axis == len(self.shape) - 1
        lanes = ir.iota(point.width) if is_along else ir.constant(0, ir.I32)
        live, values = self.high - ir.cast(point.at[-1], ir.I32), self.buffer.lanes(point, memo)

        def padded() -> list[ir.Value]:
            return [ir.select(lanes < live, values, self.padding)]

        # LLVM would make a masked load of the select alone, and Zen 5 reads a stream of those at
        # half its speed.
        is_whole = live >= point.width if is_along else ir.FALSE
        return ir.if_(is_whole, lambda: [values], padded)[0]


def _copy_tail(to: Buffer, source: Buffer, start: ir.Value, stop: ir.Value, width: int) -> None:
    """Fewer than `width` lanes of a row, as a piece for each bit of their number."""

    def copy(point: Point) -> None:
        to.put(point, source.lanes(point))

    count = stop - start
    for bit in range((min(width, to.shape[0]) - 1).bit_length()):
        point = Point((start + (count & -2 << bit),), 0, 1 << bit)
        ir.if_(ir.not_equal(count & 1 << bit, 0), partial(copy, point))


class LoweredView(LoweredAccess):
    def load_view(self, plan: Plan, may_borrow: bool) -> Tile:
        """Unless dots read it again and again, a mostly live row is read whole and then padded."""
        until = plan.last_read.get(self.op.result, 0)
        frame, high, length = self.frame, self.access.highs[-1], self.shape[-1]
        staging, array = self._staging(until), self.array()
        pads = may_borrow and not plan.has_dots and not ir.equals(high, length)
        is_direct = self.is_direct(length) if may_borrow else ir.FALSE
        if not pads or length * self.dtype.size > _SHORT_ROW:
            is_direct &= high >= (length // 2 if pads else length)
        ir.if_(~is_direct, lambda: self.load_rows(staging))
        address = ir.select(is_direct, array.address, staging.address + staging.offset)
        strides = [
            ir.select(is_direct, *x) for x in zip(array.strides, staging.strides, strict=True)
        ]
        buffer = Prefetching(self.dtype, self.shape, address, 0, strides)
        buffer.location = self.op.location
        buffer.fetch = prefetcher(frame, array, until, plan.is_busy, self.op is plan.lone_stream)
        return _Padded(buffer, high, self.data[0]) if pads else buffer

    def store_view(self, value: Tile, may_stream: bool, is_busy: bool) -> None:
        frame, array, length = self.frame, self.array(), self.shape[-1]
        high = ir.as_i64(self.access.highs[-1])
        is_direct, is_full = self.is_direct(high) & (high > 0), ir.equal(high, length)

        def cached() -> None:
            staging = frame.buffer(self.dtype, self.shape)
            fetch = prefetcher(frame, array, frame.position, is_busy)
            # Whole vectors go straight to the array, up to this lane of each row.
            edge = ir.select(is_direct, ir.select(is_full, high, high & -frame.width), 0)

            def put(point: Point) -> None:
                fetch(point)
                direct, staged = (x.address_of(point.at) for x in (array, staging))
                ir.write(ir.select(point.at[-1] < edge, direct, staged), 0, value.lanes(point))

            sweep(self.shape, frame.width, put, high)
            rest = partial(self.store_rows, staging, edge)
            is_short = len(self.shape) == 1 and length * self.dtype.size <= _SHORT_ROW
            if is_short and is_full is not ir.TRUE:  # the routine would take as long as the row
                tail = partial(_copy_tail, array, staging, edge, high, frame.width)
                ir.if_(edge < high, lambda: ir.if_(is_direct, tail, rest))
            else:
                ir.if_(edge < high, rest)

        def stream(point: Point) -> None:
            ir.write(array.address, array.offset_of(point.at), value.lanes(point), streaming=True)

        width = max(frame.width, CACHE_LINE // self.dtype.size)
        if not may_stream or length % width:
            return cached()
        is_aligned = array.rows_are_aligned(CACHE_LINE)
        ir.if_(is_direct & is_full & is_aligned, lambda: sweep(self.shape, width, stream), cached)
