"""`a * b + c` with one rounding, which NumPy lacks.

The method is Boldo and Melquiond's: a sum that is rounded to odd can safely be rounded again.
"""

import math
from fractions import Fraction

import numpy as np

from anytile.interpreter.casts import Array


def fma(a: Array, b: Array, c: Array) -> Array:
    """Of f32 or f64."""
    if a.dtype == np.float32:
        return sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    a, b, c = np.broadcast_arrays(a, b, c)
    product, product_error = _exact_product(a, b)
    total, total_error = _exact_sum(product, c)
    fused = total + sum_to_odd(total_error, product_error)
    is_inexact = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(is_inexact, np.where(np.isfinite(c), fused, c), product + c)
    # The error terms of these would overflow or underflow.
    a_size, b_size, c_size = (abs(np.frexp(x)[1]) for x in (a, b, c))
    rare = is_inexact & np.isfinite(c) & ((a_size > 450) | (b_size > 450) | (c_size > 1000))
    result[rare] = list(map(_by_fractions, a[rare], b[rare], c[rare]))
    return result


def _exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what it lacks."""
    total = a + b
    late = total - a
    return total, (a - (total - late)) + (b - late)


def _exact_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product, and what it lacks. The halves of a factor have 26 bits each."""
    scaled_a, scaled_b, product = a * (2.0**27 + 1), b * (2.0**27 + 1), a * b
    a_high, b_high = scaled_a - (scaled_a - a), scaled_b - (scaled_b - b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def sum_to_odd(a: Array, b: Array) -> Array:
    total, error = _exact_sum(a, b)
    nudge = np.isfinite(total) & (error != 0) & (np.asarray(total).view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def _by_fractions(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
