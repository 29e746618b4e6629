"""Tile operations that move or fill: copies, transposes and assignments."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from anytile.tilelang._language.buffers import Buffer, Elements, Region, region_of
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import INT32
from anytile.tilelang._language.expr import (
    Expr,
    Operand,
    Size,
    apply,
    cast,
    expr,
)
from anytile.tilelang._language.hints import check_hints
from anytile.tilelang._language.linear import same
from anytile.tilelang._language.tree import Update


def clipped(region: Region, axis: int) -> Size:
    """An extent of `region`, with the bound that an on-chip buffer's shape puts on it."""
    extent, size = region.shape[axis], region.buffer.shape[axis]
    if isinstance(extent, Expr) and isinstance(size, int) and not region.buffer.data.is_global:
        return apply("min", extent, size)
    return extent


def over_region(base: Region) -> AbstractContextManager[list[Expr]]:
    extents = [clipped(base, axis) for axis in base.long_axes]
    return current().lanes(extents, "tile")


def is_point(x: object) -> bool:
    return not isinstance(x, Buffer | Region)


def _from_origin(point: Region, other: Region) -> Region:
    """The region of the other's shape that starts at `point`, along its last axes."""
    shape, rank = list(other.shape), len(point.shape)
    if len(shape) > rank:
        shape = [shape[axis] for axis in other.long_axes]
    if len(shape) > rank:
        raise ValueError(f"`{point.buffer}` has too few axes for a region of shape {shape}")
    return Region(point.buffer, point.starts, [1] * (rank - len(shape)) + shape)


def _narrowed(region: Region, base: Region) -> Region:
    """An extent that only a launch knows may face a tile's extent of one, which then decides."""
    facing = ([None] * len(region.shape) + list(base.shape))[-len(region.shape) :]
    shape = [
        1 if isinstance(extent, Expr) and isinstance(other, int) and other == 1 else extent
        for extent, other in zip(region.shape, facing, strict=True)
    ]
    return Region(region.buffer, region.starts, shape)


@contextmanager
def paired(src: Operand, dst: Elements) -> Iterator[tuple[Expr, Expr]]:
    """Loops over the elements that correspond. The more local side gives the extents."""
    source, target = region_of(src), region_of(dst)
    if is_point(src):
        source = _from_origin(source, target)
    elif is_point(dst):
        target = _from_origin(target, source)
    base = source if source.buffer.data.locality >= target.buffer.data.locality else target
    if len(source.long_axes) != len(target.long_axes):
        source, target = (x if x is base else _narrowed(x, base) for x in (source, target))
    if not _agree(source, target, base, isinstance(src, Buffer) and isinstance(dst, Buffer)):
        raise ValueError(
            f"cannot pair shape {list(source.shape)} of `{source.buffer.name}` "
            f"with shape {list(target.shape)} of `{target.buffer.name}`"
        )
    with over_region(base) as indices:
        yield source.along(indices), target.along(indices)


def _agree(source: Region, target: Region, base: Region, exactly: bool) -> bool:
    if len(source.long_axes) != len(target.long_axes):
        return False
    for i, j in zip(source.long_axes, target.long_axes, strict=True):
        a, b = source.shape[i], target.shape[j]
        if (
            isinstance(a, int)
            and isinstance(b, int)
            and (a != b if exactly else base is target and a > b)
        ):
            return False
    return True


def copy(src: Operand, dst: Elements, **hints: object) -> None:
    """Copies and casts. An element such as `A[i, j]` is the origin of a region.

    A read outside a buffer gives zero, and a write outside is dropped.
    """
    check_hints(hints)
    if is_point(src) and is_point(dst):
        current().store(region_of(dst).along([]), region_of(src).along([]))
    else:
        with paired(src, dst) as (value, target):
            current().store(target, value)


def fill(buffer: Elements, value: Operand, annotations: object = None) -> None:
    """Sets every element of a buffer or a region."""
    region, value = region_of(buffer), current().let(expr(value))
    with over_region(region) as indices:
        current().store(region.along(indices), value)


def clear(buffer: Elements, annotations: object = None) -> None:
    """Fills with zeros."""
    fill(buffer, 0)


def transpose(src: Elements, dst: Elements, annotations: object = None) -> None:
    """Copies, with the last two axes swapped."""
    source, target = region_of(src), region_of(dst)
    shape = [*source.shape[:-2], *source.shape[:-3:-1]]
    wanted, given = (
        [n for n in x[:-2] if not same(n, 1)] + [*x[-2:]] for x in (shape, target.shape)
    )
    if len(given) < 2 or len(wanted) != len(given) or not all(map(same, wanted, given)):
        raise ValueError(f"shape {list(target.shape)} is not {list(source.shape)} transposed")
    with current().lanes(source.shape, "tile") as (*batch, row, column):
        swapped = zip([*batch, column, row], shape, strict=True)
        element = target.along([index for index, n in swapped if not same(n, 1)])
        current().store(element, source.at([*batch, row, column]))


def im2col(
    img: Buffer,
    col: Elements,
    nhw_step: Size,
    c_step: Size,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    *policy: object,
    **hints: object,
) -> None:
    """Fills `col` with one tile of the patch matrix of an NHWC image.

    That has a row for each output pixel, and a column for each tap and channel.
    """
    check_hints(hints)
    image, target = region_of(img), region_of(col)
    _, height, width, channels = image.shape
    rows, columns = target.shape[-2:]
    out_height, out_width = (
        (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width)
    )
    with current().lanes([rows, columns], "tile") as (i, j):
        pixel = nhw_step * rows + i
        tap, channel = _tap_and_channel(c_step * columns, j, channels, columns)
        y = pixel // out_width % out_height * stride + tap // kernel * dilation - pad
        x = pixel % out_width * stride + tap % kernel * dilation - pad
        element = image.at([pixel // (out_height * out_width), y, x, channel])
        current().store(target.at([0] * (len(target.shape) - 2) + [i, j]), element)


def _tap_and_channel(first: Size, j: Expr, channels: Size, columns: Size) -> tuple[Size, Expr]:
    """The tap and the channel of a column. A tile within one tap has adjacent channels."""
    if isinstance(channels, int) and isinstance(columns, int) and channels % columns == 0:
        return first // channels, first % channels + j
    return (first + j) // channels, (first + j) % channels


def assign(target: Expr | Region, value: Operand) -> None:
    """`buffer[...] = value`."""
    if isinstance(target, Region) and target.is_empty:
        return None
    if isinstance(target, Region) and len(target.long_axes) > 1:
        return fill(target, value) if is_point(value) else copy(value, target)
    target, value = expr(target), expr(value)
    kind = target.attrs["buffer"].data.reduction
    if kind and (step := accumulation(target, value)) and step[0] == kind:
        return contribute(target, step[1])
    return current().store(target, value)


Buffer.__setitem__ = lambda buffer, key, value: assign(buffer[key], value)


def accumulation(target: Expr, value: Expr) -> tuple[str, Expr] | None:
    """The operation and its other operand, if storing `value` combines something into `target`."""
    if value.op == "cast" and value.dtype is target.dtype:
        value = value.args[0]
    if value.op == "select" and value.args[0] is ((own := cast(target, value.dtype)) != own):
        value = value.args[2] if value.args[1] is own else value  # as Python's `max` is built
    kind, storage = target.dtype, target.attrs["buffer"].data
    is_ordinary = kind.bits >= 8 and not kind._is_coded and kind._is_float == value.dtype._is_float
    if not is_ordinary or value.op not in ("add", "sub", "max", "min", "and", "or", "xor"):
        return None
    own, other = value.args
    if own is not cast(target, value.dtype) and value.op != "sub":
        own, other = other, own
    if own is not cast(target, value.dtype) or storage in other.leaves:
        return None
    if value.op == "sub":
        return "add", cast(-other, kind)
    may_wrap = other.bounds[0] < target.bounds[0] or other.bounds[1] > target.bounds[1]
    return None if may_wrap and value.op in ("max", "min") else (value.op, cast(other, kind))


def contribute(target: Expr, value: Operand) -> None:
    """Combines `value` into an element of a reducer."""
    storage = getattr(target.attrs.get("buffer"), "data", None)
    if storage is None or storage.reduction is None:
        raise TypeError("expected an element of a buffer from T.alloc_reducer")
    builder = current()
    value = cast(value, target.dtype)
    builder.emit(Update(target, value, storage.reduction, is_shared_out=not builder.is_parallel))


def run_from(x: Operand, length: int) -> list[Expr]:
    """The `length` elements that start at `x`, along its last axis."""
    region = region_of(x)
    return [region.at([0] * (len(region.shape) - 1) + [i]) for i in range(length)]


def dp4a(A: Elements, B: Elements, C: Elements) -> None:
    """Adds to `C` the dot product of the four int8 elements that start at `A` and at `B`."""
    (total,), pairs = run_from(C, 1), zip(run_from(A, 4), run_from(B, 4), strict=True)
    current().store(total, sum((cast(a, INT32) * cast(b, INT32) for a, b in pairs), total))
