"""A matmul that skips the dead rows of its left operand still gives every row its sums."""

import ml_dtypes
import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import runtime, triton
from anytile.cpu import program


@triton.jit
def matmul(a, b, c, order, m, k, BM: tl.constexpr, BN: tl.constexpr, FORM: tl.constexpr):
    """It stores the dead rows too."""
    rows, columns, depth = tl.arange(0, BM)[:, None], tl.arange(0, BN), tl.arange(0, 32)
    first = tl.program_id(0) * BM
    chosen = tl.load(order + first + rows) if FORM == "gathered" else first + rows
    total = tl.zeros((BM, BN), tl.float32) + (rows if FORM == "unequal" else columns)
    for start in range(0, k, 32):
        live = chosen < (m + start // 8 if FORM == "growing" else m)
        x = tl.load(a + chosen * k + start + depth, live, 2)
        total = tl.dot(x, tl.load(b + (start + depth)[:, None] * BN + columns), total)
    tl.store(c + (first + rows) * BN + columns, total)


def compare(dtype, height, width, form):
    generator = np.random.default_rng(height)
    for m, k in (0, 64), (1, 64), (height - 1, 96), (height + 9, 0), (height + 10, 64):
        a, b = (generator.integers(-9, 9, x).astype(dtype) for x in ((2 * height, k), (k, width)))
        b[:1, :2] = np.inf, np.nan
        order = np.arange(2 * height, dtype=np.int32)
        generator.shuffle(order[: m + 3])
        native, interpreted = np.ones((2, 2 * height, width), np.float32)
        matmul[(2,)](a, b, native, order, m, k, height, width, form)
        with runtime.interpreting():
            matmul[(2,)](a, b, interpreted, order, m, k, height, width, form)
        np.testing.assert_array_equal(native, interpreted)


@pytest.mark.parametrize(
    ("dtype", "height", "width", "form", "skips"),
    [
        (np.float32, 64, 128, "view", True),
        (np.float16, 16, 16, "gathered", True),
        (ml_dtypes.bfloat16, 64, 64, "gathered", True),
        (np.float32, 32, 16, "unequal", False),
        (np.float32, 32, 16, "growing", False),
    ],
)
def test_dead_rows_get_the_interpreters_sums(
    dtype, height, width, form, skips, monkeypatch, tmp_path
):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    found, count = [], program.rows_needed
    monkeypatch.setattr(program, "rows_needed", lambda *x: found.append(x) or count(*x))
    compare(dtype, height, width, form)
    assert bool(found) == skips
