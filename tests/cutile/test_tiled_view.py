import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct

GUARD = -77


def window(x, origin, shape, padding):
    """The tile of `x` at `origin`, by the definition."""
    tile = np.full(shape, padding, x.dtype)
    for at in np.ndindex(*shape):
        source = tuple(np.add(origin, at))
        if all(0 <= i < n for i, n in zip(source, x.shape, strict=True)):
            tile[at] = x[source]
    return tile


@ct.kernel
def every_tile(x, out, counts, SHAPE: ct.Constant, STEPS: ct.Constant):
    view = x.tiled_view(SHAPE, padding_mode=ct.PaddingMode.ZERO, traversal_steps=STEPS)
    ct.static_assert((view.dtype, view.tile_shape) == (x.dtype, SHAPE))
    ct.static_assert(view.traversal_steps == (STEPS or SHAPE))
    i, j = ct.bid(0), ct.bid(1)
    ct.store(out, (i, j, 0, 0), view.load((i - 1, j - 1), latency=10, allow_tma=True)[None, None])
    ct.scatter(counts, 0, view.num_tiles(0))
    ct.scatter(counts, 1, view.num_tiles(-1))


@pytest.mark.parametrize(
    ("shape", "steps", "layout"),
    [
        ((4, 8), None, lambda x: x),
        ((4, 8), (3, 5), lambda x: x.T),
        ((2, 4), (5, 7), lambda x: x[::-1, ::2]),
        ((3, 5), (1, 6), lambda x: x[2:6]),
        ((4, 8), None, lambda x: x[:0]),
    ],
    ids=["adjacent", "overlapping", "gapped", "odd", "empty"],
)
def test_each_tile_and_a_ring_of_tiles_outside(run, shape, steps, layout):
    x = layout(np.arange(1, 10 * 19 + 1, dtype=np.int32).reshape(10, 19))
    counts = [math.ceil(n / step) for n, step in zip(x.shape, steps or shape, strict=True)]
    grid = tuple(count + 2 for count in counts)
    out, counted = np.full((*grid, *shape), GUARD, np.int32), np.zeros(2, np.int32)
    run(every_tile, x, out, counted, shape, steps, grid=grid)
    assert counted.tolist() == counts
    for index in np.ndindex(*grid):
        origin = (np.array(index) - 1) * (steps or shape)
        np.testing.assert_array_equal(out[index], window(x, origin, shape, 0))


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_padding_modes(run, dtype):
    paddings = {"ZERO": 0.0, "NEG_ZERO": -0.0, "NAN": np.nan, "POS_INF": np.inf, "NEG_INF": -np.inf}

    def kernel(x, out):
        for row, name in ct.static_iter(enumerate(paddings)):
            view = x.tiled_view(4, padding_mode=ct.PaddingMode[name])
            ct.store(out, (row, 0), view.load(1)[None])

    out = np.ones((5, 4), dtype)
    run(kernel, np.arange(6).astype(dtype), out)
    assert str(out.astype(float).tolist()) == str([[4.0, 5.0, p, p] for p in paddings.values()])


def test_gapped_stores_broadcast_widen_and_clip(run):
    def kernel(x):
        view = x.tiled_view((2, 4), traversal_steps=(3, 5))
        column = ct.arange(2, dtype=ct.int8, start=1)[:, None]
        view.store((ct.bid(0), ct.bid(1)), column, latency=1, allow_tma=False)

    whole = np.full((6, 10), GUARD, np.int64)
    run(kernel, whole[1:5, 1:8], grid=(2, 2))
    expected = np.full_like(whole, GUARD)
    expected[np.ix_([1, 2, 4], [1, 2, 3, 4, 6, 7])] = [[1], [2], [1]]
    np.testing.assert_array_equal(whole, expected)


def test_tiles_of_no_axes(run):
    def kernel(x, total):
        view = x.tiled_view((), padding_mode=ct.PaddingMode.ZERO)
        ct.static_assert(view.tile_shape == () and view.traversal_steps == (1, 1))
        index = (ct.bid(0), ct.bid(1))
        element = view.load(index)
        ct.static_assert(element.shape == ())
        view.store(index, element * view.num_tiles(1))
        total.tiled_view(()).atomic_store_add((), element)

    whole, total = np.arange(12, dtype=np.int32).reshape(3, 4), np.zeros((), np.int32)
    run(kernel, whole[:2, :3], total, grid=(3, 4))
    assert whole.tolist() == [[0, 3, 6, 3], [12, 15, 18, 7], [8, 9, 10, 11]]
    assert total == 18


@ct.kernel
def touch(x, out, index):
    view = x.tiled_view(4, padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, 0, view.load(index))
    view.store(index, 1)
    view.atomic_store_add(index, 1)


@pytest.mark.parametrize("index", [-1, 2, 2**30, -(2**31), 2**32, 2**62, -(2**63), 2**63 - 1])
def test_a_tile_wholly_outside_touches_nothing(run, index):
    whole, out = np.full(24, GUARD, np.int32), np.ones(4, np.int32)
    run(touch, whole[8:16], out, index)
    assert out.tolist() == [0] * 4
    assert whole.tolist() == [GUARD] * 24


ATOMICS = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(ATOMICS, [np.int32]),
        ("max", np.uint64),
        ("min", np.float32),
        ("add", np.float16),
        ("add", np.float64),
    ],
)
def test_atomic_stores_to_overlapping_tiles(run, name, dtype):
    def kernel(x, updates):
        view = x.tiled_view(8, traversal_steps=3)
        update = ct.load(updates, (ct.bid(0), 0), (1, 8)).reshape((8,))
        getattr(view, f"atomic_store_{name}")(ct.bid(0) % 4, update)

    rng = np.random.default_rng(0)
    whole, updates = (rng.integers(-50, 50, shape).astype(dtype) for shape in (20, (12, 8)))
    expected = whole.copy()
    for block, update in enumerate(updates):
        part = expected[:11][block % 4 * 3 :][:8]
        ATOMICS[name](part, update[: len(part)], out=part)
    run(kernel, whole[:11], updates, grid=(12,))
    np.testing.assert_array_equal(whole, expected)


def test_views_pass_through_branches_and_loops(run):
    def kernel(x, y):
        view = x.tiled_view(2)
        for i in range(3):
            view.store(i, i + 1)
            view = y.slice(0, 1, 7).tiled_view(2) if i == 0 else x.tiled_view(2)

    x, y = np.zeros(6, np.int32), np.zeros(8, np.int32)
    run(kernel, x, y)
    assert (x.tolist(), y.tolist()) == ([1, 1, 0, 0, 3, 3], [0, 0, 0, 2, 2, 0, 0, 0])
