"""The instructions that kernels in the source languages ask for."""

import re

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct
import anytile.triton as triton
import anytile.triton.language as tl
from tests.cuda.harness import copies


def test_only_exp2_flushes_in_triton(texts):
    @triton.jit
    def powers(x):
        tl.store(x, tl.exp2(tl.load(x)))
        tl.store(x + 1, tl.exp(tl.load(x + 1)))

    x = np.float32([3, 0])
    powers[(1,)](x)
    assert x.tolist() == [8, 1]
    assert (texts[0].count("ex2.approx.ftz.f32"), texts[0].count("ex2.approx.f32")) == (1, 1)


@pytest.mark.parametrize(("is_fast", "types"), [(False, "f32.f16.f16"), (True, "f32.e4m3.e4m3")])
def test_cutile_sums_fp8_in_fewer_bits_only_if_asked(texts, is_fast, types):
    @ct.kernel
    def square(x, out):
        a, zero = ct.load(x, (0, 0), (64, 64)), ct.zeros((64, 64), ct.float32)
        ct.store(out, (0, 0), ct.mma(a, a, zero, use_fast_acc=is_fast))

    x, out = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float32)
    ct.launch(None, (1,), square, (x.astype(ml_dtypes.float8_e4m3fn), out))
    np.testing.assert_array_equal(out, x @ x)
    assert types in texts[0]


@pytest.mark.parametrize("first", [-32, 0, 16])
def test_a_lower_bound_leaves_accesses_whole(texts, first):
    @triton.jit
    def shifted(x, out, first):
        at = first + tl.arange(0, 1024)
        tl.store(out + tl.arange(0, 1024), tl.load(x + at, at >= 0, -1))

    x, out = copies([np.arange(2048, dtype=np.int32), np.zeros(1024, np.int32)])
    shifted[(1,)](x, out, first)
    assert out.tolist() == np.maximum(np.arange(first, first + 1024), -1).tolist()
    assert re.findall(r"ld\.global\.nc\.(v4)?", texts[0])[0] == "v4"


@pytest.mark.parametrize(("count", "is_whole"), [(256, True), (131, False)])
def test_lanes_that_load_one_index_gather_a_vector(texts, count, is_whole):
    @triton.jit
    def row(index, table, out, count):
        i = tl.arange(0, 512)
        chosen = tl.load(index + i * 0, i < count, 1)
        tl.store(out + i, tl.load(table + chosen * 512 + i))

    table, out = copies([np.arange(2048, dtype=np.int32), np.zeros(512, np.int32)])
    row[(1,)](np.int32([3]), table, out, count)
    assert out.tolist() == [i + 512 * (3 if i < count else 1) for i in range(512)]
    assert ("ld.global.nc.v4" in texts[0]) == is_whole
