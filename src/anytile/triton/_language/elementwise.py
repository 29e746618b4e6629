"""Applies a function of scalars, which the user wrote, to every element of some tiles."""

import math
from collections.abc import Callable

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language.casts import number
from anytile.triton._language.tensors import (
    Operand,
    as_tuple,
    builtin,
    static_int,
    tensor,
    to_tensor,
)


def scratch(count: int, dtype: ir.DType) -> ir.Access:
    return ir.Access.dense(ir.scratch(count * dtype.size), dtype, (count,))


def unpacked(x: ir.Value, pack: int) -> list[ir.Value]:
    """Deals the elements of `x` into `pack` vectors. The last group is filled with zeros."""
    if pack == 1:
        return [x]
    flat, groups = ir.reshape(x, (x.count,)), -(-x.count // pack)
    return [ir.slice_along(flat, 0, i, groups, pack) for i in range(pack)]


def repacked(parts: ir.Values, shape: ir.Shape) -> ir.Value:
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


def on_values(function: Callable[..., object]) -> Callable[[ir.Values], ir.Values]:
    return lambda values: [*map(number, as_tuple(function(*map(tensor, values))))]


def probe(function: Callable[[ir.Values], ir.Values], tiles: ir.Values) -> ir.Block:
    block = ir.Block([(x.dtype, ()) for x in tiles])
    with ir.inside(block) as scalars:
        block.results = list(function(scalars))
    return block


def arithmetic_of(function: Callable[[ir.Values], ir.Values], tiles: ir.Values) -> ir.Values | None:
    """Builds `function` on whole tiles, if it is only arithmetic on single elements."""
    block = probe(function, tiles)
    moves = ("broadcast_in_dim", "reshape")
    if not all(op.name in (*ir.ELEMENTWISE, *moves) and op.result.count == 1 for op in block.ops):
        return None
    whole = dict(zip(block.params, tiles, strict=True))

    def find(x: ir.Value) -> ir.Value:
        return whole.get(x) or ir.reshape(x, ())

    for op in block.ops:
        operands = [*map(find, op.operands)]
        is_move = op.name in moves
        whole[op.result] = (
            operands[0] if is_move else ir.elementwise(op.name, *operands, **op.attrs)
        )
    return [ir.broadcast(find(x), tiles[0].shape) for x in block.results]


def _one_by_one(function: Callable[[ir.Values], ir.Values], tiles: ir.Values) -> ir.Values:
    results, shape, count = probe(function, tiles).results, tiles[0].shape, tiles[0].count
    buffers = [scratch(count, x.dtype) for x in results]
    flat = [ir.reshape(x, (count,)) for x in tiles]

    def one(index: ir.Value, _: ir.Values) -> None:
        elements = [ir.reshape(ir.slice_along(x, 0, index, 1), ()) for x in flat]
        for buffer, result in zip(buffers, function(elements), strict=True):
            ir.store(
                ir.Access.gather(buffer.base, ir.cast(index, ir.I64) * result.dtype.size), result
            )

    ir.for_(ir.constant(0, ir.I32), count, 1, [], one)
    return [ir.reshape(ir.load(b, x.dtype), shape) for b, x in zip(buffers, results, strict=True)]


@builtin
def map_elementwise(
    scalar_fn: Callable[..., object], *args: Operand, pack: int = 1
) -> tensor | tuple[tensor, ...]:
    """Calls `scalar_fn` on `pack` elements of each argument at a time. It may branch and loop."""
    if (pack := static_int(pack, "pack")) < 1 or not args:
        raise CompileError("there is nothing to map", hint="give a tensor, and a pack of 1 or more")
    shape = ir.broadcast_shapes(*(to_tensor(x).shape for x in args))
    parts = [part for x in args for part in unpacked(ir.broadcast(number(x), shape), pack)]
    function = on_values(scalar_fn)
    results = arithmetic_of(function, parts) or _one_by_one(function, parts)
    tiles = [tensor(repacked(results[i : i + pack], shape)) for i in range(0, len(results), pack)]
    return tiles[0] if len(tiles) == 1 else tuple(tiles)
