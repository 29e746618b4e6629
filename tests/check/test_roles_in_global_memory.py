"""Races in global memory between warp roles, their copies, and the blocks of a cluster.

Each kernel is right if `ordered`. Otherwise it races between the two lines that are marked.
"""

import linecache

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import runtime, tilelang

Rows = T.Tensor((4, 128), "float32")


def handing_on(ordered, writer=0):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(2, threads=256) as block:
            started, written = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(writer):
                T.barrier_arrive(started)
                for i in T.Parallel(128):
                    x[block, i] = -1  # races
                T.barrier_arrive(written)
            with T.ws(1 - writer):
                T.barrier_wait(written if ordered else started, 0)
                for i in T.Parallel(128):
                    y[block, i] = x[block, i]  # races

    return main


def handing_back(ordered):
    return handing_on(ordered, writer=1)


def a_scalar_from_every_thread(ordered):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=256):
            started, written = T.alloc_barrier(128), T.alloc_barrier(128)
            thread = T.get_thread_binding()
            if thread < 128:
                T.barrier_arrive(started)
                x[0, 0] = -1  # races
                T.barrier_arrive(written)
            else:
                T.barrier_wait(written if ordered else started, 0)
                y[0, thread - 128] = x[0, 0]  # races

    return main


def overwriting_what_both_read(ordered):
    """The role that writes is the first to read."""

    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=256):
            started, read = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(0):
                T.copy(x[0, :], y[0, :])
                T.barrier_wait(read if ordered else started, 0)
                T.copy(y[2, :], x[0, :])  # races
            with T.ws(1):
                T.barrier_arrive(started)
                T.copy(x[0, :], y[1, :])  # races
                T.barrier_arrive(read)

    return main


def reading_a_sum_of_both(ordered):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=256):
            started, added = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(0):
                T.atomic_add(x[0, :], y[0, :])
                T.barrier_wait(added if ordered else started, 0)
                T.copy(x[0, :], y[2, :])  # races
            with T.ws(1):
                T.barrier_arrive(started)
                T.atomic_add(x[0, :], y[1, :])  # races
                T.barrier_arrive(added)

    return main


def reading_back_a_tma_store(ordered):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=128):
            staged = T.alloc_shared((4, 128), "float32")
            T.fill(staged, -1)
            T.tma_copy(staged, x)  # races
            T.tma_store_wait(0 if ordered else 1)
            T.copy(x, y)  # races

    return main


def overwriting_a_tma_load(ordered):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=128):
            staged, landed = T.alloc_shared((4, 128), "float32"), T.alloc_barrier(128)
            T.tma_copy(x, staged, barrier=landed)  # races
            T.barrier_arrive(landed)
            if ordered:
                T.barrier_wait(landed, 0)
            T.copy(y, x)  # races

    return main


def neighbours_in_a_cluster(ordered):
    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.ClusterKernel(4, threads=128, cluster_dims=2) as block:
            thread = T.get_thread_binding()
            T.cluster_sync()
            x[block, thread] = -block  # races
            if ordered:
                T.cluster_sync()
            else:
                T.sync_threads()
            y[block, thread] = x[block ^ 1, thread]  # races

    return main


def one_statement_in_a_cluster(ordered):
    """Blocks may all write the same value."""

    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as block:
            T.cluster_sync()
            for i in T.Parallel(128):
                y[0, i] = x[0 if ordered else block, i]  # races

    return main


def the_last_block_of_a_cluster(ordered):
    order = "acq_rel" if ordered else "relaxed"

    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.ClusterKernel(2, threads=32, cluster_dims=2) as block:
            T.cluster_sync()
            if T.get_thread_binding() == 0:
                y[0, block] = 5  # races
                count = T.atomic_add(x[0, 0], 1, memory_order=order, return_prev=True)
                if count == 1:
                    y[1, 0] = y[0, 0] + y[0, 1]  # races

    return main


def threads_of_one_role(ordered):
    """An arrival does not hold a role's threads together."""

    @T.prim_func
    def main(x: Rows, y: Rows):
        with T.Kernel(1, threads=256):
            done, thread = T.alloc_barrier(128), T.get_thread_binding()
            if thread < 128:
                x[0, thread] = -1  # races
                T.barrier_arrive(done)
                if ordered:
                    T.sync_threads()
                y[0, thread] = x[0, 127 - thread]  # races
            else:
                T.barrier_wait(done, 0)

    return main


_QUICK = {
    overwriting_what_both_read: "which the role of threads 128 to 255 reads",
    neighbours_in_a_cluster: "of the cluster",
}
_LONG = {
    handing_on: "which the role of threads 0 to 127 writes",
    handing_back: "which the role of threads 128 to 255 writes",
    a_scalar_from_every_thread: "which the role of threads 0 to 127 writes",
    reading_a_sum_of_both: "which the role of threads 128 to 255 atomically updates",
    reading_back_a_tma_store: "which a TMA store writes",
    overwriting_a_tma_load: "which a TMA load reads",
    one_statement_in_a_cluster: "of the cluster writes",
    the_last_block_of_a_cluster: "of the cluster writes",
    threads_of_one_role: "which thread 127 writes",
}


def _findings(function):
    x = np.arange(512, dtype=np.float32).reshape(4, 128)
    with runtime.checking() as record:
        tilelang.compile(function)(x, x + 1000)
    return record.findings


@pytest.mark.parametrize(
    "kernel", [*_QUICK, *(pytest.param(x, marks=pytest.mark.long) for x in _LONG)]
)
def test_a_race_is_found_at_both_lines_unless_something_orders_them(kernel):
    assert not (findings := _findings(kernel(True))), str(findings)
    (finding,) = _findings(kernel(False))
    assert finding.kind == "race" and (_QUICK | _LONG)[kernel] in finding.message, str(finding)
    assert finding.rule == (None if kernel is threads_of_one_role else "global-memory")
    for place in (finding.location, finding.related):
        assert "# races" in linecache.getline(place.file, place.line), str(finding)
    assert (finding.location.line == finding.related.line) == (kernel is one_statement_in_a_cluster)
