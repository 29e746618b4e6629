"""Tests that the combining function of a reduction or a scan is associative on the values it gets.

Every three neighbours are grouped both ways. Floats are combined in f64, so that rounding cannot
explain a difference.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from anytile import ir

# Of the values compared. It allows for a small constant that keeps a divisor from zero.
_TOLERANCE = 1e-4
_ROUNDING = 1e-9  # of the largest operand of any kind, and of its square


class Groupings(NamedTuple):
    differ: ir.Value
    operands: ir.Values  # each tile's a, then b, then c
    results: ir.Values  # each tile's f(f(a, b), c), then f(a, f(b, c))


def _is_argmax(op: ir.Op) -> bool:
    """Whether it only chooses one value and its index."""
    (region,), index = op.regions, op.operands[-1]
    if spread := index.defined_by("broadcast_in_dim"):
        index = spread.operands[0]
    choices = [x.op.operands[1:] if x.op and x.op.name == "select" else () for x in region.results]
    pairs = [tuple(region.params[k::2]) for k in range(2)]
    return bool(index.defined_by("iota")) and choices == pairs


def is_testable(op: ir.Op) -> bool:
    """Not if it is known to be associative, or if it works on the bits of rounded floats."""
    (region,), length = op.regions, op.operands[0].shape[op.attrs["axis"]]
    has_bits = any(x.name == "bitcast" for x in region.ops)
    has_pointers = any(x.dtype is ir.MEMORY for x in op.operands)
    is_known = not region.ops or _is_argmax(op) or ir.identity_of(op) is not None
    return length > 2 and not (is_known or has_bits or has_pointers)


def triples(op: ir.Op, x: ir.Value) -> ir.Values:
    """Each lane of `x` but the last two, and the two after it, in the order of combining."""
    axis = op.attrs["axis"]
    parts = [ir.slice_along(x, axis, start, x.shape[axis] - 2) for start in range(3)]
    return parts[::-1] if op.attrs.get("reverse") else parts


def _wide(x: ir.Value) -> ir.Value:
    return ir.cast(x, ir.F64) if x.dtype.is_float else x


def _combined(op: ir.Op, new: Callable[[ir.Value], ir.Value], operands: ir.Values) -> ir.Values:
    (region,) = op.regions
    known = dict(zip(region.params, operands, strict=True))

    def get(x: ir.Value) -> ir.Value:
        return known.get(x) or _wide(new(x))

    for inner in region.ops:
        xs, dtype = [*map(get, inner.operands)], inner.result.dtype
        if inner.name not in ir.ELEMENTWISE:
            x = ir.emit(inner.name, (), [inner.result.type], **inner.attrs).result
        elif dtype.is_float and inner.name in ("cast", "flush", "round_to_tf32"):
            x = ir.cast(xs[0], ir.F64)
        else:
            x = ir.elementwise(inner.name, *xs, **inner.attrs)
        known[inner.result] = x
    return [ir.broadcast(get(x), operands[0].shape) for x in region.results]


def _largest(xs: ir.Values) -> ir.Value:
    """It is a NaN if any is, and then nothing counts as different."""
    return reduce(lambda a, b: ir.maximum(a, b, propagate_nan=True), map(ir.absolute, xs))


def group_both_ways(op: ir.Op, new: Callable[[ir.Value], ir.Value]) -> Groupings:
    """`new` translates the values of the function that holds `op`."""
    parts = [[*map(_wide, triples(op, new(x)))] for x in op.operands]
    a, b, c = zip(*parts, strict=True)
    left = _combined(op, new, [*_combined(op, new, [*a, *b]), *c])
    right = _combined(op, new, [*a, *_combined(op, new, [*b, *c])])
    scale = _largest([ir.constant(0, ir.F64), *(x for x in (*a, *b, *c) if x.dtype.is_float)])
    differ = ir.FALSE
    for x, y, own in zip(left, right, parts, strict=True):
        if x.dtype.is_float:
            allowed = _largest([x, y, *own]) * _TOLERANCE + scale * (scale + 1) * _ROUNDING
            differ |= ir.absolute(x - y) > allowed
        else:
            differ |= ir.not_equal(x, y) & ~ir.is_nan(scale)
    return Groupings(ir.broadcast(differ, a[0].shape), [*a, *b, *c], [*left, *right])
