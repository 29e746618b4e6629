"""Rows that an index picks are used where they lie, and so is a view that a guard picks."""

import warnings

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import runtime, triton
from anytile.errors import OutOfBoundsError, OutOfBoundsWarning


def agree(launch, *arrays):
    results = []
    for mode in ("", "1"):
        results.append([x.copy() for x in arrays])
        with runtime.interpreting(mode), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OutOfBoundsWarning)
            launch(*results[-1])
        results[-1].append(bool(caught))
    for pair in zip(*results, strict=True):
        np.testing.assert_array_equal(*pair)


@triton.jit
def move(source, target, sources, targets, n, step, IS_TRANSPOSED: tl.constexpr):
    i, j = tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    first, second = tl.load(sources + i), tl.load(targets + i)
    x = tl.load(source + first * 64 + j * step, (first != -1) & (j < n), 7)
    if IS_TRANSPOSED:
        x += tl.sum(tl.trans(x) * tl.arange(0, 64)[:, None], 0)[:, None]
    tl.store(target + second * 64 + j, x, (second != -1) & (j < n))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("n", "step"), [(64, 1), (50, 1), (64, 2), (0, 1)])
def test_dead_partial_strided_and_stray_rows(n, step, is_transposed):
    source = np.arange(640, dtype=np.int32)
    sources, targets = np.array([3, -1, 9, 0, 10, 3, -2, 1]), np.array([0, 1, 2, -1, 4, 9, 6, 7])
    agree(lambda *x: move[(1,)](*x, n, step, is_transposed), source, -source, sources, targets)


def test_a_tall_tile_prefetches_no_further_than_its_last_row():
    @triton.jit
    def gather(source, target, rows):
        i, j = tl.arange(0, 128)[:, None], tl.arange(0, 64)
        tl.store(target + i * 64 + j, tl.load(source + tl.load(rows + i) * 64 + j))

    source, rows = np.arange(8192, dtype=np.int16), np.random.default_rng(0).permutation(128)
    agree(gather[(1,)], source, -source, rows)


def test_rows_that_are_permuted_in_place_are_all_read_first():
    def launch(x, order, rows):
        move[(1,)](x, x, order, rows, 64, 1, False)

    agree(launch, np.arange(512, dtype=np.int32), np.roll(np.arange(8), 1), np.arange(8))


def test_a_row_that_ends_outside_its_array_is_written_as_far_as_that():
    source, memory, rows = np.ones(512, np.int32), np.zeros(512, np.int32), np.arange(8)
    target = np.frombuffer(memory.data[:500], np.int32)
    with pytest.raises(OutOfBoundsError):
        move[(1,)](source, target, rows, rows, 64, 1, False)
    assert not memory[500:].any()


@triton.jit
def rotate(x, out, n, shift):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    first = tl.load(x + (i + shift) % n)
    tl.store(out + i, 0.0)
    tl.store(out + i, first + tl.load(x + (i + 1) % n))


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize(("n", "shift"), [(32, 0), (96, 0), (96, 70), (20, 3)])
def test_a_view_and_its_fallback_give_the_same(n, shift, is_in_place):
    def launch(x, out):
        rotate[(1 if is_in_place else 3,)](x, x if is_in_place else out, n, shift)

    agree(launch, np.arange(96, dtype=np.float32), np.zeros(96, np.float32))
