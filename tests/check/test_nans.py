"""A NaN that reaches memory is traced to the operation that made it."""

import ml_dtypes
import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime


@pytest.mark.parametrize("out", ["np.ones(8, f32)", "x"])
def test_the_first_operation_is_named_through_loops_and_reductions(verify, out):
    (finding,) = verify(f"""
        @triton.jit
        def k(x, out, n):
            i = tl.arange(0, 8)
            v, total = tl.load(x + i), tl.zeros((8,), tl.float32)
            for step in range(n):
                scores = tl.where(i < step, v, -float("inf"))
                shifted = scores - tl.max(scores)  # nan
                total += tl.exp(shifted)
            tl.store(out + i, v / tl.sum(total))  # nan
        x = np.ones(8, f32)
        k[(1,)](x, {out}, 3)
    """)
    assert "shifted" in finding.location.excerpt()[0] and finding.count == 8


@pytest.mark.parametrize("out", ["np.ones(8, f32)", "x"])
def test_one_that_is_given_spelled_out_or_discarded_is_not_reported(verify, out):
    verify(f"""
        @triton.jit
        def k(x, out):
            i = tl.arange(0, 8)
            v = tl.load(x + i)
            root = tl.sqrt(v - i)
            tl.store(out + i, tl.where(i > 1, 0.0, root) + tl.maximum(root, 0.0))
            tl.store(out + i, root, mask=i < 2)
            tl.store(out + i, tl.where(i > 0, float("nan"), v) * v / tl.sum(v * v))
        x = np.ones(8, f32)
        x[0] = np.nan
        k[(1,)](x, {out})
    """)


def test_tracing_repeats_no_effect(verify, capfd):
    verify("""
        @triton.jit
        def k(x, out, count):
            v = tl.load(x)
            tl.device_print("once", v)
            tl.atomic_add(count, 1)
            tl.atomic_add(out, v / v)  # nan
        count = np.zeros(1, i32)
        k[(1,)](np.zeros(1, f32), np.zeros(1, f32), count)
        assert count[0] == 1
    """)
    assert capfd.readouterr().out.count("once") == 1


@triton.jit
def _divide(x, y, out, n):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(x + i) / tl.load(y + i), mask=i < n)


@pytest.mark.parametrize(
    "dtype",
    [np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
)
def test_each_lane_of_each_type_is_seen_and_an_infinity_is_no_nan(dtype):
    for lane in range(64):
        x, y = np.ones(64, np.float32), np.zeros(64, np.float32)
        x[lane] = 0
        with runtime.checking() as record:
            _divide[(1,)](x, y, np.zeros(64, dtype), 61)
        assert [x.index for x in record.findings] == [(lane,)] * (lane < 61)
