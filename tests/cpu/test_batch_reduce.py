"""With AVX-512, a matmul's programs share packed operands. `test_amx` has the same for AMX."""

import ml_dtypes
import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import ir, llvm, runtime, triton
from anytile.cpu import batch_reduce, kernel
from tests.support import building

pytestmark = pytest.mark.skipif(llvm.host().vector_bytes < 64, reason="needs AVX-512")


def matmul(a, b, c, owners, m, k, b_row, b_column, IS_FROM_THE_END: tl.constexpr):
    """Each block of rows has one of the matrices in `b`."""
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 128)[None, :]
    b += tl.load(owners + tl.program_id(0)) * 128 * k
    total = tl.zeros((64, 128), tl.float32)
    first, stop, step = (k - 16, -16, -16) if IS_FROM_THE_END else (0, k, 16)
    for start in range(first, stop, step):
        at = start + tl.arange(0, 16)
        live = (at >= 0) & (at < k)
        x = tl.load(a + rows * k + at[None, :], (rows < m) & live[None, :], 0)
        total = tl.dot(
            x, tl.load(b + at[:, None] * b_row + columns * b_column, live[:, None], 0), total
        )
    tl.store(c + rows * 128 + columns, total, rows < m)


@pytest.mark.parametrize(
    ("dtype", "is_transposed", "is_from_the_end"),
    [(np.float32, False, False), (np.float16, True, True), (ml_dtypes.bfloat16, True, False)],
)
def test_no_bit_depends_on_what_a_thread_ran_before(
    dtype, is_transposed, is_from_the_end, monkeypatch, tmp_path
):
    if dtype is ml_dtypes.bfloat16 and llvm.host().has("amx-bf16"):
        pytest.skip("AMX multiplies these")
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(batch_reduce, "_MOST_SLOTS", 4)
    batches, make = [], kernel.batch_for
    monkeypatch.setattr(kernel, "batch_for", lambda *x: batches.append(x) or make(*x))
    generator, jitted = np.random.default_rng(0), triton.jit(matmul)
    # Runs of one and of several, so that a slot goes through all its states.
    owners = np.repeat(np.arange(16, dtype=np.int32) % 3, [3, 1, 1, 1, 4, 2, 1, 3] * 2)
    m = 64 * len(owners) - 27

    def multiplied(a, b, threads):
        monkeypatch.setattr("anytile.cpu.threads.thread_count", lambda: threads)
        c, strides = np.ones((m, 128), np.float32), (1, a.shape[1]) if is_transposed else (128, 1)
        jitted[(len(owners),)](a, b, c, owners, m, a.shape[1], *strides, is_from_the_end)
        return c

    for k in (0, 48, 64, 56, 112):  # fewer steps than slots, as many, with a tail, and more
        a, b = (generator.standard_normal(x).astype(dtype) for x in ((m, k), (3, 128 * k)))
        a[5, :1], b[1, -1:] = np.nan, np.inf
        with runtime.interpreting():
            expected = multiplied(a, b, 1)
        np.testing.assert_allclose(alone := multiplied(a, b, 1), expected, atol=1e-4)
        np.testing.assert_array_equal(multiplied(a, b, 5), alone)
        b *= -1  # a later launch must not find the old ones
        np.testing.assert_array_equal(multiplied(a, b, 1), -alone)
    assert batches


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(x, marks=pytest.mark.long) for x in range(4, 48))]
)
def test_generated_shapes_and_types(seed):
    generator = np.random.default_rng(seed)
    left, right = [
        *[(x, x) for x in (np.float32, ml_dtypes.bfloat16, np.float64, np.float16, np.int8)],
        (np.uint8, np.int8),
    ][seed % 6]
    sizes = [64, 66, 96, 131], [4, 7, 16, 32], [3, 16, 24, 80, 96, 200]
    m, k, n = (int(generator.choice(x)) for x in sizes)
    is_transposed, steps = generator.random() < 0.5, int(generator.integers(1, 6))

    @building.kernel
    def product(a, b, out, height, depth):
        rows = ir.program_id(0) * m + ir.iota(m)

        def access(array, i, j, strides, live=ir.TRUE):
            shape = i.count, j.count
            i, j = ir.broadcast_in_dim(i, shape, (0,)), ir.broadcast_in_dim(j, shape, (1,))
            is_live = live if live is ir.TRUE else ir.broadcast_in_dim(live, shape, (0,))
            return building.at(array, i * strides[0] + j * strides[1], is_live)

        def step(start, sums):
            at, strides = start + ir.iota(k), (1, depth) if is_transposed else (n, 1)
            x = ir.load(access(a, rows, at, (depth, 1), rows < height), a.dtype)
            return [ir.dot(x, ir.load(access(b, at, ir.iota(n), strides), b.dtype), sums[0])]

        (sums,) = ir.for_(0, depth, k, [ir.constant(3, out.dtype, (m, n))], step)
        ir.store(access(out, rows, ir.iota(n), (n, 1)), sums)

    height, depth = int(generator.integers(2 * m, 3 * m)), steps * k
    a = generator.integers(-9, 9, (height, depth)).astype(left)
    b = generator.integers(-9, 9, (depth, n)).astype(right, order="F" if is_transposed else "C")
    sums = np.int32 if right is np.int8 else np.float64 if right is np.float64 else np.float32
    native, interpreted = np.zeros((2, 4 * m, n), sums)
    product.launch((4,), (a, b, native, height, depth))
    with runtime.interpreting():
        product.launch((4,), (a, b, interpreted, height, depth))
    np.testing.assert_array_equal(native, interpreted)
