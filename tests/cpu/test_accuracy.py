"""Long reductions and scans must be about as accurate as a tree, which is what a GPU has."""

import ml_dtypes
import numpy as np
import pytest

from anytile import ir, runtime
from tests.support.building import kernel, load, store


def combine(x, axis, how):
    @kernel
    def apply(given, out):
        tile = load(given, ir.reshape(ir.iota(x.size), x.shape))
        (y,) = how([tile], axis, lambda a, b: [a[0] + b[0]])
        store(out, ir.reshape(ir.iota(y.count), y.shape), y)

    out = np.zeros(x.shape if how is ir.scan else x.sum(axis).shape)
    apply.launch((1,), (x, out))
    return out


@pytest.mark.parametrize(("shape", "axis"), [((1024, 2), 0), ((1 << 16,), 0), ((3, 1000), 1)])
def test_a_narrow_sum_does_not_stall(shape, axis):
    found = combine(np.ones(shape, ml_dtypes.bfloat16), axis, ir.reduce)
    np.testing.assert_allclose(found, shape[axis], rtol=2**-8)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((1 << 19, 2), 0), ((70001, 3), 0)])
def test_a_long_sum_keeps_its_digits(shape, axis):
    found = combine(np.full(shape, 0.1, np.float32), axis, ir.reduce)
    np.testing.assert_allclose(found, shape[axis] * float(np.float32(0.1)), rtol=5e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        ((1024, 2), ml_dtypes.bfloat16, 2**-6),
        ((1 << 14,), ml_dtypes.bfloat16, 2**-6),
        ((1 << 20,), np.float32, 5e-6),
        ((70001, 3), np.float32, 5e-6),
        ((300, 100), np.float32, 5e-6),
    ],
)
def test_a_long_scan_keeps_its_digits(shape, dtype, error):
    x = np.full(shape, 0.1, dtype)
    np.testing.assert_allclose(combine(x, 0, ir.scan), x.astype(float).cumsum(0), rtol=error)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(5000,), (37, 70)])
def test_runs_of_runs_keep_the_order_of_a_combination_with_no_identity(shape, reverse):
    @kernel
    def last_marked(x, out):
        index = ir.reshape(ir.iota(int(np.prod(shape))), shape)
        later = lambda a, b: [ir.select(b[0] > 0, b[0], a[0])]  # noqa: E731
        store(out, index, ir.scan([load(x, index)], 0, later, reverse)[0])

    generator = np.random.default_rng(0)
    marks = generator.integers(1, 99, shape) * (generator.random(shape) < 0.05)
    x, (found, expected) = marks.astype(np.float16), np.zeros((2, *shape))
    last_marked.launch((1,), (x, found))
    with runtime.interpreting():
        last_marked.launch((1,), (x, expected))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("block", [16, 32, 128])
def test_a_store_of_bfloat16_keeps_a_lone_subnormal(block):
    @kernel
    def narrow(x, out):
        i = ir.program_id(0) * block + ir.iota(block)
        store(out, i, load(x, i))

    x = np.random.default_rng(0).integers(1 << 23, 255 << 23, 128 * 130, np.uint32)
    x[: 128 * 129 : 129] = np.linspace(0x8000, 0x7FFFFF, 128).astype(np.uint32)
    x[1::2] |= 1 << 31
    x[-4:] = 0x3F808000, 0x3F818000, 0x7F7FFFFF, 0xFF800000
    out = np.empty(len(x), ml_dtypes.bfloat16)
    narrow.launch((len(x) // block,), (x.view(np.float32), out))
    np.testing.assert_array_equal(out.view("u2"), x.view("f").astype(out.dtype).view("u2"))
