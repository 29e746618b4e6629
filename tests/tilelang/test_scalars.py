import math
import operator
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang


def mapping(function, *inputs, result=None):
    x, result = np.stack(inputs), result or inputs[0].dtype

    @T.prim_func
    def kernel(source: T.Tensor(x.shape, x.dtype), out: T.Tensor(x.shape[1], result)):
        with T.Kernel(1):
            for i in T.Parallel(x.shape[1]):
                out[i] = function(*[source[k, i] for k in range(len(x))])

    return kernel, x, np.zeros(x.shape[1], result)


def apply(function, *inputs, **options):
    kernel, x, out = mapping(function, *inputs, **options)
    tilelang.compile(kernel)(x, out)
    return out


@pytest.mark.parametrize(
    "a, b, result",
    [
        (T.float16(), 1.0, "float32"),
        (T.float16(), 1, "float16"),
        (T.int8(), 1, "int32"),
        (T.bfloat16(), T.float16(), "float16"),
        (T.float8_e4m3fn(), T.bfloat16(), "bfloat16"),
        (T.int32(), T.uint32(), "uint32"),
        (T.int64(), T.uint32(), "int64"),
        (T.int64(), T.float16(), "float16"),
        (T.int32(), 2**40, "int64"),
    ],
)
def test_promotion(a, b, result):
    assert (a + b).dtype == (b + a).dtype == result


def test_a_function_of_int64_constants_is_an_int64():
    x, big = np.array([1 << 20], np.int32), T.int64(1 << 20)
    for factor in (T.max(big, 1), T.abs(big), T.if_then_else(True, big, 0)):
        assert apply(partial(operator.mul, factor), x, result="int64")[0] == 1 << 40


def test_division_rounds_down(run):
    a, b = np.array([7, -7, 7, -7], np.int32), np.array([2, 2, -2, -2], np.int32)
    got = run(*mapping(lambda x, y: x // y * 100 + x % y * 10 + T.truncdiv(x, y), a, b))
    assert got.tolist() == [313, -393, -413, 293]


def test_a_literal_keeps_its_digits_beside_a_float64():
    assert apply(lambda x: x * 0.1, np.ones(1))[0] == 0.1


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (T.exp10, lambda x: 10**x),
        (T.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (T.floor, np.floor),
        (T.ceil, np.ceil),
        (T.trunc, np.trunc),
        (T.round, np.round),
        (lambda x: T.round(x, "ties-away-from-zero"), lambda x: np.trunc(x + np.copysign(0.5, x))),
        (lambda x: T.pow(x, 3), lambda x: x**3),
        (lambda x: T.copysign(2.0, x), lambda x: np.copysign(2, x)),
        (lambda x: T.ldexp(x, -3), lambda x: x / 8),
        (lambda x: T.fmod(x, 2), lambda x: np.fmod(x, 2)),
        (lambda x: T.clamp(x, -1, 2), lambda x: x.clip(-1, 2)),
        (T.isfinite, np.isfinite),
    ],
)
def test_functions(ours, theirs):
    x = np.array([-2.5, -0.5, -0.0, 0.25, 1.5, 2.5, 7.75, np.inf], np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(apply(ours, x), theirs(x), rtol=1e-6)


def test_casts_to_float8_saturate(run):
    x = np.array([1e6, -np.inf, 1.06], np.float32)
    assert run(*mapping(lambda v: T.cast(v, "float8_e4m3fn"), x)).tolist() == [448, -448, 1]


def directed(exact, dtype, mode):
    """Rounds a fraction by walking from the nearest float."""
    largest = Fraction(float(np.finfo(dtype).max))
    near = dtype(float(max(-largest, min(exact, largest))))
    rises = mode == "ru" or (mode == "rz" and exact < 0)
    is_short = Fraction(float(near)) < exact if rises else Fraction(float(near)) > exact
    with np.errstate(over="ignore"):
        return np.nextafter(near, dtype(math.inf if rises else -math.inf)) if is_short else near


def awkward_floats(dtype, seed, reach):
    random = np.random.default_rng(seed)
    exponents = np.r_[random.integers(-3, 3, 100), random.integers(-reach, reach, 156)]
    return np.ldexp(random.uniform(1, 2, 256) * random.choice([-1, 1], 256), exponents).astype(
        dtype
    )


@pytest.mark.parametrize("mode", ["rz", "ru", "rd"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "ours, exactly, arity",
    [
        (T.ieee_sub, operator.sub, 2),
        (T.ieee_mul, operator.mul, 2),
        (T.ieee_fdiv, operator.truediv, 2),
        (T.ieee_fmaf, lambda a, b, c: a * b + c, 3),
    ],
)
def test_directed_rounding(ours, exactly, arity, dtype, mode):
    reach = np.finfo(dtype).maxexp - 1
    inputs = [awkward_floats(dtype, seed, reach) for seed in range(arity)]
    rows = zip(*(x.tolist() for x in inputs), strict=True)
    expected = [directed(exactly(*map(Fraction, row)), dtype, mode) for row in rows]
    np.testing.assert_array_equal(apply(lambda *xs: ours(*xs, mode), *inputs), expected)


def test_directed_roots_bracket_the_root():
    x = np.abs(awkward_floats(np.float64, 0, 1023))
    low, high = (apply(lambda v, mode=mode: T.ieee_fsqrt(v, mode), x) for mode in ("rd", "ru"))
    np.testing.assert_array_equal(np.nextafter(low, np.inf), high)
    assert all(
        Fraction(a) ** 2 < v < Fraction(b) ** 2 for a, v, b in zip(low, x, high, strict=True)
    )


def test_ldexp_takes_any_exponent():
    x, n = np.array([5e-324, 0.0, 1e308, math.inf]), np.array([2090, 5000, -2090, -5000], np.int32)
    np.testing.assert_array_equal(apply(T.ldexp, x, n), np.ldexp(x, n))


def test_a_formula_of_constants_is_a_constant():
    assert (T.ldexp(1.5, 4).value, T.copysign(2.0, -0.0).value) == (24, -2)


def test_terms_that_cancel_give_minus_zero_when_rounding_down():
    x = np.ones(1, np.float32)
    assert np.signbit(apply(lambda a: T.ieee_sub(a, a, "rd"), x))[0]


@pytest.mark.parametrize("pair", [T.float16x2, T.bfloat16x2, T.float32x2])
def test_pairs(pair):
    def function(a, b):
        result = T.max2(T.abs2(pair(a, b)), pair(2.5))
        return T.extract_lane(result, 0) * 10.0 + T.extract_lane(result, 1)

    a, b = np.array([[-3, 1], [2, -4]], np.float32)
    assert apply(function, a, b).tolist() == [32.5, 29]


@pytest.mark.parametrize("number", [0.0, math.nan])
def test_a_branch_chooses_between_constants_that_differ_only_in_sign(run, number):
    @T.prim_func
    def choose(flags: T.Tensor((2,), "int32"), out: T.Tensor((2,), "float32")):
        with T.Kernel(2) as at:
            x = number
            if flags[at] > 0:
                x = -number
            out[at] = x

    out = run(choose, np.array([0, 1], np.int32), np.ones(2, np.float32))
    assert np.signbit(out).tolist() == [False, True]
