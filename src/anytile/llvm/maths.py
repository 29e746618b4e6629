"""The common f32 functions as polynomials, which work on whole vectors.

Coefficients start at the constant term. They are minimax fits of the function's relative error,
rounded to f32 one at a time with the rest refitted. A lane's result depends on no other lane.
"""

import math
from collections.abc import Callable, Sequence

from anytile import ir
from anytile.ir import Operand, Value
from anytile.llvm import native
from anytile.llvm.machines import Machine

# (exp(r) - 1 - r) / r^2, for |r| < ln(2) / 2
_EXP = (0.49999997, 0.16666546, 0.04166744, 0.008366253, 0.0013870283)
# 2^r, for |r| < 1/2
_EXP2 = (1.0, 0.6931472, 0.24022648, 0.0555036, 0.009618506, 0.0013390806, 0.00015326461)
# (exp(r) - 1) / r and (2^r - 1) / r, over a sixteenth of those ranges, for use with the table
_SHORT_EXP = (1.0, 0.50001615, 0.16666667)
_SHORT_EXP2 = (0.6931472, 0.24023427, 0.05550411)
_SIXTEENTHS = tuple(2 ** (i / 16) for i in range(16))
# (log(1 + r) - r) / r^2, for 1 + r between sqrt(1/2) and sqrt(2)
_LOG = (
    *(-0.4999999, 0.33333948, -0.25001782, 0.1996215),
    *(-0.16570106, 0.14916946, -0.14309408, 0.08739429),
)
# (sin(r) - r) / r^3 and cos(r), in r^2, for |r| < pi / 4
_SIN = (-0.16666654, 0.008332096, -0.00019505627)
_COS = (1.0, -0.5, 0.04166664, -0.001388713, 2.441208e-05)
# erf(x) / x - 1, in x^2, for x < 1; and log2(erfc(x)), in x - 1, from there to 4
_ERF = (0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163)
_ERFC = (-2.668417, -3.8072019, -1.2166326, -0.058805864, 0.012543332, -0.0014666636)

# Constants as sums. Without an FMA, the first part is short enough for its products to be exact.
_LN_2 = (0.693359375, -0.00021219444005471377)
_HALF_PI_WITH_FMA = (1.5707964, -4.371139e-08, -1.7151245e-15)
_HALF_PI_IN_F64 = (1.5707963267341256, 6.077100506506192e-11)
_LARGEST_REDUCED_ANGLE = 65536.0

# Adding this rounds to an integer n, and leaves n + 254, twice the bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 254
_SIXTEENTHS_ROUNDER = 1.5 * 2**19  # the same for a multiple of 1/16, and with no bias
_SIGN = ir.I32.lowest


def expand(machine: Machine, name: str, *operands: Value) -> Value | None:
    """The function `name`, unless it is left to the library."""
    if name == "tgamma" and machine.is_windows:
        return _signed_gamma(*operands)
    polynomials = _Polynomials(machine)
    if name in polynomials.rules and operands[0].dtype is ir.F32 and not machine.is_gpu:
        return polynomials.rules[name](polynomials, *operands)
    return None


def _signed_gamma(x: Value) -> Value:
    """Microsoft's `tgamma` gives +0 where a negative result underflows."""
    gamma, half = ir.elementwise("tgamma", x), x * 0.5
    is_negative = half - ir.elementwise("round", half, rounding="down") > 0.5
    return ir.select(ir.equal(gamma, 0) & is_negative, -0.0, gamma)


def _bits(x: Value) -> Value:
    return ir.bitcast(x, ir.I32)


def _float(bits: Value) -> Value:
    return ir.bitcast(bits, ir.F32)


def _at_most(x: Value, limit: float) -> Value:
    """Keeps NaN, as `_at_least` does."""
    return ir.select(x > limit, limit, x)


def _at_least(x: Value, limit: float) -> Value:
    return ir.select(x < limit, limit, x)


def _with_sign_of(x: Value, magnitude: Value) -> Value:
    return _float(_bits(magnitude) ^ _bits(x) & _SIGN)


def _power_of_two(rounded: Value, offset: int = 0) -> Value:
    """2^(n + offset) for `n + _ROUNDER`, where that is a normal number."""
    return _float(_bits(rounded) + (offset - 127) << 23)


class _Polynomials(ir.Dispatcher[Value]):
    """Each public method is the operation of that name."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._has_tables = machine.has("avx512f")

    def _mul_add(self, a: Value, b: Operand, c: Operand) -> Value:
        return ir.fma(a, b, c) if self._machine.has_fma else a * b + c

    def _horner(self, x: Value, coefficients: Sequence[float]) -> Value:
        total: Value = ir.constant(coefficients[-1], *x.type)
        for coefficient in reversed(coefficients[:-1]):
            total = self._mul_add(x, total, coefficient)
        return total

    def _subtract(self, x: Value, multiple: Value, parts: Sequence[float]) -> Value:
        for part in parts:
            x = self._mul_add(multiple, -part, x)
        return x

    def _scale(self, x: Value, rounded: Value) -> Value:
        """x * 2^n for `n + _ROUNDER`, in two steps so that it may overflow or be subnormal."""
        half = _bits(rounded) >> 1
        return x * _float(half << 23) * _float(_bits(rounded) - half << 23)

    def _zero_below(self, limit: float, x: Value, function: Callable[[Value], Value]) -> Value:
        """Spares masked lanes the underflow, which Intel's processors handle in slow microcode."""
        vanishes = x < limit
        if self._has_tables:  # the one step that can underflow then takes the mask
            return ir.select(vanishes, 0.0, function(x))
        return ir.select(vanishes, 0.0, function(ir.select(vanishes, 0.0, x)))

    def _reduce_by_ln_2(self, x: Value) -> tuple[Value, Value]:
        rounded = self._mul_add(x, 1 / math.log(2), _ROUNDER)
        return self._subtract(x, rounded - _ROUNDER, _LN_2), rounded

    def _from_table(self, rounded: Value, rest: Value, coefficients: Sequence[float]) -> Value:
        """2^n (1 + rest * polynomial), for `n + _SIXTEENTHS_ROUNDER`."""
        power = native.look_up(_SIXTEENTHS, _bits(rounded))
        fraction = ir.fma(power * rest, self._horner(rest, coefficients), power)
        return native.scale(fraction, rounded - _SIXTEENTHS_ROUNDER)

    @ir.rule("exp")
    def exp(self, x: Value) -> Value:
        def in_range(x: Value) -> Value:
            if self._has_tables:
                rounded = ir.fma(x, 1 / math.log(2), _SIXTEENTHS_ROUNDER)
                rest = self._subtract(x, rounded - _SIXTEENTHS_ROUNDER, _LN_2)
                return self._from_table(rounded, rest, _SHORT_EXP)
            rest, rounded = self._reduce_by_ln_2(x)
            return self._scale(self._horner(rest, (1.0, 1.0, *_EXP)), rounded)

        return self._zero_below(-104.0, _at_most(x, 90.0), in_range)

    @ir.rule("exp2")
    def exp2(self, x: Value) -> Value:
        def in_range(x: Value) -> Value:
            if self._has_tables:
                rounded = x + _SIXTEENTHS_ROUNDER
                return self._from_table(rounded, x - (rounded - _SIXTEENTHS_ROUNDER), _SHORT_EXP2)
            rounded = x + _ROUNDER
            return self._scale(self._horner(x - (rounded - _ROUNDER), _EXP2), rounded)

        return self._zero_below(-150.0, _at_most(x, 129.0), in_range)

    def _scaled_expm1(self, x: Value, exponent: int) -> Value:
        """(exp(x) - 1) * 2^exponent, where exp(x) * 2^exponent is a normal number."""
        rest, rounded = self._reduce_by_ln_2(x)
        power = _power_of_two(rounded, exponent)
        small = self._mul_add(rest * rest, self._horner(rest, _EXP), rest)
        return self._mul_add(small, power, power - 2.0**exponent)

    @ir.rule("expm1")
    def expm1(self, x: Value) -> Value:
        half = self._scaled_expm1(_at_most(_at_least(x, -20.0), 89.0), -1)
        return ir.select(ir.absolute(x) < 2.0**-25, x, half + half)

    @ir.rule("tanh")
    def tanh(self, x: Value) -> Value:
        expm1 = self._scaled_expm1(_at_most(ir.absolute(x), 10.0) * 2.0, 0)
        return _with_sign_of(x, expm1 / (expm1 + 2.0))

    @ir.rule("erf")
    def erf(self, x: Value) -> Value:
        size = _at_most(ir.absolute(x), 4.0)
        near = self._mul_add(size, self._horner(size * size, _ERF), size)
        exponent = self._horner(size - 1.0, _ERFC)
        rounded = exponent + _ROUNDER
        tail = self._horner(exponent - (rounded - _ROUNDER), _EXP2)
        far = self._mul_add(-tail, _power_of_two(rounded), 1.0)
        return _with_sign_of(x, ir.select(size >= 1.0, far, near))

    def _split_logarithm(self, x: Value) -> tuple[Value, Value, Value]:
        """n, r and c, where log(x) = n ln(2) + r + c, and c is small."""
        subnormal = x < 2.0**-126
        bits = ir.select(subnormal, _bits(x * 2.0**23) - (23 << 23), _bits(x))
        exponent = bits - ir.bits_of(ir.constant(math.sqrt(0.5), ir.F32)) >> 23
        rest = _float(bits - (exponent << 23)) - 1.0
        return ir.cast(exponent, ir.F32), rest, rest * rest * self._horner(rest, _LOG)

    def _unless_special(self, x: Value, logarithm: Value) -> Value:
        special = ir.select(ir.equal(x, 0), -math.inf, ir.select(x < 0, math.nan, x))
        return ir.select((x > 0) & (x < math.inf), logarithm, special)

    @ir.rule("log")
    def log(self, x: Value, plus: Value | None = None) -> Value:
        exponent, rest, correction = self._split_logarithm(x)
        low = self._mul_add(exponent, _LN_2[1], correction + plus if plus else correction) + rest
        return self._unless_special(x, self._mul_add(exponent, _LN_2[0], low))

    @ir.rule("log1p")
    def log1p(self, x: Value) -> Value:
        total = x + 1.0
        lost = x - (total - 1.0)
        return ir.select(ir.equal(x, 0), x, self.log(total, plus=lost / total))

    @ir.rule("log2")
    def log2(self, x: Value) -> Value:
        exponent, rest, correction = self._split_logarithm(x)
        log = rest + correction
        fraction = self._mul_add(log, 1 / math.log(2) - 1, correction) + rest
        return self._unless_special(x, fraction + exponent)

    @ir.rule("sin")
    def sin(self, x: Value) -> Value:
        return self._unless_huge("sin", x, _with_sign_of(x, self._sine(ir.absolute(x), 0)))

    @ir.rule("cos")
    def cos(self, x: Value) -> Value:
        return self._unless_huge("cos", x, self._sine(ir.absolute(x), 1))

    def _sine(self, x: Value, quarter_turns: int) -> Value:
        rounded = self._mul_add(x, 2 / math.pi, _ROUNDER)
        turns = rounded - _ROUNDER
        if self._machine.has_fma:
            rest = self._subtract(x, turns, _HALF_PI_WITH_FMA)
        else:
            wide = self._subtract(ir.cast(x, ir.F64), ir.cast(turns, ir.F64), _HALF_PI_IN_F64)
            rest = ir.cast(wide, ir.F32)
        square, quadrant = rest * rest, _bits(rounded) + (quarter_turns - 254)
        sine = self._mul_add(rest * square, self._horner(square, _SIN), rest)
        value = ir.select(ir.equal(quadrant & 1, 0), sine, self._horner(square, _COS))
        return _with_sign_of(quadrant << 30, value)

    def _unless_huge(self, name: str, x: Value, result: Value) -> Value:
        # On scalars the branch would become a `select`, and call the library every time.
        vector = x if ir.varying_axes(x) else ir.pack([ir.compact(x, ())])
        huge = ir.absolute(vector) > _LARGEST_REDUCED_ANGLE

        def from_library() -> list[Value]:
            exact = ir.elementwise(name, vector)
            if vector is x:
                return [ir.select(huge, exact, result)]
            return [ir.broadcast(ir.extract(exact, 0), x.shape)]

        reducible = ir.all_lanes(~huge)
        return ir.if_(reducible, lambda: [result], from_library)[0]
