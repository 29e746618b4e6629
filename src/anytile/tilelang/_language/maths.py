"""Functions of scalars. Operands promote as they do for the operators."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from anytile import ir
from anytile.tilelang._language import dtypes
from anytile.tilelang._language import expr as exprs
from anytile.tilelang._language.buffers import vector_axis
from anytile.tilelang._language.builder import ceildiv, current
from anytile.tilelang._language.expr import (
    Expr,
    apply,
    divide,
    expr,
    plain_unless_wide,
    select,
    truth,
)


def _function(name: str, summary: str, build: Callable[..., Any]) -> Callable[..., Any]:
    def function(*operands: Any, span: Any = None) -> Any:
        return plain_unless_wide(build(*map(expr, operands)))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _operation(name: str, **attrs: Any) -> Callable[..., Expr]:
    def build(*operands: Expr) -> Expr:
        if len(operands) != (arity := ir.ELEMENTWISE[name].arity):
            raise TypeError(f"it takes {arity} operands, not {len(operands)}")
        return apply(name, *operands, **attrs)

    return build


def _whole(rounding: str) -> Callable[[Expr], Expr]:
    return lambda x: apply("round", x, rounding=rounding) if x.dtype._is_float else x


def _in_float32(build: Callable[..., Expr]) -> Callable[..., Expr]:
    """So that a formula of a narrow float rounds once."""

    def widened(x: Expr) -> Expr:
        result = build(exprs.common(x, 0.0)[0])
        return exprs.cast(result, x.dtype) if x.dtype._is_float else result

    return widened


def _bits(x: Expr) -> Expr:
    return exprs.reinterpret(x, dtypes.dtype(f"int{x.dtype.bits}"))


def _copysign(x: Expr, y: Expr) -> Expr:
    x, y = exprs.common(x, y)
    return select(_bits(y) < 0, -builtins.abs(x), builtins.abs(x))


def _nextafter(x: Expr, y: Expr) -> Expr:
    x, y = exprs.common(x, y)
    bits = _bits(x)
    step = exprs.cast(select((x < y) == (x > 0), 1, -1), bits.dtype)
    least = _copysign(exprs.reinterpret(exprs.cast(1, bits.dtype), x.dtype), y)
    moved = select(x == 0, least, exprs.reinterpret(bits + step, x.dtype))
    return select((x != x) | (y != y), x + y, select(x == y, y, moved))


def _ldexp(x: Expr, exponent: Expr) -> Expr:
    half = exprs.cast(exponent, dtypes.INT32) // 2
    low, high = (apply("exp2", exprs.cast(n, dtypes.FLOAT64)) for n in (half, exponent - half))
    return exprs.cast(x * low * high, x.dtype)


def _first_set(x: Expr) -> Expr:
    return x.dtype.bits - exprs.cast(apply("leading_zeros", x & -x), dtypes.INT32)


def _is_infinite(x: Expr) -> Expr:
    return builtins.abs(exprs.common(x, 0.0)[0]) == math.inf


def _ties_away(x: Expr) -> Expr:
    whole = _whole("zero")(x)
    return select(builtins.abs(x - whole) >= 0.5, whole + _copysign(expr(1.0), x), whole)


_TABLE: dict[str, tuple[str, Callable[..., Any]]] = {
    **{name: (f"C's `{name}`.", _operation(name)) for name in [*ir.LIBRARY_FUNCTIONS, "sqrt"]},
    "rsqrt": ("`1 / sqrt(x)`.", _operation("rsqrt")),
    "exp10": ("`10 ** x`.", _in_float32(lambda x: apply("pow", 10.0, x))),
    "sigmoid": ("`1 / (1 + exp(-x))`.", _in_float32(lambda x: 1 / (1 + apply("exp", -x)))),
    "fast_rcp": ("`1 / x`, to within two units.", lambda x: apply("div", 1, x, approximate=True)),
    "pow": ("`x ** y`.", exprs.power),
    "abs": ("The magnitude.", _operation("abs")),
    "floor": ("Rounds down.", _whole("down")),
    "ceil": ("Rounds up.", _whole("up")),
    "trunc": ("Rounds towards zero.", _whole("zero")),
    "nearbyint": ("Rounds to the nearest integer, and a tie to the even one.", _whole("nearest")),
    "max": ("The greatest. It passes over NaN.", lambda *xs: reduce(_operation("max"), xs)),
    "min": ("The least. It passes over NaN.", lambda *xs: reduce(_operation("min"), xs)),
    "fma": ("`x * y + z`, rounded once.", _operation("fma")),
    "fmul": ("`x * y`.", _operation("mul")),
    "floordiv": ("`x // y`.", operator.floordiv),
    "floormod": ("`x % y`.", operator.mod),
    "truncdiv": ("The quotient, rounded towards zero.", lambda x, y: divide("idiv", x, y, "zero")),
    "truncmod": ("The remainder of `truncdiv`.", lambda x, y: divide("rem", x, y, "zero")),
    "fmod": ("C's `fmod`.", lambda x, y: divide("rem", x, y, "zero")),
    "copysign": ("The magnitude of `x` with the sign of `y`.", _copysign),
    "nextafter": ("The float next to `x`, towards `y`.", _nextafter),
    "ldexp": ("`x * 2 ** n`.", _ldexp),
    "isnan": ("Whether it is NaN.", lambda x: x != x),
    "isinf": ("Whether it is infinite.", _is_infinite),
    "isfinite": ("Whether it is finite.", lambda x: (x == x) & ~_is_infinite(x)),
    "popcount": ("The number of bits that are set.", _operation("popcount")),
    "clz": ("The number of leading zeros.", lambda x: cast(apply("leading_zeros", x), "int32")),
    "shift_left": ("`x << y`.", operator.lshift),
    "shift_right": ("`x >> y`.", operator.rshift),
    "bitwise_and": ("`x & y`.", operator.and_),
    "bitwise_or": ("`x | y`.", operator.or_),
    "bitwise_xor": ("`x ^ y`.", operator.xor),
    "bitwise_not": ("`~x`.", operator.invert),
    "And": ("Whether all hold.", lambda *xs: reduce(operator.and_, map(truth, xs))),
    "Or": ("Whether any holds.", lambda *xs: reduce(operator.or_, map(truth, xs))),
    "Not": ("Whether it fails.", lambda x: ~truth(x)),
    "align_up": ("The least multiple of `y` not below `x`.", lambda x, y: ceildiv(x, y) * y),
    "__ldg": ("The element itself.", lambda x: x),
    "__ffs": ("The place, from 1, of the lowest bit that is set; or 0.", _first_set),
    "likely": ("The condition itself.", lambda x: x),
}
_OTHER_NAMES = {
    **{f"__{n}": n for n in ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")},
    "fabs": "abs",
    "all": "And",
    "any": "Or",
    "Max": "max",
    "Min": "min",
    "pow_of_int": "pow",
    "FloorDiv": "floordiv",
    "FloorMod": "floormod",
}
FUNCTIONS = {name: _function(name, *entry) for name, entry in _TABLE.items()}
FUNCTIONS |= {name: FUNCTIONS[usual] for name, usual in _OTHER_NAMES.items()}


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, span: Any = None) -> Expr:
    """`value` in another type. `round` ("rn", "rz", "ru" or "rd") applies between floats."""
    value = expr(value)
    between_floats = value.dtype._is_float and dtypes.dtype(dtype)._is_float
    return exprs.cast(value, dtype, rounding_named(round or "rn") if between_floats else "nearest")


def Cast(dtype: Any, value: Any, span: Any = None) -> Expr:
    """`cast`, with the type first."""
    return exprs.cast(value, dtype)


def rounding_named(mode: str) -> str:
    names = {"rn": "nearest", "rz": "zero", "ru": "up", "rd": "down"}
    if mode not in names:
        raise ValueError(f"Invalid rounding mode {mode!r}: it is one of {', '.join(names)}")
    return names[mode]


def reinterpret(value: Any, dtype: Any, span: Any = None) -> Expr:
    """The same bits, as another type of the same size. The two may come in either order."""
    value, dtype = (value, dtype) if exprs.is_value(value) else (dtype, value)
    return exprs.reinterpret(expr(value), dtypes.dtype(dtype))


def if_then_else(cond: Any, t: Any, f: Any, span: Any = None) -> Any:
    """`t` where `cond` holds, else `f`."""
    return plain_unless_wide(select(cond, t, f))


def round(x: Any, rounding_mode: str | None = "ties-to-even", span: Any = None) -> Expr:
    """The nearest integer. The other mode is "ties-away-from-zero"."""
    modes = {"ties-to-even": _whole("nearest"), "ties-away-from-zero": _in_float32(_ties_away)}
    if (mode := rounding_mode or "ties-to-even") not in modes:
        raise ValueError(f"Invalid rounding mode {mode!r}: it is one of {', '.join(modes)}")
    return modes[mode](expr(x)) if expr(x).dtype._is_float else expr(x)


def clamp(dst: Any, min_val: Any, max_val: Any) -> Expr:
    """`min(max(dst, min_val), max_val)`."""
    return apply("min", apply("max", dst, min_val), max_val)


def clamp_symmetric(x: Any, limit: Any) -> Expr:
    """`x`, kept between `-limit` and `limit`."""
    limit = exprs.cast(limit, expr(x).dtype)
    return clamp(x, -limit, limit)


def infinity(dtype: Any, span: Any = None) -> Expr:
    """Positive infinity."""
    kind = dtypes.dtype(dtype)
    if kind == "float8_e5m2":  # a cast would saturate
        return reinterpret(exprs.constant(0x7C, dtypes.UINT8), kind)
    if not kind._is_float or kind.bits <= 8:
        raise TypeError(f"{kind} has no infinity")
    return exprs.constant(math.inf, kind)


def _limits(kind: dtypes.dtype) -> tuple[Any, Any]:
    if kind == "float4_e2m1fn":
        return -6.0, 6.0
    if kind._is_coded:
        raise TypeError(f"the limits of {kind} are not supported")
    if kind._is_float:
        return -kind._carrier.largest_finite, kind._carrier.largest_finite
    spare = 4 if kind.bits == 4 else 0
    return kind._carrier.lowest >> spare, kind._carrier.highest >> spare


def max_value(dtype: Any, span: Any = None) -> Expr:
    """The greatest finite value of a type."""
    return const(_limits(dtypes.dtype(dtype))[1], dtype)


def min_value(dtype: Any, span: Any = None) -> Expr:
    """The least finite value of a type."""
    return const(_limits(dtypes.dtype(dtype))[0], dtype)


def const(value: Any, dtype: Any = None, span: Any = None) -> Expr:
    """A number of a given type."""
    if dtype is None or dtypes.dtype(dtype)._is_coded:
        return exprs.cast(value, dtype or expr(value).dtype)
    return exprs.constant(value, dtypes.dtype(dtype))


def IntImm(dtype: Any, value: Any, span: Any = None) -> Expr:
    """A number of a given type."""
    return const(value, dtype)


def Ramp(base: Any, stride: Any, lanes: int) -> Expr:
    """The vector `base, base + stride, ...`, as an index."""
    return base + vector_axis(operator.index(lanes)).index() * stride


def Broadcast(value: Any, lanes: int) -> Expr:
    """A vector with `value` in every lane."""
    return expr(value)


def evaluate(value: Any) -> None:
    """Evaluates an expression for its effects."""
    current().bind(value)
