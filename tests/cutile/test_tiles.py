"""Shapes, reductions, scans and products."""

import operator

import ml_dtypes
import numpy as np
import pytest

import anytile.cutile as ct

X = np.random.default_rng(0).integers(-9, 9, (2, 4, 8)).astype(np.int32)
ROW = X[0, 0]
WITH_NAN = np.array([[1, np.nan, 5, 5], [np.nan] * 4], np.float32)


def inserted():
    result = X.copy()
    result[1:, :2, 4:] = X[:1, 2:, :4]
    return result


def compose(a, b, c, d):
    """x -> a * x + b, and then x -> c * x + d."""
    return a * c, b * c + d


def recurrence(factors, terms):
    state, states = 0, []
    for factor, term in zip(factors, terms, strict=True):
        states.append(state := state * factor + term)
    return np.array(states, np.int32)


CASES = {
    "reshape": (lambda x: x.reshape((-1, 16)), X, X.reshape(-1, 16)),
    "transpose": (lambda x: x.transpose(0, -1), X, X.swapaxes(0, 2)),
    "new axes": (
        lambda x: ct.expand_dims(x[None, ..., None, :], -1),
        X,
        X[None, :, :, None, :, None],
    ),
    "broadcast": (lambda x: ct.broadcast_to(x, (3, 8)), ROW, np.tile(ROW, (3, 1))),
    "cat": (lambda x: ct.cat((x, -x), 1), X, np.concatenate([X, -X], 1)),
    "extract": (lambda x: x.extract((1, 0, ct.bid(0) + 1), (1, 4, 2)), X, X[1:, :, 2:4]),
    "extract one": (lambda x: ct.extract(x, (1, 2, 3), ()), X, X[1, 2, 3]),
    "insert": (
        lambda x: x.insert((ct.bid(0) + 1, 0, 1), x.extract((0, 1, 0), (1, 2, 4))),
        X,
        inserted(),
    ),
    "insert one": (lambda x: ct.insert(x, 3, 99), ROW, np.where(np.arange(8) == 3, 99, ROW)),
    "astile": (
        lambda x: ct.astile(((1.5, x), (x + 1, True)), dtype=ct.float16),
        np.int32(3),
        np.array([[1.5, 3], [4, 1]], "f2"),
    ),
    "arange": (
        lambda x: ct.arange(4, dtype=ct.float32, start=x, step=-0.5),
        np.int32(3),
        np.array([3, 2.5, 2, 1.5], "f4"),
    ),
    "sum of all": (ct.sum, X, X.sum(dtype="i4")),
    "sum keeps its type": (lambda x: ct.sum(x), np.full(8, 100, "i1"), np.int8(32)),
    "sum of booleans": (lambda x: ct.sum(x > 0, -1), X, (X > 0).sum(-1, "i4")),
    "sum rounds once": (ct.sum, np.array([[2048, 1], [1, 0]], "f2"), np.float16(2050)),
    "sum upwards": (
        lambda x: ct.sum(x, rounding_mode=ct.RoundingMode.RP),
        np.array([1, 1e-30], "f4"),
        np.float32(1 + 2**-23),
    ),
    "max of two axes": (
        lambda x: ct.max(x, (2, 0), keepdims=True),
        X,
        X.max((0, 2), keepdims=True),
    ),
    "prod": (lambda x: ct.prod(x, 1), X, X.prod(1, "i4")),
    "max ignores NaN": (lambda x: ct.max(x, 1), WITH_NAN, np.array([5, np.nan], "f4")),
    "min with NaN": (lambda x: ct.min(x, 1, propagate_nan=True), WITH_NAN, WITH_NAN[1, :2]),
    "argmax": (lambda x: ct.argmax(x, 1), WITH_NAN, np.array([2, 0], "i4")),
    "argmin of all": (
        lambda x: ct.argmin(x, keepdims=True),
        X,
        X.argmin(keepdims=True).astype("i4"),
    ),
    "cumsum": (lambda x: ct.cumsum(x, 1, reverse=True), X, X[:, ::-1].cumsum(1, "i4")[:, ::-1]),
    "cumprod": (ct.cumprod, X, X.cumprod(0, "i4")),
    "reduce": (
        lambda x: ct.reduce(x, 2, operator.xor, 0, keepdims=True),
        X,
        np.bitwise_xor.reduce(X, 2, keepdims=True),
    ),
    "reduce with a branch": (
        lambda x: ct.reduce(x, 0, lambda a, b: a if a > b else b, -99),
        X,
        X.max(0),
    ),
    "scan in order": (
        lambda x: ct.scan((x % 3, x), 0, compose, (1, 0))[1],
        ROW,
        recurrence(ROW % 3, ROW),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values(check, case):
    check(*CASES[case])


def matrices(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 5, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        (np.float16, np.float16),
        (ml_dtypes.bfloat16, np.float32),
        (ml_dtypes.float8_e4m3fn, np.float32),
        (np.float64, np.float64),
        (np.uint8, np.int32),
    ],
)
def test_mma_broadcasts_a_batch(check, dtype, total):
    a, b, acc = matrices(dtype, (2, 16, 32), (32, 8), (2, 16, 8))
    acc = acc.astype(total)
    check(ct.mma, a, b, acc, a.astype(total) @ b.astype(total) + acc)


def test_float32_products_keep_every_bit(check):
    a = np.eye(16, dtype=np.float32) * (1 + 2**-20)
    check(lambda a: a @ (a > 0).astype(ct.float32), a, a)
    check(
        lambda a: (a.astype(ct.tfloat32) @ a.astype(ct.tfloat32)).astype(ct.float32), a, a.round()
    )


@pytest.mark.parametrize("shapes", [[(8,), (8,)], [(4, 8), (8,)], [(8,), (2, 8, 4)]])
def test_matmul_of_vectors(check, shapes):
    a, b = matrices(np.float16, *shapes)
    check(ct.matmul, a, b, a @ b)


def test_mma_scaled(check):
    def function(a, a_scale, b, b_scale):
        a_scale, b_scale = (ct.bitcast(x + 125, ct.float8_e8m0fnu) for x in (a_scale, b_scale))
        return ct.mma_scaled(a, a_scale, b, b_scale, ct.ones((16, 8), ct.float32))

    a, b = matrices(ml_dtypes.float8_e5m2, (16, 64), (64, 8))
    a_scale, b_scale = matrices(np.uint8, (16, 2), (2, 8))
    left = a.astype("f8") * 2.0 ** a_scale.repeat(32, 1) / 4
    right = b.astype("f8") * 2.0 ** b_scale.repeat(32, 0) / 4
    check(function, a, a_scale, b, b_scale, (left @ right + 1).astype("f4"))
