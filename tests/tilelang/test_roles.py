"""Kernels that name hardware: warp roles, mbarriers, named barriers, TMA and clusters."""

import linecache

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import DeadlockError, KernelAssertionError, LaunchError
from tests.support.hardware import CASES

_QUICK = ("gemm with tails", "attention", "gather", "exchange")
on_the_host = pytest.mark.parametrize("target", ["interpreter", "cpu"], indirect=True)
with_tiles = pytest.mark.parametrize("run", ["tiles"], indirect=True)


@with_tiles
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in _QUICK else pytest.mark.long) for x in CASES]
)
def test_kernels(run, name):
    assert CASES[name](run)


@with_tiles
def test_roles_that_a_variable_chooses_meet_at_barriers_of_their_own(run):
    @T.prim_func
    def f(y: T.Tensor((3, 32), "int32")):
        with T.Kernel(1, threads=(32, 3)):
            relay, ready = T.alloc_shared((4, 32), "int32"), T.alloc_barrier([32] * 4)
            lane, warp = T.get_thread_binding(0), T.alloc_var("int32")
            warp = 2 - T.get_thread_binding(1)
            if warp == 0:
                relay[0, lane] = lane
            else:
                T.barrier_wait(ready[warp], 0)
            y[warp, lane] = T.shfl_xor(relay[warp, lane], 1)
            if warp < 2:
                relay[warp + 1, lane] = y[warp, lane] + 100
                T.barrier_arrive(ready[warp + 1])

    lanes = np.arange(32)
    expected = [lanes ^ 1, lanes + 100, (lanes ^ 1) + 200]
    assert np.array_equal(run(f, np.zeros((3, 32), np.int32)), expected)


@with_tiles
@pytest.mark.parametrize("arguments", [(), (1, 96)])
def test_a_barrier_joins_the_sides_of_a_branch(run, arguments):
    @T.prim_func
    def f(x: T.Tensor((32,), "int32"), y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=96):
            stage, thread = T.alloc_shared(32, "int32"), T.get_thread_binding()
            if thread < 64:
                T.sync_threads(*arguments)
                y[thread] = stage[thread // 2]
            else:
                stage[thread - 64] = x[thread - 64]
                T.sync_threads(*arguments)

    x = np.arange(32, dtype=np.int32) + 1
    assert np.array_equal(run(f, x, np.zeros(64, np.int32)), x.repeat(2))


@with_tiles
def test_values_outlive_waits_in_branches_and_while_loops(run):
    @T.prim_func
    def f(count: T.int32, y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=64):
            word, given, taken = T.alloc_shared(1, "int32"), T.alloc_barrier(1), T.alloc_barrier(32)
            thread, n, sent = T.get_thread_binding(), T.alloc_var("int32"), T.alloc_var("int32")
            total = T.alloc_var("int32", thread)
            while n < count:
                if n % 3 != 1:
                    if thread < 32:
                        T.barrier_wait(given, sent & 1)
                        total = total * 2 + word[0]
                        T.barrier_arrive(taken)
                    elif thread == 32:
                        T.barrier_wait(taken, sent & 1 ^ 1)
                        word[0] = n
                        T.barrier_arrive(given)
                    sent += 1
                n += 1
            if thread < 32:
                y[thread] = total

    expected = np.arange(32)
    for n in (0, 2, 3, 5, 6):
        expected = expected * 2 + n
    assert np.array_equal(run(f, 7, np.zeros(32, np.int32)), expected)


def _stuck(count):
    @T.prim_func
    def f(y: T.Tensor((4,), "int32")):
        with T.Kernel(4, threads=256) as block:
            full = T.alloc_barrier([128, count])
            with T.ws(0):
                T.barrier_wait(full[y[block]], 0)
            with T.ws(1):
                T.barrier_arrive(full[0])
                T.barrier_arrive(full[1])
                T.barrier_wait(full[0], 0)

    return tilelang.compile(f)


@on_the_host
def test_a_deadlock_says_who_waits_for_what(target):
    _stuck(128)(np.array([0, 0, 1, 1], np.int32))
    with pytest.raises(DeadlockError) as caught:
        _stuck(256)(np.array([0, 0, 1, 0], np.int32))
    assert "program (2, 0, 0)" in str(caught.value) and "threads 128" not in str(caught.value)
    wait = "threads 0 to 127 wait for phase 0 of `full[1]`, which has had 128 of its 256 arrivals"
    assert wait in str(caught.value)
    assert "full[y[block]]" in linecache.getline(*caught.value.location[:2])


@on_the_host
def test_an_index_outside_the_mbarriers_is_an_error(target):
    with pytest.raises(KernelAssertionError, match="outside the mbarriers `full`"):
        _stuck(128)(np.array([0, 2, 0, 0], np.int32))


def test_a_grid_is_made_of_whole_clusters():
    @T.prim_func
    def f(y: T.Tensor((6,), "int32")):
        with T.ClusterKernel(6, cluster_dims=4) as block:
            T.cluster_sync()
            y[block] = T.block_rank_in_cluster()

    with pytest.raises(LaunchError, match="not made of whole clusters"):
        tilelang.compile(f)(np.zeros(6, np.int32))


@pytest.mark.long
@with_tiles
@pytest.mark.parametrize("barriers", [1, 4])
def test_each_warp_loads_a_row_of_its_own(run, barriers):
    @T.prim_func
    def f(x: T.Tensor((8, 64), "float32"), y: T.Tensor((8, 32), "float32")):
        with T.Kernel(2, threads=128) as block:
            rows = T.alloc_shared((4, 64), "float32")
            landed = T.alloc_barrier([128 // barriers] * barriers)
            warp, lane = T.get_thread_binding() // 32, T.get_thread_binding() % 32
            row, own = block * 4 + warp, warp % barriers
            T.tma_copy(x[row, :], rows[warp, :], barrier=landed[own], leader_scope_threads=32)
            T.barrier_arrive(landed[own])
            T.barrier_wait(landed[own], 0)
            y[row, lane] = rows[warp, 2 * lane]

    x = np.arange(512, dtype=np.float32).reshape(8, 64)
    assert np.array_equal(run(f, x, np.zeros((8, 32), np.float32)), x[:, ::2])
