"""Tile operations that move or fill: copies, transposes and atomic updates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from anytile.tilelang._buffers import Buffer, Region, Size, region_of
from anytile.tilelang._builder import current
from anytile.tilelang._dtypes import BOOL, INT32
from anytile.tilelang._expr import EVERY_LANE, RUNNING, Expr, apply, cast, expr, node
from anytile.tilelang._linear import same
from anytile.tilelang._tree import Update

_ORDERS = {
    None: "relaxed",
    "relaxed": "relaxed",
    "consume": "acquire",
    "acquire": "acquire",
    "release": "release",
    "acq_rel": "acq_rel",
    "seq_cst": "acq_rel",
}


def clipped(region: Region, axis: int) -> Size:
    """An extent of `region`, with the bound that an on-chip buffer's shape puts on it."""
    extent, size = region.shape[axis], region.buffer.shape[axis]
    if isinstance(extent, Expr) and isinstance(size, int) and not region.buffer.data.is_global:
        return apply("min", extent, size)
    return extent


def _over(base: Region) -> AbstractContextManager[list[Expr]]:
    extents = [clipped(base, axis) for axis in base.long_axes]
    return current().lanes(extents, "tile")


def _is_point(x: Any) -> bool:
    return not isinstance(x, Buffer | Region)


def _from_origin(point: Region, other: Region) -> Region:
    """The region of the other's shape that starts at `point`, along its last axes."""
    shape, rank = list(other.shape), len(point.shape)
    if len(shape) > rank:
        shape = [shape[axis] for axis in other.long_axes]
    if len(shape) > rank:
        raise ValueError(f"`{point.buffer}` has too few axes for a region of shape {shape}")
    return Region(point.buffer, point.starts, [1] * (rank - len(shape)) + shape)


@contextmanager
def _paired(src: Any, dst: Any) -> Iterator[tuple[Expr, Expr]]:
    """Loops over the elements that correspond. The more local side gives the extents."""
    source, target = region_of(src), region_of(dst)
    if _is_point(src):
        source = _from_origin(source, target)
    elif _is_point(dst):
        target = _from_origin(target, source)
    base = source if source.buffer.data.locality >= target.buffer.data.locality else target
    if not _agree(source, target, base, isinstance(src, Buffer) and isinstance(dst, Buffer)):
        raise ValueError(
            f"cannot pair shape {list(source.shape)} of `{source.buffer.name}` "
            f"with shape {list(target.shape)} of `{target.buffer.name}`"
        )
    with _over(base) as indices:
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


def copy(src: Any, dst: Any, **hints: Any) -> None:
    """Copies and casts. An element such as `A[i, j]` is the origin of a region.

    A read outside a buffer gives zero, and a write outside is dropped.
    """
    if _is_point(src) and _is_point(dst):
        current().store(region_of(dst).along([]), region_of(src).along([]))
    else:
        with _paired(src, dst) as (value, target):
            current().store(target, value)


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    """Sets every element of a buffer or a region."""
    region, value = region_of(buffer), current().bind(expr(value))
    with _over(region) as indices:
        current().store(region.along(indices), value)


def clear(buffer: Any, annotations: Any = None) -> None:
    """Fills with zeros."""
    fill(buffer, 0)


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """Copies, with the last two axes swapped."""
    source, target = region_of(src), region_of(dst)
    if min(len(source.shape), len(target.shape)) < 2 or not all(
        same(a, b) for a, b in zip(source.shape[-2:], target.shape[:-3:-1], strict=True)
    ):
        raise ValueError(f"shape {list(target.shape)} is not {list(source.shape)} transposed")
    with current().lanes(source.shape, "tile") as (*batch, row, column):
        leading = [0] * len(target.shape) + batch
        swapped = [*leading, column, row][-len(target.shape) :]
        current().store(target.at(swapped), source.at([*batch, row, column]))


def im2col(
    img: Buffer,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    *policy: Any,
    **hints: Any,
) -> None:
    """Fills `col` with one tile of the patch matrix of an NHWC image.

    That has a row for each output pixel, and a column for each tap and channel.
    """
    image, target = region_of(img), region_of(col)
    _, height, width, channels = image.shape
    rows, columns = target.shape[-2:]
    out_height, out_width = (
        (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width)
    )
    with current().lanes([rows, columns], "tile") as (i, j):
        pixel, tap, channel = (
            nhw_step * rows + i,
            *_tap_and_channel(c_step * columns, j, channels, columns),
        )
        y = pixel // out_width % out_height * stride + tap // kernel * dilation - pad
        x = pixel % out_width * stride + tap % kernel * dilation - pad
        element = image.at([pixel // (out_height * out_width), y, x, channel])
        current().store(target.at([0] * (len(target.shape) - 2) + [i, j]), element)


def _tap_and_channel(first: Any, j: Expr, channels: Size, columns: Size) -> tuple[Any, Any]:
    """The tap and the channel of a column. A tile within one tap has adjacent channels."""
    if isinstance(channels, int) and isinstance(columns, int) and channels % columns == 0:
        return first // channels, first % channels + j
    return (first + j) // channels, (first + j) % channels


def assign(target: Expr | Region, value: Any) -> None:
    """`buffer[...] = value`."""
    if isinstance(target, Region) and target.is_empty:
        return None
    if isinstance(target, Region) and len(target.long_axes) > 1:
        return fill(target, value) if _is_point(value) else copy(value, target)
    target, value = expr(target), expr(value)
    kind = target.attrs["buffer"].data.reduction
    if kind and (step := accumulation(target, value)) and step[0] == kind:
        return contribute(target, step[1])
    return current().store(target, value)


def accumulation(target: Expr, value: Expr) -> tuple[str, Expr] | None:
    """The operation and its other operand, if storing `value` combines something into `target`."""
    if value.op == "cast" and value.dtype is target.dtype:
        value = value.args[0]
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


def contribute(target: Expr, value: Any) -> None:
    """Combines `value` into an element of a reducer."""
    kind = getattr(target.attrs.get("buffer"), "data", None)
    if kind is None or kind.reduction is None:
        raise TypeError("expected an element of a buffer from T.alloc_reducer")
    builder = current()
    value = cast(value, target.dtype)
    builder.emit(Update(target, value, kind.reduction, is_shared_out=not builder.is_parallel))


class address_of:
    """An element, for the functions that take its address. It is not a number."""

    def __init__(self, element: Any, *access: Any, **extent: Any) -> None:
        region = region_of(element)
        self.definition = region.at([0] * len(region.shape))


def _element(x: Any) -> Expr:
    region = region_of(x)
    if region.dtype.bits < 8 or region.dtype._is_coded or region.dtype is BOOL:
        raise TypeError(f"there are no atomic operations on {region.dtype}")
    return region.at([0] * len(region.shape))


def _order(name: str | None) -> str:
    if name not in _ORDERS:
        raise ValueError(f"there is no memory order {name!r}")
    return _ORDERS[name]


def _atomic(kind: str, dst: Any, value: Any, order: str | None, return_prev: bool) -> Expr | None:
    builder, order, target = current(), _order(order), _element(dst)
    if kind == "or" and not target.dtype._is_integer:
        raise TypeError(f"T.atomic_or needs integers, not {target.dtype}")
    if return_prev:
        if not (_is_point(dst) and _is_point(value)):
            raise ValueError("`return_prev` needs one element, not a region")
        args = [target, cast(value, target.dtype)]
        attrs: dict[str, Any] = {"name": kind, "order": order, "call": object()}  # no two merge
        return node("atomic", target.dtype, args, [RUNNING, EVERY_LANE], **attrs)
    if not _is_point(value):
        with _paired(value, dst) as (source, target):
            builder.emit(Update(target, cast(source, target.dtype), kind, order))
    elif _is_point(dst):
        builder.emit(Update(target, cast(value, target.dtype), kind, order))
    else:
        value = cast(builder.bind(expr(value)), target.dtype)
        with _over(region := region_of(dst)) as indices:
            builder.emit(Update(region.along(indices), value, kind, order))
    return None


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Any = None,
) -> Expr | None:
    """Adds to an element, once in each thread that runs it, or to a region, once."""
    return _atomic("add", dst, value, memory_order, return_prev)


def atomic_max(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, **hints: Any
) -> Expr | None:
    """Like `atomic_add`, but keeps the greater value."""
    return _atomic("max", dst, value, memory_order, return_prev)


def atomic_min(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, **hints: Any
) -> Expr | None:
    """Like `atomic_add`, but keeps the lesser value."""
    return _atomic("min", dst, value, memory_order, return_prev)


def atomic_or(dst: Any, value: Any, memory_order: str | None = None) -> None:
    """Like `atomic_add`, but sets bits."""
    _atomic("or", dst, value, memory_order, False)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Expr:
    """Reads an element that other blocks may write."""
    element = _element(src)
    return node("watch", element.dtype, [element], [RUNNING], order=_order(memory_order))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Writes an element that other blocks may read."""
    _atomic("exchange", _element(dst), expr(src), memory_order, False)


def _run_from(x: Any, length: int) -> list[Expr]:
    region = region_of(x)
    return [region.at([0] * (len(region.shape) - 1) + [i]) for i in range(length)]


def _add_run(dst: Any, value: Any, length: int, return_prev: bool) -> None:
    if return_prev:
        raise ValueError("`return_prev` would give a vector, and vector types are not supported")
    for target, source in zip(_run_from(dst, length), _run_from(value, length), strict=True):
        atomic_add(target, source)


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> None:
    """Adds the two elements that start at `value` to the two that start at `dst`."""
    _add_run(dst, value, 2, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> None:
    """Adds the four elements that start at `value` to the four that start at `dst`."""
    _add_run(dst, value, 4, return_prev)


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to `C` the dot product of the four int8 elements that start at `A` and at `B`."""
    (total,), pairs = _run_from(C, 1), zip(_run_from(A, 4), _run_from(B, 4), strict=True)
    current().store(total, sum((cast(a, INT32) * cast(b, INT32) for a, b in pairs), total))
