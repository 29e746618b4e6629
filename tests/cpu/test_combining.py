"""Reductions down the columns of a tile, in strips of every width, and along its rows."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from anytile import ir, runtime
from tests.support.building import kernel, load, store

DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int64]


@pytest.mark.parametrize("seed", range(36))
def test_columns_agree_with_the_interpreter(seed):
    generator = np.random.default_rng(seed)
    dtype, kind = DTYPES[seed % 6], ["add", "max", "min"][seed // 6 % 3]
    height, width = generator.choice([2, 7, 16]), generator.choice([3, 65, 127, 128, 129, 300])
    shape = int(height), int(width)

    @kernel
    def columns(x, out, live, row_stride, column_stride):
        i, j = ir.coordinates(shape, 0), ir.coordinates(shape, 1)
        tile = load(x, i * row_stride + j * column_stride, j < live)
        store(out, ir.iota(shape[1]), ir.reduce_with(kind, tile, 0))

    x = generator.integers(-9, 10, shape).astype(dtype, order=generator.choice(["C", "F"]))
    if np.dtype(dtype).kind != "i":
        x[1, 1] = np.nan
    for live in (0, shape[1] - 1, shape[1]):
        got, expected = np.ones((2, shape[1]))
        strides = [stride // x.itemsize for stride in x.strides]
        columns.launch((1,), (x, got, live, *strides))
        with runtime.interpreting():
            columns.launch((1,), (x, expected, live, *strides))
        np.testing.assert_array_equal(got, expected)


def test_columns_of_booleans_whose_count_is_odd():
    """With AVX-512, LLVM once never ended on this."""

    @kernel
    def count(flags, out):
        at = ir.coordinates((17, 37), 0) * 37 + ir.coordinates((17, 37), 1)
        store(out, ir.iota(37), ir.reduce_with("add", ir.cast(load(flags, at), ir.I32), 0))

    flags, out = np.random.default_rng(0).random((17, 37)) < 0.5, np.zeros(37, np.int32)
    count.launch((1,), [flags, out])
    np.testing.assert_array_equal(out, flags.sum(0))


@pytest.mark.parametrize("kind", ["min", "max"])
@pytest.mark.parametrize(
    ("dtype", "width"), [(np.float32, 32), (np.float32, 203), (np.float64, 70), (np.float32, 9000)]
)
def test_a_rows_extreme_is_nan_only_if_every_lane_is(kind, dtype, width):
    @kernel
    def extremes(x, out):
        at = ir.coordinates((40, width), 0) * width + ir.coordinates((40, width), 1)
        store(out, ir.iota(40), ir.reduce_with(kind, load(x, at), 1))

    generator = np.random.default_rng(width)
    x = generator.standard_normal((40, width)).astype(dtype)
    x[generator.random(x.shape) < np.linspace(2, 0, 40)[:, None]] = np.nan
    for row, (lane, value) in enumerate(itertools.product([0, 17, -1], [np.inf, -np.inf, 1.5])):
        x[row, lane] = value
    x[-2:] = [[np.inf], [-np.inf]]
    got, expected = np.ones((2, 40))
    extremes.launch((1,), (x, got))
    with runtime.interpreting():
        extremes.launch((1,), (x, expected))
    np.testing.assert_array_equal(got, expected)
    assert np.isnan(got[9:20]).all()
