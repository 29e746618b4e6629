"""What the Ascend dialect adds. Its hints place work on an NPU's units, so they go unused."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import memory, shapes
from anytile.triton._language.casts import convert, integer, scalar_integer
from anytile.triton._language.tensors import (
    as_axis,
    as_shape,
    as_tuple,
    builtin,
    method,
    rearranged,
    tensor,
)


def _windows(x: tensor, offsets: Any, sizes: Any, strides: Any) -> list[tuple[Any, int, int]]:
    """The start, size and step along each axis."""
    parts = as_tuple(offsets), as_shape(sizes), as_shape(strides)
    if any(len(part) != len(x.shape) for part in parts):
        raise CompileError(
            f"a slice of {x} needs {len(x.shape)} offsets, sizes and strides",
            hint="give one of each for every axis",
        )
    starts = [ir.cast(scalar_integer(n, "an offset"), ir.I32, saturate=True) for n in parts[0]]
    return list(zip(starts, parts[1], parts[2], strict=True))


@method
def extract_slice(ful: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    windows, shape = _windows(ful, offsets, sizes, strides), as_shape(sizes)
    at = [ir.coordinates(shape, i) * step + start for i, (start, _, step) in enumerate(windows)]
    return rearranged(ful, lambda x: ir.take(x, at))


@method
def insert_slice(ful: tensor, sub: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    inside, at = ir.TRUE, []
    for axis, (start, size, step) in enumerate(_windows(ful, offsets, sizes, strides)):
        distance = ir.coordinates(ful.shape, axis) - start
        at.append(ir.quotient(distance, step))
        inside &= (distance >= 0) & (at[-1] < size) & ir.equal(at[-1] * step, distance)
    part = shapes.reshape(convert(sub, ful.dtype), sizes)
    return shapes.pick(inside, rearranged(part, lambda x: ir.take(x, at)), ful)


@method
def get_element(src: tensor, indice: Any) -> tensor:
    ones = (1,) * len(src.shape)
    return shapes.item(extract_slice(src, indice, ones, ones))


@builtin
def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None) -> None:
    pass


@builtin
def multibuffer(src: Any, size: int) -> None:
    pass


@contextmanager
def scope(core_mode: str | None = None, **hints: Any) -> Iterator[None]:
    yield


def _wide(x: Any) -> Any:
    return tensor(ir.cast(integer(x, "an index"), ir.I64))


def _locate(
    pointer: Any, indices: Sequence[Any], strides: Any, limits: Sequence[Any]
) -> tuple[Any, Any]:
    """The pointers at `indices`, and whether each index is from 0 up to its limit."""
    live: Any = True
    for index, stride, limit in zip(indices, strides, limits, strict=True):
        pointer, live = pointer + _wide(index) * stride, (index >= 0) & (index < limit) & live
    return pointer, live


def _box(shape: ir.Shape, starts: Any) -> list[Any]:
    axes = zip(range(len(shape)), starts, strict=True)
    return [_wide(tensor(ir.coordinates(shape, axis))) + start for axis, start in axes]


def _along(index: Any, axis: int, rank: int) -> tensor:
    return shapes.reshape(index, tuple(-1 if i == axis else 1 for i in range(rank)))


@builtin
def index_select_simd(
    src: Any, dim: int, index: Any, src_shape: Any, src_offset: Any, read_shape: Any
) -> tensor:
    """Reads a box of a dense array, with `index` in place of its range along `dim`."""
    axis, strides = as_axis(dim, len(src_shape)), [_wide(1)]
    for size in src_shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    at = _box(as_shape((*read_shape[:axis], index.numel, *read_shape[axis + 1 :])), src_offset)
    at[axis] = _along(index, axis, len(at))
    return memory.load(*_locate(src, at, strides, src_shape))
