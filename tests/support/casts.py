"""What each cast must give, and values to try it on. It shares no code with the compiler.

A cast to a float type is a search in the sorted table of that type's values (by bisection on the
bit patterns, which are in order), with exact comparisons. ml_dtypes decodes the patterns.
"""

import math
from functools import cache

import ml_dtypes
import numpy as np

ROUNDINGS = ("nearest", "zero", "down", "up")


def is_float(dtype):
    return np.dtype(dtype).kind not in "biu"


def bits(x):
    return x.view(f"u{x.itemsize}")


def _decode(patterns, dtype):
    return patterns.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)


def _exact_magnitude(x):
    """|x| as a sum of two doubles, the second of which is zero but for long integers."""
    if is_float(x.dtype) or x.itemsize < 8:
        return np.abs(x.astype(np.float64)), np.zeros(x.shape)
    size = np.where(x < 0, -bits(x), bits(x))
    low = size & np.uint64(0x7FF)
    return (size - low).astype(np.float64), low.astype(np.float64)


def _to_float(x, to, rounding):
    high, low = _exact_magnitude(x)
    negative = np.signbit(x.astype(np.float64))
    last = int(bits(np.array(ml_dtypes.finfo(to).max, to)))
    floor = np.zeros(x.shape, np.int64)
    for bit in reversed(range(8 * to.itemsize - 1)):
        trial = np.minimum(floor | 1 << bit, last)
        floor = np.where(high - _decode(trial, to) + low >= 0, trial, floor)
    excess = high - _decode(floor, to) + low
    below_top = np.minimum(floor, last - 1)
    gap = _decode(below_top + 1, to) - _decode(below_top, to)
    past_tie = high - (_decode(floor, to) + gap / 2) + low
    outwards = {
        "nearest": (past_tie > 0) | ((past_tie == 0) & (floor % 2 == 1)),
        "zero": False,
        "down": (excess > 0) & negative,
        "up": (excess > 0) & ~negative,
    }[rounding]
    pattern = floor + (outwards | np.isinf(high))  # the pattern after the last is infinity
    if to.itemsize == 1:
        pattern = np.minimum(pattern, last)
    size = np.where(np.isnan(high), np.nan, _decode(pattern, to))
    return np.where(negative, -size, size).astype(to)


def _clamped(x, to):
    least, most = np.iinfo(to).min, np.iinfo(to).max
    return np.array([0 if v != v else int(max(least, min(v, most))) for v in x.tolist()], to)


def expected(x, to, rounding="nearest", saturate=False):
    """The 1-D array `x` as the NumPy type `to`. Casts to fp8 and from float to integer saturate."""
    to = np.dtype(to)
    with np.errstate(all="ignore"):
        if to.kind == "b":
            return x.astype(np.float64) != 0
        if is_float(to):
            return x.astype(to) if to == np.float64 else _to_float(x, to, rounding)
        if is_float(x.dtype):
            return _clamped(x.astype(np.float64), to)
        return _clamped(x, to) if saturate else x.astype(to)


def _float_boundaries(dtype, rng):
    """Each narrower type's values and the ties between them, with their neighbours."""
    points = [np.array([0.0, math.inf, math.nan]), 2.0 ** np.arange(-152, 130)]
    points += [2.0 ** np.arange(66) + offset for offset in (-1, -0.5, 0.5, 1)]
    narrower = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, "f2", "f4")
    for narrow in map(np.dtype, narrower):
        last = int(bits(np.array(ml_dtypes.finfo(narrow).max, narrow)))
        ends = np.arange(min(last, 130))
        patterns = np.concatenate([ends, last - 1 - ends, rng.integers(0, last, 300)])
        below, above = _decode(patterns, narrow), _decode(patterns + 1, narrow)
        points += [below, above, (below + above) / 2, above + (above - below) / 2]
    middle = np.unique(np.concatenate(points)).astype(dtype)
    around = np.concatenate([middle, np.nextafter(middle, -1), np.nextafter(middle, math.inf)])
    least_nan = (bits(np.array([math.inf], dtype)) + 1).view(dtype)
    greatest_nan = np.array([2 ** (8 * dtype.itemsize - 1) - 1], bits(middle).dtype).view(dtype)
    around = np.concatenate([around, least_nan, greatest_nan])
    return np.concatenate([around, -around])


def _integer_boundaries(dtype):
    """Powers of two, and the ties above them for each float type, with their neighbours."""
    width = 8 * dtype.itemsize
    places = [0, *(fraction + 1 for fraction in (2, 3, 7, 10, 23, 52))]
    ties = {(1 << n) + (k << n >> p) for n in range(width) for p in places for k in (0, 1, 3, -1)}
    near = [sign * tie + step for tie in sorted(ties) for sign in (1, -1) for step in (-1, 0, 1)]
    return np.array([n % (1 << width) for n in near], f"u{dtype.itemsize}").view(dtype)


@cache
def sources(dtype):
    """Every value of a type of 16 bits or fewer; boundary and random values of a wider one."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    random = np.frombuffer(rng.bytes(4096 * dtype.itemsize), dtype)
    if not is_float(dtype):
        shifts = rng.integers(0, 8 * dtype.itemsize, random.size).astype(dtype)
        return np.concatenate([_integer_boundaries(dtype), random, random >> shifts])
    with np.errstate(all="ignore"):
        moderate = (rng.standard_normal(4096) * 2.0 ** rng.integers(-30, 66, 4096)).astype(dtype)
        return np.concatenate([_float_boundaries(dtype, rng), random, moderate])


def differing(actual, wanted):
    """Where the bits differ. Any NaN matches any other."""
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    with np.errstate(all="ignore"):
        return (bits(actual) != bits(wanted)) & ~((actual != actual) & (wanted != wanted))


def assert_same(actual, wanted, *inputs, label=""):
    wrong = np.flatnonzero(differing(actual, wanted))
    shown = [f"{[x[i] for x in inputs]} gave {actual[i]!r}, not {wanted[i]!r}" for i in wrong[:4]]
    assert not wrong.size, f"{label}: {wrong.size} wrong: {'; '.join(shown)}"
