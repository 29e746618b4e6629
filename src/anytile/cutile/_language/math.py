"""The elementwise functions of one operand. Of a Python number, they give a Python number."""

import builtins
import math
from collections.abc import Callable

from anytile import ir
from anytile.cutile._language import operands
from anytile.cutile._language import rounding as _rounding
from anytile.cutile._language.casts import convert, numeric
from anytile.cutile._language.context import arithmetic
from anytile.cutile._language.dtypes import Kind, bool_, float32, int32
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile, method
from anytile.cutile._numeric_semantics import RoundingMode
from anytile.frontend import named

Unary = Callable[..., Operand]


def _of_kind(x: Tile, wanted: str, *kinds: Kind) -> ir.Value:
    if x.dtype._kind not in kinds:
        raise operands.wrong("x", wanted, x)
    return x._value


def _of_float(
    name: str, x: Operand, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False
) -> Operand:
    if not isinstance(x := operands.operand(x), Tile):
        return 1 / math.sqrt(x) if name == "rsqrt" else getattr(math, name)(x)
    x = convert(x, float32) if x.dtype._kind < Kind.FLOAT else x
    value = _of_kind(x, "a tile of an arithmetic dtype", Kind.FLOAT)
    return Tile(_rounding.builder(name, x.dtype, rounding_mode, flush_to_zero)(value))


def _plain(name: str) -> Unary:
    @arithmetic
    @named(name, f"The {name} of each element. Integers become float32.")
    def apply(x: Operand, /) -> Operand:
        return _of_float(name, x)

    return apply


log, log2, sin, cos, tan, sinh, cosh = map(
    _plain, ("log", "log2", "sin", "cos", "tan", "sinh", "cosh")
)


@arithmetic
def exp(x: Operand, /, *, rounding_mode: RoundingMode | None = None) -> Operand:
    """e to the power of each element. `APPROX` is as accurate as `FULL` here."""
    return _of_float("exp", x, rounding_mode)


@arithmetic
def tanh(x: Operand, /, *, rounding_mode: RoundingMode | None = None) -> Operand:
    """The hyperbolic tangent of each element. `APPROX` is as accurate as `FULL` here."""
    return _of_float("tanh", x, rounding_mode)


@arithmetic
def exp2(x: Operand, /, *, flush_to_zero: bool = False) -> Operand:
    """2 to the power of each element."""
    return _of_float("exp2", x, None, flush_to_zero)


@arithmetic
def sqrt(
    x: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False
) -> Operand:
    """The square root of each element."""
    return _of_float("sqrt", x, rounding_mode, flush_to_zero)


@arithmetic
def rsqrt(x: Operand, /, *, flush_to_zero: bool = False) -> Operand:
    """One over the square root of each element."""
    return _of_float("rsqrt", x, None, flush_to_zero)


def _to_whole(name: str, direction: str) -> Unary:
    @arithmetic
    @named(name, f"Rounds each float {direction} to a whole number.")
    def apply(x: Operand, /) -> Operand:
        if not isinstance(x := operands.operand(x), Tile):
            return getattr(math, name)(x)
        value = _of_kind(x, "a tile of floats", Kind.FLOAT)
        return Tile(ir.elementwise("round", value, rounding=direction))

    return apply


floor, ceil = _to_whole("floor", "down"), _to_whole("ceil", "up")


@arithmetic
def isnan(x: Operand, /) -> Operand:
    """Whether each float is a NaN."""
    if not isinstance(x := operands.operand(x), Tile):
        return math.isnan(x)
    _of_kind(x, "a tile of floats", Kind.FLOAT, Kind.RESTRICTED_FLOAT)
    return Tile(ir.is_nan(numeric(x)))


@method("__abs__")
@arithmetic
def abs(x: Operand, /) -> Operand:
    """The magnitude of each element."""
    if not isinstance(x := operands.operand(x), Tile):
        return builtins.abs(x)
    return x if x.dtype is bool_ else convert(Tile(ir.absolute(numeric(x))), x.dtype)


@method("__neg__")
@arithmetic
def negative(x: Operand, /) -> Operand:
    """`-x`. Booleans become int32."""
    if not isinstance(x := operands.operand(x), Tile):
        return -x
    x = convert(x, int32) if x.dtype is bool_ else x
    return convert(Tile(-numeric(x)), x.dtype)


@method("__pos__")
def _positive(x: Tile) -> Tile:
    return convert(x, int32) if x.dtype is bool_ else x


@method("__invert__")
@arithmetic
def bitwise_not(x: Operand, /) -> Operand:
    """`~x`, which for a boolean is its opposite."""
    if not isinstance(x := operands.operand(x), Tile):
        return not x if isinstance(x, bool) else ~x  # type: ignore[operator]
    return Tile(~_of_kind(x, "a tile of integers or booleans", Kind.INTEGER, Kind.BOOL))
