"""The meaning of the pure operations that are not elementwise."""

from collections.abc import Callable, Sequence

import numpy as np

from anytile import ir
from anytile.interpreter.casts import Array, cast

Arrays = Sequence[Array]
Combine = Callable[[Arrays, Arrays], Arrays]


def _broadcast_in_dim(op: ir.Op, x: Array) -> Array:
    shape = op.result.shape
    targets = [axis for axis in op.attrs["axes"] if axis is not None]
    ordered = x.squeeze().transpose(np.argsort(targets))
    sizes = [size if axis in targets else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(ordered.reshape(sizes), shape)


def _take(op: ir.Op, x: Array, *indices: Array) -> Array:
    clipped = tuple(np.clip(index, 0, n - 1) for index, n in zip(indices, x.shape, strict=True))
    inside = np.all([a == b for a, b in zip(indices, clipped, strict=True)], axis=0)
    return np.where(inside, x[clipped], np.zeros((), x.dtype))


def _dot(op: ir.Op, a: Array, b: Array, accumulator: Array) -> Array:
    wide = ir.F64 if op.result.dtype.is_float else ir.I64
    total = a.astype(wide.numpy) @ b.astype(wide.numpy) + accumulator.astype(wide.numpy)
    return cast(total, wide, op.result.dtype)


PURE_RULES: dict[str, Callable[..., Array]] = {
    "iota": lambda op: np.arange(op.result.count).astype(op.result.dtype.numpy),
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "take": _take,
    "dot": _dot,
    "shuffle": lambda op, a, b: np.concatenate([a, b])[list(op.attrs["lanes"])],
    "extract": lambda op, x: x[op.attrs["lane"], ...],
    "guard": lambda op, condition: condition,
    "all": lambda op, x: x.all(),
    "pack": lambda op, *scalars: np.stack(scalars),
    "reinterpret": lambda op, x: np.ascontiguousarray(x).view(op.result.dtype.numpy),
}


def reduce(tiles: Arrays, combine: Combine, axis: int) -> Arrays:
    rows = [np.moveaxis(x, axis, 0) for x in tiles]
    while (count := len(rows[0])) > 1:
        paired = count - count % 2
        pairs = combine([x[0:paired:2] for x in rows], [x[1:paired:2] for x in rows])
        rows = [np.concatenate([y, x[paired:]]) for x, y in zip(rows, pairs, strict=True)]
    return [x[0, ...] for x in rows]


def scan(tiles: Arrays, combine: Combine, axis: int, reverse: bool) -> Arrays:
    direction = slice(None, None, -1 if reverse else 1)
    rows = [np.moveaxis(x, axis, 0)[direction] for x in tiles]
    distance = 1
    while distance < len(rows[0]):
        sums = combine([x[:-distance] for x in rows], [x[distance:] for x in rows])
        rows = [np.concatenate([x[:distance], y]) for x, y in zip(rows, sums, strict=True)]
        distance *= 2
    return [np.moveaxis(x[direction], 0, axis) for x in rows]
