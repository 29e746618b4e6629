"""TileLang kernels that name hardware, each with a case that runs it and checks its result."""

import runpy
from pathlib import Path

import numpy as np

import anytile.tilelang.language as T
from anytile import tilelang


def gemm(m, n, k, stages=2):
    """A producer warpgroup, and a consumer that leaves one product running."""

    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"),
        b: T.Tensor((k, n), "float16"),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=256) as (x, y):
            left = T.alloc_shared((stages, 64, 32), "float16")
            right = T.alloc_shared((stages, 32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            full = T.alloc_barrier([128] * stages)
            empty = T.alloc_barrier([128] * stages)
            steps = T.ceildiv(k, 32)
            with T.ws(0):
                T.dec_max_nreg(24)
                for i in T.serial(steps):
                    T.barrier_wait(empty[i % stages], i // stages % 2 ^ 1)
                    T.tma_copy(a[y * 64, i * 32], left[i % stages, :, :], barrier=full[i % stages])
                    T.tma_copy(b[i * 32, x * 64], right[i % stages, :, :], barrier=full[i % stages])
                    T.barrier_arrive(full[i % stages])
            with T.ws(1):
                T.inc_max_nreg(240)
                for i in T.serial(steps):
                    stage = i % stages
                    T.barrier_wait(full[stage], i // stages % 2)
                    T.wgmma_gemm(left[stage, :, :], right[stage, :, :], total, clear_accum=i == 0)
                    if i > 0:
                        T.wait_wgmma(1)
                        T.barrier_arrive(empty[(i - 1) % stages])
                T.wait_wgmma(0)
                T.copy(total, c[y * 64, x * 64])

    return main


def interleaved_gemm(m, n, k):
    """Its roles share one loop, and all its threads clear the accumulator and store it."""

    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"),
        b: T.Tensor((k, n), "float16"),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 64), threads=256) as (x, y):
            left, right = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 128), "float16")
            total = T.alloc_fragment((64, 128), "float32")
            ready = T.alloc_barrier(1)
            done = T.alloc_barrier(128)
            T.clear(total)
            for i in T.Pipelined(T.ceildiv(k, 64), num_stages=0):
                with T.ws(0):
                    T.barrier_wait(ready, i % 2)
                    T.gemm(left, right, total)
                    T.barrier_arrive(done)
                with T.ws(1):
                    T.barrier_wait(done, (i + 1) % 2)
                    if T.shuffle_elect(128):
                        T.tma_copy(a[y * 64, i * 64], left, barrier=ready)
                        T.tma_copy(b[i * 64, x * 128], right, barrier=ready)
                        T.barrier_arrive(ready)
            T.copy(total, c[y * 64, x * 128])

    return main


def copying_gemm(m, n, k):
    """No roles: `cp.async` fills one stage while the other is multiplied."""

    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"),
        b: T.Tensor((k, n), "float16"),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (x, y):
            rows, columns = (
                T.alloc_shared((2, 64, 32), "float16"),
                T.alloc_shared((2, 32, 64), "float16"),
            )
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            T.async_copy(a[y * 64, 0], rows[0, :, :])
            T.async_copy(b[0, x * 64], columns[0, :, :])
            for i in T.serial(T.ceildiv(k, 32)):
                T.async_copy(a[y * 64, i * 32 + 32], rows[1 - i % 2, :, :])
                T.async_copy(b[i * 32 + 32, x * 64], columns[1 - i % 2, :, :])
                T.ptx_wait_group(2)
                T.gemm(rows[i % 2, :, :], columns[i % 2, :, :], total)
            T.ptx_wait_group(0)
            T.copy(total, c[y * 64, x * 64])

    return main


def attention(length):
    """Two consumers take turns by named barriers. One warp loads for them."""

    @T.macro
    def consume(half, qs, ks, vs, os, arrived, freed, o):
        scores, weights = (
            T.alloc_fragment((64, 32), "float32"),
            T.alloc_fragment((64, 32), "float16"),
        )
        total = T.alloc_fragment((64, 64), "float32")
        part, norm = T.alloc_fragment(64, "float32"), T.alloc_fragment(64, "float32")
        T.clear(total)
        T.clear(norm)
        if half == 1:
            T.named_barrier_arrive(1, 256)
        for j in T.serial(T.ceildiv(length, 32)):
            T.sync_threads(1 + half, 256)
            T.mbarrier_wait_parity(arrived[j % 2], j // 2 % 2)
            T.wgmma_gemm(
                qs[half, :, :], ks[j % 2, :, :], scores, transpose_B=True, clear_accum=True
            )
            T.named_barrier_arrive(2 - half, 256)
            T.wait_wgmma(0)  # for the scores
            for r, s in T.Parallel(64, 32):
                scores[r, s] = T.if_then_else(j * 32 + s < length, T.exp(scores[r, s] / 8), 0)
            T.reduce_sum(scores, part, dim=1)
            for r in T.Parallel(64):
                norm[r] += part[r]
            T.copy(scores, weights)
            T.wgmma_gemm(weights, vs[j % 2, :, :], total)
            T.wait_wgmma(0)  # for the values
            T.mbarrier_arrive(freed[j % 2])
        for r, s in T.Parallel(64, 64):
            total[r, s] /= norm[r]
        T.copy(total, os[half, :, :])
        T.tma_copy(os[half, :, :], o[half * 64, 0])
        T.tma_store_wait(0)

    @T.prim_func
    def main(
        q: T.Tensor((128, 64), "float16"),
        k: T.Tensor((length, 64), "float16"),
        v: T.Tensor((length, 64), "float16"),
        o: T.Tensor((128, 64), "float16"),
    ):
        with T.Kernel(1, threads=384):
            qs = T.alloc_shared((2, 64, 64), "float16")
            ks = T.alloc_shared((2, 32, 64), "float16")
            vs = T.alloc_shared((2, 32, 64), "float16")
            arrived = T.alloc_barrier([32, 32])
            freed = T.alloc_barrier([256, 256])
            thread = T.get_thread_binding()
            T.copy(q, T.reshape(qs, (128, 64)))
            T.set_max_nreg(24, 0)
            if thread >= 256 and thread < 288:
                for j in T.serial(T.ceildiv(length, 32)):
                    T.mbarrier_wait_parity(freed[j % 2], j // 2 % 2 ^ 1)
                    T.tma_copy(k[j * 32, 0], ks[j % 2, :, :], barrier=arrived[j % 2])
                    T.tma_copy(v[j * 32, 0], vs[j % 2, :, :], barrier=arrived[j % 2])
                    T.mbarrier_arrive(arrived[j % 2])
            for half in (0, 1):
                with T.ws(half):
                    T.set_max_nreg(240, 1)
                    consume(half, qs, ks, vs, qs, arrived, freed, o)

    return main


def gather(count):
    """Each thread of the producer copies its own pieces of the rows that `picks` names."""

    @T.prim_func
    def main(
        table: T.Tensor((50, 192), "float16"),
        picks: T.Tensor((count,), "int32"),
        out: T.Tensor((count, 192), "float32"),
    ):
        with T.Kernel(1, threads=256):
            rows = T.alloc_shared((2, 16, 192), "float16")
            is_valid = T.alloc_shared((2, 16), "bool")
            picked = T.alloc_fragment(1, "int32")
            filled = T.alloc_barrier([128, 128])
            drained = T.alloc_barrier([128, 128])
            thread = T.get_thread_binding()
            if thread >= 128:
                row, column = (thread - 128) // 8, thread % 8 * 8
                for i in T.serial(count // 16):
                    picked[0] = picks[i * 16 + row]
                    T.barrier_wait(drained[i % 2], i // 2 & 1 ^ 1)
                    is_valid[i % 2, row] = picked[0] >= 0
                    if picked[0] >= 0:
                        for u in T.serial(3):
                            target = T.access_ptr(rows[i % 2, row, 64 * u + column], "w", 8)
                            source = T.access_ptr(table[picked[0], 64 * u + column], "r", 8)
                            T.ptx_cp_async(target, source, 8)
                    T.cp_async_barrier_noinc(filled[i % 2])
                return
            for i in T.serial(count // 16):
                T.barrier_wait(filled[i % 2], i // 2 & 1)
                for r, s in T.Parallel(16, 192):
                    out[i * 16 + r, s] = T.if_then_else(is_valid[i % 2, r], rows[i % 2, r, s], -1)
                T.barrier_arrive(drained[i % 2])

    return main


def exchange():
    """Each block of a cluster hands its rows on to the next."""

    @T.prim_func
    def main(x: T.Tensor((64, 32), "float32"), y: T.Tensor((64, 32), "float32")):
        with T.ClusterKernel(8, threads=128, cluster_dims=4) as block:
            own, given = T.alloc_shared((8, 32), "float32"), T.alloc_shared((8, 32), "float32")
            handed = T.alloc_cluster_barrier(1)
            after = (T.block_rank_in_cluster() + 1) % 4
            T.copy(x[block * 8, 0], own)
            T.copy_cluster(own, given, dst_block=after, remote_barrier=handed)
            T.mbarrier_wait_parity(handed, 0)
            T.copy(given, y[block * 8, 0])
            T.cluster_sync()

    return main


def multicast_gemm(m, n, k):
    """The two blocks of a cluster share their loads of `b`."""

    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"),
        b: T.Tensor((k, n), "float16"),
        c: T.Tensor((m, n), "float32"),
    ):
        with T.ClusterKernel(T.ceildiv(n, 64), m // 64, threads=160, cluster_dims=(1, 2)) as (x, y):
            own, common = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            landed = T.alloc_barrier(32)
            released = T.alloc_cluster_barrier(2)
            thread = T.get_thread_binding()
            if thread >= 128:
                for i in T.serial(T.ceildiv(k, 32)):
                    T.barrier_wait(released, i % 2 ^ 1)
                    T.tma_copy(a[y * 64, i * 32], own, barrier=landed)
                    T.tma_copy(b[i * 32, x * 64], common, barrier=landed, cluster_mask=3)
                    T.barrier_arrive(landed)
            else:
                for i in T.serial(T.ceildiv(k, 32)):
                    T.barrier_wait(landed, i % 2)
                    T.gemm(own, common, total, clear_accum=i == 0)
                    T.sync_threads()
                    if thread < 2:
                        T.mbarrier_arrive(released, thread)
                T.copy(total, c[y * 64, x * 64])
            T.cluster_sync()

    return main


def _integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def _product(factory, m, n, k, **options):
    def case(run):
        a, b = _integers(m, k), _integers(k, n)
        got = run(factory(m, n, k, **options), a, b, np.zeros((m, n), np.float32))
        return np.array_equal(got, a.astype(np.float32) @ b.astype(np.float32))

    return case


def _attention(run, length=150):
    q, k, v = (_integers(n, 64) / 4 for n in (128, length, length + 1))
    got = run(attention(length), q, k, v := v[1:], np.zeros((128, 64), np.float16))
    weights = np.exp(q.astype(np.float64) @ k.T / 8)
    return np.allclose(got, weights @ v / weights.sum(1, keepdims=True), 2e-3, 2e-3)


def _gather(run):
    table, picks = _integers(50, 192), np.random.default_rng(0).integers(-9, 50, 80, np.int32)
    got = run(gather(80), table, picks, np.zeros((80, 192), np.float32))
    return np.array_equal(got, np.where(picks[:, None] >= 0, table[picks], -1))


def _exchange(run):
    x = _integers(64, 32, dtype=np.float32)
    got = run(exchange(), x, np.zeros_like(x))
    return np.array_equal(got, np.roll(x.reshape(2, 32, 32), 8, axis=1).reshape(64, 32))


# Each takes `run(function, *arrays)`, which gives the last array, and says whether that is right.
CASES = {
    "gemm": _product(gemm, 64, 128, 160),
    "gemm with tails": _product(gemm, 70, 72, 200, stages=3),
    "gemm of unaligned rows": _product(gemm, 33, 35, 70),
    "interleaved gemm": _product(interleaved_gemm, 64, 128, 256),
    "copying gemm": _product(copying_gemm, 64, 64, 128),
    "attention": _attention,
    "gather": _gather,
    "exchange": _exchange,
    "multicast gemm": _product(multicast_gemm, 128, 64, 128),
    "multicast gemm with tails": _product(multicast_gemm, 128, 72, 80),
}


def call(function, *arrays):
    """A `run` for the cases."""
    tilelang.compile(function)(*arrays)
    return arrays[-1]


def planted(right, wrong, file):
    """The cases of a copy of this module, in `file`, that has one piece of text changed."""
    source = Path(__file__).read_text()
    assert source.count(right) == 1
    file.write_text(source.replace(right, wrong))
    return runpy.run_path(str(file))["CASES"]
