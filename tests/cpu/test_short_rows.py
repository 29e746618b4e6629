"""Programs of one short row: the ends of their stores, and the prefetching of indexed rows."""

import warnings

import numpy as np
import pytest

from anytile import ir
from anytile.cpu import program
from anytile.errors import AnytileError
from tests.support.building import kernel, load, store


def copy_rows(width):
    @kernel
    def copy(table, index, out, n):
        row, columns = ir.program_id(0), ir.iota(width)
        values = load(table, load(index, row) * n + columns, columns < n)
        store(out, row * (n + 1) + columns, values, columns < n)

    return copy


@pytest.mark.parametrize(("dtype", "width"), [(np.int8, 128), (np.float32, 4), (np.float64, 64)])
def test_a_tail_of_any_length_is_stored_and_nothing_past_it(dtype, width):
    copy, index = copy_rows(width), np.int32([2, 0, 1])
    for n in range(width + 1):
        table = np.arange(1, 3 * n + 1).astype(dtype).reshape(3, n)
        out = np.full((3, n + 1), -1, dtype)
        copy.launch((3,), (table, index, out, n))
        np.testing.assert_array_equal(out, np.c_[table[index], [-1] * 3])


def test_a_tail_that_leaves_the_array_is_reported():
    memory = np.zeros(64, np.float32)
    with pytest.raises(AnytileError, match="outside"):
        out = np.frombuffer(memory.data[:16], np.float32)
        copy_rows(32).launch((1,), (np.ones(32, np.float32), np.int32([0]), out, 17))
    assert not memory[16:].any()


def test_looking_ahead_past_the_indices_or_at_wild_ones_is_harmless(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    calls, prefetch = [], program.prefetch_ahead
    monkeypatch.setattr(program, "prefetch_ahead", lambda *x: calls.append(prefetch(*x)))
    table, out = np.arange(40 * 19.0).reshape(40, 19), np.zeros((40, 20))
    index = np.r_[np.random.default_rng(0).permutation(40), [-(2**31), 2**31 - 1]].astype(np.int32)
    with warnings.catch_warnings(action="error"):
        copy_rows(32).launch((40,), (table, index, out, 19))
    np.testing.assert_array_equal(out[:, :19], table[index[:40]])
    assert calls


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_runs_of_four_are_gathered_and_scattered_in_order(dtype):
    @kernel
    def move(x, index, gathered, scattered):
        lanes = ir.iota(64)
        at = load(index, lanes)
        store(gathered, lanes, load(x, at, ir.not_equal(lanes, 50)))
        store(scattered, at, load(x, lanes), ir.not_equal(lanes, 50))

    index = np.int32(np.random.default_rng(0).integers(0, 60, (16, 1)) + np.arange(4)).ravel()
    index[21] = 0
    x, is_live = np.arange(1, 65).astype(dtype), np.arange(64) != 50
    gathered, scattered, expected = np.zeros((3, 64), dtype)
    move.launch((1,), (x, index, gathered, scattered))
    expected[index[is_live]] = x[is_live]
    np.testing.assert_array_equal([gathered, scattered], [x[index] * is_live, expected])
