"""The 8-bit floats that the IR lacks. They are held as bits, and converted by arithmetic.

fp8e4b8 and fp8e5b16 have no infinity and no negative zero, whose pattern is their one NaN.
fp8e4b15 has only finite values.
"""

import math

from anytile import ir
from anytile.triton._language import dtypes

_LARGEST = {"fp8e4b15": 1.75, "fp8e4b8": 240.0, "fp8e5b16": 57344.0}
_SIGN = 0x80


def includes(dtype: dtypes.dtype) -> bool:
    return dtype.name in _LARGEST


def _form(dtype: dtypes.dtype) -> tuple[int, float, float]:
    """How far f32's fields lie from the type's, its least normal value, and its least value."""
    least_normal = 2.0 ** (1 - dtype.exponent_bias)
    return 23 - dtype.fp_mantissa_width, least_normal, least_normal / 2**dtype.fp_mantissa_width


def decode(bits: ir.Value, dtype: dtypes.dtype) -> ir.Value:
    shift, least_normal, least = _form(dtype)
    magnitude = ir.cast(bits & 0x7F, ir.U32)
    normal = ir.bitcast((magnitude << shift) + ((127 - dtype.exponent_bias) << 23), ir.F32)
    value = ir.select(normal < least_normal, ir.cast(magnitude, ir.F32) * least, normal)
    value = ir.select(bits >= _SIGN, -value, value)
    if dtype == dtypes.float8e4b15:
        return value
    return ir.select(ir.equal(bits, _SIGN), math.nan, value)


def encode(x: ir.Value, dtype: dtypes.dtype, rounding: str) -> ir.Value:
    """Saturates, as casts to the other 8-bit floats do."""
    shift, least_normal, least = _form(dtype)
    x = ir.cast(x, ir.F32, rounding)
    magnitude = ir.minimum(ir.absolute(x), _LARGEST[dtype.name])
    normal = ir.bitcast(magnitude, ir.U32) - ((127 - dtype.exponent_bias) << 23)
    if rounding == "nearest":
        normal += ((normal >> shift) & 1) + ((1 << shift - 1) - 1)
    subnormal = ir.cast(ir.elementwise("round", magnitude / least, rounding=rounding), ir.U32)
    bits = ir.cast(ir.select(magnitude < least_normal, subnormal, normal >> shift), ir.U8)
    signed = bits | (ir.cast(ir.bitcast(x, ir.U32) >> 24, ir.U8) & _SIGN)
    if dtype == dtypes.float8e4b15:
        return signed
    return ir.select(ir.is_nan(x), _SIGN, ir.select(ir.equal(bits, 0), bits, signed))
