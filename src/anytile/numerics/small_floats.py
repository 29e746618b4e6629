"""The float types that the IR lacks. They convert by arithmetic on the bits of an f32."""

import math
from typing import NamedTuple

from anytile import ir
from anytile.ir import Value

_FRACTION_BITS, _BIAS = 23, 127  # of an f32


class SmallFloat(NamedTuple):
    """A type without infinities, whose codes are held in a u8."""

    fraction_bits: int
    bias: int
    largest: float
    sign: int = 0  # the mask of its sign bit, if it has one
    nan: int | None = None  # its code, which may be the one that negative zero would have

    @property
    def _least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def _least(self) -> float:
        return self._least_normal / 2**self.fraction_bits

    def decode(self, code: Value) -> Value:
        """Gives an f32. Bits above the sign's are ignored."""
        size = ir.cast(code & self.sign - 1 if self.sign else code, ir.U32)
        moved = size << _FRACTION_BITS - self.fraction_bits
        normal = ir.bitcast(moved + (_BIAS - self.bias << _FRACTION_BITS), ir.F32)
        # A bare exponent has no zero: its least code is one more power of two.
        subnormal = ir.cast(size, ir.F32) * self._least if self.fraction_bits else 2.0**-self.bias
        value = ir.select(size < 1 << self.fraction_bits, subnormal, normal)
        if self.sign:
            value = ir.select(ir.equal(code & self.sign, 0), value, -value)
        return value if self.nan is None else ir.select(ir.equal(code, self.nan), math.nan, value)

    def encode(self, x: Value, rounding: str = "nearest") -> Value:
        """Rounds the magnitude to "nearest", towards "zero" or "up", and saturates.

        A type without a NaN gives its largest value for one.
        """
        x = _to_odd_f32(x)
        size = ir.minimum(ir.absolute(x), self.largest)
        moved = ir.bitcast(size, ir.U32) - (_BIAS - self.bias << _FRACTION_BITS)
        code = _shifted(moved, _FRACTION_BITS - self.fraction_bits, rounding)
        if self.fraction_bits:
            units = ir.elementwise("round", size / self._least, rounding=rounding)
            code = ir.select(size < self._least_normal, ir.cast(units, ir.U32), code)
        else:
            code = ir.select(size <= 2.0**-self.bias, 0, code)
        if self.sign:
            signed = ir.select(ir.bitcast(x, ir.I32) < 0, code | self.sign, code)
            code = ir.select(ir.equal(code, 0), 0, signed) if self.nan == self.sign else signed
        code = ir.cast(code, ir.U8)
        return code if self.nan is None else ir.select(ir.is_nan(x), self.nan, code)


E2M1 = SmallFloat(1, 1, 6.0, sign=0x8)
E8M0 = SmallFloat(0, 127, 2.0**127, nan=0xFF)
UE5M3 = SmallFloat(3, 15, 1.75 * 2.0**16, nan=0xFF)
E4M3B15 = SmallFloat(3, 15, 1.75, sign=0x80)
E4M3B8 = SmallFloat(3, 8, 240.0, sign=0x80, nan=0x80)
E5M2B16 = SmallFloat(2, 16, 57344.0, sign=0x80, nan=0x80)


def round_to_tf32(x: Value, rounding: str = "nearest") -> Value:
    """Gives an f32 whose last 13 bits are zero."""
    source = widening.operands[0] if (widening := x.defined_by("cast")) and x.dtype is ir.F32 else x
    if source.dtype.is_narrow_float:  # which has no more bits than that
        return ir.cast(x, ir.F32)
    x = _to_odd_f32(x)
    if rounding == "nearest":
        return ir.elementwise("round_to_tf32", x)
    rounded = _shifted(ir.bitcast(x, ir.U32), 13, rounding) << 13
    return ir.select(ir.is_nan(x), math.nan, ir.bitcast(rounded, ir.F32))


def _to_odd_f32(x: Value) -> Value:
    """An f32 whose last bit says whether anything was lost, so that it rounds as `x` would."""
    if x.dtype.is_float and x.dtype is not ir.F64:
        return ir.cast(x, ir.F32)
    x = ir.cast(x, ir.F64)
    short = ir.cast(x, ir.F32, "zero")
    inexact = ir.not_equal(ir.cast(short, ir.F64), x)
    return ir.bitcast(ir.bitcast(short, ir.U32) | ir.cast(inexact, ir.U32), ir.F32)


def _shifted(bits: Value, dropped: int, rounding: str) -> Value:
    if rounding == "nearest":
        bits += (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
    elif rounding == "up":
        bits += (1 << dropped) - 1
    return bits >> dropped
