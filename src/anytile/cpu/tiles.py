"""How lowering holds a tile, and the loops that visit one.

A tile is a `Buffer`, or a recipe for its lanes. A recipe costs nothing until a loop asks for lanes,
which is how elementwise chains fuse.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anytile import ir

Index = tuple[ir.Value, ...]

ZERO = ir.constant(0, ir.I64)


class Point(NamedTuple):
    """`width` adjacent lanes along `axis`, from the index `at`. One lane is a scalar."""

    at: Index
    axis: int | None = None
    width: int = 1

    @property
    def shape(self) -> ir.Shape:
        return (self.width,) if self.width > 1 else ()

    def moved(self, axis: int, to: ir.Value) -> Point:
        return self._replace(at=(*self.at[:axis], to, *self.at[axis + 1 :]))


Memo = dict[tuple["Tile", Point], ir.Value]


def inner_axis(shape: ir.Shape) -> int | None:
    """The axis that vectors run along."""
    return max((axis for axis, size in enumerate(shape) if size > 1), default=None)


def machine_type(dtype: ir.DType) -> ir.DType:
    return ir.I64 if dtype is ir.MEMORY else dtype


class Tile(ABC):
    """`sources` has each buffer that it reads, and whether only at the lanes asked for."""

    least_width = 1  # of a point: a tile in registers can only be read whole

    def __init__(self, dtype: ir.DType, shape: ir.Shape, sources: dict[Buffer, bool]) -> None:
        self.dtype = machine_type(dtype)
        self.shape = shape
        self.sources = sources
        # The line that its lanes count for in a profile, whichever loop computes them.
        self.location = ir.current_location()

    def lanes(self, point: Point, memo: Memo | None = None) -> ir.Value:
        """Builds the value at `point`. Tiles that are read together share a `memo`."""
        memo = {} if memo is None else memo
        if (self, point) not in memo:
            reader = ir.current_location()
            ir.set_location(self.location or reader)
            memo[self, point] = ir.broadcast(self._compute(point, memo), point.shape)
            ir.set_location(reader)
        return memo[self, point]

    @abstractmethod
    def _compute(self, point: Point, memo: Memo) -> ir.Value: ...


def sources_of(aligned: Sequence[Tile], moved: Sequence[Tile] = ()) -> dict[Buffer, bool]:
    sources = {buffer: False for tile in moved for buffer in tile.sources}
    for tile in aligned:
        for buffer, is_aligned in tile.sources.items():
            sources[buffer] = is_aligned and sources.get(buffer, True)
    return sources


def _multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    """The builders would fold as much, but addresses are a third of what lowering builds."""
    if a is ZERO:
        return total
    if isinstance(a, ir.Constant) and isinstance(b, ir.Constant) and isinstance(total, ir.Constant):
        return ir.constant(a.value * b.value + total.value, ir.I64)
    return a * b if total is ZERO else total + a * b


class Buffer(Tile):
    """Lane `i` is at `address + offset + sum(i[k] * strides[k])`."""

    def __init__(
        self, dtype: ir.DType, shape: ir.Shape, address: ir.Value, offset: int, strides: ir.Values
    ) -> None:
        super().__init__(dtype, shape, {self: True})
        self.address = address
        self.offset = offset
        self.strides = strides
        self.location = None  # reading the arena is part of the reader's work

    @staticmethod
    def dense(dtype: ir.DType, shape: ir.Shape, address: ir.Value, offset: int) -> Buffer:
        pitches = ir.dense_strides(shape, dtype.size)
        return Buffer(dtype, shape, address, offset, [ir.as_i64(pitch) for pitch in pitches])

    def offset_of(self, index: Index) -> ir.Value:
        """Constant terms are summed apart, so that neighbouring lanes share a base register."""
        varying: ir.Value = ZERO
        fixed: ir.Value = ir.constant(self.offset, ir.I64)
        for i, stride in zip(index, self.strides, strict=True):
            if (op := i.defined_by("add")) and isinstance(op.operands[1], ir.Constant):
                i, fixed = op.operands[0], _multiply_add(op.operands[1], stride, fixed)
            varying = _multiply_add(i, stride, varying)
        return varying if fixed is ZERO else varying + fixed

    def address_of(self, index: Index) -> ir.Value:
        return self.address + self.offset_of(index)

    def rows_are_aligned(self, size: int) -> ir.Value:
        bits = functools.reduce(operator.or_, self.strides[:-1], self.address + self.offset)
        return ir.equal(bits & size - 1, 0)

    def _offsets(self, point: Point) -> ir.Value:
        offset = self.offset_of(point.at)
        if point.axis is None or not point.shape:
            return offset
        if ir.equals(stride := self.strides[point.axis], self.dtype.size):
            return offset
        return ir.iota(point.width, ir.I64) * stride + offset

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        return ir.read(self.address, self._offsets(point), self.dtype, point.shape)

    def put(self, point: Point, value: ir.Value) -> None:
        ir.write(self.address, self._offsets(point), ir.broadcast(value, point.shape))


class Uniform(Tile):
    def __init__(self, scalar: ir.Value, shape: ir.Shape) -> None:
        super().__init__(scalar.dtype, shape, {})
        self.scalar = scalar

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        return self.scalar


class Vector(Tile):
    """A short tile that is held in registers."""

    def __init__(self, vector: ir.Value, shape: ir.Shape) -> None:
        super().__init__(vector.dtype, shape, {})
        self.vector = vector
        self.least_width = vector.count

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        assert point.width == self.least_width
        return self.vector


def whole(tile: Tile) -> ir.Value:
    """The lanes of a tile that has one long axis."""
    return tile.lanes(Point((ZERO,) * len(tile.shape), inner_axis(tile.shape), max(tile.shape)))


class Iota(Tile):
    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        first = ir.cast(point.at[0], self.dtype)
        return ir.iota(point.width, self.dtype) + first if point.shape else first


class Elementwise(Tile):
    def __init__(self, name: str, dtype: ir.DType, operands: Sequence[Tile], **attrs: Any) -> None:
        super().__init__(dtype, operands[0].shape, sources_of(operands))
        self.name = name
        self.operands = operands
        self.attrs = attrs
        self.least_width = max(x.least_width for x in operands)

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        return ir.elementwise(
            self.name, *[x.lanes(point, memo) for x in self.operands], **self.attrs
        )


def converted(tile: Tile, dtype: ir.DType) -> Tile:
    return tile if tile.dtype is dtype else Elementwise("cast", dtype, [tile], to=dtype)


class Broadcast(Tile):
    def __init__(self, source: Tile, shape: ir.Shape, axes: Sequence[int | None]) -> None:
        super().__init__(source.dtype, shape, sources_of((), [source]))
        self.source = source
        self.axes = axes

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        index = tuple([ZERO if axis is None else point.at[axis] for axis in self.axes])
        if point.shape and point.axis in self.axes:
            return self.source.lanes(Point(index, self.axes.index(point.axis), point.width), memo)
        return self.source.lanes(Point(index), memo)


def each_index(
    shape: ir.Shape, skipped: Sequence[int | None], body: Callable[[Index], Any]
) -> None:
    """Loops over every axis but those `skipped`, where the index is zero."""

    def enter(index: Index) -> None:
        if len(index) == len(shape):
            body(index)
        else:
            size = 1 if len(index) in skipped else shape[len(index)]
            ir.for_(0, size, 1, (), lambda i, _: enter((*index, i)))

    enter(())


def each_strip(
    size: int, width: int, body: Callable[[ir.Value, int], None], enough: ir.Value | None = None
) -> None:
    """Calls `body(start, width)` in a loop, and once more for a narrower remainder.

    Strips that start at `enough` or later may be left out.
    """
    even = size - size % width
    ir.for_(
        0,
        ir.minimum(enough, even) if enough and even > width else even,
        width,
        (),
        lambda start, _: body(start, width),
    )
    if even < size:
        body(ir.as_i64(even), size - even)


def sweep(
    shape: ir.Shape,
    width: int,
    body: Callable[[Point], None],
    enough: ir.Value | None = None,
    row_tests: Sequence[Tile] = (),
) -> None:
    """Visits every lane, or at least `enough` of each row, `width` at a time.

    A row is left out if any of `row_tests` is false at its first lane.
    """
    axis = inner_axis(shape)

    def row(index: Index) -> None:
        if axis is None:
            return body(Point(index))
        each_strip(
            shape[axis], width, lambda i, n: body(Point(index, axis, n).moved(axis, i)), enough
        )

    def tested_row(index: Index) -> None:
        tests = [test.lanes(Point(index)) for test in row_tests]
        ir.if_(functools.reduce(operator.and_, tests), lambda: row(index))

    each_index(shape, [axis], tested_row if row_tests else row)


def _row_tests(mask: Tile) -> list[Tile]:
    """The conditions of a mask that are the same all along a row."""
    if isinstance(mask, Elementwise) and mask.name == "and":
        return [test for operand in mask.operands for test in _row_tests(operand)]
    return [mask] if isinstance(mask, Broadcast) and inner_axis(mask.shape) not in mask.axes else []


def fill(buffer: Buffer, tile: Tile, width: int) -> Buffer:
    """A loop that replaces a few rows of its own tile writes only those."""
    tests = []
    if isinstance(tile, Elementwise) and tile.name == "select" and tile.operands[2] is buffer:
        tests = _row_tests(tile.operands[0])
    width = max(width, tile.least_width)
    sweep(tile.shape, width, lambda point: buffer.put(point, tile.lanes(point)), row_tests=tests)
    return buffer
