"""The functions on whole tiles, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

X = np.random.default_rng(0).integers(-9, 10, (5, 6)).astype(np.float32)
Y = np.random.default_rng(1).integers(0, 6, (5, 6)).astype(np.int32)
AFFINE = "lambda a, b, c, d: (a * c, b * c + d)"


def inserted():
    result = X.copy()
    result[1:5:2, 2:5] = Y[:2, :3]
    return result


def recurrence():
    result = Y.copy()
    for column in range(1, 6):
        result[:, column] += result[:, column - 1] * Y[:, column]
    return result


CASES = {
    "x.T": X.T,
    "x[1:4, ::-2]": X[1:4, ::-2],
    "x[-1, None]": X[-1, None],
    "x[0][:, None, :]": X[0][:, None],
    "x[0][None, :, :]": X[0][None],
    "x[0, 0][:, None]": X[0, :1],
    "x[..., y[0, 0]]": X[..., Y[0, 0]],
    "x.reshape(3, -1, 2).permute(2, 0, 1)": X.reshape(3, 5, 2).transpose(2, 0, 1),
    "tl.expand_dims(x, (0, -1))": X[None, :, :, None],
    "tl.flip(x, 0)": X[::-1],
    "tl.cat(x, x[:2] + 1)": np.concatenate([X, X[:2] + 1]),
    "tl.interleave(x, y)": np.stack([X, Y], -1).reshape(5, 12),
    "tl.join(x, y).split()[1]": Y,
    "tl.gather(x, y, 1)": np.take_along_axis(X, Y, 1),
    "tl.sort(x)": np.sort(X),
    "tl.sort(y, 0, descending=True)": -np.sort(-Y, 0),
    "tl.topk(x, 2)": -np.sort(-X)[:, :2],
    "tl.bitonic_merge(tl.abs(tl.arange(0, 8) - 3))": np.sort(abs(np.arange(8) - 3)),
    "tl.bitonic_merge(-tl.abs(tl.arange(0, 6) - 3))": np.sort(-abs(np.arange(6) - 3)),
    "tl.histogram(y.ravel() - 1, 4, x.ravel() > 0)": [
        ((n + 1 == Y) & (X > 0)).sum() for n in range(4)
    ],
    "tl.sum(x, keep_dims=True)": X.sum(keepdims=True),
    "tl.min(x, -1, return_indices=True)[1]": X.argmin(-1),
    "tl.xor_sum(y, 0)": np.bitwise_xor.reduce(Y),
    "tl.cumprod(y, 1, reverse=True)": Y[:, ::-1].cumprod(1)[:, ::-1],
    "tl.reduce(x, None, lambda a, b: a if a > b else b)": X.max(),
    "tl.reduce(y, 0, lambda a, b: a + b + tl.zeros((1,), tl.int32))": Y.sum(0),
    f"tl.associative_scan((y, y), 1, {AFFINE})[1]": recurrence(),
    "tl.softmax(x, 1)": np.exp(X) / np.exp(X).sum(1, keepdims=True),
    "tl.dot(x, x.T, tl.full((5, 5), 2, tl.float32))": X @ X.T + 2,
    "tl.map_elementwise(lambda a, b: a if b > 2 else -a, x, y)": np.where(Y > 2, X, -X),
    "tl.map_elementwise(lambda a: tl.sum(tl.arange(0, 4) * a), y)": 6 * Y,
    "tl.map_elementwise(lambda a, b: (b, a), x, pack=2)": X.reshape(-1, 2)[:, ::-1].reshape(5, 6),
    "extension.extract_slice(x, (1, y[0, 0] % 2), (2, 3), (2, 1))": X[1:5:2, Y[0, 0] % 2 :][:, :3],
    "tl.insert_slice(x, y[:2, :3], (1, 2), (2, 3), (2, 1))": inserted(),
    "tl.get_element(x, (4, 1))": X[4, 1],
    "not y": Y == 0,
}


@pytest.mark.parametrize("expression", CASES)
def test_function(evaluate, expression):
    got, expected = evaluate(expression, X, Y), np.asarray(CASES[expression])
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 37, 256])
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.bool_])
def test_sort_of_any_size_puts_nan_last(evaluate, size, dtype):
    x = np.random.default_rng(size).integers(-99, 99, size).astype(dtype)
    if x.dtype.kind == "f":
        x[::5], x[1::7] = -np.nan, -np.inf
    np.testing.assert_array_equal(evaluate("tl.sort(x)", x), np.sort(x))


def test_philox_gives_the_published_answer(evaluate):
    counters = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)
    words = "tl.philox(0x299F31D0A4093822, x[0], x[1], x[2], x[3])"
    got = [evaluate(f"{words}[{i}]", counters) for i in range(4)]
    assert got == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_random_floats_have_their_distributions(evaluate):
    uniform, normal = (evaluate(f"tl.{f}(7, tl.arange(0, 16384))") for f in ("rand", "randn"))
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1
    np.testing.assert_allclose(
        [uniform.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.03
    )


def test_a_scaled_product_decodes_its_formats(evaluate):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (4, 32), np.uint8), rng.integers(0, 64, (64, 3), np.uint8)
    scales = rng.integers(124, 130, (4, 2), np.uint8)
    nibbles = np.stack([a & 15, a >> 4], -1).reshape(4, 64).view(ml_dtypes.float4_e2m1fn)
    left = nibbles.astype(float) * np.repeat(2.0 ** (scales - 127.0), 32, 1)
    got = evaluate("tl.dot_scaled(x, z, 'e2m1', y, None, 'e4m3')", a, b, scales)
    np.testing.assert_allclose(got, left @ b.view(ml_dtypes.float8_e4m3fn).astype(float), 1e-6)


def test_the_helpers_that_sorting_libraries_import_work_on_sizes(evaluate):
    helpers = "tl.standard._log2(x.numel) + 10 * tl.standard._is_power_of_two(x.numel)"
    assert [evaluate(helpers, np.zeros(n)) for n in (1, 8, 12)] == [10, 13, 3]
