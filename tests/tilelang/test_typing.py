"""The type and the value that each of TileLang's rules gives."""

import ml_dtypes
import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang

bf16, f16, f32, f64 = ml_dtypes.bfloat16, np.float16, np.float32, np.float64
i8, i16, i32, i64, u8, u32 = np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint32

RULES = [
    ("x << 4", [i8(0x18)], i8(-128)),
    ("(x << 4) >> 4", [i8(0x3F)], i8(-1)),
    ("(x << 4) >> 4", [u8(0x3F)], u8(15)),
    ("1 << x", [u8(7)], u8(128)),
    ("x << np.int64(4)", [u8(0x1F)], u8(0xF0)),
    ("T.shift_left(x, 4)", [u8(0x1F)], u8(0xF0)),
    ("x & 0xFF800000", [u32(2**32 - 1)], u32(0xFF800000)),
    ("x & ~3", [u8(255)], u8(252)),
    ("x >> 8", [i8(-1)], i8(-1)),
    ("~(15 & x)", [u8(3)], u8(252)),
    ("T.bitwise_xor(x, -1)", [i16(5)], i16(-6)),
    ("~(x ^ 1)", [np.True_], np.True_),
    ("(x & 15) - 8", [u8(0)], i32(-8)),
    # A literal that does not fit is promoted.
    ("T.cast(x << 4, T.uint32)", [u8(0xAB)], u32(0xAB0)),
    ("T.int32(x << 4 | y) + (y << 7)", [u8(0xAB), u8(2)], i32(0xBB2)),
    ("T.int32(T.uint8(x << 4)) + (x << 4).astype('uint8')", [u8(0xAB)], i32(0x160)),
    ("T.int32(x + y)", [u8(255), u8(2)], i32(1)),
    ("x << 8", [u8(255)], i32(0xFF00)),
    ("x & 0xFF", [i8(-1)], i32(255)),
    ("x << 1", [np.True_], i32(2)),
    # These constants are no literals.
    ("x << T.int32(4)", [u8(255)], i32(0xFF0)),
    ("x << T.ceildiv(7, 2)", [u8(255)], i32(0xFF0)),
    ("x << 2 * T.min(2, 3)", [u8(255)], i32(0xFF0)),
    ("~(x * y)", [np.True_, np.True_], np.False_),
    ("x + y", [np.True_, np.True_], i32(2)),
    ("x / y", [u8(7), u8(2)], u8(3)),
    ("x / y", [i32(-7), u8(2)], i32(-3)),
    ("T.Div(x, y)", [i32(-7), i32(2)], i32(-3)),
    ("T.GE(T.Sub(x, y), y)", [i32(4), i32(2)], np.True_),
    ("T.ceildiv(x, y)", [i8(127), i8(100)], i8(2)),
    ("T.ceildiv(x, 4)", [i32(2**31 - 1)], i32(2**29)),
    ("T.ceildiv(x, y)", [u32(2**32 - 1), u32(2)], u32(2**31)),
    ("T.ceildiv(x, -(2**63))", [i64(-1)], i64(1)),
    ("T.ceildiv(2**32, 4) * x", [i32(4)], i64(2**32)),
    ("T.align_up(x, y)", [u8(9), u8(4)], u8(12)),
    ("T.pow(x, 67)", [u8(3)], u8(3**67 % 256)),
    ("T.pow(x, 257)", [bf16(-1)], bf16(-1)),
    ("T.pow(x, T.int8(2))", [i16(-3)], i16(9)),
    ("T.atan2(x, y)", [f16(1), f32(1e5)], f16(1e-5)),
    ("T.hypot(x, y)", [f32(3), f64(4)], f32(5)),
    ("T.copysign(x, y)", [f16(2), f32(-1e-30)], f16(-2)),
    ("T.nextafter(x, 2.0)", [f16(1)], f16(1 + 2**-10)),
    ("T.ieee_add(x, y, 'ru')", [f32(1), f64(1e-20)], f32(1 + 2**-23)),
    ("T.ieee_sub(x, y)", [f32(1), u8(3)], f32(-2)),
    ("T.ldexp(x, y)", [f16(0), i32(2**31 - 1)], f16(0)),
    ("T.ldexp(x, 1.5)", [f32(3)], f32(6)),
    ("T.ldexp(x, y)", [f64(2.0**-1074), i32(2097)], f64(2.0**1023)),
    ("T.ldexp(x, y)", [f64(1.5 * 2.0**1023), i32(-2097)], f64(2.0**-1073)),
    ("T.fmod(x, 2.0)", [f16(5)], f16(1)),
    ("T.max(T.cast(x, 'float4_e2m1fn'), y)", [f32(3), f16(1)], f16(3)),
]


@pytest.mark.parametrize("expression, operands, expected", RULES)
def test_rule(expression, operands, expected):
    def function(*values):
        result = eval(expression, {"T": T, "np": np}, dict(zip("xy", values, strict=False)))
        assert result.dtype == expected.dtype.name
        return result

    x, y, out = (np.array([v]) for v in (operands[0], operands[-1], np.zeros_like(expected)[()]))

    @T.prim_func
    def kernel(a: T.Tensor(1, x.dtype), b: T.Tensor(1, y.dtype), c: T.Tensor(1, out.dtype)):
        with T.Kernel(1, threads=1):
            c[0] = function(a[0], b[0])

    tilelang.compile(kernel)(x, y, out)
    assert out[0] == expected


def test_signed_integers_have_no_true_division():
    with pytest.raises(TypeError, match="ambiguous"):
        T.int8() / 2


@pytest.mark.parametrize("count", [1, 2])
def test_an_index_is_no_literal_where_it_has_one_value(run, count):
    @T.prim_func
    def kernel(x: T.Tensor(1, "uint8"), out: T.Tensor(count, "int32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(count):
                shift = 4 - i
                out[i] = x[0] << shift

    assert run(kernel, np.array([255], u8), np.zeros(count, i32))[0] == 0xFF0


def test_a_named_shift_has_wrapped(run):
    @T.prim_func
    def kernel(x: T.Tensor(1, "uint8"), y: T.uint8, out: T.Tensor(2, "int32")):
        with T.Kernel(1, threads=1):
            loaded, passed = x[0] << 4, y << 4
            out[0], out[1] = loaded, passed

    assert run(kernel, np.array([0xAB], u8), 0xAB, np.zeros(2, i32)).tolist() == [0xB0] * 2


def test_ceildiv_rounds_up_whatever_the_signs(run):
    x, y = (v.ravel() for v in np.meshgrid(np.arange(-9, 10, dtype=i32), i32([-4, -1, 1, 4])))
    expected = np.ceil(x / y).astype(i32).tolist()

    @T.prim_func
    def kernel(
        a: T.Tensor(x.size, "int32"), b: T.Tensor(x.size, "int32"), c: T.Tensor((3, x.size))
    ):
        with T.Kernel(1):
            for i in T.Parallel(x.size):
                c[0, i] = T.ceildiv(a[i], b[i])
                c[1, i] = tilelang.cdiv(a[i], b[i])
                c[2, i] = T.ceildiv(a[i], -4)

    got = run(kernel, x, y, np.zeros((3, x.size), f32))
    assert got.tolist() == [expected, expected, np.ceil(x / -4).tolist()]
    for function in (T.ceildiv, tilelang.cdiv):
        assert [*map(function, x.tolist(), y.tolist())] == expected


def test_the_host_computes_a_grid_and_an_argument_with_ceildiv():
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor(n, "int32"), value: T.int32):
        with T.Kernel(T.ceildiv(-n, -4), threads=1) as block:
            x[block] = value

    x = np.zeros(9, i32)
    tilelang.compile(kernel)(x, T.ceildiv(9, 2))
    assert x.tolist() == [5] * 3 + [0] * 6
