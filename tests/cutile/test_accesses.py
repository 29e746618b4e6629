from typing import Annotated

import numpy as np
import pytest

import anytile.cutile as ct
from anytile import ir, passes, runtime


def test_load_and_store_in_another_axis_order(run):
    def kernel(x, out):
        i, j = ct.bid(0), ct.bid(1)
        tile = ct.load(x, (j, 0, i), (4, 2, 2), order=(2, 0, 1))
        ct.store(out, (i, 0, j), tile.permute((2, 1, 0)), order="F")

    x, out = np.arange(30.0).reshape(2, 3, 5), np.zeros((5, 2, 3))
    run(kernel, x, out, grid=(2, 2))
    np.testing.assert_array_equal(out, x.transpose(2, 0, 1))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_gather_checks_each_axis(run, dtype):
    def kernel(x, rows, out):
        columns = ct.arange(8, dtype=ct.int32, start=-1)
        index = ct.load(rows, 0, 4)[:, None], columns
        ct.store(out, (0, 0), ct.gather(x, index, mask=columns != 2, padding_value=-columns))

    x, out = np.arange(100, 130, dtype=np.int32).reshape(5, 6), np.zeros((4, 8), np.int32)
    run(kernel, x[:3, :4], np.array([2, -1, 3, 0]).astype(dtype), out)
    expected = np.tile(-np.arange(-1, 7), (4, 1))
    expected[np.ix_([0, 3], [1, 2, 4])] = x[np.ix_([2, 0], [0, 1, 3])]
    np.testing.assert_array_equal(out, expected)


def test_a_gather_of_adjacent_elements_becomes_a_view():
    @ct.kernel
    def double(x):
        at = ct.bid(0), ct.arange(64, dtype=ct.int32)
        ct.scatter(x, at, ct.gather(x, at) * 2)

    x = np.ones((3, 50), np.float32)
    with runtime.interpreting():
        function = double._start(None, (3,), (x,)).function
    prepared = passes.prepare(function)[0]
    accesses = [op for op in prepared.body.walk() if op.name in ("load", "store")]
    assert len(accesses) == 2
    assert not any(ir.Access.split(op.operands)[0].gathered_axes for op in accesses)


def test_a_load_sees_an_earlier_store_of_its_block(run):
    def kernel(x):
        backwards = ct.arange(256, dtype=ct.int32, start=255, step=-1)
        for _ in range(3):
            ct.store(x, 0, ct.gather(x, backwards) + 1)

    x = np.arange(256, dtype=np.int32)
    run(kernel, x)
    np.testing.assert_array_equal(x, np.arange(256)[::-1] + 3)


def test_atomics_give_the_old_elements(run):
    def kernel(x, old):
        at = ct.arange(4, dtype=ct.int32) * 2 - 2
        ct.store(old, (0, 0), ct.atomic_cas(x, at, 12, 99)[None])
        ct.store(old, (1, 0), ct.atomic_xchg(x, at + 3, at)[None])
        ct.scatter(old, (2, 0), ct.atomic_add(x, 0, 5, memory_order=ct.MemoryOrder.RELAXED))

    x, old = np.arange(10, 18, dtype=np.int64), np.zeros((3, 4), np.int64)
    run(kernel, x, old)
    assert x.tolist() == [15, -2, 99, 0, 14, 2, 16, 4]
    assert old.tolist() == [[12, 10, 12, 14], [11, 13, 15, 17], [10, 0, 0, 0]]


def test_a_lock_guards_a_plain_update(run):
    def kernel(lock, count):
        while ct.atomic_cas(lock, (), 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
            pass
        ct.store(count, 0, ct.load(count, 0, 4) + 1)
        ct.atomic_xchg(lock, (), 0, memory_order=ct.MemoryOrder.RELEASE)

    count = np.zeros(4, np.int32)
    run(kernel, np.zeros((), np.int32), count, grid=(20,))
    assert count.tolist() == [20] * 4


def test_each_block_waits_for_the_one_before(run):
    def kernel(flags, values):
        i, scope = ct.bid(0), ct.MemoryScope.DEVICE
        while ct.load(flags, i, (), memory_order=ct.MemoryOrder.ACQUIRE, memory_scope=scope) == 0:
            pass
        ct.store(values, i + 1, ct.load(values, i, ()) + i)
        ct.store(flags, i + 1, 1, memory_order=ct.MemoryOrder.RELEASE, memory_scope=scope)

    flags, values = np.array([1] + [0] * 8, np.int32), np.zeros(9, np.int32)
    run(kernel, flags, values, grid=(8,))
    assert values.tolist() == [0, *np.cumsum(range(8))]


def test_rows_by_advanced_indexing(run):
    def kernel(x, out, start):
        rows = ct.astile((3, -1, 0, 9), dtype=ct.int32)
        tile = ct.load_advanced_indexing(x, (rows, ct.Slice(start, 4)), padding_mode="NEG_INF")
        ct.store_advanced_indexing(out, (ct.Slice(0, 4), 3 - ct.arange(4, dtype=ct.int32)), tile)

    x, out = np.arange(20, dtype=np.float32).reshape(4, 5), np.zeros((4, 4), np.float32)
    run(kernel, x, out, 2)
    expected = np.full((4, 4), -np.inf)
    expected[[0, 2], :3] = x[[3, 0], 2:]
    np.testing.assert_array_equal(out, expected[:, ::-1])


def test_raw_memory_of_a_slice(run):
    def kernel(x):
        raw, at = x.slice(0, 1, 3).get_raw_memory(), ct.arange(4, dtype=ct.uint8)
        raw.store_offset(at + 4, raw.load_offset(at, mask=at > 0, padding_value=-1))
        raw.atomic_max_offset(at, 6, mask=at != 0)

    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    run(kernel, x)
    assert x.tolist() == [[0, 1, 2, 3], [4, 6, 6, 7], [-1, 5, 6, 7]]


def test_an_array_over_a_foreign_pointer(run):
    def kernel(x):
        ct.static_assert(x.foreign_pointer.dtype == ct.foreign_pointer_dtype(x.dtype))
        diagonal = ct.Array.from_foreign(x.foreign_pointer, (3,), (x.strides[0] + 1,))
        ct.store(diagonal, 0, ct.ones(4, x.dtype))

    x = np.zeros((4, 4))
    run(kernel, x)
    np.testing.assert_array_equal(x, np.diag([1, 1, 1, 0]))


def test_a_list_of_arrays_is_indexed_at_run_time(run):
    def kernel(arrays: Annotated[list, ct.ListAnnotation(element=ct.IndexedWithInt64)]):
        for i in range(len(arrays)):
            ct.static_assert(arrays[i].shape[0].dtype == ct.int64)
            ct.store(arrays[i], 0, ct.full(8, arrays[i].shape[0] * (i + 1), ct.int32))

    arrays = [np.zeros(1, np.int32), np.zeros(6, np.int32)[::2], np.zeros(5, np.int32)]
    run(kernel, arrays)
    assert [x.tolist() for x in arrays] == [[1], [6] * 3, [15] * 5]
