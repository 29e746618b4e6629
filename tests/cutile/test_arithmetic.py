import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct

Mode = ct.RoundingMode
INF, NAN = math.inf, math.nan
I8 = np.array([-128, -7, -1, 0, 1, 7, 100, 127], np.int8)
F32 = np.array([-7.5, -4, -0.25, 0, 0.5, 3, 4, 100], np.float32)
U32 = np.array([0, 1, 5, 2**31, 2**32 - 1, 8, 9, 77], np.uint32)

CASES = {
    "a number takes the tile's type": (lambda x: x * 2 + 1, I8, I8 * 2 + 1),
    "a float makes integers float32": (lambda x: x + 0.5, I8, I8 + np.float32(0.5)),
    "float16 stays float16": (lambda x: x / 3, F32.astype("f2"), F32.astype("f2") / 3),
    "a typed scalar widens": (lambda x: x + np.int16(100), I8, I8.astype("i2") + 100),
    "integers divide as float32": (lambda x: x / 1000, I8, I8 / np.float32(1000)),
    "// floors": (lambda x: x // -3, I8, I8 // -3),
    "% has the divisor's sign": (lambda x: x % -3, I8, I8 % -3),
    "% on floats": (lambda x: x % -2, F32, F32 % -2),
    "// on floats": (lambda x: x // 2, F32, F32 // 2),
    "cdiv cannot wrap": (lambda x: ct.cdiv(x, 7), U32, (-(-U32.astype("i8") // 7)).astype("u4")),
    "cdiv of negatives": (lambda x: ct.cdiv(x, -3), I8, np.ceil(I8 / -3).astype("i1")),
    "divmod": (lambda x: divmod(x, 5)[0] * 5 + ct.divmod(x, 5)[1], I8, I8),
    "divmod of constants": (lambda x: x * divmod(ct.float32(7), 2)[0], F32, F32 * 3),
    "a literal past an 8-bit float": (
        lambda x: x.astype(ct.float8_e4m3fn) < 1000,
        np.array([0, 448], "f4"),
        np.array([True, True]),
    ),
    "a small power": (lambda x: x**3, F32, F32**3),
    "a power of integers": (lambda x: x**11, I8, I8**11),
    "a large odd power": (lambda x: (x * 0 - 1) ** ct.int32(2**24 + 1), F32, F32 * 0 - 1),
    "shifts": (lambda x: (x >> 1) ^ (1 << (x & 3)), I8, (I8 >> 1) ^ (np.int8(1) << (I8 & 3))),
    "wrapping": (lambda x: ct.wrapping_add(x, -1), U32, U32 - np.uint32(1)),
    "comparisons": (lambda x: (x > 0) | ~(x >= -1), I8, (I8 > 0) | (I8 < -1)),
    "negated booleans": (lambda x: -(x > 0), I8, -(I8 > 0).astype("i4")),
    "built-ins": (lambda x: max(abs(x), 1, min(x, 5)), F32, np.maximum(abs(F32), 1)),
    "where": (lambda x: ct.where(x, 2, x), I8, np.where(I8, 2, I8)),
    "float to integer": (
        lambda x: x.astype(ct.int8),
        np.array([-1e9, -1.9, 1.9, NAN], "f4"),
        np.array([-128, -1, 1, 0], "i1"),
    ),
    "a number is rounded once": (lambda x: x + ct.float64(0.1), np.zeros(2), np.full(2, 0.1)),
    "NaN loses": (lambda x: ct.maximum(x, 1), np.array([NAN, 2]), np.array([1.0, 2])),
    "NaN wins": (lambda x: ct.minimum(x, 1, propagate_nan=True), [NAN, 2], [NAN, 1]),
    "flushed results": (
        lambda x: ct.mul(x, 0.25, flush_to_zero=True),
        np.array([2.0**-125, -(2.0**-125), 2.0**-124], "f4"),
        np.array([0, -0.0, 2.0**-126], "f4"),
    ),
    "flushed operands": (
        lambda x: ct.truediv(x, 2.0**-30, flush_to_zero=True),
        np.array([2.0**-127, 2.0**-126], "f4"),
        np.array([0, 2.0**-96], "f4"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_typing_and_values(check, case):
    check(*CASES[case])


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "sqrt", "sin", "tanh", "cosh"])
def test_maths_on_integers_gives_float32(check, name):
    x = np.arange(1, 9, dtype=np.int16)
    check(getattr(ct, name), x, getattr(np, name)(x.astype("f8")).astype("f4"), rtol=1e-6)


def rounded(exact, dtype, mode):
    """The neighbour of a fraction in the direction `mode`, found by bisection on the bits."""
    if exact < 0:
        return -rounded(-exact, dtype, {Mode.RM: Mode.RP, Mode.RP: Mode.RM}.get(mode, mode))
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")

    def value(pattern):
        return float(np.array(pattern, bits).view(dtype))

    floor = 0
    for bit in reversed(range(8 * bits.itemsize - 1)):
        if math.isfinite(trial := value(floor | 1 << bit)) and Fraction(trial) <= exact:
            floor |= 1 << bit
    return value(floor + (mode is Mode.RP and Fraction(value(floor)) != exact))


def operands(dtype):
    """Random bits, which overflow and underflow often, and then pairs of like size."""
    rng, size = np.random.default_rng(1), np.dtype(dtype).itemsize
    x = np.frombuffer(rng.bytes(2 * 64 * size), dtype).reshape(2, 64).copy()
    x[:, 40:] = rng.standard_normal((2, 24))
    x[:, 32:40] = ml_dtypes.finfo(dtype).smallest_subnormal * rng.integers(1, 99, (2, 8))
    x[:, 0] = ml_dtypes.finfo(dtype).max
    x[~np.isfinite(x) | (x == 0)] = 3
    return x


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("mode", [Mode.RZ, Mode.RM, Mode.RP])
def test_directed_rounding(check, dtype, mode):
    names = ("add", "sub", "mul", "truediv")

    def function(a, b):
        return ct.cat([getattr(ct, name)(a, b, rounding_mode=mode) for name in names], 0)

    x, expected = operands(dtype), []
    for name in names:
        for a, b in x.T.tolist():
            exact = getattr(operator, name)(Fraction(a), Fraction(b))
            expected.append(rounded(exact, dtype, mode) if exact else [0.0, -0.0][mode is Mode.RM])
    check(function, *x, np.array(expected, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", [Mode.RZ, Mode.RP])
def test_directed_square_roots(check, dtype, mode):
    x, scale = abs(operands(dtype)[0]), 1 << 700
    roots = [Fraction(math.isqrt(int(Fraction(a) * scale**2)), scale) for a in x.tolist()]
    expected = np.array([rounded(root, dtype, mode) for root in roots], dtype)
    check(lambda a: ct.sqrt(a, rounding_mode=mode), x, expected)


def test_directed_rounding_keeps_exact_infinities(check):
    a, b = np.array([INF, 1, INF, 0]), np.array([2, 0, INF, 5.0])
    check(lambda a, b: ct.truediv(a, b, rounding_mode=Mode.RZ), a, b, [INF, INF, NAN, 0])


@pytest.mark.parametrize(
    ("mode", "steps"), [(None, [0, 2, 1]), (Mode.RZ, [0, 1, 0]), (Mode.RA, [1, 2, 1])]
)
def test_tfloat32_keeps_ten_bits(check, mode, steps):
    def function(x):
        return x.astype(ct.tfloat32, rounding_mode=mode).astype(ct.float32)

    x = np.array([*(1 + np.array([0.5, 1.5, 0.501]) / 1024), NAN, INF], "f4")
    check(function, -x, -np.array([*(1 + np.array(steps) / 1024), NAN, INF], "f4"))


def test_float4_agrees_with_ml_dtypes(check):
    x = np.arange(-64, 64, dtype=np.float32) / 8
    expected = x.astype(ml_dtypes.float4_e2m1fn).astype("f4")
    check(lambda x: x.astype(ct.float4_e2m1fn).astype(ct.float32), x, expected)


def test_every_power_of_two_scale(check):
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(ml_dtypes.float8_e8m0fnu).astype("f4")
    check(lambda x: ct.bitcast(x, ct.float8_e8m0fnu).astype(ct.float32), codes, values)

    def up(x):
        return ct.bitcast(x.astype(ct.float8_e8m0fnu, rounding_mode=Mode.RP), ct.uint8)

    check(up, np.stack([values, values * 0.75]), np.stack([codes, codes]))


def test_every_unsigned_float8_survives_a_round_trip(check):
    def function(x):
        value = ct.bitcast(x, ct.float8_e5m3fnu).astype(ct.float64)
        return ct.bitcast(value.astype(ct.float8_e5m3fnu), ct.uint8)

    check(function, *[np.arange(256, dtype=np.uint8)] * 2)


def test_packing(check):
    x = np.arange(8, dtype=np.float32).reshape(2, 4) / 3
    check(ct.pack_to_bytes, x, x.view("u1").ravel())
    check(lambda x: ct.unpack_from_bytes(x, ct.int64), x.view("u1").ravel(), x.view("i8").ravel())
    nibbles = np.array([0x21, 0xF7], "u1"), np.array([0.5, 1, 6, -6], "f2")
    check(lambda x: ct.unpack_from_bytes(x, ct.float4_e2m1fn).astype(ct.float16), *nibbles)
    check(lambda x: ct.pack_to_bytes(x.astype(ct.float4_e2m1fn)), *nibbles[::-1])
