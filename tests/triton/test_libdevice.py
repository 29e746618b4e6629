"""The functions that we build from others, and the PTX that we translate."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from anytile.errors import CompileError

WIDE = np.concatenate([np.geomspace(1e-9, 300, 60), [12.9, 13.1]])
SIGNED = np.concatenate([WIDE, -WIDE])
UNIT = np.concatenate([np.linspace(-0.999999, 0.999999, 41), [1e-12, 0.5]])

SPECIAL = {
    "j0": (SIGNED, lambda x: mpmath.besselj(0, x)),
    "j1": (SIGNED, lambda x: mpmath.besselj(1, x)),
    "y0": (WIDE, lambda x: mpmath.bessely(0, x)),
    "y1": (WIDE, lambda x: mpmath.bessely(1, x)),
    "cyl_bessel_i0": (SIGNED, lambda x: mpmath.besseli(0, x)),
    "cyl_bessel_i1": (SIGNED, lambda x: mpmath.besseli(1, x)),
    "erfcx": (WIDE, lambda x: mpmath.erfc(x) * mpmath.exp(mpmath.mpf(x) ** 2)),
    "erfinv": (UNIT, mpmath.erfinv),
    "erfcinv": (UNIT + 1, lambda x: mpmath.erfinv(1 - mpmath.mpf(x))),
    "normcdf": (UNIT * 9, mpmath.ncdf),
    "sinpi": (SIGNED, mpmath.sinpi),
    "cospi": (SIGNED, mpmath.cospi),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_function(evaluate, name):
    x, reference = SPECIAL[name]
    with mpmath.workdps(30):
        expected = [float(mpmath.re(reference(value))) for value in x]
    np.testing.assert_allclose(evaluate(f"libdevice.{name}(x)", x), expected, 1e-10, 1e-10)


EDGES = np.array([0, -0.0, 0.49999997, -0.5, 2.5, -3.5, 1e-42, 7, 3e38, np.inf, np.nan], np.float32)
A, B = (x.ravel() for x in np.meshgrid(EDGES, EDGES))
EXACT = {
    "nextafter(x, y)": np.nextafter,
    "copysign(x, y)": np.copysign,
    "fmod(x, y)": np.fmod,
    "remainder(x, y)": np.vectorize(
        lambda a, b: math.remainder(a, b) if b and math.isfinite(a) else math.nan
    ),
    "round(x)": lambda a, b: np.copysign(np.floor(abs(a.astype(float)) + 0.5), a),
    "ldexp(x, -140)": lambda a, b: np.ldexp(a, -140),
    "logb(x)": lambda a, b: np.floor(np.log2(abs(a.astype(float)))),
    "signbit(x)": lambda a, b: np.signbit(a),
    "isinf(x)": lambda a, b: np.isinf(a),
}


@pytest.mark.parametrize("call", EXACT)
def test_exact_function(evaluate, call):
    with np.errstate(all="ignore"):
        expected = EXACT[call](A, B)
    np.testing.assert_array_equal(evaluate(f"libdevice.{call}", A, B), expected)


@pytest.mark.parametrize("name", ["add", "mul", "div"])
def test_directed_roundings_enclose_the_exact_result(evaluate, name):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(2, 64)) * 10.0 ** rng.integers(-15, 15, (2, 64))).astype(np.float32)
    low, high = (evaluate(f"libdevice.{name}_{mode}(x, y)", x, y) for mode in ("rd", "ru"))
    exactly = getattr(Fraction, {"add": "__add__", "mul": "__mul__", "div": "__truediv__"}[name])
    for a, b, below, above in zip(*(v.tolist() for v in (x, y, low, high)), strict=True):
        assert below <= exactly(Fraction(a), Fraction(b)) <= above
    assert np.all(high <= np.nextafter(low, np.inf))


WORDS = np.array([0, 1, 0x80, 0x12345678, 0xF0E1D2C3], np.uint32)


def ptx(text, constraints, arguments, dtype="x.dtype", pack=1):
    rest = f"[{arguments}], {dtype}, True, {pack}"
    return f"tl.inline_asm_elementwise({text!r}, {constraints!r}, {rest})"


BITS = {
    "libdevice.brev(x)": [int(f"{x:032b}"[::-1], 2) for x in WORDS],
    "libdevice.ffs(x)": [0, 1, 8, 4, 1],
    "libdevice.byte_perm(x, x, 0x0123)": WORDS.byteswap(),
    ptx("shf.l.wrap.b32 $0, $1, $1, 8;", "=r,r", "x"): WORDS << 8 | WORDS >> 24,
    ptx("lop3.b32 $0, $1, 0xff0, 1, 0xea;", "=r,r", "x"): WORDS & 0xFF0 | 1,
    ptx("xor.b32 $0, $1, 0fBF800000;", "=r,r", "x"): WORDS ^ 0xBF800000,
    ptx("cvt.s32.u32 $0, $1;", "=l,r", "x", "tl.int64"): WORDS.view(np.int32),
    ptx("bfe.u32 $0, $1, 4, 8;", "=r,r", "x"): WORDS >> 4 & 0xFF,
    ptx("prmt.b32 $0, $1, 0, 0x4448;", "=r,r", "x"): (WORDS >> 7 & 1) * 0xFF,
    ptx("{ .reg .b16 a, b; mov.b32 {a, b}, $1; mov.b32 $0, {b, a}; }", "=r,r", "x"): (
        WORDS << 16 | WORDS >> 16
    ),
    ptx(".reg .pred p; setp.gt.s32 p, $1, 1; mov.b32 $0, 5; @!p mov.b32 $0, 6;", "=r,r", "x"): (
        np.where(WORDS.view(np.int32) > 1, 5, 6)
    ),
    ptx("add.f16x2 $0, $1, $1;", "=r,r", "(x & 7).to(tl.float16)", "tl.float16", 2): 2
    * (WORDS & 7),
    ptx("ex2.approx.ftz.f32 $0, $1;", "=f,f", "(x & 7) * 1.0", "tl.float32"): 2.0 ** (WORDS & 7),
    ptx("cvt.rpi.s32.f32 $0, $1;", "=r,f", "(x & 7) * 0.5"): np.ceil((WORDS & 7) / 2),
}


@pytest.mark.parametrize("expression", BITS)
def test_bits(evaluate, expression):
    np.testing.assert_array_equal(evaluate(expression, WORDS), BITS[expression])


def test_other_ptx_is_refused_at_its_line_on_a_cpu(evaluate):
    with pytest.raises(CompileError, match=r"kernel0.py:9: .*NVIDIA"):
        evaluate(ptx("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r", "x"), WORDS)


@pytest.mark.parametrize("mode", ["rd", "ru", "rz"])
@pytest.mark.parametrize("real", ["float", "double"])
@pytest.mark.parametrize("whole", ["ll", "ull"])
def test_long_integers_convert_in_each_direction(evaluate, whole, real, mode):
    edges = [0, 1, 2**24 + 1, 2**53 + 1, 2**60, 2**60 + 1, 2**63 - 1, 2**63, 2**64 - 1]
    x = np.array([*edges, *(-n % 2**64 for n in edges)], np.uint64)
    x = x.view(np.int64) if whole == "ll" else x
    for n, got in zip(x.tolist(), evaluate(f"libdevice.{whole}2{real}_{mode}(x)", x), strict=True):
        sign = 1 if mode == "rd" or (mode == "rz" and n >= 0) else -1
        beyond = np.nextafter(got, got.dtype.type(sign * np.inf))
        assert sign * float(got) <= sign * n < sign * float(beyond)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("libdevice.float_as_uint(-x) >> 31", [-1, -1]),
        ("libdevice.uint_as_float(libdevice.float_as_uint(-x))", [-1, -3]),
        ("libdevice.float2uint_rn(x * 2.0**30)", [2**30, -(2**30)]),
        ("libdevice.double2ull_rz(x.to(tl.float64) * 2.0**62)", [2**62, -(2**62)]),
        ("extension.atan2(y=x * 0, x=x)", [0, 0]),
        ("libdevice.atan2(arg1=x, arg0=x * 0)", [0, 0]),
        ("libdevice.fdiv(x=x, y=2.0, ieee_rounding=True)", [0.5, 1.5]),
        ("~libdevice.signbit(x - 2)", [-2, -1]),
        ("~tl.extra.cann.libdevice.signbit(x - 2)", [False, True]),
    ],
)
def test_keywords_and_result_types_are_the_originals(evaluate, expression, expected):
    assert evaluate(expression, np.array([1, 3], np.float32)).tolist() == expected


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_large_odd_power_keeps_the_sign(evaluate, dtype):
    n = np.array([2**24 + 1, 2**24 + 2, -(2**31) + 1, 2049, 3, 0], np.int32)
    found = evaluate(f"libdevice.pow(tl.full(x.shape, -1, tl.{dtype}), x)", n)
    assert found.tolist() == [-1, 1, -1, -1, -1, 1]
