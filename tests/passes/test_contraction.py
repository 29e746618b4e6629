"""Which products fuse with their sums, in each language, against exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import ir, llvm, passes, tilelang, triton
from anytile.triton.language.extra import libdevice
from tests.llvm.harness import Cpu, Map
from tests.support import building, casts

N = 512
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def operands(dtype):
    """Ordinary numbers, sums that nearly cancel, tiny products, and each triple of specials."""
    rng, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    a, b, c = rng.standard_normal((3, N)).astype(dtype)
    c[:64] = a[:64] * b[:64] * rng.choice([-1, 1], 64).astype(dtype)
    a[64:96] *= info.smallest_normal
    c[64:96] *= info.smallest_normal
    specials = np.array([0, -0.0, 1.5, info.smallest_subnormal, -info.max, np.inf, np.nan], dtype)
    a[-343:], b[-343:], c[-343:] = (x.ravel() for x in np.meshgrid(*[specials] * 3))
    return a, b, c


def rounded_once(a, b, c):
    """A 16-bit result is rounded from a float32, as all arithmetic on those types is."""
    info = np.finfo(np.float64 if a.dtype == np.float64 else np.float32)

    def one(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return a * b + c
        if not math.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        exponent -= abs(exact) < Fraction(2) ** exponent
        unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
        size = round(abs(exact) / unit) * unit
        return (-1 if exact < 0 else 1) * (math.inf if size > float(info.max) else float(size))

    results = map(one, *(x.astype(np.float64).tolist() for x in (a, b, c)))
    return np.array(list(results), info.dtype).astype(a.dtype)


def in_triton(function, a, b, c, **options):
    @triton.jit
    def kernel(a, b, c, out):
        i = tl.arange(0, N)
        tl.store(out + i, function(tl.load(a + i), tl.load(b + i), tl.load(c + i)))

    kernel[(1,)](a, b, c, out := np.zeros_like(a), **options)
    return out


def in_cutile(function, a, b, c):
    @ct.kernel
    def kernel(a, b, c, out):
        ct.store(out, 0, function(ct.load(a, 0, N), ct.load(b, 0, N), ct.load(c, 0, N)))

    ct.launch(None, (1,), kernel, (a, b, c, out := np.zeros_like(a)))
    return out


def in_tilelang(function, a, b, c, **options):
    row = T.Tensor(N, a.dtype.name)

    @T.prim_func
    def kernel(a: row, b: row, c: row, out: row):
        with T.Kernel(1):
            for i in T.Parallel(N):
                out[i] = function(a[i], b[i], c[i])

    tilelang.compile(kernel, **options)(a, b, c, out := np.zeros_like(a))
    return out


def plain(a, b, c):
    return a * b + c


FORMS = {
    "a * b + c": (plain, 1, 1),
    "c + a * b": (lambda a, b, c: c + a * b, 1, 1),
    "a * b - c": (lambda a, b, c: a * b - c, 1, -1),
    "c - a * b": (lambda a, b, c: c - a * b, -1, 1),
    "-(a * b) - c": (lambda a, b, c: -(a * b) - c, -1, -1),
    "c - -(a * b)": (lambda a, b, c: c - -(a * b), 1, 1),
}


def check_fused(run, form, dtype):
    (function, sign, addend_sign), (a, b, c) = FORMS[form], operands(dtype)
    with np.errstate(all="ignore"):
        wanted = rounded_once(a if sign > 0 else -a, b, c if addend_sign > 0 else -c)
        assert casts.differing(function(a, b, c), wanted).any()
    casts.assert_same(run(function, a, b, c), wanted, a, b, c)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_rounds_once(every_target, form, dtype):
    check_fused(in_triton, form, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_processor_without_the_instruction_rounds_once(dtype):
    """In the last case, the product is a tie that only the tiny addend breaks."""
    if not llvm.runs_here(machine := llvm.MACHINES["x86-64"]):
        pytest.skip("this is not an x86-64 processor")
    a, b, c = operands(dtype)
    a[-1], b[-1], c[-1] = 1.5, 1 + np.finfo(dtype).eps, -(2.0**-120)
    (actual,) = Cpu(machine).run([Map(ir.fma, [a, b, c])], (8,))
    with np.errstate(all="ignore"):
        casts.assert_same(actual, rounded_once(a, b, c), a, b, c)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", ["a * b + c", "c - a * b"])
@pytest.mark.parametrize("run", [in_cutile, in_tilelang])
def test_each_language_fuses(run, form, dtype):
    check_fused(run, form, dtype)


RN = ct.RoundingMode.RN


@pytest.mark.parametrize(
    ("run", "function", "options"),
    [
        (in_triton, plain, {"enable_fp_fusion": False}),
        (in_triton, lambda a, b, c: libdevice.mul_rn(a, b) + c, {}),
        (in_triton, lambda a, b, c: libdevice.add_rn(a * b, c), {}),
        (in_cutile, lambda a, b, c: ct.mul(a, b, rounding_mode=RN) + c, {}),
        (in_cutile, lambda a, b, c: ct.add(a * b, c, rounding_mode=RN), {}),
        (in_tilelang, lambda a, b, c: T.ieee_mul(a, b) + c, {}),
        (in_tilelang, lambda a, b, c: T.ieee_add(a * b, c), {}),
        (in_tilelang, lambda a, b, c: T.fmul(a, b) + c, {}),
        (in_tilelang, plain, {"compile_flags": ["-O3", "--fmad=false"]}),
        (in_tilelang, plain, {"pass_configs": {"tl.device_compile_flags": "-fmad false"}}),
    ],
)
def test_two_roundings_can_be_asked_for(run, function, options):
    a, b, c = operands(np.float32)
    with np.errstate(all="ignore"):
        casts.assert_same(run(function, a, b, c, **options), a * b + c, a, b, c)


def test_the_environment_sets_tritons_default(monkeypatch):
    a, b, c = operands(np.float32)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    with triton.knobs.language.scope(), np.errstate(all="ignore"):
        triton.knobs.language.reset()
        casts.assert_same(in_triton(plain, a, b, c), a * b + c)
        casts.assert_same(in_triton(plain, a, b, c, enable_fp_fusion=True), rounded_once(a, b, c))


def test_a_product_less_its_own_maximum_is_zero():
    a, b, c = np.random.default_rng(0).standard_normal((3, N)).astype(np.float32) * 1e15
    assert in_triton(lambda a, b, c: a * b - tl.max(a * b), a, b, c).max() == 0


def prepared(build):
    """The IR of `build`, given a square tile and a vector."""

    @triton.jit
    def kernel(x, y):
        i = tl.arange(0, 16)
        square = x + 16 * i[:, None] + i
        tl.store(square, build(tl.load(square), tl.load(y + i)))

    arrays = np.zeros((2, 256), np.float32)
    return passes.prepare(kernel.warmup(*arrays, grid=(1,))._code._variant.function)[0]


def counts(function):
    floats = [op for op in function.body.walk() if op.results and op.result.dtype is ir.F32]
    return tuple(sum(op.name == name for op in floats) for name in ("mul", "fma"))


@pytest.mark.parametrize(
    ("build", "products", "fused"),
    [
        (lambda x, y: x * 0.3 - (tl.max(x, 1) * 0.3)[:, None], 1, 1),
        (lambda x, y: x + tl.dot(x, x) * y[:, None] * y[None, :], 1, 1),
        (lambda x, y: (y * y)[:, None] + tl.sum(x, 1, keep_dims=True), 0, 1),
        (lambda x, y: (y * y)[:, None] + x, 1, 0),
        (lambda x, y: (x * x).T + x, 1, 0),
    ],
)
def test_only_what_pays_is_fused(build, products, fused):
    assert counts(prepared(build)) == (products, fused)


def test_a_sum_is_left_to_become_an_accumulator():
    (dot,) = building.named(prepared(lambda x, y: x * y[:, None] + tl.dot(x, x)), "dot")
    assert dot.operands[2].defined_by("mul")


def test_a_product_does_not_move_into_a_loop():
    @triton.jit
    def build(x, y):
        step = x * y
        for _ in range(3):
            x += step
        return x

    assert counts(prepared(build)) == (1, 0)
