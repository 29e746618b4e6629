"""Kernels as libraries write them give the right values, by code without waste on a GPU."""

from collections import Counter

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import compiler, cuda, ir, tilelang


def lowered(function):
    (launch,) = tilelang.compile(function)._kernels.values()
    traced, target = launch.function(), cuda.Target(cuda.arch_of(90))
    parameters = tuple(ir.Parameter(x.name, x.dtype, 16, x.group) for x in traced.parameters)
    traced.parameters = parameters
    assumptions = compiler.Assumptions.of_launch(traced, [1, 1, 1])
    special = compiler.Compiler(traced, target, launch.options.hints).specialise(assumptions)
    return target.lower(special.function, special.hints)


def counts(function):
    return Counter(op.name for op in function.body.walk())


def numbers(*shape):
    return np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32)


@T.prim_func
def row_by_row(x: T.Tensor((4, 256), "float32"), out: T.Tensor((4, 256), "float32")):
    with T.Kernel(1):
        a, b = T.alloc_shared((4, 264), "float32"), T.alloc_fragment((4, 256), "float32")
        T.copy(x, a[:, :256])
        for i in T.serial(4):
            for j in T.Parallel(256):
                b[i, j] = a[i, j] + i
        T.copy(b, out)


def test_rows_are_one_step(run):
    x = numbers(4, 256)
    assert (run(row_by_row, x, np.zeros_like(x)) == x + np.arange(4)[:, None]).all()
    assert not {"take", "select", "for", "reduce"} & {*counts(lowered(row_by_row).distributed)}


@T.prim_func
def running_sums(x: T.Tensor((32, 32), "float32"), out: T.Tensor((32, 32), "float32")):
    with T.Kernel(1, threads=32):
        a = T.alloc_shared((32, 32), "float32")
        T.copy(x, a)
        for j in T.serial(1, 32):
            for i in T.Parallel(32):
                a[i, j] += a[i, j - 1]
        T.copy(a, out)


def test_a_walk_along_padded_rows_needs_no_barriers(run):
    x = numbers(32, 32)
    assert (run(running_sums, x, np.zeros_like(x)) == x.cumsum(1)).all()
    code = lowered(running_sums)
    loops = [op for op in code.threads.body.walk() if op.name == "for"]
    assert loops
    assert not any(x.name == "thread_barrier" for op in loops for x in op.nested())
    assert code.shared_bytes == 32 * 36 * 4


@T.prim_func
def transposed(x: T.Tensor((32, 32), "float32"), out: T.Tensor((32, 32), "float32")):
    with T.Kernel(1, threads=64):
        tx, stage = T.get_thread_binding(), T.alloc_shared((32, 36), "float32")
        block, row = T.alloc_local((4, 4), "float32"), T.alloc_local((4,), "float32")
        for j in T.unroll(4):
            for k in T.vectorized(4):
                row[k] = x[tx // 8 * 4 + j, tx % 8 * 4 + k]
            for k in T.unroll(4):
                block[k, j] = row[k]
        for j in T.unroll(4):
            turn = (j + tx // 2) % 4
            for k in T.vectorized(4):
                stage[tx % 8 * 4 + turn, tx // 8 * 4 + k] = block[turn, k]
        T.sync_threads()
        for i, j in T.Parallel(32, 32):
            out[i, j] = stage[i, j]


def test_threads_keep_their_own_arrays_and_move_vectors(run):
    x = numbers(32, 32)
    assert (run(transposed, x, np.zeros_like(x)) == x.T).all()
    code = lowered(transposed)
    found = counts(code.threads)
    assert code.plan.mapping.threads == 64
    assert (found["thread_load"], found["shuffle_lanes"], found["shared_address"]) == (8, 0, 1)


@T.prim_func
def double_buffered(x: T.Tensor((6, 128), "float32"), out: T.Tensor((32,), "float32")):
    with T.Kernel(1, threads=32):
        tx, stage = T.get_thread_binding(), T.alloc_shared((2, 128), "float32")
        total = T.alloc_var("float32")
        T.async_copy(x[0, :], stage[0, :])
        for i in T.serial(6):
            T.async_copy(x[i + 1, :], stage[(i + 1) % 2, :])
            T.ptx_wait_group(1)
            for k in T.serial(4):
                total += stage[i % 2, tx * 4 + k]
        T.ptx_wait_group(0)
        out[tx] = total


def test_a_pipeline_without_products_keeps_its_copies(run):
    x = numbers(6, 128)
    found = run(double_buffered, x, np.zeros(32, np.float32))
    assert (found == x.reshape(6, 32, 4).sum((0, 2))).all()
    assert counts(lowered(double_buffered).threads)["copy_async"]


def test_such_a_pipeline_may_count_over_the_whole_block(run):
    @T.prim_func
    def kernel(x: T.Tensor((2, 64), "float32"), out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            tx, stage = T.get_thread_binding(), T.alloc_shared((2, 64), "float32")
            T.async_copy(x[0, :], stage[0, :])
            T.async_copy(x[1, :], stage[1, :])
            T.ptx_wait_group(1)
            is_positive = stage[0, tx] > 0
            out[tx] = T.syncthreads_count(is_positive)
            T.ptx_wait_group(0)

    x = numbers(2, 64)
    assert (run(kernel, x, np.zeros(64, np.int32)) == (x[0] > 0).sum()).all()


@T.prim_func
def handed_over(x: T.Tensor((3, 64, 64), "float32"), out: T.Tensor((3, 64, 64), "float32")):
    with T.Kernel(1, threads=256):
        tx, stage = T.get_thread_binding(), T.alloc_shared((64, 64), "float32")
        tile = T.alloc_fragment((64, 64), "float32")
        full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
        for i in T.serial(3):
            if tx < 128:
                T.barrier_wait(empty, i % 2 ^ 1)
                for r in T.serial(8):
                    with T.attr("default", "async_scope", 1):
                        for k in T.vectorized(4):
                            row, column = r * 8 + tx // 16, tx % 16 * 4 + k
                            stage[row, column] = x[i, row, column]
                T.cp_async_barrier_noinc(full)
            else:
                T.barrier_wait(full, i % 2)
                T.copy(stage, tile)
                T.barrier_arrive(empty)
                if i == 1:
                    for a, b in T.Parallel(64, 64):
                        tile[a, b] = T.if_then_else(a >= b, tile[a, b], -9.0)
                T.copy(tile, out[i, :, :])


def test_an_async_scope_waits_for_nothing_and_a_mask_keeps_its_branch(run):
    x = numbers(3, 64, 64)
    expected = x.copy()
    expected[1][np.triu_indices(64, 1)] = -9
    assert (run(handed_over, x, np.zeros_like(x)) == expected).all()
    code = lowered(handed_over).threads
    assert (counts(code)["copy_async"], counts(code)["cp_async_wait"]) == (8, 0)
    branches = (op.regions[0] for op in code.body.walk() if op.name == "if")
    assert any({"select", "thread_barrier"} <= {op.name for op in x.ops} for x in branches)


@T.prim_func
def pooled(x: T.Tensor((3, 10, 10), "float32"), out: T.Tensor((3, 5, 5), "float32")):
    with T.Kernel(1):
        for i in T.Parallel(128):
            if i < 75:
                column, rest = i % 5, i // 5
                row, image = rest % 5, rest // 5
                total = T.alloc_var("float32")
                for a in T.serial(3):
                    for b in T.serial(3):
                        total += x[image, row * 2 + a - 1, column * 2 + b - 1]
                out[image, row, column] = total


def test_a_window_is_unrolled_and_its_output_is_a_view(run):
    x = numbers(3, 10, 10)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    assert (
        run(pooled, x, np.zeros((3, 5, 5), np.float32)) == windows[:, ::2, ::2].sum((3, 4))
    ).all()
    code = lowered(pooled).pipelined
    (store,) = (op for op in code.body.walk() if op.name == "store")
    assert ir.equals(ir.Access.split(store.operands)[0].offsets, 0)
    assert not counts(code)["for"]


@pytest.mark.parametrize(("start", "length"), [(0, 8), (2, 8), (-2, 8), (12, 8), (1, 8), (2, 7)])
def test_pairs_of_four_bit_elements_are_stored_as_bytes(run, start, length):
    @T.prim_func
    def kernel(x: T.Tensor((4, 8), "int32"), out: T.Tensor((3, 16), "uint4")):
        with T.Kernel(2) as block:
            for i, j in T.Parallel(2, length):
                out[block * 2 + i, start + j] = x[block * 2 + i, j]

    x, expected = np.arange(32, dtype=np.int32).reshape(4, 8) * 7 % 16, np.full((3, 24), 9)
    expected[:, start + 2 : start + 2 + length] = x[:3, :length]
    found = run(kernel, x, np.full((3, 8), 0x99, np.uint8))
    assert (found == expected[:, 2:18:2] + 16 * expected[:, 3:18:2]).all()
    (launch,) = tilelang.compile(kernel)._kernels.values()
    assert (counts(launch.function())["store"] == 1) == (start % 2 == length % 2 == 0)


@T.prim_func
def overwritten_rows(x: T.Tensor((32, 128), "float32"), out: T.Tensor((32, 128), "float32")):
    with T.Kernel(1, threads=32):
        tx, row = T.get_thread_binding(), T.alloc_local((16,), "float32")
        for i in T.serial(128):
            for k in T.unroll(16):
                row[k] = x[tx, i] + k
            out[tx, i] = row[3]
        for i in T.serial(128):
            row[tx % 16] = x[tx, i]


def test_a_loop_is_not_widened_past_the_room_for_its_own_arrays(run):
    x = numbers(32, 128)
    assert (run(overwritten_rows, x, np.zeros_like(x)) == x + 3).all()
    assert lowered(overwritten_rows).shared_bytes <= 32 * 16 * 4


@T.prim_func
def suffix_counts(x: T.Tensor((2, 4, 64), "int32"), out: T.Tensor((2, 17), "int32")):
    with T.Kernel(2, threads=64) as block:
        tx, bins = T.get_thread_binding(), T.alloc_shared((16,), "int32")
        total = T.alloc_var("int32")
        for i in T.serial(4):
            T.atomic_add(bins[x[block, i, tx]], 1)
        for i in T.serial(4):
            if tx < 16 - (1 << i):
                total = bins[tx] + bins[tx + (1 << i)]
                bins[tx] = total
        if tx < 16:
            out[block, tx] = bins[tx]
        if tx == 0 and block == 1:
            out[block, 16] = 7
        if tx == 64:
            out[block, 16] = 9


def test_a_scan_is_unrolled_and_no_thread_asks_whether_one_is_the_first(run):
    x = np.random.default_rng(0).integers(0, 16, (2, 4, 64), np.int32)
    found = run(suffix_counts, x, np.zeros((2, 17), np.int32))
    assert (found[:, :16] == (x.reshape(2, -1, 1) >= np.arange(16)).sum(1)).all()
    assert found[:, 16].tolist() == [0, 7]
    assert not {"reduce", "for"} & {*counts(lowered(suffix_counts).distributed)}


@pytest.mark.parametrize("length", [-3, 0, 20, 32, 47])
def test_a_branch_for_the_tail_leaves_one_load_to_pipeline(run, length):
    @T.prim_func
    def kernel(
        x: T.Tensor((48, 16), "float16"),
        ends: T.Tensor((1,), "int32"),
        out: T.Tensor((16, 16), "float32"),
    ):
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            end = ends[0]
            for k in T.Pipelined(3):
                if (k + 1) * 16 <= end or k == 0:
                    T.copy(x[k * 16, 0], tile)
                else:
                    for i, j in T.Parallel(16, 16):
                        if k * 16 + i < end:
                            tile[i, j] = x[k * 16 + i, j]
                        else:
                            tile[i, j] = 0
                T.gemm(tile, tile, total, transpose_A=True)
            T.copy(total, out)

    x = numbers(48, 16)
    found = run(kernel, x.astype(np.float16), np.int32([length]), np.zeros((16, 16), np.float32))
    assert (found == x[: max(length, 16)].T @ x[: max(length, 16)]).all()
    assert counts(lowered(kernel).pipelined)["channel"] == 1


@pytest.mark.parametrize(("columns", "width"), [(128, 4), (40, 1)])
def test_an_operand_that_is_summed_slice_by_slice_stays_in_registers(run, columns, width):
    @T.prim_func
    def kernel(
        x: T.Tensor((32, columns), "float32"),
        product: T.Tensor((32, 32), "float32"),
        out: T.Tensor((32, width), "float32"),
    ):
        with T.Kernel(1):
            tile, sums, total = (T.alloc_fragment((32, n), "float32") for n in (columns, width, 32))
            T.copy(x, tile)
            for k in T.serial(columns // width):
                for i, j in T.Parallel(32, width):
                    sums[i, j] += tile[i, k * width + j]
            T.gemm(tile, tile, total, transpose_B=True)
            T.copy(total, product)
            T.copy(sums, out)

    x = np.random.default_rng(0).standard_normal((32, columns), np.float32)
    found = run(kernel, x, np.zeros((32, 32), np.float32), np.zeros((32, width), np.float32))
    assert (found == x.reshape(32, -1, width).cumsum(1)[:, -1]).all()  # which adds in order
    code = lowered(kernel)
    assert not counts(code.distributed)["scratch"]
    assert counts(code.threads)["thread_barrier"] <= 8


@pytest.mark.parametrize("has_roles", [False, True])
def test_one_threads_loop_over_shared_memory_needs_no_barriers(run, has_roles):
    @T.prim_func
    def kernel(sizes: T.Tensor((40,), "int32"), out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            tx, starts = T.get_thread_binding(), T.alloc_shared((41,), "int32")
            if tx == 0:
                for i in T.serial(40):
                    starts[i + 1] = starts[i] + sizes[i]
            if has_roles:
                ready = T.alloc_barrier(64)
                T.barrier_arrive(ready)
                T.barrier_wait(ready, 0)
            out[tx] = starts[tx % 41] + starts[40]

    sizes = np.arange(40, dtype=np.int32) % 7
    starts = np.r_[0, sizes.cumsum()]
    found = run(kernel, sizes, np.zeros(64, np.int32))
    assert (found == starts[np.arange(64) % 41] + starts[40]).all()
    loops = [op for op in lowered(kernel).threads.body.walk() if op.name == "for"]
    assert loops and not any("barrier" in x.name for op in loops for x in op.nested())
