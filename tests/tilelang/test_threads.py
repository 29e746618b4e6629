import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import LaunchError

X = np.random.default_rng(0).integers(1, 99, 64, np.int32)
LANES = np.arange(64)


def test_shuffles_and_votes(run):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor((9, 64), "int64")):
        with T.Kernel(1, threads=(16, 4)):
            t = T.get_thread_binding(1) * 16 + T.get_thread_binding(0)
            v = x[t]
            results = [T.shfl_xor(v, 5), T.shfl_down(v, 3, width=8), T.shfl_up(v, 2)]
            results += [T.shfl_sync(v, v, width=16), T.warp_reduce_max(v), T.ballot(v > 50)]
            results += [T.syncthreads_count(v > 50), T.shfl_xor(v, 8, width=8)]
            for row, result in enumerate(results):
                out[row, t] = result
            if t % 4 == 0:
                out[8, t] = T.activemask()

    warps = X.reshape(2, 32)
    expected = [
        X[LANES ^ 5],
        X[np.where(LANES % 8 < 5, LANES + 3, LANES)],
        X[np.where(LANES % 32 >= 2, LANES - 2, LANES)],
        X[LANES // 16 * 16 + X % 16],
        warps.max(1).repeat(32),
        ((warps > 50) << np.arange(32)).sum(1).repeat(32),
        np.full(64, (X > 50).sum()),
        X[LANES & ~8],
        np.where(LANES % 4, 0, 0x11111111),
    ]
    np.testing.assert_array_equal(run(kernel, X, np.zeros((9, 64), np.int64)), expected)


def test_built_in_functions_of_cuda(run):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor((3, 64), "int64")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            out[0, t] = T.call_extern(T.uint32, "__match_any_sync", 0xFFFFFFFF, x[t] % 5)
            out[1, t] = T.call_extern(T.float16, "__float2half_rz", x[t] + 2048.0)
            out[2, t] = T.call_extern(T.int32, "__ffs", x[t] & ~3)

    keys = X.reshape(2, 32) % 5
    peers = ((keys[:, :, None] == keys[:, None, :]) << np.arange(32)).sum(2).ravel()
    expected = [peers, 2048 + X // 2 * 2, [(v & -v).bit_length() for v in (X & ~3).tolist()]]
    np.testing.assert_array_equal(run(kernel, X, np.zeros((3, 64), np.int64)), expected)


def test_a_tree_reduction_in_shared_memory(run):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=64):
            t, sums = T.get_thread_binding(), T.alloc_shared(64, "int32")
            sums[t] = x[t]
            for level in T.serial(6):
                T.sync_threads()
                if t < 32 >> level:
                    sums[t] += sums[t + (32 >> level)]
            if t == 0:
                out[0] = sums[t]

    assert run(kernel, X, np.zeros(1, np.int32))[0] == X.sum()


def test_an_atomic_counts_once_for_each_thread_or_iteration(run):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor(8, "int32")):
        with T.Kernel(3, threads=64):
            t, shared = T.get_thread_binding(), T.alloc_shared(2, "int32")
            T.fill(ones := T.alloc_local(2, "int32"), 1)
            T.atomic_add(out[0], 1)
            T.atomic_add(shared[1], 1)
            for _ in T.Parallel(10):
                T.atomic_add(out[1], 1)
            T.atomic_add(out[2:4], shared)
            if t < 5:
                T.atomic_max(out[4], x[t])
                T.atomic_add(out[5:7], ones)
            T.evaluate(T.if_then_else(t % 2, T.atomic_add(out[7], 1, return_prev=True), 0))

    assert run(kernel, X, np.zeros(8, np.int32)).tolist() == [
        192,
        30,
        0,
        192,
        X[:5].max(),
        3,
        3,
        96,
    ]


def test_an_atomic_gives_each_thread_its_own_ticket(run):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor(64, "int32")):
        with T.Kernel(1, threads=64):
            t, count = T.get_thread_binding(), T.alloc_shared(1, "int32")
            T.clear(count)
            if x[t] > 50:
                out[T.atomic_add(count[0], 1, return_prev=True)] = x[t]

    got = run(kernel, X, np.zeros(64, np.int32))
    assert sorted(got[: (X > 50).sum()]) == sorted(X[X > 50])


@pytest.mark.parametrize("first", [0, 32])
def test_a_parallel_loop_that_accumulates_in_each_thread(run, first):
    @T.prim_func
    def kernel(x: T.Tensor(64, "int32"), out: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=64):
            own = T.alloc_var("int32")
            if T.get_thread_binding() >= first:
                for i, j in T.Parallel(64, 3):
                    own += x[i] * j
            T.atomic_add(out[0], own)

    assert run(kernel, X, np.zeros(1, np.int32))[0] == 3 * X.sum()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", [0, 5])
def test_threads_with_no_iteration_left_read_nothing_outside(run, first):
    @T.prim_func
    def kernel(x: T.Tensor(50, "int32"), out: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=32):
            own = T.alloc_var("int32")
            if T.get_thread_binding() >= first:
                for i in T.Parallel(50):
                    own += x[i]
            T.atomic_add(out[0], own)

    assert run(kernel, X[:50].copy(), np.zeros(1, np.int32))[0] == X[:50].sum()


def test_allreduce_along_one_axis_of_threads(run):
    @T.prim_func
    def kernel(x: T.Tensor((8, 8), "int32"), out: T.Tensor((8, 8), "int32")):
        with T.Kernel(1, threads=(8, 8)):
            i, j, total = (
                T.get_thread_binding(0),
                T.get_thread_binding(1),
                T.alloc_local(1, "int32"),
            )
            with T.attr(T.comm_reducer(lambda a, b: a ^ b, [0]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(1, x[i, j], True, total[0], j, dtype="handle"))
            out[j, i] = total[0]

    got = run(kernel, X.reshape(8, 8), np.zeros((8, 8), np.int32))
    np.testing.assert_array_equal(got, np.tile(np.bitwise_xor.reduce(X.reshape(8, 8), 1), (8, 1)))


def test_a_barrier_for_the_grid(run, target):
    @T.prim_func
    def kernel(x: T.Tensor(2, "int32")):
        with T.Kernel(2, threads=32) as block:
            for _ in T.serial(5):
                other = x[1 - block]
                T.sync_grid()
                x[block] = other * 2 + block
                T.sync_grid()

    x = np.array([1, 2], np.int32)
    if target != "cuda-threads":
        assert run(kernel, x).tolist() == [74, 53]
    else:
        with pytest.raises(LaunchError, match="sync_grid"):
            run(kernel, x)


def test_random_numbers_are_philox(run):
    @T.prim_func
    def kernel(out: T.Tensor((2, 4), "uint32")):
        with T.Kernel(1, threads=2):
            t = T.get_thread_binding()
            T.rng_init(0, 0, t)
            for i in T.serial(4):
                out[t, i] = T.rng_rand()

    got = run(kernel, np.zeros((2, 4), np.uint32))
    assert got[0].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's vector
    assert got[1, :3].tolist() == got[0, 1:].tolist()


@pytest.mark.parametrize("bits", [32, 64])
def test_random_floats(bits):
    @T.prim_func
    def kernel(out: T.Tensor((2, 16384), "float64")):
        with T.Kernel(1):
            T.rng_init(7)
            for i in T.Parallel(16384):
                out[0, i], out[1, i] = T.rng_rand_float(bits), T.rng_rand_float(bits, "normal")

    tilelang.compile(kernel)(out := np.zeros((2, 16384)))
    np.testing.assert_allclose([out.mean(1), out.var(1)], [[0.5, 0], [1 / 12, 1]], atol=0.04)
    assert len(set(out[1])) > 16000
