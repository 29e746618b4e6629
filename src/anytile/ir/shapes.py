"""Builds the operations that move elements about without changing them."""

import math
from collections.abc import Sequence

from anytile import ir
from anytile.errors import CompileError
from anytile.ir.builder import check_shape, current_location, emit
from anytile.ir.constants import constant
from anytile.ir.core import Constant, Value
from anytile.ir.types import I32, DType, Shape

Axes = tuple[int | None, ...]


def iota(size: int, dtype: DType = I32) -> Value:
    if size == 1:
        return constant(0, dtype, (1,))
    return emit("iota", (), [(dtype, check_shape((size,)))]).result


def coordinates(shape: Shape, axis: int, dtype: DType = I32) -> Value:
    """A tile that holds each element's index along `axis`."""
    return broadcast_in_dim(iota(shape[axis], dtype), shape, (axis,))


def lane_numbers(shape: Shape) -> Value:
    """A tile that holds each element's place in row-major order."""
    steps = enumerate(dense_strides(shape, 1))
    return sum((coordinates(shape, k) * step for k, step in steps), constant(0, I32, shape))


def broadcast_in_dim(x: Value, shape: Shape, axes: Sequence[int | None]) -> Value:
    """Makes axis i of `x` the axis `axes[i]` of `shape`, and repeats `x` along the others."""
    if isinstance(x, Constant):
        return constant(x.value, x.dtype, shape)
    if inner := x.defined_by("broadcast_in_dim"):
        axes = [None if axis is None else axes[axis] for axis in inner.attrs["axes"]]
        x = inner.operands[0]
    axes = tuple([axis if size > 1 else None for axis, size in zip(axes, x.shape, strict=True)])
    if x.shape == shape and all(axis in (i, None) for i, axis in enumerate(axes)):
        return x
    return emit("broadcast_in_dim", (x,), [(x.dtype, check_shape(shape))], axes=axes).result


def varying_axes(x: Value) -> set[int]:
    """The axes along which `x` is not a mere repetition."""
    if isinstance(x, Constant):
        return set()
    if op := x.defined_by("broadcast_in_dim"):
        return {axis for axis in op.attrs["axes"] if axis is not None}
    return {axis for axis, size in enumerate(x.shape) if size > 1}


def is_uniform(x: Value) -> bool:
    return not varying_axes(x)


def compact(x: Value, axes: Sequence[int]) -> Value:
    """`x` with only `axes`, in that order. They must include every axis along which it varies."""
    moved = [axes.index(axis) if axis in axes else None for axis in range(len(x.shape))]
    return broadcast_in_dim(x, tuple([x.shape[axis] for axis in axes]), moved)


def dense_strides(shape: Sequence[int], size: int) -> list[int]:
    """In row-major order, for elements of `size` bytes."""
    return [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
            elif shape[axis] not in (1, result[axis]):
                listed = " and ".join(str(list(s)) for s in dict.fromkeys(shapes) if s)
                raise CompileError(
                    f"shapes {listed} do not broadcast together",
                    current_location(),
                    "sizes must be equal or 1 along each axis; x[:, None] adds an axis",
                )
    return tuple(result)


def broadcast(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    if x.shape and broadcast_shapes(x.shape, shape) != shape:
        message = f"shape {list(x.shape)} does not broadcast to {list(shape)}"
        hint = "only an axis of size 1 can grow; x[:, None] adds one"
        raise CompileError(message, current_location(), hint)
    return broadcast_in_dim(x, shape, range(len(shape) - len(x.shape), len(shape)))


def permute(x: Value, order: Sequence[int]) -> Value:
    return compact(x, order)


def reshape(x: Value, shape: Shape) -> Value:
    if math.prod(check_shape(shape)) != x.count:
        raise CompileError(
            f"cannot reshape {list(x.shape)} to {list(shape)}",
            current_location(),
            "both shapes must have the same number of elements",
        )
    if inner := x.defined_by("reshape"):
        x = inner.operands[0]
    if not varying_axes(x):
        return broadcast_in_dim(x, shape, [None] * len(x.shape))
    if [size for size in x.shape if size > 1] == [size for size in shape if size > 1]:
        targets = (axis for axis, size in enumerate(shape) if size > 1)
        return broadcast_in_dim(x, shape, [next(targets) if size > 1 else None for size in x.shape])
    return emit("reshape", (x,), [(x.dtype, shape)]).result


def take(x: Value, indices: Sequence[Value]) -> Value:
    """`x[indices]`, with an i32 tile for each axis. An index outside `x` gives zero."""
    shape = broadcast_shapes(*(index.shape for index in indices))
    return emit("take", [x, *(broadcast(i, shape) for i in indices)], [(x.dtype, shape)]).result


def take_along(x: Value, axis: int, index: Value) -> Value:
    """`x` at `index` along `axis`. `index` has the rank of `x`, and gives the result's shape."""
    axes = range(len(x.shape))
    return take(x, [index if a == axis else coordinates(index.shape, a) for a in axes])


def slice_along(x: Value, axis: int, start: Value | int, size: int, step: int = 1) -> Value:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return take_along(x, axis, coordinates(shape, axis) * step + start)


def concatenate(a: Value, b: Value, axis: int) -> Value:
    split, size = a.shape[axis], a.shape[axis] + b.shape[axis]
    first, second = slice_along(a, axis, 0, size), slice_along(b, axis, -split, size)
    return ir.select(coordinates(first.shape, axis) < split, first, second)
