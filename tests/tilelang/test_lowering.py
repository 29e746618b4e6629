"""The forms of IR that speed rests on, and that they compute what the kernel says."""

import ml_dtypes
import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import ir, runtime, tilelang
from anytile.errors import SharedMemoryError
from tests.support.building import named


def lowered(function, **options):
    (launch,) = tilelang.compile(function, **options)._kernels.values()
    return launch.function()


@T.prim_func
def promoted(a: T.Tensor((64, 160), "float8_e4m3fn"), n: T.int32, c: T.Tensor((64, 64), "float32")):
    with T.Kernel(1):
        tile = T.alloc_shared((64, 32), "float8_e4m3fn")
        part, total = (T.alloc_fragment((64, 64), "float32") for _ in (0, 1))
        for k in T.Pipelined(n, num_stages=2):
            T.copy(a[0, k * 32], tile)
            T.gemm(tile, tile, part, transpose_B=True)
            if (k + 1) % 2 == 0:
                for i, j in T.Parallel(64, 64):
                    total[i, j] += part[i, j]
                T.clear(part)
        for i, j in T.Parallel(64, 64):
            c[i, j] = total[i, j] * 2 + part[i, j]


@pytest.mark.parametrize("n", [-1, 4, 5])
def test_a_sum_that_is_promoted_every_second_step(run, n):
    a = np.random.default_rng(0).integers(-2, 3, (64, 160)).astype(np.float32)
    c = run(promoted, a.astype(ml_dtypes.float8_e4m3fn), n, np.ones((64, 64), np.float32))
    parts = [a[:, k * 32 :][:, :32] for k in range(n)]
    expected = sum(x @ x.T * (2 if k < n & -2 else 1) for k, x in enumerate(parts))
    np.testing.assert_array_equal(c, expected)


def test_the_promoting_loop_has_no_branch_and_carries_only_the_total():
    (loop,) = named(lowered(promoted), "for")
    assert [op.attrs["precision"] for op in loop.nested() if op.name in ("dot", "if")] == [
        "tf32"
    ] * 2
    assert len(loop.results) == 1


def rows_of(count):
    rows, steps = T.dynamic("rows"), T.dynamic("steps")

    @T.prim_func
    def kernel(x: T.Tensor((rows, steps, 8), "int32"), y: T.Tensor((16, 8), "int32")):
        with T.Kernel(count(rows)) as block:
            for step in T.serial(steps):
                for j in T.Parallel(8):
                    y[block % 16, j] += x[block // 2, step, j]

    return kernel


@pytest.mark.parametrize("extra", [0, 1])
def test_only_a_grid_that_passes_the_end_is_masked(run, extra):
    kernel = rows_of(lambda rows: rows * 2 + extra)
    assert bool(named(lowered(kernel), "lt")) == bool(extra)
    x = np.arange(4 * 3 * 8, dtype=np.int32).reshape(4, 3, 8)
    expected = np.zeros((16, 8), np.int32)
    expected[:6] = x[:3].sum(1).repeat(2, 0)
    np.testing.assert_array_equal(run(kernel, x[:3], np.zeros_like(expected)), expected)


@T.prim_func
def histogram(x: T.Tensor((32, 4), "int32"), y: T.Tensor((9,), "int32")):
    with T.Kernel(1, threads=32):
        bins = T.alloc_shared((9,), "int32")
        for j in T.serial(4):
            if x[T.get_thread_binding(), j] != 3:
                T.atomic_add(bins[x[T.get_thread_binding(), j]], j)
            T.atomic_add(bins[8], 1)
        T.copy(bins, y)


def test_a_loop_of_atomic_sums_runs_at_once(run):
    assert not named(lowered(histogram), "for")
    x = np.random.default_rng(0).integers(0, 8, (32, 4), np.int32)
    expected = [((x == value) * np.arange(4)).sum() * (value != 3) for value in range(8)]
    assert run(histogram, x, np.zeros(9, np.int32)).tolist() == [*expected, 128]


def test_a_loop_that_reads_its_atomic_sums_stays_in_order(run):
    @T.prim_func
    def kernel(y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            total = T.alloc_shared((1,), "int32")
            for j in T.serial(4):
                T.atomic_add(total[0], j + 1)
                y[j] = total[0]

    assert run(kernel, np.zeros(4, np.int32)).tolist() == [1, 3, 6, 10]


def test_four_atomic_sums_are_one_operation(run):
    @T.prim_func
    def kernel(x: T.Tensor((16,), "float32"), y: T.Tensor((14,), "float32")):
        with T.Kernel(2):
            for i in T.Parallel(4):
                T.atomic_addx4(y[i * 4], x[i * 4])

    assert len(named(lowered(kernel), "atomic")) == 1
    x = np.arange(16, dtype=np.float32)
    np.testing.assert_array_equal(run(kernel, x, np.ones(14, np.float32)), x[:14] * 2 + 1)


def test_an_accumulator_that_is_drained_in_parts_needs_no_scratch(run):
    @T.prim_func
    def kernel(a: T.Tensor((32, 16), "float16"), y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=32):
            total, rows = T.alloc_fragment((32, 32), "float32"), T.alloc_shared((16, 32), "float32")
            T.gemm(a, a, total, transpose_B=True)
            for part in range(2):
                for i, j in T.Parallel(32, 32):
                    if i < 16:
                        rows[i, j] = total[i + part * 16, j]
                T.copy(rows, y[part * 16, 0])

    assert not named(lowered(kernel), "scratch", "select")
    a = np.random.default_rng(0).integers(-3, 4, (32, 16)).astype(np.float16)
    np.testing.assert_array_equal(run(kernel, a, np.zeros((32, 32), np.float32)), a @ a.T)


@pytest.mark.parametrize(
    "options",
    [{}, {"pass_configs": {"tl.enable_fast_math": True}}, {"compile_flags": ["--use_fast_math"]}],
)
def test_fast_math_spares_only_the_ieee_functions(options):
    @T.prim_func
    def kernel(x: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            x[0] = T.ieee_fdiv(x[1] / x[2], T.exp(x[3]))
            x[1] = T.sin(x[2]) + T.cos(x[2])

    function, is_fast = lowered(kernel, **options), bool(options)
    assert [op.attrs["approximate"] for op in named(function, "div")] == [is_fast, False]
    assert {op.attrs["approximate"] for x in ("sin", "cos") for op in named(function, x)} == {
        is_fast
    }
    assert [op.attrs["may_flush"] for op in named(function, "exp2")] == [True] * is_fast
    x = np.array([0, 3, 7, 2], np.float32)
    tilelang.compile(kernel, **options)(x)
    assert x[:2] == pytest.approx([3 / 7 / np.exp(2), np.sin(7) + np.cos(7)], rel=1e-6)


@pytest.mark.parametrize("size", [1, 13, 14, 64])
def test_a_strided_read_stops_at_the_end(run, size):
    @T.prim_func
    def kernel(x: T.Tensor((T.dynamic("n"),), "int32"), y: T.Tensor((2, 8), "int32")):
        with T.Kernel(2) as block:
            for i in T.Parallel(8):
                y[block, i] = x[block * 24 + i * 3 + 1]

    x = np.arange(1, 65, dtype=np.int32)
    expected = np.where(x <= size, x, 0)[1:48:3].reshape(2, 8)
    np.testing.assert_array_equal(run(kernel, x[:size], np.ones((2, 8), np.int32)), expected)


def sparse_sum(most, clears=False):
    @T.prim_func
    def kernel(
        a: T.Tensor((80, 16), "float16"),
        picks: T.Tensor((600,), "int32"),
        n: T.int32,
        c: T.Tensor((16, 16), "float32"),
    ):
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            for k in T.Pipelined(T.min(n, most), num_stages=2):
                block = picks[k] - 1
                if block >= 0:
                    T.copy(a[block * 16, 0], tile)
                    T.gemm(tile, tile, total)
                    total[0, 0] += k
                    if clears:
                        picks[k + 1] = 0
            T.copy(total, c)

    return kernel


@pytest.mark.parametrize(
    ("most", "n", "clears"), [(9, 0, False), (9, 7, False), (9999, 530, False), (9, 7, True)]
)
def test_a_loop_that_skips_blocks_runs_over_a_list_of_the_others(run, most, n, clears):
    kernel = sparse_sum(most, clears)
    assert bool(named(lowered(kernel), "if")) == clears
    a = np.random.default_rng(0).integers(-2, 3, (80, 16)).astype(np.float16)
    picks = np.zeros(600, np.int32)
    picks[[1, 2, 6, 7, 511, 512, 529, 530]] = 5, 1, 2, 3, 4, 6, 1, 2
    expected = np.zeros((16, 16), np.float32)
    for k in set(np.flatnonzero(picks[:n])) - ({2} if clears else set()):
        tile = np.pad(a, ((0, 16), (0, 0)))[picks[k] * 16 - 16 :][:16]
        expected += tile @ tile
        expected[0, 0] += k
    np.testing.assert_array_equal(run(kernel, a, picks, n, np.ones_like(expected)), expected)


@pytest.mark.parametrize("use", ["apart", "late read", "next iteration", "partly filled"])
def test_a_view_that_only_borrows_memory_is_a_tile(run, use):
    @T.prim_func
    def kernel(x: T.Tensor((2, 8), "int16"), y: T.Tensor((2, 3, 4), "int32")):
        with T.Kernel(1):
            narrow = T.alloc_shared((8,), "int16")
            wide = T.view(narrow, (4,), "int32")
            for k in T.serial(2):
                if use == "next iteration":
                    T.copy(narrow[:4], y[k, 2, :])
                T.copy(x[k, :], narrow)
                T.copy(narrow[4:], y[k, 0, :])
                for i in T.Parallel(3 if use == "partly filled" else 4):
                    wide[i] = i + k + 5
                T.copy(wide, y[k, 1, :])
                if use == "late read":
                    T.copy(narrow[:4], y[k, 2, :])

    assert bool(named(lowered(kernel), "scratch")) == (use != "apart")
    x, expected = np.arange(16, dtype=np.int16).reshape(2, 8), np.zeros((2, 3, 4), np.int32)
    expected[:, 0], expected[:, 1] = x[:, 4:], [[5, 6, 7, 8], [6, 7, 8, 9]]
    if use == "partly filled":
        expected[:, 1, 3] = x.view(np.int32)[:, 3]
    rows = {"late read": [[5, 0, 6, 0], [6, 0, 7, 0]], "next iteration": [[0] * 4, [5, 0, 6, 0]]}
    expected[:, 2] = rows.get(use, 0)
    np.testing.assert_array_equal(run(kernel, x, np.zeros_like(expected)), expected)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_branch_that_only_picks_addresses_is_gone(run, n):
    @T.prim_func
    def kernel(x: T.Tensor((10, 4), "int32"), n: T.int32, y: T.Tensor((3, 4, 4), "int32")):
        with T.Kernel(3) as block:
            a, b = (T.alloc_shared((4, 4), "int32") for _ in (0, 1))
            if block < n:
                T.copy(x[block * 4, 0], a)
                T.copy(x[1, 0], b)
            else:
                T.copy(x[2, 0], b)
                T.copy(x[n - 2, 0], a)
            for i, j in T.Parallel(4, 4):
                y[block, i, j] = a[i, j] * 100 + b[i, j]

    assert not named(lowered(kernel), "if")
    x = np.arange(1, 41, dtype=np.int32).reshape(10, 4)
    rows = np.pad(x, ((2, 2), (0, 0)))
    starts = [(block * 4 + 2, 3) if block < n else (n, 4) for block in range(3)]
    expected = [rows[a : a + 4] * 100 + rows[b : b + 4] for a, b in starts]
    np.testing.assert_array_equal(run(kernel, x, n, np.zeros((3, 4, 4), np.int32)), expected)


@pytest.mark.parametrize(("order", "second"), [("row", (1, 0)), ("column", (0, 1))])
def test_swizzled_blocks_cover_the_grid_once(order, second):
    @T.prim_func
    def kernel(
        y: T.Tensor((T.dynamic("rows"), T.dynamic("columns")), "float32"), n: T.Tensor(1, "int32")
    ):
        with T.Kernel(y.shape[1], y.shape[0]) as (column, row):
            T.use_swizzle(3, order)
            one, total = (T.alloc_fragment((2, 2), "float32") for _ in (0, 1))
            T.fill(one, 1)
            T.gemm(one, one, total)
            n[0] += 1
            y[row, column] += total[0, 0] * n[0]

    y = np.zeros((5, 7), np.float32)
    with runtime.interpreting():  # which runs the programs in order
        tilelang.compile(kernel)(y, np.zeros(1, np.int32))
    assert sorted(y.ravel() / 2) == list(range(1, 36))
    assert (y[second], y[1, 1]) == (2 * 2, 2 * 5)


def test_a_long_array_of_each_thread_stays_in_registers(run):
    """In scratch, 256 threads' arrays of this length would not fit in shared memory."""

    @T.prim_func
    def butterflies(x: T.Tensor((2, 256), "int32")):
        with T.Kernel(1, threads=2):
            own, thread = T.alloc_local((256,), "int32"), T.get_thread_binding()
            for i in T.serial(256):
                own[i] = x[thread, i]
            for level in T.serial(8):
                half = 1 << level
                for j in T.serial(128 // half):
                    for k in T.serial(half):
                        own[2 * half * j + k] += own[2 * half * j + k + half]
            for i in T.serial(256):
                x[thread, i] = own[i]

    assert not named(lowered(butterflies), "scratch")
    sums = [256 >> i.bit_count() for i in range(256)]
    assert run(butterflies, np.ones((2, 256), np.int32)).tolist() == [sums, sums]


def _beside_a_table(rows):
    @T.prim_func
    def f(
        at: T.Tensor((2, 64), "int32"), x: T.Tensor((64, 64), "int32"), y: T.Tensor(8192, "int32")
    ):
        with T.Kernel(2, threads=128) as b:
            table, sums = T.alloc_shared((rows, 64), "int32"), T.alloc_fragment((64, 64), "int32")
            for i, j in T.Parallel(64, 64):
                table[at[b, i], j] = x[i, j]
            T.copy(x, sums)
            T.cumsum(sums, dim=0)
            for i, j in T.Parallel(64, 64):
                y[b * 4096 + i * 64 + j] = sums[j, i] + sums[i, j] + table[at[b, 63 - i], j]

    return f


@pytest.mark.long
@pytest.mark.parametrize(
    "target", ["cuda-threads", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
@pytest.mark.parametrize("run", ["tiles"], indirect=True)
def test_a_shared_buffer_that_fits_leaves_room_for_conversions(run):
    at = np.arange(128, dtype=np.int32).reshape(2, 64) * 7
    x, y = np.random.default_rng(0).integers(0, 99, (64, 64), np.int32), np.zeros(8192, np.int32)
    expected = x.cumsum(0).T + x.cumsum(0) + x[::-1]
    assert (run(_beside_a_table(904), at, x, y).reshape(2, 64, 64) == expected).all()
    with pytest.raises(SharedMemoryError):
        run(_beside_a_table(912), at, x, y)


def test_a_loop_keeps_the_count_that_its_role_gives_it(run):
    @T.prim_func
    def kernel(out: T.Tensor((64, 4), "int32")):
        with T.Kernel(1, threads=64):
            tx, barrier = T.get_thread_binding(), T.alloc_barrier(32)
            for i in T.serial(tx // 32 * 2 + 2):
                out[tx, i] = 1
            if tx < 32:
                T.barrier_arrive(barrier)
            else:
                T.barrier_wait(barrier, 0)

    assert run(kernel, np.zeros((64, 4), np.int32)).sum(1).tolist() == [2] * 32 + [4] * 32


def test_each_copy_of_an_unrolled_loop_has_inner_loops_of_its_own(run):
    @T.prim_func
    def kernel(x: T.Tensor((4, 32), "int32"), out: T.Tensor((2, 4, 32, 4), "int32")):
        with T.Kernel(1, threads=32):
            tx, stage = T.get_thread_binding(), T.alloc_shared((4, 32), "int32")
            for row in T.serial(4):
                T.async_copy(x[row, :], stage[row, :])
                for i in T.serial(row + 1):
                    out[0, row, tx, i] = 1
                for i in T.serial(4):
                    if row == 0:
                        out[1, row, tx, 0] += i
                    else:
                        out[1, row, tx, i] = i
            T.ptx_wait_group(1)
            T.ptx_wait_group(0)

    found = run(kernel, np.zeros((4, 32), np.int32), np.zeros((2, 4, 32, 4), np.int32))
    expected = np.array([np.tri(4), [[6, 0, 0, 0], *[range(4)] * 3]])
    assert (found == expected[:, :, None]).all()


def test_a_warps_barrier_orders_the_stores_of_its_iterations(run):
    @T.prim_func
    def kernel(out: T.Tensor((35,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.serial(4):
                out[T.get_thread_binding() + i] = i
                T.sync_warp()

    assert run(kernel, np.zeros(35, np.int32)).tolist() == [0, 1, 2] + [3] * 32


def test_the_list_of_wanted_iterations_may_divide_its_index(run):
    @T.prim_func
    def kernel(
        given: T.Tensor((4,), "int32"),
        x: T.Tensor((8, 16, 16), "float32"),
        out: T.Tensor((16, 16), "float32"),
    ):
        with T.Kernel(1, threads=32):
            flags, tile = T.alloc_shared((4,), "int32"), T.alloc_shared((16, 16), "float32")
            total = T.alloc_fragment((16, 16), "float32")
            for j in T.Parallel(8):
                if j % 2 == 0:
                    flags[j // 2] = given[j // 2]
            for k in T.serial(8):
                if flags[k // 2] > 0:
                    T.copy(x[k, :, :], tile)
                    T.gemm(tile, tile, total)
            T.copy(total, out)

    x = np.random.default_rng(0).integers(-8, 8, (8, 16, 16)).astype(np.float32)
    given = np.int32([1, 0, 1, 1])
    found = run(kernel, given, x, np.zeros((16, 16), np.float32))
    np.testing.assert_array_equal(found, (x @ x)[given.repeat(2) > 0].sum(0))


@pytest.mark.parametrize(("stop", "is_by_thread"), [(4, False), (5, False), (4, True)])
def test_a_loop_from_the_blocks_index_is_known_to_end_inside(run, stop, is_by_thread):
    @T.prim_func
    def kernel(x: T.Tensor((32,), "int32"), out: T.Tensor((3, 2, 8), "int32")):
        with T.Kernel(3, threads=2) as block:
            tx = T.get_thread_binding()
            for k in T.serial(block + tx * is_by_thread, stop):
                for i in T.vectorized(8):
                    out[block, tx, i] += x[k * 8 + i]

    x = np.arange(32, dtype=np.int32)
    rows = [[x.reshape(4, 8)[b + t * is_by_thread :].sum(0) for t in (0, 1)] for b in range(3)]
    assert (run(kernel, x, np.zeros((3, 2, 8), np.int32)) == rows).all()
    function = lowered(kernel)
    (load,) = (op for op in named(function, "load") if op.operands[0] is function.body.params[0])
    is_unchecked = all(isinstance(y, ir.Constant) for y in load.operands[2:])
    assert is_unchecked == (stop == 4 and not is_by_thread)


def test_each_thread_has_its_own_copy_of_a_fragment_that_is_not_shared_out(run):
    @T.prim_func
    def kernel(out: T.Tensor((32, 3), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            own, twice, flag, count = (T.alloc_fragment(1, "int32") for _ in range(4))
            own[0], flag[0], count[0] = tx, 0, 0
            twice[0] = own[0] * 2
            if twice[0] < 10:
                flag[0] = 1
            for _ in T.serial(tx % 3):
                count[0] += 1
            out[tx, 0], out[tx, 1], out[tx, 2] = twice[0], flag[0], count[0]

    expected = [[2 * tx, tx < 5, tx % 3] for tx in range(32)]
    assert run(kernel, np.zeros((32, 3), np.int32)).tolist() == expected
