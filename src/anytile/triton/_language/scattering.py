"""The functions that place elements by a computed index, which they do in scratch memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language.casts import integer, number, truth
from anytile.triton._language.tensors import (
    as_shape,
    as_tuple,
    builtin,
    method,
    static_int,
    tensor,
    to_tensor,
)

Values = Sequence[ir.Value]


def _scratch(count: int, dtype: ir.DType) -> ir.Access:
    base = ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=count * dtype.size).result
    return ir.Access.view(base, (count,), 0, [dtype.size], [0], [count])


@method
def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    """Counts each integer from 0 up to `num_bins`. Other values are left out."""
    values, (size,) = ir.cast(integer(input, "the input"), ir.I64), as_shape(num_bins)
    counted = (values >= 0) & (values < size) & (ir.TRUE if mask is None else truth(mask))
    bins = _scratch(size, ir.I32)
    ir.store(bins, ir.constant(0, ir.I32))
    hits = ir.Access.gather(bins.base, values * ir.I32.size, counted)
    ir.atomic("add", hits, ir.constant(1, ir.I32), order="relaxed", scope="block")
    return tensor(ir.load(bins, ir.I32))


def unpacked(x: ir.Value, pack: int) -> list[ir.Value]:
    """Deals the elements of `x` into `pack` vectors. The last group is filled with zeros."""
    flat, groups = ir.reshape(x, (x.count,)), -(-x.count // pack)
    return [ir.slice_along(flat, 0, i, groups, pack) for i in range(pack)] if pack > 1 else [x]


def repacked(parts: Values, shape: ir.Shape) -> ir.Value:
    """The inverse of `unpacked`."""
    if len(parts) == 1:
        return ir.broadcast(parts[0], shape)
    count = math.prod(shape)
    group, place = ir.quotient(ir.iota(count), len(parts)), ir.remainder(ir.iota(count), len(parts))
    spread = [ir.take(ir.broadcast(x, (-(-count // len(parts)),)), [group]) for x in parts]
    result = spread[0]
    for i, part in enumerate(spread[1:], 1):
        result = ir.select(ir.equal(place, i), part, result)
    return ir.reshape(result, shape)


def _map_scalars(function: Callable[[Values], Values], tiles: Values) -> Values:
    probe = ir.Block([(x.dtype, ()) for x in tiles])
    with ir.inside(probe) as scalars:
        results = function(scalars)
    shape, count = tiles[0].shape, tiles[0].count
    if all(op.name in ir.ELEMENTWISE for op in probe.ops):
        whole = dict(zip(scalars, tiles, strict=True))
        for op in probe.ops:
            operands = (whole.get(x, x) for x in op.operands)
            whole[op.result] = ir.elementwise(op.name, *operands, **op.attrs)
        return [ir.broadcast(whole.get(x, x), shape) for x in results]
    buffers = [_scratch(count, x.dtype) for x in results]
    flat = [ir.reshape(x, (count,)) for x in tiles]

    def one(index: ir.Value, _: Values) -> None:
        elements = [ir.reshape(ir.slice_along(x, 0, index, 1), ()) for x in flat]
        for buffer, result in zip(buffers, function(elements), strict=True):
            ir.store(
                ir.Access.gather(buffer.base, ir.cast(index, ir.I64) * result.dtype.size), result
            )

    ir.for_(ir.constant(0, ir.I32), count, 1, [], one)
    return [ir.reshape(ir.load(b, x.dtype), shape) for b, x in zip(buffers, results, strict=True)]


@builtin
def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    """Calls `scalar_fn` on `pack` elements of each argument at a time. It may branch and loop."""
    if (pack := static_int(pack, "pack")) < 1 or not args:
        raise CompileError("there is nothing to map", hint="give a tensor, and a pack of 1 or more")
    shape = ir.broadcast_shapes(*(to_tensor(x).shape for x in args))
    parts = [part for x in args for part in unpacked(ir.broadcast(number(x), shape), pack)]
    results = _map_scalars(lambda xs: [*map(number, as_tuple(scalar_fn(*map(tensor, xs))))], parts)
    tiles = [tensor(repacked(results[i : i + pack], shape)) for i in range(0, len(results), pack)]
    return tiles[0] if len(tiles) == 1 else tuple(tiles)
