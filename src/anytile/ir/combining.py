"""Builds the operations that combine elements: reductions, scans and matrix products."""

import math
from collections.abc import Callable
from typing import Any

from anytile.errors import CompileError
from anytile.ir.arithmetic import cast, elementwise, is_nan, select, widened
from anytile.ir.builder import current_location, emit, inside
from anytile.ir.constants import constant
from anytile.ir.core import Block, Constant, Op, Value, Values
from anytile.ir.operations import ELEMENTWISE
from anytile.ir.shapes import broadcast, coordinates, reshape
from anytile.ir.types import Number

Combiner = Callable[[Values, Values], Values]


def reduce(tiles: Values, axis: int, combine: Combiner) -> Values:
    """Combines tiles of one shape along `axis`, which the results lack."""
    shape = tiles[0].shape
    rest = shape[:axis] + shape[axis + 1 :]
    region = _region(tiles, combine)
    if shape[axis] == 1:
        return [reshape(x, rest) for x in tiles]
    return emit("reduce", tiles, [(x.dtype, rest) for x in tiles], [region], axis=axis).results


def scan(tiles: Values, axis: int, combine: Combiner, reverse: bool = False) -> Values:
    region = _region(tiles, combine)
    if tiles[0].shape[axis] == 1:
        return tiles
    types = [x.type for x in tiles]
    return emit("scan", tiles, types, [region], axis=axis, reverse=reverse).results


def _region(tiles: Values, combine: Combiner) -> Block:
    block = Block([(x.dtype, ()) for x in tiles] * 2)
    with inside(block) as params:
        block.results = list(combine(params[: len(tiles)], params[len(tiles) :]))
    for op in block.ops:
        is_pure_ptx = op.name == "asm" and not op.attrs["volatile"] and len(op.results) == 1
        is_arithmetic = is_pure_ptx or op.name in (*ELEMENTWISE, "program_id", "num_programs")
        if not is_arithmetic or op.result.shape:
            raise CompileError(
                "a combining function can only do arithmetic on scalars",
                op.location,
                "move loops, memory accesses, prints and asserts out of it",
            )
    if [x.type for x in block.results] != [(x.dtype, ()) for x in tiles]:
        raise CompileError(
            f"the combining function must return scalars of {[x.dtype for x in tiles]}, "
            f"not {[x.dtype for x in block.results]}",
            current_location(),
        )
    return block


def reduce_with(name: str, x: Value, axis: int, **attrs: Any) -> Value:
    """Reduces by one elementwise operation. Narrow floats accumulate in f32 and round once."""
    return cast(reduce([widened(x)], axis, _by_operation(name, attrs))[0], x.dtype)


def reduce_all(name: str, x: Value, **attrs: Any) -> Value:
    result = widened(x)
    while result.shape:
        result = reduce_with(name, result, 0, **attrs)
    return cast(result, x.dtype)


def scan_with(name: str, x: Value, axis: int, reverse: bool = False, **attrs: Any) -> Value:
    return cast(scan([widened(x)], axis, _by_operation(name, attrs), reverse)[0], x.dtype)


def _by_operation(name: str, attrs: dict[str, Any]) -> Combiner:
    return lambda left, right: [elementwise(name, left[0], right[0], **attrs)]


def arg_extreme(name: str, x: Value, axis: int, propagate_nan: bool = False) -> tuple[Value, Value]:
    """The "min" or "max" along `axis`, and the lowest index at which it stands."""

    def is_as_good(a: Value, b: Value) -> Value:
        holds = a <= b if name == "min" else a >= b
        return holds | is_nan(a if propagate_nan else b) if a.dtype.is_float else holds

    def combine(left: Values, right: Values) -> Values:
        (a, i), (b, j) = left, right
        wins = is_as_good(a, b) & ((i < j) | ~is_as_good(b, a))
        return select(wins, a, b), select(wins, i, j)

    value, index = reduce([widened(x), coordinates(x.shape, axis)], axis, combine)
    return cast(value, x.dtype), index


def identity_of(op: Op) -> Value | None:
    """The value that changes nothing, if a reduction or scan is by one well-known operation."""
    (region,) = op.regions
    if len(region.ops) != 1 or len(op.operands) != 1:
        return None
    inner, dtype = region.ops[0], op.operands[0].dtype
    if {*inner.operands} != {*region.params} or region.results != [inner.result]:
        return None
    identities: dict[str, Number]
    if dtype.is_float:
        identities = {"add": -0.0, "mul": 1, "min": math.nan, "max": math.nan}
        if inner.attrs.get("propagate_nan"):
            identities |= {"min": math.inf, "max": -math.inf}
    else:
        identities = {"add": 0, "mul": 1, "min": dtype.highest, "max": dtype.lowest}
        identities |= {"and": -1, "or": 0, "xor": 0}
    known = inner.name in identities and not dtype.saturates
    return constant(identities[inner.name], dtype) if known else None


def combiner_of(op: Op, outer: Callable[[Value], Value]) -> Combiner:
    """The region of a `reduce` or `scan` as a function that builds it again, for any shape.

    `outer` translates the values that the region uses from around it.
    """
    (region,) = op.regions

    def combine(left: Values, right: Values) -> Values:
        known = dict(zip(region.params, [*left, *right], strict=True))

        def get(x: Value) -> Value:
            return x if isinstance(x, Constant) else known.get(x) or outer(x)

        for inner in region.ops:
            if inner.name in ELEMENTWISE:
                value = elementwise(inner.name, *map(get, inner.operands), **inner.attrs)
            else:
                value = emit(inner.name, (), [inner.result.type], **inner.attrs).result
            known[inner.result] = value
        return [broadcast(get(x), left[0].shape) for x in region.results]

    return combine


def dot(a: Value, b: Value, accumulator: Value, precision: str = "ieee") -> Value:
    """`accumulator + a @ b`, with products and sums in at least 32 bits."""
    return emit("dot", [a, b, accumulator], [accumulator.type], precision=precision).result
