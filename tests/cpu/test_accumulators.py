"""A long accumulator that is only reduced after its loop is reduced in each iteration."""

import numpy as np
import pytest

from anytile import ir, runtime
from anytile.cpu.accumulators import reduce_in_loops
from tests.support.building import function, kernel, load, named, store

TILE = 512


def accumulate(x, out, n, name="add", rows=(), start=0, axis=-1, after=None, **attrs):
    shape = (*rows, TILE)
    columns = ir.coordinates(shape, len(rows))
    firsts = ir.coordinates(shape, 0) * n if rows else 0

    def step(i, totals):
        tile = load(x, firsts + i + columns, i + columns < n)
        return [ir.elementwise(name, totals[0], tile, **attrs)]

    (total,) = ir.for_(0, n, TILE, [ir.constant(start, x.dtype, shape)], step)
    result = ir.reduce_with(after or name, total, axis % len(shape), **attrs)
    store(out, ir.iota(result.count) if result.shape else ir.as_i64(0), result)


@pytest.mark.parametrize(
    ("options", "is_changed"),
    [
        ({}, True),
        ({"rows": (3,)}, True),
        ({"name": "max", "start": -5}, True),
        ({"start": 1}, False),
        ({"after": "max"}, False),
        ({"rows": (3,), "axis": 0}, False),
    ],
    ids=str,
)
def test_only_a_true_reduction_is_moved(options, is_changed):
    def body(x, out, n):
        accumulate(x, out, n, **options)

    before = function(body, x=ir.MEMORY, out=ir.MEMORY, n=ir.I32)
    (loop,) = named(ir.verify(reduce_in_loops(before, 1024)), "for")
    assert (TILE not in loop.result.shape) == is_changed


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.float32, {}),
        (np.float64, {"rows": (3,)}),
        (np.int32, {}),
        (np.float32, {"name": "max", "start": -5}),
        (np.float32, {"name": "min", "start": 2, "rows": (3,), "propagate_nan": True}),
    ],
    ids=str,
)
def test_it_agrees_with_the_interpreter(dtype, options):
    launch = kernel(lambda x, out, n: accumulate(x, out, n, **options)).launch
    generator, bound = np.random.default_rng(0), 1 << 30 if dtype is np.int32 else 99
    for n in (0, 3, TILE, 5 * TILE + 17):
        x = generator.integers(-bound, bound, 3 * n + 1).astype(dtype)
        if n == TILE and dtype is not np.int32:
            x[7] = np.nan
        found, expected = np.ones((2, 3), dtype)
        launch((1,), (x, found, n))
        with runtime.interpreting():
            launch((1,), (x, expected, n))
        np.testing.assert_array_equal(found, expected)


def test_a_long_sum_is_no_less_accurate():
    launch = kernel(lambda x, out, n: accumulate(x, out, n)).launch
    for x in (np.full(1 << 20, 0.1), np.random.default_rng(0).random(1 << 20)):
        x, out = x.astype(np.float32), np.zeros(1, np.float32)
        launch((1,), (x, out, len(x)))
        np.testing.assert_allclose(out[0], x.sum(dtype=np.float64), rtol=2e-7)
