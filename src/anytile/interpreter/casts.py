"""Conversions between element types, computed by value rather than by bit pattern."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytile import ir

Array = NDArray[Any]

ROUNDINGS = {"nearest": np.rint, "zero": np.trunc, "down": np.floor, "up": np.ceil}


def cast(
    x: Array, source: ir.DType, to: ir.DType, rounding: str = "nearest", saturate: bool = False
) -> Array:
    if source.is_float:
        x = x.astype(np.float64)
    if to is ir.BOOL:
        return x != 0
    if to.is_float:
        if to is ir.F64:
            return x.astype(np.float64)
        return _round_to(x if source.is_float else _integer_as_double(x), to, rounding)
    if source.is_float:
        too_high = x >= float(to.highest + 1)
        within = np.where(too_high | np.isnan(x), 0, np.maximum(x, to.lowest)).astype(to.numpy)
        return np.where(too_high, to.numpy.type(to.highest), within)
    if saturate:
        x = np.clip(x, max(source.lowest, to.lowest), min(source.highest, to.highest))
    return np.asarray(x).astype(to.numpy)


def _integer_as_double(x: Array) -> Array:
    """Exact, but for one sticky bit that makes a later rounding to 24 bits or fewer come right."""
    magnitude = np.where(x < 0, -x.astype(np.uint64), x.astype(np.uint64))
    low = magnitude & np.uint64(0x7FF)
    sticky = (magnitude ^ low) | ((low != 0).astype(np.uint64) << np.uint64(11))
    magnitude = np.where(magnitude >= 2**53, sticky, magnitude)
    return np.where(x < 0, -1.0, 1.0) * magnitude.astype(np.float64)


def _round_to(x: Array, to: ir.DType, rounding: str) -> Array:
    exponent = np.maximum(np.frexp(x)[1] - 1, to.least_exponent)
    quantum = np.ldexp(1.0, exponent - to.fraction_bits)
    rounded = ROUNDINGS[rounding](x / quantum) * quantum
    # Rounding towards zero stops at the largest finite value; away from it, it reaches infinity.
    inwards = {"nearest": False, "zero": True, "down": x > 0, "up": x < 0}[rounding]
    beyond = np.where((inwards & np.isfinite(x)) | to.saturates, to.largest_finite, np.inf)
    rounded = np.where(np.abs(rounded) > to.largest_finite, np.copysign(beyond, x), rounded)
    return rounded.astype(to.numpy)
