import inspect

import ml_dtypes
import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile.tilelang.cuda.language import reduce_op

RANDOM = np.random.default_rng(0)


def reducing(op, x, out, allocate=T.alloc_fragment, **options):
    @T.prim_func
    def kernel(source: T.Tensor(x.shape, x.dtype), result: T.Tensor(out.shape, out.dtype)):
        with T.Kernel(1):
            tile, total = allocate(x.shape, x.dtype), allocate(out.shape, out.dtype)
            T.copy(source, tile)
            T.copy(result, total)
            op(tile, total, **options)
            T.copy(total, result)

    return kernel, x, out


@pytest.mark.parametrize("name", ["reduce_max", "reduce_min", "reduce_absmax"])
def test_signature(name):
    function = getattr(reduce_op, name)
    assert function is getattr(T, name)
    defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
    assert list(defaults.items())[2:] == [
        ("dim", -1),
        ("clear", True),
        ("batch", 1),
        ("nan_propagate", False),
        ("annotations", None),
    ]
    assert list(defaults)[:2] == ["buffer", "out"]


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize(
    "op, dtype, plain, identity",
    [
        (T.reduce_max, np.float16, np.max, -np.inf),
        (T.reduce_min, ml_dtypes.bfloat16, np.min, np.inf),
        (T.reduce_absmax, np.float32, lambda x, axis: np.abs(x).max(axis), 0),
    ],
)
def test_nans(run, op, dtype, plain, identity, propagates):
    x = RANDOM.standard_normal((5, 24)).astype(dtype)
    x[1, 7] = x[3] = np.nan
    options = {"nan_propagate": propagates, "batch": 2, "annotations": {"any": 1}}
    got = run(*reducing(op, x, np.zeros(5, dtype), **options))
    seen = x.astype(np.float32)
    expected = plain(seen if propagates else np.where(np.isnan(seen), identity, seen), 1)
    np.testing.assert_array_equal(got.astype(np.float32), expected)


@pytest.mark.parametrize(
    "op, combine",
    [
        (T.reduce_sum, np.add),
        (T.reduce_max, np.maximum),
        (T.reduce_bitand, np.bitwise_and),
        (T.reduce_bitor, np.bitwise_or),
        (T.reduce_bitxor, np.bitwise_xor),
    ],
)
def test_the_old_output_is_merged_once(run, op, combine):
    x, old = (RANDOM.integers(-99, 99, shape, np.int32) for shape in [(3, 3, 10), (3, 1, 10)])
    got = run(*reducing(op, x, old.copy(), T.alloc_shared, dim=1, clear=False))
    np.testing.assert_array_equal(got, combine(old, combine.reduce(x, 1, keepdims=True)))


def test_elements_take_the_type_of_the_output_first(run):
    x = np.full((2, 40), -128, np.int8)
    assert run(*reducing(T.reduce_abssum, x, np.zeros(2, np.int32))).tolist() == [5120, 5120]


def test_regions_and_a_dynamic_extent(run):
    @T.prim_func
    def kernel(x: T.Tensor((8, 16), "int32"), n: T.int32, out: T.Tensor((8, 16), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 16), "int32")
            T.copy(x, tile)
            T.reduce_min(tile[2:6, 3:n], tile[0, 4:8])
            T.cumsum(tile[6, 1:n], dim=1, reverse=True)
            T.cummax(tile[2:5, :], out[5:8, :], dim=0)
            T.copy(tile[0, :], out[0, :])
            T.copy(tile[6, :], out[1, :])
            out[2, 0], out[2, 1] = T.all_of(tile[7, 0:n]), T.any_of(tile[7, 0:n])

    x = RANDOM.integers(1, 99, (8, 16), np.int32)
    x[7, 11] = 0
    expected = np.zeros_like(x)
    expected[:2], expected[2, :2], expected[5:] = x[[0, 6]], 1, np.maximum.accumulate(x[2:5])
    expected[0, 4:8], expected[1, 1:11] = x[2:6, 3:11].min(1), x[6, 10:0:-1].cumsum()[::-1]
    np.testing.assert_array_equal(run(kernel, x, 11, np.zeros_like(x)), expected)


def test_reducers(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 20), "int32"), out: T.Tensor((3, 6), "int32")):
        with T.Kernel(1):
            total, peak = T.alloc_reducer(6, "int32"), T.alloc_reducer(6, "int32", "max")
            counts = T.alloc_reducer(6, "int32")
            T.reducer_init(total, 5)
            T.reducer_update(total[0], 1000)
            for i, j in T.Parallel(6, 20):
                total[i] += x[i, j]
                counts[x[i, j] % 6] += 1
                if j % 2:
                    T.reducer_update(peak[i], x[i, j])
            for row, reducer in enumerate([total, peak, counts]):
                T.finalize_reducer(reducer, out[row, :])

    x = RANDOM.integers(-99, -1, (6, 20), np.int32)
    totals = x.sum(1) + 5 + [1000, 0, 0, 0, 0, 0]
    expected = [totals, x[:, 1::2].max(1), np.bincount(x.ravel() % 6)]
    np.testing.assert_array_equal(run(kernel, x, np.zeros((3, 6), np.int32)), expected)


@pytest.mark.parametrize("dtype, total", [("float16", "float32"), ("int8", "int32")])
@pytest.mark.parametrize("transposed", [False, True])
def test_gemm_with_tails(run, dtype, total, transposed):
    m, n, k = 20, 24, 70
    shapes = [(k, m), (n, k)] if transposed else [(m, k), (k, n)]

    @T.prim_func
    def kernel(
        a: T.Tensor(shapes[0], dtype), b: T.Tensor(shapes[1], dtype), c: T.Tensor((m, n), total)
    ):
        with T.Kernel(T.ceildiv(m, 16)) as row:
            left = T.alloc_shared((32, 16) if transposed else (16, 32), dtype)
            right, acc = T.alloc_shared((32, 32), dtype), T.alloc_fragment((16, 32), total)
            T.fill(acc, 7)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=2):
                T.copy(a[step * 32, row * 16] if transposed else a[row * 16, step * 32], left)
                T.copy(b[0, step * 32] if transposed else b[step * 32, 0], right)
                T.gemm(left, right, acc, transposed, transposed, clear_accum=step == 0)
            T.copy(acc, c[row * 16, 0])

    a, b = (RANDOM.integers(-4, 5, shape).astype(dtype) for shape in shapes)
    expected = a.T.astype(int) @ b.T.astype(int) if transposed else a.astype(int) @ b.astype(int)
    np.testing.assert_array_equal(run(kernel, a, b, np.zeros((m, n), total)), expected)


def test_iterations_that_meet_at_an_element_all_count(run):
    @T.prim_func
    def kernel(x: T.Tensor(24, "int32"), out: T.Tensor((4, 6), "int32")):
        with T.Kernel(1):
            peak, counts = T.alloc_fragment(6, "int32"), T.alloc_shared(6, "int32")
            for i in T.Parallel(24):
                peak[i % 6] = T.max(x[i], peak[i % 6])
                counts[x[i] % 6] += 1
                out[2, i // 4] -= x[i]
            for i, j in T.Parallel(3, 4):
                out[3, i + j] += 1
            T.copy(peak, out[0, :])
            T.copy(counts, out[1, :])

    x = RANDOM.integers(0, 99, 24, np.int32)
    counts, sums = np.bincount(x % 6, minlength=6), x.reshape(6, 4).sum(1)
    expected = [x.reshape(4, 6).max(0), counts, -sums, [1, 2, 3, 3, 2, 1]]
    np.testing.assert_array_equal(run(kernel, x, np.zeros((4, 6), np.int32)), expected)
