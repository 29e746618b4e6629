"""Float arithmetic with a rounding mode, or with subnormals flushed to zero.

The IR's arithmetic rounds to nearest. For another direction it is done in f64, the sign of its
error is found exactly, and the result moves one step if it lies on the wrong side.
"""

import math
from collections.abc import Callable
from typing import Any

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import operands
from anytile.cutile._language.dtypes import DType, Kind, float32
from anytile.cutile._numeric_semantics import RoundingMode

DIRECTIONS = {RoundingMode.RZ: "zero", RoundingMode.RM: "down", RoundingMode.RP: "up"}

_IEEE = (RoundingMode.RN, *DIRECTIONS)
_ACCURACIES = (RoundingMode.FULL, RoundingMode.APPROX)
_MODES = {
    **dict.fromkeys(("add", "sub", "mul"), _IEEE),
    **dict.fromkeys(("exp", "tanh"), _ACCURACIES),
    "div": (*_IEEE, *_ACCURACIES),
    "sqrt": (*_IEEE, RoundingMode.APPROX),
}
# Flushing an operand changes no result of these, once the result is flushed too.
_BLIND_TO_SUBNORMALS = ("exp2", "min", "max")

# Below this, an error term may underflow, so the terms are scaled up first.
_TINY = 2.0**-900


def builder(
    name: str, dtype: DType, rounding_mode: Any = None, flush_to_zero: Any = False, **attrs: Any
) -> Callable[..., ir.Value]:
    """Checks the options for the IR's operation `name` on `dtype`, and gives what builds it."""
    mode = _checked_mode(name, dtype, rounding_mode)
    flushes = operands.constant_bool(flush_to_zero, "flush_to_zero")
    if flushes and dtype is not float32:
        raise TileTypeError(f"Flush to zero can only be used for float32 type, not {dtype}")
    if mode in _ACCURACIES and name in ("div", "sqrt"):
        attrs["approximate"] = True
    if name == "exp2":
        attrs["may_flush"] = flushes

    def build(*values: ir.Value) -> ir.Value:
        if flushes and name not in _BLIND_TO_SUBNORMALS:
            values = tuple(map(_flushed, values))
        if mode in DIRECTIONS:
            result = _directed(name, DIRECTIONS[mode], *values)
        else:
            result = ir.elementwise(name, *values, **attrs)
        return _flushed(result, signed=name != "exp2") if flushes else result

    return build


def _checked_mode(name: str, dtype: DType, rounding_mode: Any) -> RoundingMode | None:
    if rounding_mode is None:
        return None
    mode = operands.choice(rounding_mode, RoundingMode, "rounding_mode")
    if mode not in _MODES[name]:
        allowed = ", ".join(each.name for each in _MODES[name])
        raise TileTypeError(f"Rounding mode {mode.value} is not supported here; use {allowed}")
    if dtype._kind is not Kind.FLOAT:
        raise TileTypeError(
            f"Rounding mode can only be used for unrestricted float types, not {dtype}"
        )
    if mode in _ACCURACIES and dtype is not float32:
        raise TileTypeError(
            f"Rounding mode {mode.value} can only be used for float32 type, not {dtype}"
        )
    return mode


def _flushed(x: ir.Value, signed: bool = True) -> ir.Value:
    least_normal = 2.0**x.dtype.least_exponent
    if signed:
        return ir.select(ir.absolute(x) < least_normal, x * 0.0, x)
    return ir.select(x < least_normal, 0.0, x)


def _scale_for(x: ir.Value, scale: float) -> ir.Value:
    return ir.select(ir.absolute(x) < _TINY, scale, ir.constant(1.0, ir.F64))


def _sum(a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    a_is_larger = ir.absolute(a) >= ir.absolute(b)
    larger, smaller = ir.select(a_is_larger, a, b), ir.select(a_is_larger, b, a)
    return a + b, smaller - (a + b - larger)


def _product(a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    scale = _scale_for(a * b, 2.0**600)
    return a * b, ir.fma(a * scale, b * scale, -(a * b) * scale * scale)


def _quotient(a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    scale = _scale_for(a, 2.0**600)
    rest = ir.fma(-(a / b) * scale, b, a * scale)
    return a / b, ir.select(b < 0, -rest, rest)


def _root(a: ir.Value) -> tuple[ir.Value, ir.Value]:
    root, scale = ir.elementwise("sqrt", a), _scale_for(a, 2.0**300)
    return root, ir.fma(-root * scale, root * scale, a * scale * scale)


# Each gives the nearest f64, and a number with the sign of what that falls short by. The number is
# NaN where an operand is infinite, and an infinity of the right sign where the result overflows.
_WITH_ERROR: dict[str, Callable[..., tuple[ir.Value, ir.Value]]] = {
    "add": _sum,
    "sub": lambda a, b: _sum(a, -b),
    "mul": _product,
    "div": _quotient,
    "sqrt": _root,
}


def _directed(name: str, direction: str, *values: ir.Value) -> ir.Value:
    if direction == "down" and name in ("add", "sub"):  # which makes x - x a negative zero
        return -_directed(name, "up", *(-x for x in values))
    nearest, error = _WITH_ERROR[name](*(ir.cast(x, ir.F64) for x in values))
    bits = ir.bitcast(nearest, ir.I64)
    negative = bits < 0
    rises = {"up": ir.TRUE, "down": ir.FALSE, "zero": negative}[direction]
    moves = ir.select(rises, error > 0, error < 0)
    step = ir.select(ir.equal(rises, negative), -1, ir.constant(1, ir.I64))
    moved = ir.select(moves, ir.bitcast(bits + step, ir.F64), nearest)
    return ir.cast(moved, values[0].dtype, direction)


def away_from_ties(x: ir.Value) -> ir.Value:
    """An f64 that rounds to nearest as `x`, an f32 or less, does with ties away from zero."""
    return ir.cast(x, ir.F64) * math.nextafter(1.0, 2.0)
