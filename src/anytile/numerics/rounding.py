"""Arithmetic with directed rounding: towards "zero", "down" or "up".

The IR's arithmetic rounds to nearest. So the operation is done in f64, the sign of its error is
found exactly, and the result moves one step if it lies on the wrong side. Rounding that again in
the same direction, to a narrower type, gives what rounding once would.
"""

import math
from collections.abc import Callable

from anytile import ir
from anytile.ir import Value
from anytile.numerics.bits import is_finite

# The nearest f64, and a number with the sign of what that falls short by. The number is NaN where
# an operand is infinite, and an infinity of the right sign where the result overflows.
Rounded = tuple[Value, Value]

_TINY = 2.0**-900  # below this an error term may underflow, so the terms are scaled up first


def _scale_if(condition: Value, scale: float) -> Value:
    return ir.select(condition, scale, ir.constant(1.0, ir.F64))


def _sum(a: Value, b: Value) -> Rounded:
    a_is_larger = ir.absolute(a) >= ir.absolute(b)
    larger, smaller = ir.select(a_is_larger, a, b), ir.select(a_is_larger, b, a)
    return a + b, smaller - (a + b - larger)


def _product(a: Value, b: Value) -> Rounded:
    scale = _scale_if(ir.absolute(a * b) < _TINY, 2.0**600)
    return a * b, ir.fma(a * scale, b * scale, -(a * b) * scale * scale)


def _quotient(a: Value, b: Value) -> Rounded:
    scale = _scale_if(ir.absolute(a) < _TINY, 2.0**600)
    rest = ir.fma(-(a / b) * scale, b, a * scale)
    return a / b, ir.select(b < 0, -rest, rest)


def _root(a: Value) -> Rounded:
    root, scale = ir.elementwise("sqrt", a), _scale_if(a < _TINY, 2.0**300)
    return root, ir.fma(-root * scale, root * scale, a * scale * scale)


def _fused(a: Value, b: Value, c: Value) -> Rounded:
    """Boldo and Muller's exact error of a fused multiply-add, at a scale where it is in range."""
    result, size = ir.fma(a, b, c), ir.absolute(a * b)
    is_tiny = (size < _TINY) & ir.not_equal(a, 0) & ir.not_equal(b, 0)
    is_huge = (size > 2.0**960) & (ir.absolute(c) > 1)
    scale = _scale_if(is_tiny, 2.0**600) * _scale_if(is_huge, 0.5)
    x, y = a * scale, b * scale
    high = ir.fma(x, y, -0.0)  # as a GPU would fuse a plain product with the sums below
    partial, tail = _sum(c * scale * scale, ir.fma(x, y, -high))
    total, rest = _sum(high, partial)
    error = total - result * scale * scale + rest + tail
    error = ir.select(is_tiny & (ir.absolute(c) > 2.0**-700), high, error)  # the result is `c`
    overflows = ir.equal(ir.absolute(result), math.inf) & is_finite(a) & is_finite(b) & is_finite(c)
    return result, ir.select(is_finite(result), error, ir.select(overflows, -result, 0))


_WITH_ERROR: dict[str, Callable[..., Rounded]] = {
    "add": _sum,
    "mul": _product,
    "div": _quotient,
    "sqrt": _root,
    "fma": _fused,
}


def directed(*operands: Value, name: str, rounding: str) -> Value:
    """The operation "add", "sub", "mul", "div", "sqrt" or "fma", on floats of one type."""
    if name == "sub":
        return directed(operands[0], -operands[1], name="add", rounding=rounding)
    if rounding == "down" and name in ("add", "fma"):  # terms that cancel give a negative zero
        return -directed(-operands[0], *operands[1:-1], -operands[-1], name=name, rounding="up")
    dtype, wide = operands[0].dtype, [ir.cast(x, ir.F64) for x in operands]
    if dtype is not ir.F64 and name == "fma":  # the product is exact
        name, wide = "add", [wide[0] * wide[1], wide[2]]
    if dtype is not ir.F64 and name != "add":  # no inexact result is that close to a narrower float
        return ir.cast(ir.elementwise(name, *wide), dtype, rounding)
    nearest, error = _WITH_ERROR[name](*wide)
    bits = ir.bitcast(nearest, ir.I64)
    is_negative = bits < 0
    rises = {"up": ir.TRUE, "down": ir.FALSE, "zero": is_negative}[rounding]
    moves = ir.select(rises, error > 0, error < 0)
    step = ir.select(ir.equal(rises, is_negative), -1, ir.constant(1, ir.I64))
    return ir.cast(ir.select(moves, ir.bitcast(bits + step, ir.F64), nearest), dtype, rounding)


def integer_to_float(x: Value, to: ir.DType, rounding: str) -> Value:
    """The two halves of `x` are exact in f64."""
    x = ir.cast(x, ir.integer_type(64, x.dtype.is_signed))
    halves = ir.cast(x >> 32 << 32, ir.F64), ir.cast(x & 0xFFFFFFFF, ir.F64)
    return ir.cast(directed(*halves, name="add", rounding=rounding), to, rounding)
