import ml_dtypes
import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang

X = np.arange(1, 61, dtype=np.int32).reshape(6, 10)


def test_each_axis_is_checked_apart(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 10), "int32"), at: T.int32, out: T.Tensor((2, 5, 7), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 8), "int32")
            T.annotate_safe_value({x: -1})
            T.copy(x[at, 6], tile)
            T.copy(tile, out[0, 0, 0])
            for i, j in T.Parallel(8, 8):
                out[1, i, j] = x[i + at, j * 2]

    padded = np.pad(X, ((2, 0), (0, 8)), constant_values=-1)
    got = run(kernel, X, -2, np.zeros((2, 5, 7), np.int32))
    np.testing.assert_array_equal(got, [padded[:5, 6:13], padded[:5, :14:2]])


def test_a_copy_takes_its_extent_from_the_more_local_side(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 10), "int32"), out: T.Tensor((4, 10), "float32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((4, 10), "float16")
            T.copy(x[1:3, :], tile)
            T.copy(tile, out)

    np.testing.assert_array_equal(run(kernel, X, np.zeros((4, 10), np.float32)), X[1:5])


def test_a_tile_of_one_element_pairs_with_a_region_of_dynamic_length(run):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n, 10), "int32"), out: T.Tensor(n, "int32")):
        with T.Kernel(1):
            row, one = T.alloc_fragment((1, 10), "int32"), T.alloc_fragment(1, "int32")
            T.copy(x[2:, :], row)
            T.reduce_sum(row, one, 1)
            T.copy(one, out[1:])

    assert run(kernel, X, np.zeros(6, np.int32)).tolist() == [0, X[2].sum(), 0, 0, 0, 0]


@pytest.mark.parametrize("length", [0, 5, 3000])
def test_regions_of_dynamic_length(run, length):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor(n, "int32"), out: T.Tensor(n + 3, "int32")):
        with T.Kernel(1):
            T.fill(out[n + 1 :], 9)
            T.copy(x, out[1])

    x = np.arange(length, dtype=np.int32)
    assert run(kernel, x, np.zeros(length + 3, np.int32)).tolist() == [0, *x, 9, 9]


def test_views_share_their_storage(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 10), "int32"), out: T.Tensor((3, 10, 6), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_fragment((6, 10), "int32"), T.alloc_shared((6, 10), "int32")
            T.copy(x, a)
            T.copy(x, b)
            floats, halves = T.view(a, (60,), "float32"), T.view(b, (120,), "int16")
            for i in T.Parallel(60):
                floats[i] = -floats[i]
                halves[2 * i + 1] = 1
            T.copy(T.reshape(a, (10, 6)), out[0, :, :])
            T.transpose(b, out[1, :, :])
            T.copy(T.Tensor((10, 6), "int32", x.data), out[2, :, :])

    expected = [X.reshape(10, 6) + -(2**31), X.T + 65536, X.reshape(10, 6)]
    np.testing.assert_array_equal(run(kernel, X, np.zeros((3, 10, 6), np.int32)), expected)


def test_a_serial_loop_keeps_its_order_where_arrays_overlap(run):
    @T.prim_func
    def kernel(a: T.Tensor(16, "int32"), b: T.Tensor(16, "int32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(16):
                b[i] = a[(i + 15) % 16] + 1

    x = np.zeros(16, np.int32)
    assert run(kernel, x, x).tolist() == list(range(1, 17))


def test_slices_as_vectors_and_negative_indices(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 10), "int32"), out: T.Tensor((3, 4), "int32")):
        with T.Kernel(1, threads=2):
            t = T.get_thread_binding()
            out[t, :] = x[t, t : t + 4] * 2 + x[-1, -2]
            out[2, T.Ramp(0, 1, 4)] = x[0, T.Ramp(-2, 2, 4)]

    expected = [X[0, :4] * 2 + 59, X[1, 1:5] * 2 + 59, X[0, [-2, 0, 2, 4]]]
    np.testing.assert_array_equal(run(kernel, X, np.zeros((3, 4), np.int32)), expected)


@pytest.mark.parametrize("name", ["int4", "uint4", "float4_e2m1fn"])
def test_four_bit_types(run, name):
    @T.prim_func
    def kernel(
        x: T.Tensor(64, "float32"), packed: T.Tensor(66, name), out: T.Tensor(64, "float32")
    ):
        with T.Kernel(1):
            tile = T.alloc_shared(64, name)
            T.copy(x, tile)
            T.copy(tile, packed[1])
            T.copy(packed[1], out)

    is_float = "float" in name
    x = (
        np.arange(-32, 32, dtype=np.float32) / 4
        if is_float
        else np.arange(64, dtype=np.float32) % 8
    )
    x -= 4 * (name == "int4")
    packed, rounded = np.full(33, 0xFF, np.uint8), x.astype(getattr(ml_dtypes, name))
    np.testing.assert_array_equal(
        run(kernel, x, packed, np.zeros_like(x)), rounded.astype(np.float32)
    )
    codes = np.array([15, *rounded.view(np.uint8) & 15, 15])
    np.testing.assert_array_equal(packed, codes[::2] | codes[1::2] << 4)


def test_four_bit_arithmetic_wraps(run):
    @T.prim_func
    def kernel(x: T.Tensor(2, "int32")):
        with T.Kernel(1):
            tile = T.alloc_fragment(2, "int4")
            T.copy(x, tile)
            for i in T.Parallel(2):
                tile[i] += tile[i]
            T.copy(tile, x)

    assert run(kernel, np.array([6, -3], np.int32)).tolist() == [-4, -6]


def test_im2col(run):
    @T.prim_func
    def kernel(image: T.Tensor((2, 5, 2, 3), "int32"), out: T.Tensor((6, 27), "int32")):
        with T.Kernel(2, 4) as (row, column):
            tile = T.alloc_shared((4, 8), "int32")
            T.im2col(image, tile, row, column, 3, 2, 1, 1)
            T.copy(tile, out[row * 4, column * 8])

    image = X.reshape(2, 5, 2, 3)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    expected = [padded[n, y : y + 3, :3].ravel() for n in range(2) for y in (0, 2, 4)]
    np.testing.assert_array_equal(run(kernel, image, np.zeros((6, 27), np.int32)), expected)


def test_tensors_made_from_addresses():
    @T.prim_func
    def kernel(table: T.Tensor(2, T.ptr), out: T.ptr, n: T.int32):
        result = T.make_tensor(out, (2, n), "int32")
        with T.Kernel(2) as row:
            for i in T.Parallel(16):
                result[row, i] = T.make_tensor(table[row], (n,), "int32")[i]

    table, out = np.array([X[4].ctypes.data, X[1].ctypes.data]), np.zeros((2, 2, 10), np.int32)
    compiled = tilelang.compile(kernel)
    compiled(table, out[0], 10)
    compiled(table, out[1].ctypes.data, 10)
    np.testing.assert_array_equal(out, [X[[4, 1]]] * 2)


def test_an_offset_past_32_bits_does_not_wrap():
    @T.prim_func
    def kernel(at: T.int32, x: T.Tensor(2**32 + 64, "int8")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                x[at * 2**20 + i] = 1

    x = np.zeros(2**32 + 64, np.int8)  # untouched pages cost nothing
    tilelang.compile(kernel)(2**12, x)
    assert x[2**32 :].sum() == 8
    assert not x[:64].any()


def test_a_fragment_is_as_long_as_the_loop_that_fills_it(run):
    @T.prim_func
    def kernel(x: T.Tensor((6, 10), "int32"), out: T.Tensor(11, "int32")):
        with T.Kernel(1):
            short = T.alloc_fragment(2, "int32")
            for i in T.Parallel(10):
                short[i] = x[0, i]
            for i in T.Parallel(10):
                out[i] = short[i]
            T.reduce_sum(short, out[10:])

    assert run(kernel, X, np.zeros(11, np.int32)).tolist() == [*X[0], 3]


def test_local_arrays_may_be_larger_than_shared_memory(run):
    @T.prim_func
    def kernel(at: T.int32, out: T.Tensor((3, 2, 128), "int32")):
        with T.Kernel(2, 3) as (x, y):
            thread = T.get_thread_binding()
            first, second = (T.alloc_local((250,), "int32") for _ in (0, 1))
            first[at + thread] = thread
            second[at + thread] = 1000 * (2 * y + x)
            out[y, x, thread] = first[thread + 5] + second[thread + 5] + first[thread + 6]

    expected = 1000 * np.arange(6).reshape(3, 2, 1) + np.arange(128)
    np.testing.assert_array_equal(run(kernel, 5, np.zeros((3, 2, 128), np.int32)), expected)


def test_a_stencil_may_fill_shared_memory(run):
    n = 40 << 10

    @T.prim_func
    def kernel(x: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=512):
            tile = T.alloc_shared((n,), "int32")
            T.copy(x, tile)
            for i in T.Parallel(n - 1):
                x[i] = tile[i + 1] - tile[i]

    assert run(kernel, 3 * np.arange(n, dtype=np.int32)).tolist() == [3] * (n - 1) + [3 * n - 3]
