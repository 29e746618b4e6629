"""Pins the oracle itself, to values that were worked out apart from it."""

import numpy as np
import pytest

from anytile import ir, runtime
from anytile.interpreter.arithmetic import evaluate
from tests.support.building import kernel, load, store

NAN, LEAST = np.nan, ir.I32.lowest


@pytest.mark.parametrize(
    ("name", "dtype", "attrs", "operands", "expected"),
    [
        ("idiv", ir.I32, {}, ([-7, 7, 5, LEAST], [2, -2, 0, -1]), [-3, -3, 0, LEAST]),
        ("idiv", ir.I32, {"rounding": "down"}, ([-7, 7, 6], [2, -2, -2]), [-4, -4, -3]),
        ("rem", ir.I32, {}, ([-7, 7, 5, LEAST], [2, -2, 0, -1]), [-1, 1, 5, 0]),
        ("rem", ir.F32, {"rounding": "down"}, ([-7.5, 7.5], [2, -2]), [0.5, -0.5]),
        ("shl", ir.I8, {}, ([1, 1, 1], [7, 8, -1]), [-128, 0, 0]),
        ("shr", ir.I8, {}, ([-128, -128, 64], [1, 100, 8]), [-64, -1, 0]),
        ("mulhi", ir.U32, {}, ([1 << 31, 3], [6, 5]), [3, 0]),
        ("max", ir.F32, {}, ([NAN, 1, NAN], [2, NAN, NAN]), [2, 1, NAN]),
        ("max", ir.F32, {"propagate_nan": True}, ([NAN, 1, 1], [2, NAN, 3]), [NAN, NAN, 3]),
        ("add", ir.BF16, {}, ([256, 256], [1, 3]), [256, 260]),
        ("fma", ir.F32, {}, ([4097], [4097], [-(4097**2 - 1)]), [1]),
        ("fma", ir.BF16, {}, ([7, 7], [37, 37], [-1e-9, 1e-9]), [258, 260]),  # 259 is a tie
        ("cast", ir.F32, {"to": ir.I8}, ([-1.9, 300, -np.inf, NAN],), [-1, 127, -128, 0]),
        ("cast", ir.I32, {"to": ir.U8}, ([-1, 300],), [255, 44]),
        ("cast", ir.I32, {"to": ir.U8, "saturate": True}, ([-1, 300],), [0, 255]),
        ("cast", ir.F32, {"to": ir.F8E4M3}, ([17, 19, 1e3, -np.inf],), [16, 20, 448, -448]),
        ("cast", ir.F32, {"to": ir.F16, "rounding": "zero"}, ([2051, 1e5],), [2050, 65504]),
    ],
)
def test_elementwise(name, dtype, attrs, operands, expected):
    arrays = [np.array(x, dtype.numpy) for x in operands]
    found = evaluate(name, dtype, arrays, {**ir.ELEMENTWISE[name].attrs, **attrs})
    np.testing.assert_array_equal(found.astype(float), expected)


X = np.arange(24, dtype=np.float32).reshape(4, 6) % 7


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ir.reduce_with("add", x, 0), X.sum(0)),
        (lambda x: ir.arg_extreme("max", x, 1)[1], X.argmax(1)),
        (lambda x: ir.scan_with("add", x, 1, reverse=True), X[:, ::-1].cumsum(1)[:, ::-1]),
        (lambda x: ir.permute(x, (1, 0)), X.T),
        (lambda x: ir.slice_along(x, 1, 3, 4), np.pad(X[:, 3:], [(0, 0), (0, 1)])),
        (lambda x: ir.concatenate(x, -x, 0), np.concatenate([X, -X])),
        (lambda x: ir.dot(x, ir.permute(x, (1, 0)), ir.constant(1, ir.F32, (4, 4))), X @ X.T + 1),
    ],
)
def test_tile_operations(build, expected):
    @kernel
    def apply(x, out):
        y = build(load(x, ir.reshape(ir.iota(24), (4, 6))))
        store(out, ir.reshape(ir.iota(y.count), y.shape), y)

    out = np.zeros(expected.shape, np.float32)
    with runtime.interpreting():
        apply.launch((1,), (X, out))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "bounds",
    [(0, 10, 3), (10, 0, -3), (5, 5, 2), (3, 9, 0), (ir.I32.highest - 5, ir.I32.highest, 4)],
)
def test_a_loop_follows_pythons_range(every_target, bounds):
    @kernel
    def count(out, start, stop, step):
        (trips,) = ir.for_(start, stop, step, [ir.constant(0, ir.I32)], lambda i, xs: [xs[0] + 1])
        store(out, ir.as_i64(0), trips)

    out = np.zeros(1, np.int32)
    count.launch((1,), (out, *bounds))
    assert out[0] == (len(range(*bounds)) if bounds[2] else 0)
