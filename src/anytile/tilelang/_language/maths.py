"""Functions of scalars. Operands promote as they do for the operators."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from anytile import ir, numerics
from anytile.frontend import named, taking
from anytile.tilelang._language import dtypes
from anytile.tilelang._language import expr as exprs
from anytile.tilelang._language.buffers import vector_axis
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import BOOL, FLOAT32
from anytile.tilelang._language.expr import (
    Expr,
    Operand,
    apply,
    ceildiv,
    divide,
    expr,
    folded,
    select,
    truth,
)


def _function(name: str, summary: str, build: Callable[..., Expr]) -> Callable[..., Expr | int]:
    @named(name, summary)
    def function(*operands: Operand, span: object = None) -> Expr | int:
        return folded(build(*(operands if name in _BITWISE else map(expr, operands))))

    if name in _OF_ANY_NUMBER:
        return function
    return taking("xyz" if name == "fma" else "xy" if name in _OF_TWO else "x")(function)


def _operation(name: str, **attrs: object) -> Callable[..., Expr]:
    def build(*operands: Expr) -> Expr:
        if len(operands) != (arity := ir.ELEMENTWISE[name].arity):
            raise TypeError(f"it takes {arity} operands, not {len(operands)}")
        return apply(name, *operands, **attrs)

    return build


def _like_first(build: Callable[..., Expr], least: dtypes.dtype = BOOL) -> Callable[..., Expr]:
    """As in C, a first operand that is a float picks the function, and the others convert.

    They convert to `least` if that is wider.
    """

    def converted(x: Expr, *others: Expr) -> Expr:
        if not x.dtype._is_float:
            return build(x, *others)
        kind = dtypes.promote(x.dtype, least)
        return exprs.cast(build(*(exprs.cast(y, kind) for y in (x, *others))), x.dtype)

    return converted


def _whole(rounding: str) -> Callable[[Expr], Expr]:
    return lambda x: apply("round", x, rounding=rounding) if x.dtype._is_float else x


def _in_float32(build: Callable[..., Expr]) -> Callable[..., Expr]:
    """So that a formula of a narrow float rounds once."""

    def widened(x: Expr) -> Expr:
        result = build(exprs.common(x, 0.0)[0])
        return exprs.cast(result, x.dtype) if x.dtype._is_float else result

    return widened


def _of_common(build: Callable[..., ir.Value]) -> Callable[..., Expr]:
    def promoted(*operands: Expr) -> Expr:
        values = exprs.common(*operands)
        return exprs.formula(build, values[0].dtype, *values)

    return promoted


_copysign, _nextafter = _of_common(numerics.copysign), _of_common(numerics.nextafter)


def _ldexp(x: Expr, exponent: Expr) -> Expr:
    whole = exponent if exponent.dtype._is_integer else exprs.cast(exponent, dtypes.INT32)
    (value,) = exprs.common(x)
    return exprs.cast(exprs.formula(numerics.ldexp, value.dtype, value, whole), x.dtype)


def _first_set(x: Expr) -> Expr:
    return x.dtype.bits - exprs.cast(apply("leading_zeros", x & -x), dtypes.INT32)


def _is_infinite(x: Expr) -> Expr:
    return builtins.abs(exprs.common(x, 0.0)[0]) == math.inf


def _truncated_remainder(x: Expr, y: Expr) -> Expr:
    return divide("rem", x, y, "zero")


def _node_quotient(x: Expr, y: Expr) -> Expr:
    return x / y if x.dtype._is_float or y.dtype._is_float else divide("idiv", x, y, "zero")


_NODES = ("Add", "Sub", "Mul", "EQ", "NE", "LT", "LE", "GT", "GE")  # TVM's names for operators
# These take Python's numbers as they are, since a literal follows the other operand.
_BITWISE = {
    "shift_left": ("`x << y`.", partial(exprs.bitwise, "shl")),
    "shift_right": ("`x >> y`.", partial(exprs.bitwise, "shr")),
    "bitwise_and": ("`x & y`.", partial(exprs.bitwise, "and")),
    "bitwise_or": ("`x | y`.", partial(exprs.bitwise, "or")),
    "bitwise_xor": ("`x ^ y`.", partial(exprs.bitwise, "xor")),
}
_OF_ANY_NUMBER = "max", "min", "And", "Or"
_OF_TWO = (
    *(*_NODES, *_BITWISE, "Div", "atan2", "hypot", "pow", "fmul", "floordiv", "floormod"),
    *("truncdiv", "truncmod", "fmod", "copysign", "nextafter", "ldexp", "align_up"),
)
_TABLE: dict[str, tuple[str, Callable[..., Expr]]] = {
    **{name: (f"C's `{name}`.", _operation(name)) for name in [*ir.LIBRARY_FUNCTIONS, "sqrt"]},
    **{n: (f"C's `{n}`.", _like_first(_operation(n), FLOAT32)) for n in ("atan2", "hypot")},
    **{n: (f"The operator `{n}`.", getattr(operator, n.lower())) for n in _NODES},
    **_BITWISE,
    "Div": ("`x / y`, or `truncdiv` of integers.", _node_quotient),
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
    "fmul": ("`x * y`, which never fuses with a sum.", _operation("mul")),
    "floordiv": ("`x // y`.", operator.floordiv),
    "floormod": ("`x % y`.", operator.mod),
    "truncdiv": ("The quotient, rounded towards zero.", lambda x, y: divide("idiv", x, y, "zero")),
    "truncmod": ("The remainder of `truncdiv`.", _truncated_remainder),
    "fmod": ("C's `fmod`.", _like_first(_truncated_remainder, FLOAT32)),
    "copysign": ("The magnitude of `x` with the sign of `y`.", _like_first(_copysign, FLOAT32)),
    "nextafter": ("The float next to `x`, towards `y`.", _like_first(_nextafter)),
    "ldexp": ("`x * 2 ** y`.", _ldexp),
    "isnan": ("Whether it is NaN.", lambda x: x != x),
    "isinf": ("Whether it is infinite.", _is_infinite),
    "isfinite": ("Whether it is finite.", lambda x: (x == x) & ~_is_infinite(x)),
    "popcount": ("The number of bits that are set.", _operation("popcount")),
    "clz": ("The number of leading zeros.", lambda x: cast(apply("leading_zeros", x), "int32")),
    "bitwise_not": ("`~x`.", operator.invert),
    "And": ("Whether all hold.", lambda *xs: reduce(operator.and_, map(truth, xs))),
    "Or": ("Whether any holds.", lambda *xs: reduce(operator.or_, map(truth, xs))),
    "Not": ("Whether it fails.", lambda x: ~truth(x)),
    "align_up": ("The least multiple of `y` not below `x`.", lambda x, y: y * ceildiv(x, y)),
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
    "Mod": "truncmod",
    "FloorDiv": "floordiv",
    "FloorMod": "floormod",
}
FUNCTIONS = {name: _function(name, *entry) for name, entry in _TABLE.items()}
FUNCTIONS |= {name: FUNCTIONS[usual] for name, usual in _OTHER_NAMES.items()}


def cast(
    value: object, dtype: object, round: str = "", sat: bool = True, span: object = None
) -> Expr:
    """`value` in another type. `round` ("rn", "rz", "ru" or "rd") applies between floats."""
    value = expr(value)
    between_floats = value.dtype._is_float and dtypes.dtype(dtype)._is_float
    rounding = rounding_named(round or "rn") if between_floats else "nearest"
    return exprs.wrapped(exprs.cast(value, dtype, rounding))


def Cast(dtype: object, value: object, span: object = None) -> Expr:
    """`cast`, with the type first."""
    return cast(value, dtype)


def rounding_named(mode: str) -> str:
    names = {"rn": "nearest", "rz": "zero", "ru": "up", "rd": "down"}
    if mode not in names:
        raise ValueError(f"Invalid rounding mode {mode!r}: it is one of {', '.join(names)}")
    return names[mode]


def reinterpret(value: object, dtype: object, span: object = None) -> Expr:
    """The same bits, as another type of the same size. The two may come in either order."""
    value, dtype = (value, dtype) if exprs.is_value(value) else (dtype, value)
    return exprs.reinterpret(expr(value), dtypes.dtype(dtype))


def if_then_else(cond: object, t: object, f: object, span: object = None) -> Expr | int:
    """`t` where `cond` holds, else `f`."""
    return folded(select(cond, t, f))


def round(x: object, rounding_mode: str | None = "ties-to-even", span: object = None) -> Expr:
    """The nearest integer. The other mode is "ties-away-from-zero"."""
    away = _in_float32(_of_common(numerics.round_half_away))
    modes = {"ties-to-even": _whole("nearest"), "ties-away-from-zero": away}
    if (mode := rounding_mode or "ties-to-even") not in modes:
        raise ValueError(f"Invalid rounding mode {mode!r}: it is one of {', '.join(modes)}")
    return modes[mode](expr(x)) if expr(x).dtype._is_float else expr(x)


def clamp(dst: object, min_val: object, max_val: object) -> Expr:
    """`min(max(dst, min_val), max_val)`."""
    return apply("min", apply("max", dst, min_val), max_val)


def clamp_symmetric(x: object, limit: object) -> Expr:
    """`x`, kept between `-limit` and `limit`."""
    limit = exprs.cast(limit, expr(x).dtype)
    return clamp(x, -limit, limit)


def infinity(dtype: object, span: object = None) -> Expr:
    """Positive infinity."""
    kind = dtypes.dtype(dtype)
    if kind == "float8_e5m2":  # a cast would saturate
        return reinterpret(exprs.constant(0x7C, dtypes.UINT8), kind)
    if not kind._is_float or kind.bits <= 8:
        raise TypeError(f"{kind} has no infinity")
    return exprs.constant(math.inf, kind)


def _limits(kind: dtypes.dtype) -> tuple[ir.Number, ir.Number]:
    if kind == "float4_e2m1fn":
        return -6.0, 6.0
    if kind._is_coded:
        raise TypeError(f"the limits of {kind} are not supported")
    if kind._is_float:
        return -kind._carrier.largest_finite, kind._carrier.largest_finite
    spare = 4 if kind.bits == 4 else 0
    return kind._carrier.lowest >> spare, kind._carrier.highest >> spare


def max_value(dtype: object, span: object = None) -> Expr:
    """The greatest finite value of a type."""
    return const(_limits(dtypes.dtype(dtype))[1], dtype)


def min_value(dtype: object, span: object = None) -> Expr:
    """The least finite value of a type."""
    return const(_limits(dtypes.dtype(dtype))[0], dtype)


def const(value: ir.Number, dtype: object = None, span: object = None) -> Expr:
    """A number of a given type."""
    if dtype is None or dtypes.dtype(dtype)._is_coded:
        return exprs.cast(value, dtype or expr(value).dtype)
    return exprs.constant(value, dtypes.dtype(dtype))


def IntImm(dtype: object, value: ir.Number, span: object = None) -> Expr:
    """A number of a given type."""
    return const(value, dtype)


def Ramp(base: object, stride: object, lanes: int) -> Expr:
    """The vector `base, base + stride, ...`, as an index."""
    return expr(base) + vector_axis(operator.index(lanes)).index() * stride


def Broadcast(value: object, lanes: int) -> Expr:
    """A vector with `value` in every lane."""
    return expr(value)


def evaluate(value: object) -> None:
    """Evaluates an expression for its effects."""
    current().bind(value)
