import numpy as np
import pytest

from anytile import ir, runtime
from anytile.cpu import rows
from tests.support.building import kernel, load, store


@kernel
def row_sums(x, out, count, row_stride, column_stride):
    row, columns = ir.program_id(0), ir.iota(64)
    values = load(x, row * row_stride + columns * column_stride, columns < count)
    store(out, row, ir.reduce_with("add", values, 0))


@pytest.mark.parametrize(("order", "is_batched"), [("F", True), ("C", False)])
@pytest.mark.parametrize("count", [200, 1001])
def test_programs_are_batched_where_neighbours_are_adjacent(count, order, is_batched):
    x = np.array(np.arange(count * 50).reshape(count, 50) % 11, np.float32, order=order)
    out = np.full(count + 1, -1, np.float32)
    variant = row_sums.launch((count,), (x, out, 50, *(s // 4 for s in x.strides)))
    np.testing.assert_array_equal(out, [*x.sum(1), -1])
    assert (variant.artifact.binary.layout.batch > 1) == is_batched


@pytest.mark.parametrize(("columns", "batch"), [(48, 16), (2, 1)])
def test_a_batch_ends_where_a_remainder_may_start_again(columns, batch):
    @kernel
    def column_sums(x, out, n):
        program = ir.program_id(0)
        first = ir.quotient(program, n) * n * 64 + ir.remainder(program, n)
        store(out, program, ir.reduce_with("add", load(x, first + ir.iota(64) * n), 0))

    x = (np.arange(480 * 64, dtype=np.float32) % 11).reshape(-1, 64, columns)
    out = np.zeros(480, np.float32)
    variant = column_sums.launch((480,), (x, out, columns))
    np.testing.assert_array_equal(out, x.sum(1).ravel())
    assert variant.artifact.binary.layout.batch == batch


@pytest.mark.parametrize("skipped", [0, 1, 16])
def test_a_large_output_is_right_at_any_alignment(skipped):
    @kernel
    def count(out, n):
        i = ir.program_id(0) * 1024 + ir.iota(1024)
        store(out, i, i, i < n)

    n = (1 << 23) + 5
    out = np.zeros(n + 64, np.int32)
    start = -out.ctypes.data % 64 // 4 + skipped
    count.launch((n // 1024 + 1,), (out[start:], n))
    np.testing.assert_array_equal(out[start : start + n], np.arange(n))
    assert not out[start + n :].any()


def test_code_size_does_not_grow_with_the_tile():
    def size(lanes):
        @kernel
        def softmax(x):
            e = ir.elementwise("exp", load(x, ir.iota(lanes)))
            store(x, ir.iota(lanes), e / ir.reduce_with("add", e, 0))

        return len(softmax.launch((0,), [np.zeros(1, np.float32)]).artifact.binary.code.data)

    assert size(1 << 20) < 1.2 * size(1 << 10)


@pytest.mark.parametrize("seed", range(12))
def test_a_loop_along_several_rows_is_run_row_by_row(seed, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    generator = np.random.default_rng(seed)
    height, width = int(generator.choice([2, 3, 8])), int(generator.choice([64, 100, 256]))

    @kernel
    def statistics(x, out, count, columns):
        i, j = ir.iota(height) + ir.program_id(0) * height, ir.coordinates((height, width), 1)
        row = ir.broadcast_in_dim(i, j.shape, [0])

        def step(start, carried):
            total, peak, trips = carried
            live = (row < count) & (j + start < columns)
            y = load(x, row * columns + j + start, live)
            peak = ir.maximum(peak, ir.reduce_with("max", y, 1), propagate_nan=bool(seed % 2))
            term = y - ir.broadcast_in_dim(peak, y.shape, [0]) + ir.cast(row + j, ir.F32)
            return [total + ir.select(live, term, 1.0), peak, trips + 1]

        initial = [ir.cast(row, ir.F32), ir.constant(-9, ir.F32, (height,)), ir.constant(0, ir.I32)]
        total, peak, trips = ir.for_(0, columns, width, initial, step)
        store(out, i, ir.reduce_with("add", total, 1) + peak + ir.cast(trips, ir.F32), i < count)

    separated, separator = [], rows._Separator
    monkeypatch.setattr(rows, "_Separator", lambda *xs: separated.append(1) or separator(*xs))
    x = generator.integers(-8, 9, (7, generator.choice([0, 5, 512, 777]))).astype(np.float32)
    x[3, 2:3] = np.nan
    found, expected = np.zeros((2, 7), np.float32)
    statistics.launch((-(-7 // height),), (x, found, *x.shape))
    with runtime.interpreting():
        statistics.launch((-(-7 // height),), (x, expected, *x.shape))
    np.testing.assert_array_equal(found, expected)
    assert separated
