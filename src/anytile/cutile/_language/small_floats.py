"""Converts to and from the float types that the IR lacks, by arithmetic on the bits of an f32."""

import math
from typing import NamedTuple

from anytile import ir
from anytile.cutile._language.dtypes import (
    DType,
    float4_e2m1fn,
    float8_e5m3fnu,
    float8_e8m0fnu,
    tfloat32,
)

_FRACTION_BITS = 23
_BIAS = 127
_NAN = 0xFF  # of both unsigned types; the 4-bit one has none
_SIGN = 0x8  # of the 4-bit type


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def least(self) -> float:
        return self.least_normal / 2**self.fraction_bits


_FORMATS = {
    float4_e2m1fn: _Format(1, 1, 6.0),
    float8_e5m3fnu: _Format(3, 15, 1.75 * 2.0**16),
    float8_e8m0fnu: _Format(0, 127, 2.0**127),  # Its code 0 is 2**-127, not zero.
}
TYPES = (tfloat32, *_FORMATS)


def decode(x: ir.Value, dtype: DType) -> ir.Value:
    """The value of a tile of `dtype`, in a type of the IR."""
    if (form := _FORMATS.get(dtype)) is None:
        return x
    code = ir.cast(x & ~_SIGN if dtype is float4_e2m1fn else x, ir.U32)
    moved = (code << _FRACTION_BITS - form.fraction_bits) + (_BIAS - form.bias << _FRACTION_BITS)
    subnormal = 2.0**-_BIAS if dtype is float8_e8m0fnu else ir.cast(code, ir.F32) * form.least
    value = ir.select(code < 1 << form.fraction_bits, subnormal, ir.bitcast(moved, ir.F32))
    if dtype is float4_e2m1fn:
        return ir.select(x >= _SIGN, -value, value)
    return ir.select(ir.equal(x, _NAN), math.nan, value)


def encode(x: ir.Value, dtype: DType, rounding: str) -> ir.Value:
    """`rounding` is "nearest", "zero" or, for float8_e8m0fnu, "up". The small types saturate."""
    x = _to_odd(x)
    if dtype is tfloat32:
        dropped = _FRACTION_BITS - 10
        rounded = _shifted(ir.bitcast(x, ir.U32), dropped, rounding) << dropped
        return ir.select(ir.is_nan(x), math.nan, ir.bitcast(rounded, ir.F32))
    form = _FORMATS[dtype]
    magnitude = ir.minimum(ir.absolute(x), form.largest)
    moved = ir.bitcast(magnitude, ir.U32) - (_BIAS - form.bias << _FRACTION_BITS)
    code = _shifted(moved, _FRACTION_BITS - form.fraction_bits, rounding)
    if dtype is float8_e8m0fnu:
        code = ir.select(magnitude <= 2.0**-_BIAS, 0, code)
    else:
        units = ir.elementwise("round", magnitude / form.least, rounding=rounding)
        code = ir.select(magnitude < form.least_normal, ir.cast(units, ir.U32), code)
    if dtype is float4_e2m1fn:
        return ir.cast(code | ir.bitcast(x, ir.U32) >> 28 & _SIGN, ir.U8)
    return ir.select(ir.is_nan(x), _NAN, ir.cast(code, ir.U8))


def _to_odd(x: ir.Value) -> ir.Value:
    """An f32 whose last bit says whether anything was lost, so that it rounds as `x` would."""
    if x.dtype.is_float and x.dtype is not ir.F64:
        return ir.cast(x, ir.F32)
    x = ir.cast(x, ir.F64)
    short = ir.cast(x, ir.F32, "zero")
    inexact = ir.not_equal(ir.cast(short, ir.F64), x)
    return ir.bitcast(ir.bitcast(short, ir.U32) | ir.cast(inexact, ir.U32), ir.F32)


def _shifted(bits: ir.Value, dropped: int, rounding: str) -> ir.Value:
    if rounding == "nearest":
        bits += (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
    elif rounding == "up":
        bits += (1 << dropped) - 1
    return bits >> dropped
