"""Arithmetic with a chosen rounding.

The result is computed to nearest in float64, together with the sign of its error, and moved by one
unit if that went the wrong way. Rounding it again in the same direction, to float32, is exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from anytile.tilelang._language.dtypes import FLOAT64, INT64
from anytile.tilelang._language.expr import (
    Expr,
    apply,
    cast,
    common,
    constant,
    expr,
    reinterpret,
    select,
)
from anytile.tilelang._language.maths import FUNCTIONS, rounding_named

# Below the first, an error may be too small for a float64, so it is computed at a larger scale.
_TINY, _SCALE, _ONE = (constant(x, FLOAT64) for x in (2.0**-900, 2.0**600, 1.0))

Rounded = tuple[Expr, Expr]  # the nearest result, and something with the sign of what it lacks


def _scale_for(x: Expr) -> Expr:
    return select(abs(x) < _TINY, _SCALE, _ONE)


def _sum(a: Expr, b: Expr) -> Rounded:
    total, is_first_larger = a + b, abs(a) >= abs(b)
    return total, select(is_first_larger, b - (total - a), a - (total - b))


def _product(a: Expr, b: Expr) -> Rounded:
    product = a * b
    scale = _scale_for(product)
    return product, apply("fma", a * scale, b * scale, -product * scale * scale)


def _quotient(a: Expr, b: Expr) -> Rounded:
    quotient = a / b
    scale = _scale_for(apply("min", abs(a), abs(quotient)))
    rest = apply("fma", -quotient * scale, b, a * scale)
    return quotient, select(b < 0, -rest, rest)


def _root(a: Expr) -> Rounded:
    root, scale = apply("sqrt", a), _scale_for(a)
    return root, apply("fma", -root * scale, root * scale, a * scale * scale)


def _fused(a: Expr, b: Expr, c: Expr) -> Rounded:
    """Boldo and Muller's exact error of a fused multiply-add."""
    result, high = apply("fma", a, b, c), apply("fma", a, b, -0.0)
    partial, tail = _sum(c, apply("fma", a, b, -high))
    total, rest = _sum(high, partial)
    return result, total - result + rest + tail


def _directed(name: str, operands: list[Expr], rounding: str) -> Expr:
    result, error = _ROUNDED[name](*operands)
    overflowed = abs(result) == math.inf
    for operand in operands:
        overflowed &= abs(operand) < math.inf
    if name == "div":
        overflowed &= operands[1] != 0
    error = select(overflowed, -result, error)
    rises = {"up": True, "down": False, "zero": reinterpret(result, INT64) < 0}[rounding]
    is_short = select(rises, error > 0, error < 0)
    if rounding == "zero":
        is_short &= result != 0
    towards = cast(select(rises, math.inf, -math.inf), FLOAT64)
    result = select(is_short, FUNCTIONS["nextafter"](result, towards), result)
    if rounding == "down" and name in ("add", "fma"):  # terms that cancel give -0
        mirrored = [-operands[0], *operands[1:-1], -operands[-1]]
        result = select(result == 0, -apply(name, *mirrored), result)
    return result


_ROUNDED: dict[str, Callable[..., Rounded]] = {
    "add": _sum,
    "mul": _product,
    "div": _quotient,
    "sqrt": _root,
    "fma": _fused,
}


def _converted(*operands: object) -> list[Expr]:
    """As in C, a first operand that is a float picks the function, and the others convert."""
    kind = expr(operands[0]).dtype
    return common(*(cast(x, kind) if kind._is_float else x for x in operands))


def _rounded(name: str, mode: str, *operands: Any) -> Expr:
    rounding, values = rounding_named(mode), _converted(*operands)
    kind = values[0].dtype
    if not kind._is_float:
        raise TypeError(f"IEEE arithmetic needs floats, not {kind}")
    if rounding == "nearest":
        return apply(name, *values)
    if kind.bits < 32:
        raise ValueError(f"Only rounding mode 'rn' is available for half precision, such as {kind}")
    return cast(_directed(name, [cast(x, FLOAT64) for x in values], rounding), kind, rounding)


def ieee_add(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """`x + y`, rounded to nearest ("rn"), towards zero ("rz"), up ("ru") or down ("rd")."""
    return _rounded("add", rounding_mode, x, y)


def ieee_sub(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """`x - y`, rounded as for `ieee_add`."""
    x, y = _converted(x, y)
    return _rounded("add", rounding_mode, x, -y)


def ieee_mul(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """`x * y`, rounded as for `ieee_add`."""
    return _rounded("mul", rounding_mode, x, y)


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Expr:
    """`x * y + z`, rounded once as for `ieee_add`."""
    return _rounded("fma", rounding_mode, x, y, z)


def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> Expr:
    """`x / y`, rounded as for `ieee_add`."""
    return _rounded("div", rounding_mode, x, y)


def ieee_frcp(x: Any, rounding_mode: str = "rn") -> Expr:
    """`1 / x`, rounded as for `ieee_add`."""
    return _rounded("div", rounding_mode, 1, x)


def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> Expr:
    """The square root, rounded as for `ieee_add`."""
    return _rounded("sqrt", rounding_mode, x)


def ieee_frsqrt(x: Any) -> Expr:
    """`1 / sqrt(x)`, rounded to nearest."""
    (x,) = common(x)
    if x.dtype is FLOAT64 or not x.dtype._is_float:
        raise TypeError(f"frsqrt is not supported for {x.dtype}")
    return cast(1 / apply("sqrt", cast(x, FLOAT64)), x.dtype)
