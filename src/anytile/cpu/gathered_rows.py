"""Lowers the loads and stores that gather whole rows, so that they use each row where it lies.

A row that is not wholly live, adjacent and inside its array goes through the arena instead.
"""

from anytile import ir
from anytile.cpu.accesses import LoweredAccess
from anytile.cpu.frame import CACHE_LINE
from anytile.cpu.tiles import (
    ZERO,
    Buffer,
    Index,
    Memo,
    Point,
    Tile,
    Uniform,
    each_index,
    each_strip,
    fill,
)

_LINES_AHEAD = 8  # of each row; the hardware follows a longer one
_ROWS_AHEAD = 16


def _prefetch(address: ir.Value, size: int) -> None:
    for line in range(0, size, CACHE_LINE)[:_LINES_AHEAD]:
        ir.emit("prefetch", [address, ir.as_i64(line)])


class GatheredRows(Tile):
    """`table` has the address of each row. If `is_paced`, reading one prefetches a later one."""

    def __init__(self, dtype: ir.DType, length: int, table: Buffer, is_paced: bool) -> None:
        super().__init__(dtype, (*table.shape, length), {table: False})
        self.table, self._is_paced = table, is_paced

    def address_of(self, index: Index) -> ir.Value:
        return self.table.lanes(Point(index[:-1])) + index[-1] * self.dtype.size

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        offset, table = point.at[-1] * self.dtype.size, self.table
        if not point.shape or point.axis == len(table.shape):
            if self._is_paced and point.shape:
                ahead = ir.minimum(point.at[-2] + _ROWS_AHEAD, table.shape[-1] - 1)
                later = table.lanes(Point((*point.at[:-2], ahead)))
                _prefetch(later + offset, point.width * self.dtype.size)
            row = table.lanes(Point(point.at[:-1]), memo)
            return ir.read(row, offset, self.dtype, point.shape)
        rows = table.lanes(point._replace(at=point.at[:-1]), memo)
        return ir.read(table.address, rows + (offset - table.address), self.dtype, point.shape)


class LoweredRows(LoweredAccess):
    def _is_direct_row(self, start: ir.Value) -> ir.Value:
        access, length, size = self.access, self.shape[-1], self.dtype.size
        is_whole = ir.equal(access.lows[-1], 0) & ir.equal(access.highs[-1], length)
        is_inside = self.frame.record(access.base).holds(start, length * size, self.writes)
        return is_whole & ir.equal(access.strides[-1], size) & is_inside

    def _move_row(self, name: str, start: ir.Value, staged: ir.Value, *more: ir.Operand) -> None:
        access = self.access
        bounds = access.lows[-1], access.highs[-1]
        self._call(name, access.base, start, access.strides[-1], staged, *bounds, *more)

    def load_in_place(self, until: int, has_dots: bool) -> Tile:
        """A tall tile's rows are too many to prefetch at once, but a dot does not pace them."""
        frame, (*outer, length) = self.frame, self.shape
        table, staging = frame.buffer(ir.I64, tuple(outer), until), self._staging(until)
        array, padding = frame.record(self.access.base).address, Uniform(self.data[0], (length,))
        is_paced, dead = bool(outer) and outer[-1] > 4 * _ROWS_AHEAD and not has_dots, None
        if outer and not ir.equals(self.source.mask, 1):  # then all dead rows share one
            dead = frame.copy(padding, until)

        def row(index: Index) -> None:
            start, is_live = self._locate(index, len(outer))

            def direct() -> ir.Values:
                is_due = index[-2] < _ROWS_AHEAD if is_paced else ir.TRUE
                ir.if_(is_due, lambda: _prefetch(array + start, length * self.dtype.size))
                return [array + start]

            def staged() -> ir.Values:
                at = staging.address_of(index)
                self._move_row("load_row", start, at, length, self._padding_bits())
                return [at]

            def live() -> ir.Values:
                return ir.if_(self._is_direct_row(start), direct, staged)

            def padded() -> ir.Values:
                if dead:
                    return [dead.address_of((ZERO,))]
                own = Buffer.dense(self.dtype, (length,), staging.address_of(index), 0)
                return [fill(own, padding, frame.width).address]

            table.put(Point(index[:-1]), *ir.if_(is_live, live, padded))

        each_index(self.shape, [len(outer)], row)
        return GatheredRows(self.dtype, length, table, is_paced)

    def store_in_place(self) -> None:
        frame, (value,), last = self.frame, self.data, len(self.shape) - 1
        staged = frame.buffer(self.dtype, self.shape[-1:]).address_of((ZERO,))
        array = frame.record(self.access.base).address

        def write(index: Index, start: ir.Value) -> None:
            is_direct = self._is_direct_row(start)
            address = ir.select(is_direct, array + start, staged)

            def put(at: ir.Value, width: int) -> None:
                lanes = value.lanes(Point(index, last, width).moved(last, at))
                ir.write(address, at * self.dtype.size, lanes)

            each_strip(self.shape[-1], frame.width, put)
            ir.if_(~is_direct, lambda: self._move_row("store_row", start, staged))

        def row(index: Index) -> None:
            start, is_live = self._locate(index, last)
            ir.if_(is_live, lambda: write(index, start))

        each_index(self.shape, [last], row)
