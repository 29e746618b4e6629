"""Float arithmetic with a rounding mode, or with subnormals flushed to zero."""

import math
from collections.abc import Callable

from anytile import ir, numerics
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


def builder(
    name: str,
    dtype: DType,
    rounding_mode: object = None,
    flush_to_zero: object = False,
    **attrs: object,
) -> Callable[..., ir.Value]:
    """Checks the options for the IR's operation `name` on `dtype`, and gives what builds it."""
    mode = _checked_mode(name, dtype, rounding_mode)
    flushes = operands.constant_bool(flush_to_zero, "flush_to_zero")
    if flushes and dtype is not float32:
        raise TileTypeError(f"Flush to zero can only be used for float32 type, not {dtype}")
    if mode in _ACCURACIES and name in ("div", "sqrt"):
        attrs["approximate"] = True
    if name in ("add", "sub", "mul") and dtype._kind is Kind.FLOAT and not (mode or flushes):
        attrs["contract"] = True
    if name == "exp2":
        attrs["may_flush"] = flushes

    def build(*values: ir.Value) -> ir.Value:
        if flushes and name not in _BLIND_TO_SUBNORMALS:
            values = tuple(map(_flushed, values))
        if mode in DIRECTIONS:
            result = numerics.directed(*values, name=name, rounding=DIRECTIONS[mode])
        else:
            result = ir.elementwise(name, *values, **attrs)
        return _flushed(result) if flushes else result

    return build


def _checked_mode(name: str, dtype: DType, rounding_mode: object) -> RoundingMode | None:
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


def _flushed(x: ir.Value) -> ir.Value:
    return ir.elementwise("flush", x)


def away_from_ties(x: ir.Value) -> ir.Value:
    """An f64 that rounds to nearest as `x`, an f32 or less, does with ties away from zero."""
    return ir.cast(x, ir.F64) * math.nextafter(1.0, 2.0)
