"""Rearranges tiles, takes them apart and puts them together."""

import functools
import math
from collections.abc import Sequence

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import operands
from anytile.cutile._language.context import BadArgument, operation
from anytile.cutile._language.operands import Ints, Operand, Operands
from anytile.cutile._language.tile import Tile, method


@method()
@operation
def reshape(x: Operand, /, shape: Ints) -> Tile:
    """The same elements in row-major order. One size may be -1, to be worked out."""
    x, sizes = operands.tile(x), operands.constant_ints(shape, "shape")
    if sizes.count(-1) > 1:
        raise BadArgument("shape", f"Only one dimension can be -1, but it is {sizes}")
    rest = x._value.count // (abs(math.prod(sizes)) or 1)
    complete = tuple(rest if size == -1 else size for size in sizes)
    if math.prod(complete) != x._value.count:
        raise TileTypeError(
            f"Cannot reshape {x.shape} to {sizes}",
            hint="both shapes must have the same number of elements",
        )
    return Tile(ir.reshape(x._value, complete), x.dtype)


@method("item")
def _item(x: Tile) -> Tile:
    """The scalar in a tile of one element."""
    return reshape(x, ())


@operation
def expand_dims(x: Operand, /, axis: int) -> Tile:
    """Adds an axis of size 1, as `x[:, None]` does."""
    x = operands.tile(x)
    axis = operands.axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@method("__getitem__")
def _with_new_axes(x: Tile, index: object) -> Tile:
    items = list(index) if isinstance(index, tuple) else [index]
    kept = sum(isinstance(item, slice) and item == slice(None) for item in items)
    added, dots = (sum(item is kind for item in items) for kind in (None, ...))
    if kept + added + dots < len(items) or isinstance(index, slice):
        raise TileTypeError(
            "Directly indexing a tile is not supported, but for adding axes with None",
            hint="ct.extract takes a part of a tile, and .item() its only element",
        )
    if kept > x.ndim or dots > 1:
        raise TileTypeError(f"too many indices for {x._describe()}")
    at = items.index(...) if dots else len(items)
    items[at : at + 1] = [slice(None)] * (x.ndim - kept)
    sizes = iter(x.shape)
    shape = tuple(1 if item is None else next(sizes) for item in items)
    return Tile(ir.reshape(x._value, shape), x.dtype)


@operation
def broadcast_to(x: Operand, /, shape: Ints) -> Tile:
    """Repeats `x` to fill `shape`, by NumPy's rule."""
    x = operands.tile(x)
    return Tile(operands.broadcast(x._value, operands.shape(shape), "Tile", "shape"), x.dtype)


@method()
@operation
def permute(x: Operand, /, axes: Ints) -> Tile:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    x = operands.tile(x)
    return Tile(ir.permute(x._value, operands.permutation(axes, x.ndim, "axes")), x.dtype)


@method()
@operation
def transpose(x: Operand, /, axis0: int | None = None, axis1: int | None = None) -> Tile:
    """Swaps two axes, which need not be given for a matrix."""
    if (x := operands.tile(x)).ndim < 2:
        raise TileTypeError("Cannot transpose a tile with fewer than 2 dimensions")
    if (axis0 is None) != (axis1 is None):
        raise TileTypeError("transpose axes must either both be specified or both be None")
    if axis0 is None and x.ndim > 2:
        raise TileTypeError("`axes` must be specified for tile with more than 2 dimensions")
    a, b = (0, 1) if axis0 is None else (operands.axis(each, x.ndim) for each in (axis0, axis1))
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operation
def cat(tiles: Sequence[Tile], /, axis: int) -> Tile:
    """Joins tiles of one dtype end to end along `axis`."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise operands.wrong("tiles", "a tuple of one or more tiles", tiles)
    first, *others = parts = [operands.tile(each, "tiles") for each in tiles]
    axis = operands.axis(axis, first.ndim)
    facts = {
        "dtype": lambda x: x.dtype,
        "rank": lambda x: x.ndim,
        "shape for non axis dimensions": lambda x: x.shape[:axis] + x.shape[axis + 1 :],
    }
    for other in others:
        for name, fact in facts.items():
            if fact(first) != fact(other):
                found = f"{first._describe()} and {other._describe()}"
                raise TileTypeError(f"Expected tiles to have the same {name}, not {found}")
    joined = functools.reduce(lambda a, b: ir.concatenate(a, b, axis), [x._value for x in parts])
    return Tile(joined, first.dtype)


def _origins(x: Tile, index: Operands, shape: ir.Shape) -> list[ir.Value]:
    """Where the part of `shape` at `index` starts, if `x` is cut into such parts."""
    origins = []
    for size, part, at in zip(
        x.shape, shape, operands.tile_index(index, x.ndim, "tile"), strict=True
    ):
        if size % part:
            raise TileTypeError(f"shape {x.shape} is not divisible by the part's shape {shape}")
        if isinstance(at, ir.Constant) and not 0 <= at.value < size // part:
            problem = f"{at.value} is out of bounds for an axis of {size // part} parts"
            raise BadArgument("index", problem)
        origins.append(ir.cast(at, ir.I32) * part)
    return origins


@method()
@operation
def extract(x: Operand, /, index: Operands, shape: Ints) -> Tile:
    """Cuts `x` into parts of `shape`, and gives the one at `index`. `()` gives one element."""
    x = operands.tile(x)
    wanted = operands.shape(shape, rank=x.ndim)
    part = wanted or (1,) * x.ndim
    origins = _origins(x, index, part)
    value = x._value
    if part != x.shape:
        value = ir.take(value, [ir.coordinates(part, i) + at for i, at in enumerate(origins)])
    return Tile(ir.reshape(value, wanted), x.dtype)


@method()
@operation
def insert(x: Operand, /, index: Operands, value: Operand) -> Tile:
    """`x` with `value` in place of the part that `extract` finds at `index`."""
    x, value = operands.tile(x), operands.tile(value, "value")
    if x.dtype is not value.dtype:
        raise TileTypeError(f"Cannot insert a tile of dtype {value.dtype} into one of {x.dtype}")
    if value.ndim not in (0, x.ndim):
        raise TileTypeError(
            f"the value's rank, {value.ndim}, does not match the tile rank {x.ndim}"
        )
    part = value.shape or (1,) * x.ndim
    positions = [ir.coordinates(x.shape, i) - at for i, at in enumerate(_origins(x, index, part))]
    inside: ir.Value = ir.TRUE
    for position, size in zip(positions, part, strict=True):
        inside &= (position >= 0) & (position < size)
    spread = ir.take(value._value, positions) if value._value.count > 1 else value._value
    return Tile(ir.select(inside, spread, x._value), x.dtype)
