"""Lowers reductions and scans."""

import math
from collections.abc import Callable, Sequence

from anytile import ir
from anytile.cpu.tiles import ZERO, Buffer, Index, Memo, Point, Tile, each_index, inner_axis, sweep

_LEAST_ROW = 32  # of an `Extreme`, to be worth its second loop


def _pick(values: ir.Values, lanes: Sequence[int]) -> ir.Values:
    if len(lanes) == 1:
        return [ir.extract(x, lanes[0]) if x.shape else x for x in values]
    return [ir.shuffle(x, x, lanes) for x in values]


class Combination:
    """One `reduce` or `scan`. `combine` builds its region, for scalars or for vectors."""

    def __init__(self, op: ir.Op, tiles: Sequence[Tile], combine: ir.Combiner, width: int) -> None:
        self.tiles = tiles
        self.shape = tiles[0].shape
        self.axis: int = op.attrs["axis"]
        self.length = self.shape[self.axis]
        self.reverse: bool = op.attrs.get("reverse", False)
        self.width = width
        self.is_horizontal = self.axis == inner_axis(self.shape)
        self._identity = ir.identity_of(op)
        self._combine = combine
        self._longest_chain = 4 if any(x.dtype.is_narrow_float for x in tiles) else 128

    def combine(self, left: ir.Values, right: ir.Values) -> ir.Values:
        return [ir.broadcast(x, right[0].shape) for x in self._combine(left, right)]

    def _read(self, point: Point) -> ir.Values:
        memo: Memo = {}
        return [tile.lanes(point, memo) for tile in self.tiles]

    def _first(self, point: Point) -> ir.Values:
        """The lanes at `point` as a total."""
        return self._read(point)

    def _nothing(self, shape: ir.Shape) -> ir.Values:
        return [ir.broadcast(self._identity or ir.constant(0, x.dtype), shape) for x in self.tiles]

    def _extend(self, total: ir.Values, values: ir.Values, is_first: ir.Value) -> ir.Values:
        """Combines with a running total, which is `_nothing` if this is the first step."""
        combined = self.combine([ir.broadcast(x, values[0].shape) for x in total], values)
        if self._identity:
            return combined
        return [ir.select(is_first, *pair) for pair in zip(values, combined, strict=True)]

    def _first_pitch(self, stop: int, step: int) -> int:
        """Floats combine in runs of runs, as one long chain would let rounding errors pile up."""
        while any(x.dtype.is_float for x in self.tiles) and step * self._longest_chain < stop:
            step *= self._longest_chain
        return step

    def _fold(self, point: Point, stop: int, step: int) -> ir.Values:
        def fold(start: ir.Value, end: ir.Value, pitch: int) -> ir.Values:
            def body(i: ir.Value, total: ir.Values) -> ir.Values:
                if pitch == step:
                    values = self._read(point.moved(self.axis, i))
                else:
                    values = fold(i, ir.minimum(i + pitch, stop), pitch // self._longest_chain)
                return self._extend(total, values, ir.equal(i, start))

            return ir.for_(start, end, pitch, self._nothing(point.shape), body)

        if stop == step:
            return self._first(point)
        return fold(ZERO, ir.as_i64(stop), self._first_pitch(stop, step))

    def _across_lanes(self, values: ir.Values) -> ir.Values:
        if (count := values[0].count) == 1:
            return values
        half = count // 2
        halves = _pick(values, range(half)), _pick(values, range(half, 2 * half))
        total = self._across_lanes(self.combine(*halves))
        return self.combine(total, _pick(values, [count - 1])) if count % 2 else total

    def reduce_row(self, index: Index) -> ir.Values:
        width = min(self.width, self.length)
        whole, point = self.length - self.length % width, Point(index, self.axis, width)
        total = self._across_lanes(self._fold(point, whole, width))
        if whole < self.length:
            point = Point(index, self.axis, self.length - whole).moved(self.axis, ir.as_i64(whole))
            total = self.combine(total, self._across_lanes(self._first(point)))
        return total

    def _each_column(self, body: Callable[[Point], None]) -> None:
        sweep((*self.shape[: self.axis], 1, *self.shape[self.axis + 1 :]), self.width, body)

    def reduce(self, results: Sequence[Buffer]) -> None:
        def put(point: Point, values: ir.Values) -> None:
            index = point.at[: self.axis] + point.at[self.axis + 1 :]
            for buffer, value in zip(results, values, strict=True):
                buffer.put(Point(index, inner_axis(buffer.shape), point.width), value)

        if self.is_horizontal:
            each_index(self.shape, [self.axis], lambda at: put(Point(at), self.reduce_row(at)))
        else:
            self._each_column(lambda point: put(point, self._fold(point, self.length, 1)))

    def _scan_lanes(self, values: ir.Values) -> ir.Values:
        count, distance = values[0].count, 1
        while distance < count:
            sources = [i + (distance if self.reverse else -distance) for i in range(count)]
            lanes = [j if 0 <= j < count else count + i for i, j in enumerate(sources)]
            earlier = [
                ir.shuffle(*x, lanes) for x in zip(values, self._nothing((count,)), strict=True)
            ]
            lane = ir.iota(count)
            is_first = lane >= count - distance if self.reverse else lane < distance
            values = self._extend(earlier, values, is_first)
            distance *= 2
        return values

    def scan(self, results: Sequence[Buffer]) -> None:
        def step(
            point: Point, done: ir.Value, start: ir.Value, total: ir.Values, before: ir.Values
        ) -> ir.Values:
            """Scans the lanes that follow the `done` first ones, and gives the new total.

            That counts from lane `start`. `before`, if given, is the total up to there.
            """
            span = point.width if self.is_horizontal else 1
            point = point.moved(self.axis, (self.length - span) - done if self.reverse else done)
            values = self._read(point)
            if self.is_horizontal:
                values = self._scan_lanes(values)
            values = self._extend(total, values, ir.equal(done, start))
            prefixes = self._extend(before, values, ir.equal(start, 0)) if before else values
            for buffer, value in zip(results, prefixes, strict=True):
                buffer.put(point, value)
            return (
                _pick(values, [0 if self.reverse else span - 1]) if self.is_horizontal else values
            )

        def scan_runs(point: Point, stop: int, least: int) -> ir.Values:
            """Scans `stop` lanes, `least` at a time, in runs of runs. Gives their total."""

            def run(start: ir.Value, end: ir.Value, pitch: int, before: ir.Values) -> ir.Values:
                def body(i: ir.Value, total: ir.Values) -> ir.Values:
                    if pitch == least:
                        return step(point, i, start, total, before)
                    so_far = total
                    if before:
                        joined = self._extend(before, total, ir.equal(start, 0))
                        so_far = [
                            ir.select(ir.equal(i, start), *x)
                            for x in zip(before, joined, strict=True)
                        ]
                    inner = run(
                        i, ir.minimum(i + pitch, stop), pitch // self._longest_chain, so_far
                    )
                    return self._extend(total, inner, ir.equal(i, start))

                nothing = self._nothing(() if self.is_horizontal else point.shape)
                return ir.for_(start, end, pitch, nothing, body)

            return run(ZERO, ir.as_i64(stop), self._first_pitch(stop, least), ())

        def row(index: Index) -> None:
            even = self.length - self.length % self.width
            point = Point(index, self.axis, self.width)
            total = scan_runs(point, even, self.width)
            if even < self.length:
                step(point._replace(width=self.length - even), ir.as_i64(even), ZERO, total, ())

        def column(point: Point) -> None:
            scan_runs(point, self.length, 1)

        if self.is_horizontal:
            each_index(self.shape, [self.axis], row)
        else:
            self._each_column(column)


class Extreme(Combination):
    """A `min` or `max` that passes over NaN. One instruction does, if the total is never NaN.

    So a row starts from an infinity. Only if it ends there can it have been all NaN.
    """

    def __init__(self, op: ir.Op, exact: Combination, width: int) -> None:
        is_max = op.regions[0].ops[0].name == "max"

        def combine(totals: ir.Values, values: ir.Values) -> ir.Values:
            (total,), (x,) = totals, values
            return [ir.select(x > total if is_max else x < total, x, total)]

        super().__init__(op, exact.tiles, combine, width)
        self._start = ir.constant(-math.inf if is_max else math.inf, op.results[0].dtype)
        self._identity, self._exact = self._start, exact

    @staticmethod
    def suits(op: ir.Op) -> bool:
        x, identity = op.operands[0], ir.identity_of(op)
        skips_nan = isinstance(identity, ir.Constant) and math.isnan(identity.value)
        is_row = op.attrs["axis"] == inner_axis(x.shape) and x.shape[op.attrs["axis"]] >= _LEAST_ROW
        return skips_nan and is_row and not x.dtype.is_narrow_float

    def _first(self, point: Point) -> ir.Values:
        return self.combine(self._nothing(point.shape), self._read(point))

    def reduce_row(self, index: Index) -> ir.Values:
        (total,) = super().reduce_row(index)
        is_unsure = ir.equal(total, self._start)
        return ir.if_(is_unsure, lambda: self._exact.reduce_row(index), lambda: [total])
