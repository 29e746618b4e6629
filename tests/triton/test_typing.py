"""The type and the value that each of Triton's rules gives."""

import ml_dtypes
import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import dialects

bf16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
f16, f32, f64 = np.float16, np.float32, np.float64
i8, i32, i64, u8, u32 = np.int8, np.int32, np.int64, np.uint8, np.uint32

RULES = [
    ("x + 1", [i8(127)], i8(-128)),
    ("x + 0.5", [f16(1)], f16(1.5)),
    ("x + 0.5", [i64(1)], f32(1.5)),
    ("x + 0.1", [f64(0)], f64(0.1)),
    ("x + 1", [np.True_], i32(2)),
    ("x + y", [np.True_, np.True_], np.False_),
    ("x + y", [f16(1), bf16(2)], f16(3)),
    ("x + y", [bf16(1), i8(2)], f32(3)),
    ("x + y", [e4m3(1), e5m2(2)], f16(3)),
    ("x + y", [i32(-1), u32(0)], u32(2**32 - 1)),
    ("x + y", [i64(-1), u32(0)], i64(-1)),
    ("x / y", [f16(1), f16(4)], f32(0.25)),
    ("x / 2", [i64(1)], f32(0.5)),
    ("x // 2", [i32(-7)], i32(-3)),
    ("x % 2", [i32(-7)], i32(-1)),
    ("x % 2", [f32(-7)], f32(-1)),
    ("-7 // 2", [], i32(-4)),
    ("2**31", [], u32(2**31)),
    ("2**32", [], i64(2**32)),
    ("1e300", [], f64(1e300)),
    ("x < 1e-8", [f16(0)], np.True_),
    ("0.1 > x", [f16(0.1)], np.True_),
    ("x > 1e5", [f16(np.inf)], np.True_),
    ("x < 257", [bf16(256)], np.True_),
    ("x < 1000.0", [e4m3(448)], np.True_),
    ("x.to(tl.float8e4b8) < 0.126", [f32(0.125)], np.True_),
    ("x == 0.1", [f32(0.1)], np.True_),
    ("x == 0.1", [f64(0.1)], np.True_),
    ("x < 256", [u8(255)], np.True_),
    ("x == -1", [u32(2**32 - 1)], np.True_),
    ("x < 2**40", [i32(-1)], np.True_),
    ("tl.fma(x, 1000.0, x)", [f16(100)], f32(100_100)),
    ("tl.fma(x, 0.1, 0.0)", [f64(1)], f64(0.1)),
    ("x >> 1", [i8(-8)], i8(-4)),
    ("x >> y", [i32(-8), u32(1)], u32(2**32 - 4)),
    ("x >> y", [u8(200), i32(1)], i32(100)),
    ("x ** 3", [i32(-2)], i32(-8)),
    ("2**x", [i64(40)], i64(2**40)),
    ("tl.full((), 2, tl.int64) ** x", [i32(40)], i64(2**40)),
    ("3 ** tl.full((), 30, tl.int64)", [], i64(3**30)),
    ("libdevice.sad(x, y, z)", [i32(-1), i32(1), u32(5)], i32(7)),
    ("-x", [f32(0)], f32(-0.0)),
    ("tl.maximum(x, 1e-12)", [f16(0)], f32(1e-12)),
    ("tl.minimum(x, y)", [bf16(1), bf16(np.nan)], f32(1)),
    ("tl.clamp(x, 0, 1, tl.PropagateNan.ALL) != 0", [f32(np.nan)], np.True_),
    ("tl.where(x > 0, x, 0)", [f16(2)], f16(2)),
    ("tl.clamp(x, 0, 5)", [i8(9)], i8(5)),
    ("tl.clamp(x, -1, 300)", [u8(9)], i32(9)),
    ("tl.clamp(x, y, z)", [i8(0), i8(-128), u8(1)], u8(1)),
    ("x < 2**63", [f32(1)], np.True_),
    ("tl.sigmoid(1e40)", [], f64(1)),
    ("tl.where(x > 0, x.to(tl.float8e4b15), 0).dtype == tl.float8e4b15", [f32(1)], np.True_),
    ("tl.cdiv(x, 4)", [i32(9)], i32(3)),
    ("tl.cdiv(x, 4)", [i32(2**31 - 1)], i32(2**29)),
    ("tl.cdiv(x, 4)", [u8(255)], u8(64)),
    ("tl.cdiv(x, y)", [u8(9), i32(-4)], i32(-2)),
    ("tl.cdiv(9, -4)", [], i32(-2)),
    ("tl.umulhi(x, y)", [i32(-1), i32(4)], i32(3)),
    ("x.to(tl.int8, overflow_mode='saturate')", [i32(300)], i8(127)),
    ("x.to(tl.float16, 'rtz')", [f32(2051)], f16(2050)),
    ("tl.sum(x)", [np.full(3, 100, i8)], i32(300)),
    ("tl.sum(x)", [np.ones(3, bool)], u32(3)),
    ("tl.sum(x, dtype=tl.int8)", [np.full(3, 100, i32)], i8(44)),
    ("tl.max(x)", [np.array([1, np.nan, 2], f16)], f32(2)),
    ("tl.argmax(x, 0)", [np.array([1, 5, 5], u8)], i32(1)),
    ("tl.cumsum(x)", [np.array([256, 1], bf16)], np.array([256, 257], f32)),
    ("tl.dot(x, x)", [np.full((1, 1), 100, i8)], np.full((1, 1), 10_000, i32)),
    ("tl.dot(x, x, out_dtype=tl.float16)", [np.full((1, 1), 3, f16)], np.full((1, 1), 9, f16)),
    ("{2: 7}.get(tl.to_tensor(2), 0)", [], i32(7)),
    ("not x", [i32(5)], np.False_),
]


@pytest.mark.parametrize(("expression", "operands", "expected"), RULES)
def test_rule(evaluate, expression, operands, expected):
    got = evaluate(expression, *map(np.asarray, operands))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def test_cdiv_rounds_up_whatever_the_signs(evaluate):
    x, y = (v.ravel() for v in np.meshgrid(np.arange(-9, 10, dtype=i32), i32([-4, -1, 1, 4])))
    expected = np.ceil(x / y).astype(i32).tolist()
    assert evaluate("tl.cdiv(x, y)", x, y).tolist() == expected
    assert evaluate("triton.cdiv(x, y)", x, y).tolist() == expected
    for number in (int, i32, tl.constexpr):
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        assert [triton.cdiv(number(a), number(b)) for a, b in pairs] == expected
    assert triton.cdiv(x, -4).tolist() == np.ceil(x / -4).tolist()


def test_assignment_makes_a_tensor_that_still_serves_as_a_constant(kernel_of):
    body = """
    a, size = -7, 2 * n
    b: tl.constexpr = -7
    tl.store(out + tl.arange(0, size), tl.join(a // 2, b // 2))
    """
    out = np.zeros(2, i32)
    kernel_of("out, n", body)[(1,)](out, 1)
    assert out.tolist() == [-3, -4]


def test_a_literal_widens_to_what_its_loop_makes_of_it(kernel_of):
    body = """
    total = 0
    for i in range(n):
        total += tl.arange(0, 2) + 0.5
    tl.store(out + tl.arange(0, 2), total)
    """
    out = np.zeros(2, f32)
    kernel_of("out, n", body)[(1,)](out, 3)
    assert out.tolist() == [1.5, 4.5]


@pytest.mark.parametrize(
    ("expression", "usual", "on_an_npu"), [("not x", [1, 0], [-1, -7]), ("x or y", [4, 6], [1, 1])]
)
def test_only_a_program_for_an_npu_has_its_logic(
    kernel_of, monkeypatch, expression, usual, on_an_npu
):
    body = f"i = tl.arange(0, 2)\nx, y = 6 * i, n + i\ntl.store(out + i, {expression})"
    kernel, out = kernel_of("out, n", body), np.zeros(2, i32)
    for is_ascend, expected in ((False, usual), (True, on_an_npu)):
        monkeypatch.setattr(dialects, "ascend", is_ascend)
        kernel[(1,)](out, 4)
        assert out.tolist() == expected


@pytest.mark.parametrize(("is_ascend", "expected"), [(False, 2**-20), (True, 0)])
def test_a_program_for_an_npu_rounds_its_16_bit_products(
    kernel_of, monkeypatch, is_ascend, expected
):
    monkeypatch.setattr(dialects, "ascend", is_ascend)
    x = np.array([1 + 2**-10, 1 + 2**-9], np.float16)
    kernel_of("x", "a = tl.load(x)\ntl.store(x, a * a - tl.load(x + 1))")[(1,)](x)
    assert x[0] == expected


def test_a_loop_counts_down_from_an_unsigned_bound(kernel_of):
    out = np.zeros(4, i32)
    body = "for i in range(n - 1, -1, -1):\n    tl.store(out + i, i + 1)"
    kernel_of("out, n: tl.uint32", body)[(1,)](out, 3)
    assert out.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(("start", "stop"), [("-2", "n"), ("k", "n"), ("n", "k")])
def test_a_negative_bound_stays_negative_beside_an_unsigned_one(kernel_of, start, stop):
    out = np.zeros(1, i32)
    body = f"for i in range({start}, {stop}, 2**28):\n    tl.atomic_add(out, 1)"
    kernel_of("out, n: tl.uint32, k", body)[(1,)](out, 3, -2)
    assert out == (stop == "n")


@pytest.mark.parametrize(
    ("dtype", "reference"),
    [(tl.float8e4b8, ml_dtypes.float8_e4m3fnuz), (tl.float8e5b16, ml_dtypes.float8_e5m2fnuz)],
)
def test_rare_floats_convert_as_ml_dtypes_does(kernel_of, dtype, reference):
    copy = kernel_of(
        "a, b, N: tl.constexpr", "i = tl.arange(0, N)\ntl.store(b + i, tl.load(a + i))"
    )
    codes, values = np.arange(256, dtype=u8), np.zeros(256, f32)
    copy[(1,)](triton.reinterpret(codes, dtype), values, 256)
    np.testing.assert_array_equal(values, codes.view(reference).astype(f32))
    ordered = np.sort(values[~np.isnan(values)])
    ties = (ordered[1:] + ordered[:-1]) / 2
    given = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    got = np.zeros(len(given), u8)
    copy[(1,)](given, triton.reinterpret(got, dtype), len(given))
    np.testing.assert_array_equal(got, given.astype(reference).view(u8))


def test_abs_of_the_largest_rare_float_is_exact(evaluate):
    expression = "tl.abs(x.to(tl.float8e4b15, bitcast=True)).to(tl.uint8, bitcast=True)"
    assert evaluate(expression, np.array(0xFF, u8)) == 0x7F


def test_a_constant_may_be_declared_before_it_is_unpacked(kernel_of):
    body = """
        a: tl.constexpr
        a, b = -7, -7
        tl.store(out, a // 2)
        tl.store(out + 1, b // 2)
    """
    kernel_of("out", body)[(1,)](out := np.zeros(2, i32))
    assert out.tolist() == [-4, -3]
