"""Special functions that the IR lacks, from those that it has. All take and give f64."""

import math
from collections.abc import Sequence
from functools import partial

from anytile import ir

Value = ir.Value

exp, log, sin, cos, sqrt, erf, erfc = (
    partial(ir.elementwise, name) for name in ("exp", "log", "sin", "cos", "sqrt", "erf", "erfc")
)
_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_EULER = 0.5772156649015329
_SERIES_LIMIT = 13.0  # where a Bessel function's power series and its expansion are equally good
_SERIES_TERMS, _EXPANSION_TERMS = 36, 24


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant one."""
    total: Value = ir.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def erfcx(x: Value) -> Value:
    """exp(x * x) * erfc(x)."""
    terms = [math.prod(-(k + 0.5) for k in range(n)) for n in range(8)]
    far = _polynomial(1 / (x * x), terms) / (x * math.sqrt(math.pi))
    return ir.select(x > 25, far, exp(x * x) * erfc(x))


def erfcinv(y: Value) -> Value:
    """Winitzki's approximation, refined by Newton's method on log(erfc(x))."""
    tail, shape = ir.minimum(y, 2 - y, propagate_nan=True), 0.147
    logarithm = log(tail * (2 - tail))
    middle = logarithm * 0.5 + 2 / (math.pi * shape)
    x = sqrt(ir.absolute(sqrt(middle * middle - logarithm / shape) - middle))
    for _ in range(4):
        scaled = erfcx(x)
        x += (log(scaled) - x * x - log(tail)) * scaled * _HALF_ROOT_PI
    x = ir.select(ir.equal(tail, 0), math.inf, ir.select(ir.equal(tail, 1), 0, x))
    return ir.select(y > 1, -x, x)


def erfinv(y: Value) -> Value:
    near = y * (y * y * (math.pi / 12) + 1) * _HALF_ROOT_PI
    for _ in range(3):
        near -= (erf(near) - y) * exp(near * near) * _HALF_ROOT_PI
    far = erfcinv(1 - ir.absolute(y))
    return ir.select(ir.absolute(y) < 0.5, near, ir.select(y < 0, -far, far))


def sinpi(x: Value) -> Value:
    nearest = ir.elementwise("round", x)
    return _negated_if_odd(sin((x - nearest) * math.pi), nearest)


def cospi(x: Value) -> Value:
    nearest = ir.elementwise("round", x)
    return _negated_if_odd(sin((0.5 - ir.absolute(x - nearest)) * math.pi), nearest)


def _negated_if_odd(x: Value, whole: Value) -> Value:
    return ir.select(ir.equal(ir.elementwise("round", whole * 0.5) * 2, whole), x, -x)


def _series(order: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_SERIES_TERMS)]


def _expansion(order: int) -> list[float]:
    """Hankel's coefficients, of powers of 1 / x."""
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, _EXPANSION_TERMS)]
    return [math.prod(factors[:k]) for k in range(_EXPANSION_TERMS)]


def _by_series(order: int, x: Value, sign: int, coefficients: Sequence[float]) -> Value:
    total = _polynomial(x * x * (sign / 4), coefficients)
    return total * x * 0.5 if order else total


def _waves(order: int, x: Value) -> tuple[Value, Value]:
    """J and Y, for a large x."""
    terms, square = _expansion(order), -1 / (x * x)
    even, odd = _polynomial(square, terms[::2]), _polynomial(square, terms[1::2]) / x
    plus, minus = sin(x) + cos(x), sin(x) - cos(x)
    cosine, sine = (minus, -plus) if order else (plus, minus)
    scale = 1 / sqrt(x * math.pi)
    j, y = (even * cosine - odd * sine) * scale, (even * sine + odd * cosine) * scale
    return ir.select(ir.equal(x, math.inf), 0, j), ir.select(ir.equal(x, math.inf), 0, y)


def _joined(order: int, x: Value, near: Value, far: Value) -> Value:
    """`far` is for the magnitude of `x`; a function of odd order is odd."""
    far = ir.select(x < 0, -far, far) if order else far
    return ir.select(ir.absolute(x) > _SERIES_LIMIT, far, near)


def bessel_i(order: int, x: Value) -> Value:
    size = ir.absolute(x)
    root = exp(size * 0.5)
    far = root * (_polynomial(-1 / size, _expansion(order)) / sqrt(size * math.tau)) * root
    far = ir.select(ir.equal(size, math.inf), size, far)
    return _joined(order, x, _by_series(order, x, 1, _series(order)), far)


def bessel_j(order: int, x: Value) -> Value:
    near = _by_series(order, x, -1, _series(order))
    return _joined(order, x, near, _waves(order, ir.absolute(x))[0])


def bessel_y(order: int, x: Value) -> Value:
    def digamma(n: int) -> float:
        return sum(1 / k for k in range(1, n)) - _EULER

    weighted = [c * (digamma(k + 1) + digamma(k + order + 1)) for k, c in enumerate(_series(order))]
    near = log(x * 0.5) * 2 * _by_series(order, x, -1, _series(order))
    near -= _by_series(order, x, -1, weighted)
    near = ir.select(ir.equal(x, 0), -math.inf, (near - 2 / x if order else near) / math.pi)
    return ir.select(x > _SERIES_LIMIT, _waves(order, x)[1], near)
