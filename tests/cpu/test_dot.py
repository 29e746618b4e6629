import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from anytile import ir, llvm, runtime
from anytile.cpu import dot, prefetch
from tests.support.building import kernel, load, store


def tile(array, shape, first=0):
    return ir.reshape(load(array, ir.iota(int(np.prod(shape))) + first), shape)


def put(array, value):
    store(array, ir.iota(value.count), ir.reshape(value, (value.count,)))


@pytest.mark.parametrize(("left", "right"), [*itertools.product([np.int8, np.uint8], repeat=2)])
@pytest.mark.parametrize(("m", "k", "n"), [(13, 64, 80), (2, 6, 16), (5, 4, 7)])
def test_bytes_of_either_sign_multiply_exactly(left, right, m, k, n):
    @kernel
    def product(a, b, out):
        put(out, ir.dot(tile(a, (m, k)), tile(b, (k, n)), tile(out, (m, n))))

    generator = np.random.default_rng(k)
    a = generator.integers(0, 256, (m, k)).astype(left)
    b = generator.integers(0, 256, (k, n)).astype(right)
    a[0], b[:, 0], b[:, 1] = np.iinfo(left).min, np.iinfo(right).min, np.iinfo(right).max
    out = generator.integers(-(2**31), 2**31, (m, n)).astype(np.int32)
    expected = (out + a.astype(np.int64) @ b).astype(np.int32)
    product.launch((1,), (a, b, out))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize(("batch", "n"), [((), 144), ((), 21), ((2,), 80)])
def test_an_operand_that_a_loop_leaves_alone_is_packed_once(dtype, batch, n, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    kept, keep_packed = [], dot.Right.keep_packed
    monkeypatch.setattr(dot.Right, "keep_packed", lambda *x: kept.append(keep_packed(*x)))
    m, k, totals = 11, 12, np.int32 if dtype is np.int8 else np.float32

    @kernel
    def products(a, b, out, steps):
        right = tile(b, (*batch, k, n))

        def step(i, total):
            left = tile(a, (*batch, m, k), i * int(np.prod(batch)) * m * k)
            return [ir.dot(left, right, total[0])]

        put(out, ir.for_(0, steps, 1, [tile(out, (*batch, m, n))], step)[0])

    generator = np.random.default_rng(n)
    a, b = (generator.integers(-9, 9, x).astype(dtype) for x in ((3, *batch, m, k), (*batch, k, n)))
    for steps in (0, 3):
        native, interpreted = (np.ones((*batch, m, n), totals) for _ in range(2))
        products.launch((1,), (a, b, native, steps))
        with runtime.interpreting():
            products.launch((1,), (a, b, interpreted, steps))
        np.testing.assert_array_equal(native, interpreted)
    assert kept


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize(("batch", "k", "n"), [((), 64, 80), ((2,), 16, 12)])
def test_a_transposed_operand_is_packed_in_whole_words(dtype, batch, k, n):
    @kernel
    def product(a, b, out):
        order = (*range(len(batch)), len(batch) + 1, len(batch))
        right = ir.permute(tile(b, (*batch, n, k)), order)
        put(out, ir.dot(tile(a, (*batch, 7, k)), right, tile(out, (*batch, 7, n))))

    generator = np.random.default_rng(n)
    a, b = (generator.integers(-99, 99, (*batch, x, k)) for x in (7, n))
    out = np.ones((*batch, 7, n), np.int32 if dtype is np.int8 else np.float32)
    product.launch((1,), (a.astype(dtype), b.astype(dtype), out))
    np.testing.assert_array_equal(out, a @ b.swapaxes(-1, -2) + 1)


@pytest.mark.parametrize("m", [1, 6, 7, 12, 24, 29])
@pytest.mark.parametrize(("k", "n"), [(8, 70), (7, 130)])
def test_the_block_that_packs_a_panel_and_those_that_reread_it_cover_every_row(m, k, n):
    @kernel
    def product(a, b, out):
        put(out, ir.dot(tile(a, (m, k)), tile(b, (k, n)), tile(out, (m, n))))

    generator = np.random.default_rng(m)
    a, b, out = (generator.integers(-9, 9, x).astype(np.float32) for x in ((m, k), (k, n), (m, n)))
    expected = out + a @ b
    product.launch((1,), (a, b, out))
    np.testing.assert_array_equal(out, expected)


HAS_AVX512 = llvm.host().vector_bytes == 64


@pytest.mark.parametrize(
    ("m", "k", "n"), [(64, 32, 64), (96, 16, 40), *([(12, 32, 128)] if HAS_AVX512 else [])]
)
def test_prefetching_beside_a_product_leaves_its_result_alone(m, k, n, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    pacers, make = [], dot.pacer_for
    monkeypatch.setattr(dot, "pacer_for", lambda *given: pacers.append(it := make(*given)) or it)

    @kernel
    def product(a, b, out, depth):
        def step(at, total):
            def factor(array, shape, pitch, first, axis):
                rows, columns = ir.coordinates(shape, 0), ir.coordinates(shape, 1)
                live = (rows, columns)[axis] < depth - at
                return load(array, first + rows * pitch + columns, live)

            left, right = factor(a, (m, k), depth, at, 1), factor(b, (k, n), n, at * n, 0)
            return [ir.dot(left, right, total[0])]

        put(out, ir.for_(0, depth, k, [ir.constant(0, ir.F32, (m, n))], step)[0])

    generator = np.random.default_rng(n)
    for depth in (0, k, 3 * k + 5):
        a, b = (generator.integers(-9, 9, x).astype(np.float32) for x in ((m, depth), (depth, n)))
        out = np.ones((m, n), np.float32)
        product.launch((1,), (a, b, out, depth))
        np.testing.assert_array_equal(out, a @ b)
    if m == 12:  # too few blocks for a line in each step
        assert any(isinstance(pacer, prefetch.RowPacer) for pacer in pacers)
    else:
        assert any(len(pacer.first_tracks) == 2 for pacer in pacers)


@pytest.mark.parametrize(
    "name", [x for x in ("x86-64", "haswell") if llvm.runs_here(llvm.MACHINES[x])]
)
def test_narrow_panels_give_the_same_products(name, monkeypatch):
    monkeypatch.setenv("ANYTILE_CPU", name)
    others = ["-q", "-p", "no:cacheprovider", __file__, "-k", "not narrow_panels"]
    subprocess.run([sys.executable, "-m", "pytest", *others], check=True)
