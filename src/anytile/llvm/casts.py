"""Conversions, built from integer operations and those float ones that every machine has.

Every conversion to or from a narrow float passes through f32, and still rounds only once.
"""

import math

from anytile import ir
from anytile.ir import Value
from anytile.llvm import native
from anytile.llvm.integers import unsigned
from anytile.llvm.machines import Machine

_F32_INFINITY = 0x7F800000


def cast(
    machine: Machine, x: Value, to: ir.DType, rounding: str = "nearest", saturate: bool = False
) -> Value:
    source = x.dtype
    if source is to:
        return x
    if source.is_narrow_float:
        return cast(machine, _widen(machine, x), to, rounding)
    if to is ir.BOOL:
        return ir.not_equal(x, 0)
    if to.is_integer and source.is_float:
        return native.truncate(machine, x, to) or _truncate(x, to)
    if to.is_integer and saturate:
        x = ir.maximum(x, to.lowest) if source.lowest < to.lowest else x
        x = ir.minimum(x, to.highest) if source.highest > to.highest else x
    if to.is_narrow_float:
        return _narrow(machine, _as_odd_f32(machine, x, to), to, rounding)
    if source is ir.F64 and to is ir.F32:
        return _redirect(machine, x, ir.cast(x, to), rounding)
    return ir.cast(x, to)


def _truncate(x: Value, to: ir.DType) -> Value:
    """Float to integer. LLVM's saturating form goes lane by lane on x86."""
    low = ir.select(ir.is_nan(x), 0, ir.select(x > to.lowest, x, to.lowest))
    if not to.is_signed:
        low = ir.select(x > 0, x, 0)
    if to.bits <= x.dtype.fraction_bits:  # so the highest value is a float too
        within = ir.select(low < to.highest, low, to.highest)
        return ir.cast(ir.cast(within, to if to.bits >= 32 else ir.I32), to)
    return ir.select(x >= to.highest + 1, to.highest, ir.cast(low, to))


def _as_odd_f32(machine: Machine, x: Value, to: ir.DType) -> Value:
    """`x` rounded to odd where it matters, so that a second rounding, to `to`, is as the first."""
    if x.dtype.is_integer and x.dtype.bits > 24 and to.largest_finite > 2**24:
        x = _with_sticky_bit(x, ir.F32 if x.dtype.bits == 32 else ir.F64)
    if x.dtype is not ir.F64:
        return ir.cast(x, ir.F32)
    inner = cast(machine, x, ir.F32, "zero")
    inexact = ir.not_equal(ir.cast(inner, ir.F64), x)
    return ir.bitcast(unsigned(inner) | ir.cast(inexact, ir.U32), ir.F32)


def _with_sticky_bit(x: Value, to: ir.DType) -> Value:
    precision = to.fraction_bits + 1
    lost = (1 << x.dtype.bits - precision) - 1
    odd = (x | (x & lost) + lost) & ~lost
    return ir.cast(ir.select(unsigned(ir.absolute(x)) < 1 << precision, x, odd), to)


def _redirect(machine: Machine, x: Value, nearest: Value, rounding: str) -> Value:
    """Steps from the nearest value to its neighbour, where that lies on the wrong side of `x`."""
    if rounding == "nearest":
        return nearest
    back, bits = cast(machine, nearest, x.dtype), unsigned(nearest)
    if rounding == "zero":
        moved = bits - ir.cast(ir.absolute(back) > ir.absolute(x), bits.dtype)
    else:
        wrong, outwards = (back < x, x > 0) if rounding == "up" else (back > x, x < 0)
        moved = ir.select(wrong, ir.select(outwards, bits + 1, bits - 1), bits)
    return ir.bitcast(moved, nearest.dtype)


def _power_bits(exponent: int) -> int:
    """The bits of 2**exponent as an f32."""
    return exponent + 127 << 23


def _widen(machine: Machine, x: Value) -> Value:
    """A narrow float as an f32."""
    dtype, bits = x.dtype, unsigned(x)
    if dtype is ir.BF16:
        return native.widen_bf16(machine, x) or ir.bitcast(ir.cast(bits, ir.U32) << 16, ir.F32)
    if wide := native.widen(machine, x):
        return wide
    if dtype is ir.F8E5M2:  # the upper half of an f16
        return _widen(machine, ir.bitcast(ir.cast(bits, ir.U16) << 8, ir.F16))
    if dtype is ir.F8E4M3:  # an f16 that is 256 times too small, but for NaN, which carries
        half = ir.cast(ir.cast(bits, ir.I8), ir.U16) << 7 & 0xBF80
        return _widen(machine, ir.bitcast(half | half + 0x80 & 0x4000, ir.F16)) * 256.0
    word = ir.cast(ir.cast(bits, ir.I16), ir.I32)
    moved, least = (word & 0x7FFF) << 13, _power_bits(dtype.least_exponent)
    subnormal = ir.bitcast(moved + least, ir.F32) - 2.0**dtype.least_exponent
    finite = ir.select(moved < 1 << 23, ir.bitcast(subnormal, ir.I32), moved + (least - (1 << 23)))
    magnitude = ir.select(moved < 0x7C00 << 13, finite, moved | _F32_INFINITY)
    return ir.bitcast(magnitude | word & ir.I32.lowest, ir.F32)


def _narrow(machine: Machine, x: Value, to: ir.DType, rounding: str) -> Value:
    """An f32 as a narrow float."""
    if result := native.narrow(machine, x, to, rounding):
        return result
    bits = unsigned(x)
    if to is ir.BF16 and rounding in ("nearest", "zero"):
        rounded = bits + (bits >> 16 & 1) + 0x7FFF if rounding == "nearest" else bits
        return ir.bitcast(ir.cast(ir.select(ir.is_nan(x), 0x7FC00000, rounded) >> 16, ir.U16), to)
    if rounding == "nearest":
        return _narrow_to_nearest(x, to)
    if to.saturates:
        x = ir.select(x > to.largest_finite, to.largest_finite, x)
        x = ir.select(x < -to.largest_finite, -to.largest_finite, x)
    return _redirect(machine, x, _narrow(machine, x, to, "nearest"), rounding)


def _narrow_to_nearest(x: Value, to: ir.DType) -> Value:
    """Lets an f32 addition do the rounding, of normal and subnormal values alike.

    The addend's last place is the result's, so the sum's low bits are the rounded significand.
    The addend's own low bits take the bias off the exponent, which is added to them.
    """
    dropped, least, sign = 23 - to.fraction_bits, _power_bits(to.least_exponent), 1 << to.bits - 1
    limit = to.largest_finite if to.saturates else 2.0 ** math.ceil(math.log2(to.largest_finite))
    size = ir.absolute(x)
    size = ir.select(size < limit, size, limit)
    power = ir.maximum(ir.bitcast(size, ir.I32) & _F32_INFINITY, least)
    addend = power + ((dropped << 23) + -(least >> dropped) % (2 * sign))
    magnitude = ir.bitcast(size + ir.bitcast(addend, ir.F32), ir.I32) + (power >> dropped)
    magnitude = ir.select(ir.is_nan(x), sign - 1, magnitude)
    bits = magnitude | ir.bitcast(x, ir.I32) >> 32 - to.bits & sign
    return ir.bitcast(ir.cast(bits, ir.integer_type(to.bits)), to)
