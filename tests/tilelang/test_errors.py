"""Each bad kernel is refused at the line that is marked, in words that name the cause."""

import linecache
import re

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import CompileError, LaunchError

CASES = {}


def refused(words):
    def register(body):
        CASES[body.__name__] = T.macro(body), words

    return register


@refused("an mbarrier's count must be a constant from 1")
def mbarrier_of_no_arrivals(x, tile):
    T.alloc_barrier([128, 0])  # here


@refused("there are 2 mbarriers, so none has index 2")
def mbarrier_past_the_end(x, tile):
    T.barrier_arrive(T.alloc_barrier([1, 1])[2])  # here


@refused("expected an mbarrier")
def wait_for_a_buffer(x, tile):
    T.barrier_wait(tile, 0)  # here


@refused("only outside `T.Parallel`")
def arrival_in_a_parallel_loop(x, tile):
    ready = T.alloc_barrier(8)
    for _ in T.Parallel(8):
        T.barrier_arrive(ready)  # here


@refused("`T.alloc_tmem` is tensor memory")
def tensor_memory(x, tile):
    T.alloc_tmem((8, 16), "float32")  # here


@refused("`T.call_extern` is inline C")
def inline_c(x, tile):
    x[0, 0] = T.call_extern("float32", "mine", 1)  # here


@refused("needs a `barrier`")
def tma_load_with_no_barrier(x, tile):
    T.tma_copy(x, T.alloc_shared((8, 16), "float32"))  # here


@refused("copies 4, 8 or 16 bytes, not 12")
def cp_async_of_an_odd_size(x, tile):
    stage = T.alloc_shared(16, "float32")
    T.ptx_cp_async(T.access_ptr(stage[0]), T.access_ptr(x[0, 0]), 3)  # here


@refused("the cluster has 1 blocks, so none has rank 1")
def arrival_outside_the_cluster(x, tile):
    T.mbarrier_arrive(T.alloc_barrier(1), 1)  # here


@refused("joins the two sides of a branch")
def barrier_between_the_lanes_of_a_warp(x, tile):
    if T.get_thread_binding() % 2 == 0:
        T.sync_threads(1, 128)
    else:
        T.sync_threads(1, 128)  # here


@refused("the whole block, which has several warp roles")
def vote_across_roles(x, tile):
    ready = T.alloc_barrier(64)
    if T.get_thread_binding() < 64:
        T.barrier_wait(ready, 0)
    x[0, 0] = T.syncthreads_count(x[0, 1] > 0)  # here


@refused("no one role of those that come here holds all of `halves`")
def fragment_in_two_roles(x, tile):
    ready, halves = T.alloc_barrier(64), T.alloc_fragment((8, 16), "float32")
    if T.get_thread_binding() < 64:
        T.barrier_wait(ready, 0)
        T.fill(halves[:4, :], 1)
    else:
        T.fill(halves[4:, :], 2)
    T.copy(halves, x)  # here


@refused("race.*`total`")
def accumulation_race(x, tile):
    total = T.alloc_fragment(8, "float32")
    for i, j in T.Parallel(8, 16):
        total[i] += x[i, j]  # here


@refused("race")
def race_through_a_binding_and_a_guard(x, tile):
    for i, j in T.Parallel(8, 16):
        old = tile[i, 0]
        if x[i, j] > 0:
            tile[i, 0] = T.max(old, x[i, j])  # here


@refused("race")
def race_under_a_test_of_data(x, tile):
    for i, j in T.Parallel(8, 16):
        if x[i, j] != 0:
            tile[i, 0] += 1  # here


@refused("race")
def race_through_a_division(x, tile):
    for i in T.Parallel(16):
        tile[0, i // 2] *= x[0, i]  # here


@refused("race")
def race_under_a_guard_that_passes_several_iterations(x, tile):
    for i, j in T.Parallel(8, 16):
        if j % 2 == 0:
            tile[i, 0] += x[i, j]  # here


@refused("race")
def race_in_the_other_side_of_a_guard(x, tile):
    for i, j in T.Parallel(8, 16):
        if j == 0:
            tile[i, 1] += x[i, j]
        else:
            tile[i, 0] += x[i, j]  # here


@refused("a vector of 4 elements needs a slice of that length")
def slices_of_two_lengths(x, tile):
    x[0, 0:2] = x[1, 0:4]  # here


@refused("`T.nonsense` does not exist")
def unknown_name(x, tile):
    T.nonsense(x)  # here


@refused("two integers is ambiguous")
def integer_division(x, tile):
    x[0, 0] = T.get_thread_binding() / 2  # here


@refused("`total` is used outside the loop")
def rebinding_in_a_loop(x, tile):
    total = 0.0
    for i in range(8):
        total = total + x[i, 0]
    x[0, 0] = total  # here


@refused("needs 2 indices, not 1")
def too_few_indices(x, tile):
    x[0] = 1  # here


@refused("an index must be an integer")
def float_index(x, tile):
    x[0, tile[0, 0]] = 1  # here


@refused(r"cannot pair shape \[8, 16\] of `x` with shape \[16, 8\]")
def copy_of_another_shape(x, tile):
    T.copy(x, T.alloc_shared((16, 8), "float32"))  # here


@refused(r"cannot multiply shapes \[8, 16\] and \[8, 16\]")
def gemm_of_other_shapes(x, tile):
    T.gemm(tile, tile, tile)  # here


@refused("dim 2 is out of range")
def reduction_along_no_axis(x, tile):
    T.reduce_max(tile, tile, dim=2)  # here


@refused("`batch` must be at least 1")
def batch_of_nothing(x, tile):
    T.reduce_max(tile, x[:, 0], batch=0)  # here


@refused("cannot leave this loop early")
def break_from_a_parallel_loop(x, tile):
    for i in T.Parallel(8):  # here
        if x[i, 0] > 0:
            break


@refused("cannot leave this `with` early")
def break_from_a_frame(x, tile):
    for i in T.serial(8):
        with T.If(x[i, 0] > 0), T.Then():  # here
            T.loop_break()


def plain_break(condition):
    with T.If(condition), T.Then():
        T.loop_break()


@refused("`T.loop_break`.* a statement of its own")
def break_from_a_plain_function(x, tile):
    for i in T.serial(8):
        plain_break(x[i, 0] > 0)  # here


@refused("never ends")
def endless_loop(x, tile):
    n = 4
    while n > 0:  # here
        n -= 1


def plain_python(value):
    return 1 if value == 0 else 2


@refused("Python cannot branch on `x")
def branch_in_a_plain_function(x, tile):
    x[0, 0] = bool(x[0, 0])  # here


@refused("Python cannot branch")
def comparison_in_a_plain_function(x, tile):
    x[0, 0] = plain_python(x[0, 0])  # here


@refused("past the limit")
def huge_buffer(x, tile):
    huge = T.alloc_shared((1 << 20, 1 << 20), "float32")  # here
    x[0, 0] = huge[0, 0]


@refused("not a supported element type")
def vector_type(x, tile):
    T.alloc_local(1, "float16x4")  # here


@refused("whether.*is a key")
def default_for_a_run_time_key(x, tile):
    x[0, 0] = {1: 2.0}.get(T.get_thread_binding(), 0.0)  # here


@refused("a set cannot hold")
def set_of_run_time_values(x, tile):
    x[0, 0] = len({T.get_thread_binding(), 1})  # here


@refused("Python cannot branch")
def least_by_a_key(x, tile):
    x[0, 0] = min(x[0, 1], x[0, 2], key=abs)  # here


@refused("no argument `step`")
def keyword_that_is_no_hint(x, tile):
    for i in T.Pipelined(0, 8, step=2):  # here
        x[i, 0] = 1


@refused("no argument `transpose_b`")
def misspelt_keyword(x, tile):
    T.gemm(tile[:, :8], tile[:, 8:], x[:, :8], transpose_b=True)  # here


@refused("a vector of 4 elements")
def atomic_of_a_vector(x, tile):
    T.atomic_add(x[0, :4], x[1, :4] * 2)  # here


@refused("transposed")
def transpose_of_another_batch(x, tile):
    T.transpose(T.alloc_shared((2, 16, 8), "float32"), tile)  # here


@refused("no reducer of int4")
def reducer_of_four_bits(x, tile):
    T.alloc_reducer(1, "int4")  # here


@refused("count the bits of int4")
def leading_zeros_of_four_bits(x, tile):
    x[0, 0] = T.clz(T.cast(x[0, 1], "int4"))  # here


@pytest.mark.parametrize("name", CASES)
def test_refused(name):
    body, words = CASES[name]
    with pytest.raises(CompileError) as caught:

        @T.prim_func
        def kernel(x: T.Tensor((8, 16), "float32")):
            with T.Kernel(1):
                body(x, T.alloc_shared((8, 16), "float32"))

        tilelang.compile(kernel).get_kernel_source()
    error = caught.value
    assert re.search(words, error.message)
    assert "# here" in linecache.getline(error.location.file, error.location.line)


def test_a_guard_that_picks_one_iteration_is_no_race():
    @T.prim_func
    def kernel(x: T.Tensor((8, 16), "float32"), out: T.Tensor(8, "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(8, 16):
                if j == 3:
                    out[i] += x[i, j]

    assert "store" in tilelang.compile(kernel).get_kernel_source()


def test_a_plain_function_cannot_compare_a_scalar_argument():
    with pytest.raises(CompileError, match="Python cannot branch"):

        @T.prim_func
        def kernel(x: T.Tensor(8, "int32"), n: T.int32):
            with T.Kernel(1):
                x[0] = plain_python(n)


def test_a_size_that_no_argument_gives():
    stray = T.dynamic("stray")

    @T.prim_func
    def kernel(x: T.Tensor(8, "int32")):
        with T.Kernel(1):
            x[0] = 1
            x[1] = stray  # here

    with pytest.raises(LaunchError, match=r"value of `stray`\n.*# here"):
        tilelang.compile(kernel)(np.zeros(8, np.int32))


@pytest.mark.parametrize("size", [-1, 2**31])
def test_a_grid_that_cannot_be_launched(size):
    with pytest.raises(CompileError, match=rf"not {size}\n.*# here"):

        @T.prim_func
        def kernel(x: T.Tensor(8, "float32")):
            with T.Kernel(2, size):  # here
                x[0] = 1


def test_a_store_outside_any_kernel():
    with pytest.raises(CompileError, match=r"inside `with T\.Kernel"):

        @T.prim_func
        def kernel(x: T.Tensor(8, "float32")):
            x[0] = 1


def test_a_parameter_without_a_type():
    with pytest.raises(CompileError, match="`x` needs a type"):

        @T.prim_func
        def kernel(x):
            pass
