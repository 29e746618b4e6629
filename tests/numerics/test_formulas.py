"""Each formula against exact arithmetic, NumPy or ml_dtypes, natively and in the interpreter."""

import itertools
import math
import operator
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from anytile import ir, numerics, runtime
from tests.support.building import kernel, load, store


@pytest.fixture(params=["", "1"], ids=["cpu", "interpreter"])
def apply(request):
    def run(build, dtype, a, b=None, c=None):
        inputs = [x for x in (a, b, c) if x is not None]

        @kernel
        def elementwise(out, x, y, z):
            i = ir.iota(len(a))
            store(out, i, build(*[load(array, i) for array in (x, y, z)[: len(inputs)]]))

        with runtime.interpreting(request.param):
            elementwise.launch((1,), [out := np.zeros(len(a), dtype), *(inputs * 3)[:3]])
        return out

    return run


def awkward(dtype, arity):
    """Every tuple of the extremes, then random bits."""
    info = np.finfo(dtype)
    edges = np.array([1, 3, info.max, info.tiny, info.smallest_subnormal], dtype)
    tuples = np.array(list(itertools.product([*edges, *-edges], repeat=arity))).T
    noise = np.random.default_rng(0).integers(0, 256, (arity, 32 * info.bits), np.uint8).view(dtype)
    return np.ascontiguousarray(np.c_[tuples, np.where(np.isfinite(noise), noise, 1)])


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def rounded(exact, dtype, rounding):
    if exact == 0:
        return -0.0 if rounding == "down" else 0.0
    largest = Fraction(float(np.finfo(dtype).max))
    near = dtype(float(max(-largest, min(exact, largest))))
    rises = rounding == "up" or (rounding == "zero" and exact < 0)
    is_short = Fraction(float(near)) < exact if rises else Fraction(float(near)) > exact
    with np.errstate(over="ignore"):
        return np.nextafter(near, dtype(math.inf if rises else -math.inf)) if is_short else near


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name, exactly, arity",
    [
        ("sub", operator.sub, 2),
        ("mul", operator.mul, 2),
        ("div", operator.truediv, 2),
        ("fma", lambda a, b, c: a * b + c, 3),
    ],
)
def test_directed_rounding_is_exact(apply, name, exactly, arity, dtype):
    inputs = awkward(dtype, arity)
    exact = [exactly(*map(Fraction, row)) for row in inputs.T.tolist()]
    for rounding in ("zero", "down", "up"):
        got = apply(partial(numerics.directed, name=name, rounding=rounding), dtype, *inputs)
        assert_same_bits(got, np.array([rounded(x, dtype, rounding) for x in exact], dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ldexp_rounds_once(apply, dtype):
    x = np.r_[awkward(dtype, 1)[0], np.array([0, -0.0, np.inf, np.nan], dtype)]
    # These exponents bring each number to an end of the range.
    ends = np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp
    near = [end + step - np.frexp(x)[1] for end in ends for step in (-1, 0, 1, 2, 9)]
    far = [np.full(len(x), n) for n in (ir.I64.lowest, -5000, 5000, 1 << 32)]
    x, n = np.tile(x, len(near) + len(far)), np.concatenate([*near, *far])
    with np.errstate(all="ignore"):
        expected = np.ldexp(x, np.clip(n, -9999, 9999).astype(np.int32))
    assert_same_bits(apply(numerics.ldexp, dtype, x, n), expected)


@pytest.mark.parametrize(
    "form, dtype, codes",
    [
        (numerics.E2M1, ml_dtypes.float4_e2m1fn, 16),
        (numerics.E8M0, ml_dtypes.float8_e8m0fnu, 256),
        (numerics.E4M3B8, ml_dtypes.float8_e4m3fnuz, 256),
        (numerics.E5M2B16, ml_dtypes.float8_e5m2fnuz, 256),
    ],
)
def test_every_code_of_a_small_float(apply, form, dtype, codes):
    code = np.arange(codes, dtype=np.uint8)
    values = code.view(dtype).astype(np.float32)
    assert_same_bits(apply(form.decode, np.float32, code), values)
    np.testing.assert_array_equal(apply(form.encode, np.uint8, values), code)
    if form.fraction_bits:
        ordered = np.sort(values[np.isfinite(values)])
        ties = (ordered[1:] + ordered[:-1]) / 2
        x = np.r_[ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
        expected = x.astype(dtype).view(np.uint8)
        np.testing.assert_array_equal(apply(form.encode, np.uint8, x), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_halves_round_away_from_zero(apply, dtype):
    halves = np.array([0.5, 1.5, 2.5, *(2.0**x - 0.5 for x in (9, 10, 22, 23, 51, 52))])
    with np.errstate(over="ignore"):
        near = np.concatenate([halves, halves + 1.5, halves * 2]).astype(dtype)
    x = np.concatenate([near, np.nextafter(near, dtype(0)), np.nextafter(near, dtype(np.inf))])
    x = np.concatenate([x := x[np.isfinite(x)], -x])
    wanted = [math.floor(abs(Fraction(float(y))) + Fraction(1, 2)) for y in x]
    got = apply(numerics.round_half_away, dtype, x)
    assert_same_bits(got, np.copysign(np.array(wanted, dtype), x))
