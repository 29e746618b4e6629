"""The functions of C's maths library that work on a float's sign, exponent and last place."""

import math

from anytile import ir
from anytile.ir import Value


def signed_bits(x: Value) -> Value:
    return ir.bitcast(x, ir.integer_type(x.dtype.bits))


def is_finite(x: Value) -> Value:
    return ir.absolute(x) < math.inf


def copysign(x: Value, sign: Value) -> Value:
    return ir.select(signed_bits(sign) < 0, -ir.absolute(x), ir.absolute(x))


def nextafter(x: Value, towards: Value) -> Value:
    bits = signed_bits(x)
    step = ir.select(ir.equal(x < towards, x > 0), bits + 1, bits - 1)
    least = copysign(ir.bitcast(ir.constant(1, bits.dtype), x.dtype), towards)
    moved = ir.select(ir.equal(x, 0), least, ir.bitcast(step, x.dtype))
    return ir.select(ir.is_nan(x), x, ir.select((x < towards) | (x > towards), moved, towards))


def round_half_away(x: Value) -> Value:
    """C's `round`. Adding a whole half would round up the float just under one half, too."""
    wide = ir.widened(x)
    nearly_half = 0.5 - 2.0 ** (-54 if wide.dtype is ir.F64 else -25)
    moved = wide + copysign(ir.constant(nearly_half, wide.dtype), wide)
    return ir.cast(ir.elementwise("round", moved, rounding="zero"), x.dtype)


def logb(x: Value) -> Value:
    size = ir.absolute(ir.cast(x, ir.F64))
    is_tiny = size < 2.0**-1000
    exponent = (signed_bits(ir.select(is_tiny, size * 2.0**100, size)) >> 52) - 1023
    exponent = ir.cast(ir.select(is_tiny, exponent - 100, exponent), x.dtype)
    return ir.select(ir.equal(x, 0), -math.inf, ir.select(is_finite(x), exponent, ir.absolute(x)))


def ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, rounded once, for any integer `exponent`."""
    left, factors = ir.cast(exponent, ir.I32, saturate=True), []
    for _ in range(3 if x.dtype is ir.F64 else 1):  # enough normal f64s to cross the type's range
        part = ir.clamp(left, -1022, 1023)
        factors.append(ir.bitcast(ir.cast(part + 1023, ir.I64) << 52, ir.F64))
        left -= part
    # The largest step comes last, so an earlier one rounds only where the result is zero.
    result = ir.cast(x, ir.F64)
    for factor in reversed(factors):
        result *= factor
    return ir.cast(result, x.dtype)
