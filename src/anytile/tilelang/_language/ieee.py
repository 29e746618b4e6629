"""Arithmetic with a chosen rounding."""

from anytile import ir, numerics
from anytile.tilelang._language.dtypes import FLOAT64
from anytile.tilelang._language.expr import Expr, apply, cast, common, expr, formula
from anytile.tilelang._language.maths import rounding_named

Operand = Expr | ir.Number


def _converted(*operands: Operand) -> list[Expr]:
    """As in C, a first operand that is a float picks the function, and the others convert."""
    kind = expr(operands[0]).dtype
    return common(*(cast(x, kind) if kind._is_float else x for x in operands))


def _exact(*operands: ir.Value, name: str) -> ir.Value:
    return ir.elementwise(name, *operands)


def _rounded(name: str, mode: str, *operands: Operand) -> Expr:
    rounding, values = rounding_named(mode), _converted(*operands)
    kind = values[0].dtype
    if not kind._is_float:
        raise TypeError(f"IEEE arithmetic needs floats, not {kind}")
    if rounding == "nearest" and name in ("div", "sqrt"):  # a formula escapes fast math
        return formula(_exact, kind, *values, name=name)
    if rounding == "nearest":
        return apply(name, *values)
    if kind.bits < 32:
        raise ValueError(f"Only rounding mode 'rn' is available for half precision, such as {kind}")
    return formula(numerics.directed, kind, *values, name=name, rounding=rounding)


def ieee_add(x: Operand, y: Operand, rounding_mode: str = "rn") -> Expr:
    """`x + y`, rounded to nearest ("rn"), towards zero ("rz"), up ("ru") or down ("rd")."""
    return _rounded("add", rounding_mode, x, y)


def ieee_sub(x: Operand, y: Operand, rounding_mode: str = "rn") -> Expr:
    """`x - y`, rounded as for `ieee_add`."""
    x, y = _converted(x, y)
    return _rounded("add", rounding_mode, x, -y)


def ieee_mul(x: Operand, y: Operand, rounding_mode: str = "rn") -> Expr:
    """`x * y`, rounded as for `ieee_add`."""
    return _rounded("mul", rounding_mode, x, y)


def ieee_fmaf(x: Operand, y: Operand, z: Operand, rounding_mode: str = "rn") -> Expr:
    """`x * y + z`, rounded once as for `ieee_add`."""
    return _rounded("fma", rounding_mode, x, y, z)


def ieee_fdiv(x: Operand, y: Operand, rounding_mode: str = "rn") -> Expr:
    """`x / y`, rounded as for `ieee_add`."""
    return _rounded("div", rounding_mode, x, y)


def ieee_frcp(x: Operand, rounding_mode: str = "rn") -> Expr:
    """`1 / x`, rounded as for `ieee_add`."""
    return _rounded("div", rounding_mode, 1, x)


def ieee_fsqrt(x: Operand, rounding_mode: str = "rn") -> Expr:
    """The square root, rounded as for `ieee_add`."""
    return _rounded("sqrt", rounding_mode, x)


def ieee_frsqrt(x: Operand) -> Expr:
    """`1 / sqrt(x)`, rounded to nearest."""
    (x,) = common(x)
    if x.dtype is FLOAT64 or not x.dtype._is_float:
        raise TypeError(f"frsqrt is not supported for {x.dtype}")
    return cast(1 / apply("sqrt", cast(x, FLOAT64)), x.dtype)
