"""What the model's operations on values mean, in NumPy. It shares no code with the compiler.

An operation raises `Undefined` unless exactly one result is right, whatever the order of summation
and whichever compiler runs it. The sign of a zero and the payload of a NaN are never observed.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from fuzz.model import COMPARISONS, SIGNED, SMALL_FLOATS, Node, Values, bits, is_float, precision

_TF32_PRECISION = 11
_TAME = 2.0**100  # between this and its inverse, no float32 sum overflows or is flushed to zero


class Undefined(Exception):
    node: Node | None = None


def require(condition: Any) -> None:
    if not np.all(condition):
        raise Undefined


def wide(x: Values) -> Values:
    return x.astype(np.float64) if is_float(x.dtype.name) else x


def finite(x: Values) -> Values:
    """The magnitudes, with zero for NaN and infinity."""
    return np.where(np.isfinite(x), np.abs(x), 0)


def quantum(x: Values) -> float:
    """The largest power of two that divides every finite element."""
    fraction, exponent = np.frexp(finite(x))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    lowest = np.ldexp((digits & -digits).astype(np.float64), exponent - 53)
    return float(np.min(lowest, where=lowest > 0, initial=1.0))


def require_exact_sums(totals: Values, unit: float, dtype: str) -> None:
    """Multiples of `unit` whose magnitudes add up to `totals` never round in `dtype`."""
    require(unit > max(1 / _TAME, float(ml_dtypes.finfo(dtype).smallest_normal)))
    require(totals <= unit * 2.0 ** precision(dtype))


def _require_normal(x: Values) -> None:
    """A GPU's library may flush subnormal numbers."""
    require((finite(x) == 0) | (finite(x) > 1 / _TAME))


def convert(x: Values, dtype: str, saturates: bool) -> Values:
    x = wide(x)
    if dtype == "bool":
        return x != 0
    if not is_float(dtype) and x.dtype.kind == "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        fits = (x >= low) & (x < float(high + 1))
        require(saturates or fits)
        ends = np.where(x > 0, np.array(high, dtype), np.where(x < 0, low, 0).astype(dtype))
        return np.where(fits, np.where(fits, x, 0).astype(dtype), ends)
    if not is_float(dtype) or bits(dtype) >= 32:
        return x.astype(dtype)
    if dtype in SMALL_FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x, -largest, largest)
    single = x.astype(np.float32)
    # Compilers differ in whether they round once, or to float32 first.
    below, above = (np.nextafter(single, np.float32(to)).astype(dtype) for to in ("-inf", "inf"))
    require(((single == x) & (np.abs(single) < 2.0**53)) | (below == above) | ~np.isfinite(x))
    return single.astype(dtype)


def _bitcast(node: Node, x: Values) -> Values:
    result = x.view(node.dtype)
    for side in map(wide, (x, result)):
        require(side == side)
    if is_float(x.dtype.name) and not is_float(node.dtype):
        require(wide(x) != 0)
    return result


def _divide(node: Node, a: Values, b: Values) -> Values:
    require(b != 0)
    for x in (a, b, a / b):
        _require_normal(x)
    return a / b


def _quotient(node: Node, a: Values, b: Values) -> Values:
    require(b != 0)
    require(node.dtype not in SIGNED or (b != -1) | (a != np.iinfo(node.dtype).min))
    return (a - np.fmod(a, b)) // b if node.attr == "truncate" else a // b


def _shift(shift: np.ufunc) -> Callable[..., Values]:
    def rule(node: Node, a: Values, b: Values) -> Values:
        require((b >= 0) & (b < bits(node.dtype)))
        return shift(a, b)

    return rule


def _magnitude(node: Node, x: Values) -> Values:
    require(~(np.abs(x) < 0))
    return np.abs(x)


def _library(function: np.ufunc) -> Callable[..., Values]:
    def rule(node: Node, x: Values) -> Values:
        _require_normal(x)
        return function(x)

    return rule


def may_round(a: Values, b: Values, product: Values) -> Values:
    """Where `product` may not be exact. Two factors that fit a float32 have an exact float64."""
    a, b = wide(a), wide(b)
    is_exact = (a == a.astype(np.float32)) & (b == b.astype(np.float32)) & (a * b == wide(product))
    return ~is_exact & np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)


COMBINERS = {
    "add": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _reduce(node: Node, x: Values) -> Values:
    kind, axis = node.attr
    if kind in ("argmax", "argmin"):
        require(x == x)
        return getattr(np, kind)(x, axis).reshape(node.shape)
    result = COMBINERS[kind].reduce(x, axis, x.dtype)
    if is_float(node.dtype) and kind == "add":
        require_exact_sums(finite(x).sum(axis), quantum(x), node.dtype)
    else:
        require(result == result)  # the languages differ on a row of NaNs
    return np.reshape(result, node.shape)


def _scan(node: Node, x: Values) -> Values:
    kind, axis, is_reversed = node.attr
    if is_float(node.dtype) and kind == "add":
        require_exact_sums(finite(x).sum(axis), quantum(x), node.dtype)
    else:
        require(x == x)
    flipped = (axis,) if is_reversed else ()
    return np.flip(COMBINERS[kind].accumulate(np.flip(x, flipped), axis, x.dtype), flipped)


def _dot(node: Node, a: Values, b: Values, start: Values) -> Values:
    if not is_float(node.dtype):
        total = a.astype(np.int64) @ b.astype(np.int64) + start
        require(np.abs(total) < 2**30)  # a GPU may saturate
        return total
    for x in (a, b):
        require(finite(x) <= quantum(x) * 2**_TF32_PRECISION)
    unit = min(quantum(a) * quantum(b), quantum(start))
    # Tensor cores align their products with fewer bits than a float32 has.
    require_exact_sums((finite(a) @ finite(b) + finite(start)) * 2**10, unit, "float32")
    return np.einsum("mk,kn->mn", a, b) + start


def _sort(node: Node, x: Values) -> Values:
    require(x == x)
    return np.flip(np.sort(x), (-1,) if node.attr else ())


def _take(node: Node, x: Values, places: Values) -> Values:
    require((places >= 0) & (places < x.shape[node.attr]))
    return np.take_along_axis(x, places, node.attr)


def _extract(node: Node, x: Values, index: Values) -> Values:
    size = node.shape[node.attr]
    require(0 <= index < x.shape[node.attr] // size)
    return np.take(x, index * size + np.arange(size), node.attr)


_PLAIN: dict[str, Callable[..., Values]] = {
    **COMBINERS,
    **{name: getattr(np.ndarray, f"__{name}__") for name in COMPARISONS},
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "where": np.where,
    "choose": np.where,
}

_RULES: dict[str, Callable[..., Any]] = {
    "constant": lambda node: np.full(node.shape, node.attr, node.dtype),
    "literal": lambda node: node.attr,
    "argument": lambda node: node.attr[1],
    "coordinates": lambda node: np.arange(node.shape[node.attr]).reshape(node.shape),
    "div": _divide,
    "idiv": _quotient,
    "mod": lambda node, a, b: a - b * _quotient(node, a, b),
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "abs": _magnitude,
    "floor": _library(np.floor),
    "ceil": _library(np.ceil),
    "sqrt": _library(np.sqrt),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x: x.transpose(node.attr),
    "flip": lambda node, x: np.flip(x, node.attr),
    "join": lambda node, a, b: np.stack([a, b], -1),
    "cat": lambda node, a, b: np.concatenate([a, b], node.attr),
    "extract": _extract,
    "take": _take,
    "sort": _sort,
    "reduce": _reduce,
    "scan": _scan,
    "dot": _dot,
}


def compute(node: Node, args: list[Values], saturates: bool) -> Values:
    """Floats are computed in float64, which has enough bits to round a second time harmlessly."""
    if node.op in ("cast", "promote"):
        return np.asarray(convert(args[0], node.dtype, saturates))
    if node.op == "bitcast":
        return _bitcast(node, args[0])
    args = [wide(x) for x in args]
    result = _PLAIN[node.op](*args) if node.op in _PLAIN else _RULES[node.op](node, *args)
    return np.asarray(result).astype(node.dtype, copy=False)
