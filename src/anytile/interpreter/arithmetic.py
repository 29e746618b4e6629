"""The meaning of each elementwise operation, on arrays of any shape."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anytile import ir
from anytile.interpreter.casts import ROUNDINGS, Array, cast
from anytile.interpreter.fma import fma, sum_to_odd


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.itemsize}")


def _quotient(a: Array, b: Array, rounding: str) -> Array:
    floor = np.floor_divide(a, b)  # NumPy too gives 0 for a zero divisor, and wraps
    inexact_and_negative = (b != 0) & (floor * b != a) & ((a < 0) != (b < 0))
    return floor + (inexact_and_negative & (rounding == "zero")).astype(a.dtype)


def _remainder(a: Array, b: Array, rounding: str) -> Array:
    if a.dtype.kind != "f":
        return a - b * _quotient(a, b, rounding)
    rest = np.fmod(a, b)
    return np.where((rounding == "down") & (rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _shift(shift: np.ufunc) -> Callable[[Array, Array], Array]:
    # NumPy's shifts by the full width move every bit out.
    return lambda a, b: shift(a, np.minimum(_unsigned(b), 8 * a.itemsize).astype(a.dtype))


def _by_python(function: Callable[..., Any]) -> Callable[..., Array]:
    """Lifts a function of Python numbers. It is given the bit width too, as its first argument."""

    def lifted(*arrays: Array) -> Array:
        dtype = arrays[0].dtype
        each = np.frompyfunc(lambda *xs: function(8 * dtype.itemsize, *xs), len(arrays), 1)
        return np.asarray(each(*arrays), dtype=object).astype(dtype)

    return lifted


def _gamma(function: Callable[[float], float], is_signed: bool) -> Callable[..., Array]:
    def total(bits: int, x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            if not is_signed:
                return math.inf
            return math.copysign(math.inf, x) if x > -1 else math.nan

    return _by_python(total)


def _round_to_tf32(x: Array) -> Array:
    last_place = np.maximum(np.frexp(x)[1] - 1, np.finfo(x.dtype).minexp) - 10
    return np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)


def _extreme(plain: np.ufunc) -> Callable[..., Array]:
    def pick(a: Array, b: Array, propagate_nan: bool) -> Array:
        result = plain(a, b)
        return result if propagate_nan else np.where(a != a, b, np.where(b != b, a, result))

    return pick


_RULES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mulhi": _by_python(lambda bits, a, b: a * b >> bits),
    "fma": fma,
    "div": lambda a, b, approximate: a / b,
    "sqrt": lambda x, approximate: np.sqrt(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "idiv": _quotient,
    "rem": _remainder,
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "neg": np.negative,
    "abs": np.abs,
    "round": lambda x, rounding: ROUNDINGS[rounding](x),
    "flush": lambda x: np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x),
    "round_to_tf32": _round_to_tf32,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "leading_zeros": _by_python(lambda bits, x: bits - (x % (1 << bits)).bit_length()),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}

# Computed in f64, whatever the type. NumPy has the rest under the same names.
_LIBRARY: dict[str, Callable[..., Array]] = {
    "erf": _by_python(lambda bits, x: math.erf(x)),
    "erfc": _by_python(lambda bits, x: math.erfc(x)),
    "lgamma": _gamma(math.lgamma, is_signed=False),
    "tgamma": _gamma(math.gamma, is_signed=True),
}


def evaluate(
    name: str, dtype: ir.DType, operands: Sequence[Array], attrs: Mapping[str, Any]
) -> Array:
    """Applies an elementwise operation to `operands`, the last of which holds `dtype`."""
    with np.errstate(all="ignore"):
        if name == "select":
            return np.where(*operands)
        if name == "cast":
            return np.asarray(cast(operands[0], dtype, **attrs))
        if name == "bitcast":
            return operands[0].view(attrs["to"].numpy)
        compares = ir.ELEMENTWISE[name].compares
        if dtype.is_narrow_float and name == "fma":
            a, b, c = (x.astype(np.float64) for x in operands)
            return np.asarray(cast(sum_to_odd(a * b, c), ir.F64, dtype))
        if dtype.is_narrow_float:
            wide = evaluate(name, ir.F32, [x.astype(np.float32) for x in operands], attrs)
            if name in ("neg", "abs"):
                return wide.astype(dtype.numpy)  # only the sign changes, so infinity stays
            return wide if compares else np.asarray(cast(wide, ir.F32, dtype))
        if name in ir.LIBRARY_FUNCTIONS:
            function = _LIBRARY.get(name) or getattr(np, name)
            result = function(*(x.astype(np.float64) for x in operands))
        elif "contract" in attrs:  # only a permission, which `passes.contract` acts on
            result = _RULES[name](*operands)
        else:
            result = _RULES[name](*operands, **attrs)
        return np.asarray(result).astype(np.bool_ if compares else dtype.numpy, copy=False)
