"""Evaluates the operations in an original's IR. It shares nothing with anytile's interpreter."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from conformance.expressions.cases import FLOATS, TYPES


class NoValue(Exception):
    """The type or the operation has no counterpart here, so only the type is compared."""


def cast(x: np.ndarray, to: str) -> np.ndarray:
    if to not in TYPES:
        raise NoValue
    if x.dtype.name == to:
        return x
    if x.dtype.name in FLOATS or to.startswith(("bfloat", "float8")):
        x = x.astype(np.float64)
    if to.startswith("float8"):
        largest = float(ml_dtypes.finfo(to).max)
        x = np.clip(x, -largest, largest)
    return x.astype(to)


def number(value: bool | int | float, type: str) -> np.ndarray:
    """Unlike a cast, a constant does not saturate."""
    return np.array(float(value)).astype(type) if type in FLOATS else cast(np.array(value), type)


def _truncated(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _integer_power(x: np.ndarray, n: np.ndarray) -> np.ndarray:
    wide = np.float64 if x.dtype.kind == "f" else np.uint64
    return x.astype(wide) ** n.astype(wide)


def _ldexp(x: np.ndarray, n: np.ndarray) -> np.ndarray:
    """A GPU converts a NaN exponent to 0."""
    return np.ldexp(x, np.nan_to_num(n.astype(float)).clip(-9999, 9999).astype(np.int32))


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    bits = 8 * x.itemsize
    return np.vectorize(lambda n: bits - (int(n) % 2**bits).bit_length())(x)


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "div": _truncated,
    "fmod": np.fmod,
    "floordiv": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "floormod": np.mod,
    "cdiv": lambda a, b: a // b + (a % b != 0).astype(a.dtype),
    "min": np.fmin,
    "max": np.fmax,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "neg": np.negative,
    "pow_of_int": _integer_power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp10": lambda x: 10.0**x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "ldexp": _ldexp,
    "popcount": lambda x: np.bitwise_count(x.astype(f"u{x.itemsize}")),
    "clz": _leading_zeros,
    **{
        name: getattr(np, name)
        for names in (
            "abs fabs floor ceil trunc rint isnan isinf isfinite copysign pow sqrt hypot atan2",
            "exp exp2 log log2 log10 log1p sin cos tan sinh cosh tanh",
            "asin acos atan asinh acosh atanh",
        )
        for name in names.split()
    },
}


def apply(name: str, result: str, *operands: np.ndarray) -> np.ndarray:
    """Floats are computed in float64, and rounded to the type `result`."""
    if name == "select":
        return np.where(*operands)
    if name not in _OPERATIONS:
        raise NoValue
    wide = [x.astype(np.float64) if x.dtype.name in FLOATS else x for x in operands]
    if name == "floordiv" and result in FLOATS:  # the quotient is rounded before the floor
        wide = [apply("div", result, *operands).astype(np.float64), np.array(1.0)]
    try:
        return cast(np.asarray(_OPERATIONS[name](*wide)), result)
    except TypeError:  # such as a difference of booleans
        raise NoValue from None
