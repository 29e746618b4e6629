"""The translation of the PTX that libraries write, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl

A = np.array([0.0, -0.25, 0.75, 2.5, -5.0, 1e6, -np.inf, np.nan], np.float32)
B = np.array([-1.0, -3.0, 1 + 2**-11, 2.5, 3.5, 0.25, 1e-9, 2.0], np.float32)
SIGNS = np.where(np.signbit(A) != np.signbit(B), -1, 1).astype(np.float32)


def e2m1(x):
    return np.nan_to_num(x, nan=6).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)


def holds(test):
    return f"{{ .reg .pred p; {test}; selp.f32 $0, 1.0, 0.0, p; }}"


ROUND_TRIP = "cvt.rn.satfinite.e2m1x2.f32 c, $1, $2; cvt.rn.f16x2.e2m1x2 d, c; mov.b32 {l, h}, d;"
CASES = {
    "max.NaN.xorsign.abs.f32 $0, $1, $2;": np.maximum(abs(A), abs(B)) * SIGNS,
    "min.xorsign.abs.f32 $0, $1, $2;": np.fmin(abs(A), abs(B)) * SIGNS,
    "copysign.f32 $0, $2, $1;": np.copysign(A, B),
    f"{ROUND_TRIP} cvt.f32.f16 $0, h;": e2m1(A),
    f"{ROUND_TRIP} cvt.f32.f16 $0, l;": e2m1(B),
    "cvt.rp.satfinite.ue8m0x2.f32 c, $1, 3.0; and.b16 c, c, 255; cvt.rn.f32.u16 $0, c;": [129] * 8,
    "cvt.rn.relu.satfinite.f16.f32 h, $1; cvt.f32.f16 $0, h;": A.clip(0, 65504),
    "cvt.sat.f32.f32 $0, $1;": np.nan_to_num(A).clip(0, 1),
    "cvt.rna.tf32.f32 $0, $2;": [-1, -3, 1 + 2**-10, 2.5, 3.5, 0.25, 1100 * 2.0**-40, 2],
    "add.rp.f32 $0, $2, 1e-30;": np.nextafter(B, np.float32(np.inf)),
    "mul.wide.s32 w, -65536, 65536; cvt.rn.f32.s64 $0, w;": [-(2.0**32)] * 8,
    "griddepcontrol.wait; prefetch.global.L2 [$1]; mov.b32 $0, $2;": B,
    holds("testp.notanumber.f32 p, $1"): np.isnan(A),
    holds("testp.infinite.f32 p, $1"): np.isinf(A),
    holds("setp.ltu.f32 p, $1, $2"): ~np.greater_equal(A, B),
    holds("setp.lo.u32 p, $1, $2"): A.view(np.uint32) < B.view(np.uint32),
    "mul.lo.s32 a, 3, 5; mad.lo.s32 a, a, 2, 1; cvt.rn.f32.s32 $0, a;": [31] * 8,
    holds("setp.neu.f32 p, $1, $2"): A != B,
}


@triton.jit
def apply(a, b, out, TEXT: tl.constexpr):
    i = tl.arange(0, 8)
    operands = [tl.load(a + i), tl.load(b + i)]
    tl.store(out + i, tl.inline_asm_elementwise(TEXT, "=r,r,r", operands, tl.float32, True, 1))


@pytest.mark.parametrize("text", CASES)
def test_an_instruction(text):
    apply[(1,)](A, B, out := np.zeros(8, np.float32), text)
    np.testing.assert_array_equal(out, np.asarray(CASES[text]).astype(np.float32))


def test_ordered_accesses_of_vectors():
    @triton.jit
    def swap(x):
        text: tl.constexpr = """ld.relaxed.sys.global.v2.b32 {a, b}, [$1];
            st.global.L1::no_allocate.v2.b32 [$1], {b, a}; ld.acquire.gpu.global.b32 $0, [$1+4];"""
        tl.store(x + 2, tl.inline_asm_elementwise(text, "=r,l", [x], tl.int32, False, 1))

    swap[(1,)](x := np.array([3, 4, 0], np.int32))
    assert x.tolist() == [4, 3, 3]


@triton.jit
def wider(a, b):
    text: tl.constexpr = "max.NaN.xorsign.abs.f32 $0, $1, $2;"
    return tl.inline_asm_elementwise(text, "=r,r,r", [a, b], tl.float32, True, 1)


def test_ptx_combines():
    @triton.jit
    def peaks(x, out):
        tile = tl.load(x + tl.arange(0, 8))
        tl.store(out + tl.arange(0, 8), tl.associative_scan(tile, 0, wider))
        tl.store(x, tl.reduce(tile, 0, wider))

    peaks[(1,)](x := B.copy(), out := np.zeros(8, np.float32))
    assert out.tolist() == [-1, 3, 3, 3, 3.5, 3.5, 3.5, 3.5] and x[0] == 3.5
