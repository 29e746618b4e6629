import numpy as np
import pytest

from anytile import ir
from tests.support.building import kernel, load, store


@kernel
def row_sums(x, out, count, row_stride, column_stride):
    row, columns = ir.program_id(0), ir.iota(64)
    values = load(x, row * row_stride + columns * column_stride, columns < count)
    store(out, row, ir.reduce_with("add", values, 0))


@pytest.mark.parametrize(("order", "is_batched"), [("F", True), ("C", False)])
@pytest.mark.parametrize("rows", [200, 1001])
def test_programs_are_batched_where_neighbours_are_adjacent(rows, order, is_batched):
    x = np.array(np.arange(rows * 50).reshape(rows, 50) % 11, np.float32, order=order)
    out = np.full(rows + 1, -1, np.float32)
    variant = row_sums.launch((rows,), (x, out, 50, *(s // 4 for s in x.strides)))
    np.testing.assert_array_equal(out, [*x.sum(1), -1])
    assert (variant.binary.layout.batch > 1) == is_batched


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

        return len(softmax.launch((0,), [np.zeros(1, np.float32)]).binary.code.data)

    assert size(1 << 20) < 1.2 * size(1 << 10)
