"""The functions that make tiles, and those that move their elements about."""

import math

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.casts import convert, integer, scalar_integer, unify
from anytile.triton._language.operators import is_pointer, where
from anytile.triton._language.tensors import (
    Ints,
    Operand,
    as_axis,
    as_shape,
    as_tuple,
    broadcast_to_shape,
    builtin,
    known,
    method,
    rearranged,
    static,
    static_int,
    tensor,
    to_tensor,
)


@builtin
def arange(start: int, end: int) -> tensor:
    """The int32 vector `start, start + 1, ..., end - 1`. Both bounds must be constants."""
    start, end = static_int(start, "arange's start"), static_int(end, "arange's end")
    if not ir.I32.lowest <= start < end <= ir.I32.highest + 1:
        raise CompileError(
            f"arange({start}, {end}) is empty, or does not fit in int32",
            hint="the end must be greater than the start; add a large offset afterwards",
        )
    return tensor(ir.iota(end - start) + start)


@builtin
def full(shape: Ints, value: Operand, dtype: dtypes.dtype) -> tensor:
    """A tile of `shape` and `dtype` that holds the scalar `value` everywhere."""
    if (x := convert(value, dtypes.as_dtype(dtype))).numel != 1:
        raise CompileError(f"cannot fill a tile with {x}", hint="tl.broadcast_to repeats a tile")
    return broadcast_to_shape(item(x), as_shape(shape))


@builtin
def zeros(shape: Ints, dtype: dtypes.dtype) -> tensor:
    """A tile of zeros. Its `shape` must be constant."""
    return full(shape, 0, dtype)


@builtin
def zeros_like(input: tensor) -> tensor:
    """A tile of zeros, with the shape and type of `input`."""
    return zeros(to_tensor(input).shape, to_tensor(input).dtype)


@builtin
def broadcast(input: Operand, other: Operand) -> tuple[tensor, tensor]:
    """Both operands, repeated to their common shape by NumPy's rules."""
    a, b = to_tensor(input), to_tensor(other)
    shape = ir.broadcast_shapes(a.shape, b.shape)
    return broadcast_to_shape(a, shape), broadcast_to_shape(b, shape)


@method
def broadcast_to(input: Operand, *sizes: Ints, shape: Ints | None = None) -> tensor:
    """Repeats `input` to a shape, which is given as sizes or as one tuple."""
    return broadcast_to_shape(to_tensor(input), as_shape(shape or sizes))


@method
def reshape(
    input: Operand, *sizes: Ints, shape: Ints | None = None, can_reorder: bool = False
) -> tensor:
    """The same elements in another shape, in which one size may be -1.

    They stay in row-major order, even with `can_reorder`.
    """
    x, given = to_tensor(input), known(as_tuple(shape or sizes))
    if [n for n in given if isinstance(n, int) and n < 1] == [-1]:
        rest = math.prod(as_shape(tuple(n for n in given if not isinstance(n, int) or n > 0)))
        given = tuple(max(x.numel // rest, 1) if n == -1 else n for n in given)
    return rearranged(x, lambda v: ir.reshape(v, as_shape(given)))


@method
def view(input: Operand, *sizes: Ints, shape: Ints | None = None) -> tensor:
    """The same as `reshape`."""
    return reshape(input, shape or as_tuple(sizes))


@method
def ravel(x: Operand, can_reorder: bool = False) -> tensor:
    """The elements as one vector, in row-major order."""
    return reshape(x, -1)


@method
def item(input: Operand) -> tensor:
    """The scalar in a tile of one element."""
    return reshape(input)


@method
def permute(input: Operand, *order: Ints, dims: Ints | None = None) -> tensor:
    """Reorders the axes: axis `i` of the result is axis `order[i]` of `input`."""
    x = to_tensor(input)
    axes = [as_axis(axis, len(x.shape)) for axis in as_tuple(dims or order)]
    if sorted(axes) != list(range(len(x.shape))):
        raise CompileError(f"{axes} is no permutation of the axes of {x}", hint="name each once")
    return rearranged(x, lambda v: ir.permute(v, axes))


@method
def trans(input: Operand, *order: Ints, dims: Ints | None = None) -> tensor:
    """As `permute`, which by default swaps the last two axes."""
    rank = len(to_tensor(input).shape)
    if not (dims or order) and rank < 2:
        raise CompileError(f"cannot transpose {input}", hint="x[:, None] makes a column")
    return permute(input, dims or as_tuple(order) or (*range(rank - 2), -1, -2))


tensor.T = property(trans)  # type: ignore[attr-defined]


@method
def expand_dims(input: Operand, axis: Ints) -> tensor:
    """Adds an axis of size 1 at each place in `axis`, which counts the axes of the result."""
    x, given = to_tensor(input), as_tuple(axis)
    rank = len(x.shape) + len(given)
    axes = [as_axis(axis, rank) for axis in given]
    if len(set(axes)) < len(axes):
        raise CompileError(f"there are duplicate axes in {axes}", hint="name each new axis once")
    sizes = iter(x.shape)
    return reshape(x, tuple(1 if axis in axes else next(sizes) for axis in range(rank)))


@method
def unsqueeze(x: Operand, dim: int) -> tensor:
    """Adds an axis of size 1 at `dim`."""
    return expand_dims(x, dim)


@method
def squeeze(x: tensor, dim: int) -> tensor:
    """Removes the axis `dim`, which must have size 1."""
    axis = as_axis(dim, len(x.shape))
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def sliced(x: tensor, axis: int, start: ir.Value | int, size: int, step: int = 1) -> tensor:
    if isinstance(start, int) and (start, size, step) == (0, x.shape[axis], 1):
        return x
    return rearranged(x, lambda v: ir.slice_along(v, axis, start, size, step))


def _subscript(x: tensor, index: object) -> tensor:
    items = list(as_tuple(index))
    if isinstance(index, list) and any(isinstance(item, tensor | int) for item in items):
        raise CompileError(f"a list cannot index {x}", hint="tl.gather picks several elements")
    used = sum(item is not None and item is not ... for item in items)
    if used > len(x.shape):
        # Triton ignores each `:` past the last axis, as in `scalar[:, None]` or `row[:, None, :]`.
        colons = [i for i, item in enumerate(items) if item is not None]
        if not all(isinstance(items[i], slice) and items[i] == slice(None) for i in colons):
            raise CompileError(f"too many indices for {x}", hint="None adds an axis")
        items = [item for i, item in enumerate(items) if i not in colons[len(x.shape) :]]
    skipped, axis = len(x.shape) - used, 0
    for item in items:
        if item is ...:
            axis += skipped
        elif item is None:
            x, axis = expand_dims(x, axis), axis + 1
        elif isinstance(item, slice):
            bounds = (static(n, "a slice's bound") for n in (item.start, item.stop, item.step))
            picked = range(x.shape[axis])[slice(*bounds)]
            ir.check_shape((len(picked),))
            x, axis = sliced(x, axis, picked.start, len(picked), picked.step), axis + 1
        else:
            x = squeeze(sliced(x, axis, _position(item, x.shape[axis]), 1), axis)
    return x


def _position(index: object, size: int) -> ir.Value | int:
    if (value := scalar_integer(index, "an index")).dtype is ir.BOOL:
        raise CompileError("a boolean cannot be an index", hint="cast it with .to(tl.int32)")
    if not isinstance(index := known(index), int):
        return frontend.position(value, size, f"an axis of size {size}")
    if not -size <= index < size:
        raise CompileError(f"index {index} is outside an axis of size {size}", hint="count from 0")
    return index % size


tensor.__getitem__ = _subscript  # type: ignore[misc]


def _of_one_type(a: Operand, b: Operand) -> tuple[tensor, tensor]:
    if is_pointer(a) or is_pointer(b) or to_tensor(a).dtype == to_tensor(b).dtype:
        return to_tensor(a), to_tensor(b)
    first, second = unify(a, b)
    return tensor(first), tensor(second)


def pick(condition: ir.Value, a: tensor, b: tensor) -> tensor:
    """`where` without promotion, which keeps the bits of every type."""
    if is_pointer(a) or is_pointer(b):
        return where(tensor(condition), a, b)
    return tensor(ir.select(condition, a.handle, b.handle), a.dtype)


@builtin
def join(a: Operand, b: Operand) -> tensor:
    """Stacks two tensors along a new last axis."""
    a, b = (expand_dims(x, -1) for x in broadcast(*_of_one_type(a, b)))
    return pick(ir.equal(ir.iota(2), 0), a, b)


@method
def split(a: tensor) -> tuple[tensor, tensor]:
    """The two halves of a last axis of size 2. It is the inverse of `join`."""
    if to_tensor(a).shape[-1:] != (2,):
        raise CompileError(f"cannot split {a}", hint="the last axis must have size 2")
    return _subscript(a, (..., 0)), _subscript(a, (..., 1))


@builtin
def interleave(a: Operand, b: Operand) -> tensor:
    """Takes elements from `a` and `b` in turn along the last axis, which doubles in size."""
    pairs = join(a, b)
    return reshape(pairs, (*pairs.shape[:-2], -1))


@builtin
def cat(input: Operand, other: Operand, can_reorder: bool = False, dim: int = 0) -> tensor:
    """Puts `other` after `input` along `dim`. The order is kept, even with `can_reorder`."""
    a, b = _of_one_type(input, other)
    axis = as_axis(dim, len(a.shape))
    if len(a.shape) != len(b.shape) or _without(a.shape, axis) != _without(b.shape, axis):
        raise CompileError(
            f"cannot concatenate {a} and {b}", hint=f"they may differ only along axis {axis}"
        )
    first, size = a.shape[axis], a.shape[axis] + b.shape[axis]
    a, b = sliced(a, axis, 0, size), sliced(b, axis, -first, size)
    return pick(ir.coordinates(a.shape, axis) < first, a, b)


def _without(shape: ir.Shape, axis: int) -> ir.Shape:
    return shape[:axis] + shape[axis + 1 :]


@method
def flip(x: Operand, dim: int | None = None) -> tensor:
    """Reverses the elements along `dim`, which is the last axis by default."""
    x = to_tensor(x)
    axis = as_axis(-1 if dim is None else dim, len(x.shape))
    return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@method
def gather(src: Operand, index: Operand, axis: int) -> tensor:
    """`src` at `index` along `axis`. An index that is out of range gives zero."""
    x, at = to_tensor(src), ir.cast(integer(index, "the index"), ir.I32, saturate=True)
    axis = as_axis(axis, len(x.shape))
    if len(at.shape) != len(x.shape) or _without(at.shape, axis) != _without(x.shape, axis):
        raise CompileError(
            f"cannot gather from {x} by {index}", hint=f"they may differ only along axis {axis}"
        )
    return rearranged(x, lambda v: ir.take_along(v, axis, at))
