"""The operators, and the elementwise functions of two or three operands.

Where every operand is a Python number, so is the result, and Python computes it.
"""

import builtins
import math
import operator
from collections.abc import Callable
from numbers import Number
from typing import overload

import numpy as np

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import operands
from anytile.cutile._language import rounding as _rounding
from anytile.cutile._language.casts import convert, numeric, truth, unify
from anytile.cutile._language.context import arithmetic
from anytile.cutile._language.dtypes import (
    DType,
    Kind,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float32,
    promote,
)
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile, method
from anytile.cutile._numeric_semantics import RoundingMode
from anytile.frontend import Function, named

Binary = Callable[..., Operand]

_LARGEST_MULTIPLIED_POWER = 8
_NUMERIC = Tile, Number, np.ndarray  # those that are no operand are refused, or `==` would be false


def binary_operator(name: str, reflected: bool = True) -> Callable[[Function], Function]:
    """Makes a function an operator of tiles: for "add", `__add__` and `__radd__`."""

    def attach(function: Function) -> Function:
        def forwards(x: Tile, y: object) -> object:
            return function(x, y) if isinstance(y, _NUMERIC) else NotImplemented

        def backwards(y: Tile, x: object) -> object:
            return function(x, y) if isinstance(x, int | float) else NotImplemented

        method(f"__{name}__")(forwards)
        if reflected:
            method(f"__r{name}__")(backwards)
        return function

    return attach


def _are_numbers(x: Operand, y: Operand) -> bool:
    x, y = operands.operand(x, "x"), operands.operand(y, "y")
    return not (isinstance(x, Tile) or isinstance(y, Tile))


def _kind(x: Operand) -> Kind:
    return operands.tile(x).dtype._kind


def _arithmetic_dtype(name: str, x: Operand, y: Operand, is_float: bool = False) -> DType:
    if is_float and max(_kind(x), _kind(y)) < Kind.FLOAT:
        if isinstance(x, Tile) and isinstance(y, Tile):
            promote(x.dtype, y.dtype)
        return float32
    dtype = promote(operands.loose_type(x), operands.loose_type(y))
    if dtype._kind not in (Kind.INTEGER, Kind.FLOAT):
        raise TileTypeError(
            f"{name} does not support the non-arithmetic dtype {dtype}",
            hint="cast it with .astype(...)",
        )
    return dtype


def _apply(name: str, x: Operand, y: Operand, *options: object, **attrs: object) -> Tile:
    dtype = _arithmetic_dtype(name, x, y, is_float=name in ("div", "atan2"))
    build = _rounding.builder(name, dtype, *options, **attrs)
    return Tile(build(convert(x, dtype)._value, convert(y, dtype)._value))


def _rounded(name: str, in_ir: str) -> Binary:
    @binary_operator(name)
    @arithmetic
    @named(name, f"The operator `{name}`, with a choice of rounding for floats.")
    def apply(
        x: Operand,
        y: Operand,
        /,
        *,
        rounding_mode: RoundingMode | None = None,
        flush_to_zero: bool = False,
    ) -> Operand:
        if _are_numbers(x, y):
            return getattr(operator, name)(x, y)
        return _apply(in_ir, x, y, rounding_mode, flush_to_zero)

    return apply


add = _rounded("add", "add")
sub = _rounded("sub", "sub")
mul = _rounded("mul", "mul")
truediv = _rounded("truediv", "div")


def _extreme(name: str, in_ir: str) -> Binary:
    @arithmetic
    @named(name, f"The {name} of each pair. A NaN loses, unless `propagate_nan`.")
    def apply(
        x: Operand, y: Operand, /, *, flush_to_zero: bool = False, propagate_nan: bool = False
    ) -> Operand:
        propagates = operands.constant_bool(propagate_nan, "propagate_nan")
        if not _are_numbers(x, y):
            return _apply(in_ir, x, y, None, flush_to_zero, propagate_nan=propagates)
        if x != x or y != y:
            return math.nan if propagates else (y if x != x else x)
        return getattr(builtins, in_ir)(x, y)

    return apply


minimum = _extreme("minimum", "min")
maximum = _extreme("maximum", "max")


def _wrapping(name: str) -> Binary:
    @arithmetic
    @named(f"wrapping_{name}", f"`{name}` on integers of one dtype. A Python number wraps too.")
    def apply(x: Operand, y: Operand, /) -> Tile:
        dtypes = {each.dtype for each in (x, y) if isinstance(each, Tile)}
        if _are_numbers(x, y) or len(dtypes) > 1 or {_kind(x), _kind(y)} != {Kind.INTEGER}:
            raise TileTypeError(
                f"wrapping_{name}() needs integers of one dtype, and a tile among them"
            )
        values = [each._value if isinstance(each, Tile) else each for each in (x, y)]
        return Tile(ir.elementwise(name, *values))

    return apply


wrapping_add, wrapping_sub, wrapping_mul = map(_wrapping, ("add", "sub", "mul"))


def _values(name: str, x: Operand, y: Operand) -> tuple[ir.Value, ir.Value]:
    dtype = _arithmetic_dtype(name, x, y)
    return convert(x, dtype)._value, convert(y, dtype)._value


@binary_operator("floordiv")
@arithmetic
def floordiv(x: Operand, y: Operand, /) -> Operand:
    """`x // y`, which rounds down."""
    if _are_numbers(x, y):
        return operator.floordiv(x, y)
    a, b = _values("//", x, y)
    if a.dtype.is_float:
        return Tile(ir.elementwise("round", a / b, rounding="down"))
    return Tile(ir.quotient(a, b, "down"))


@binary_operator("mod")
@arithmetic
def mod(x: Operand, y: Operand, /) -> Operand:
    """`x % y`, which has the sign of `y`."""
    if _are_numbers(x, y):
        return operator.mod(x, y)
    a, b = _values("%", x, y)
    rest = ir.remainder(a, b, "down")
    if a.dtype.is_float:
        rest = ir.select(ir.equal(rest, 0), ir.select(b < 0, -0.0, ir.constant(0, a.dtype)), rest)
    return Tile(rest)


@binary_operator("divmod")
@arithmetic
def divmod(x: Operand, y: Operand, /) -> tuple[Operand, Operand]:
    """`(x // y, x % y)`, for integers."""
    is_constant = _are_numbers(operands.known(x), operands.known(y))
    if not is_constant and Kind.FLOAT in (_kind(x), _kind(y)):
        raise TileTypeError(
            "divmod() is not implemented for floating point values", hint="use // and %"
        )
    return floordiv(x, y), mod(x, y)


@overload
def cdiv(x: int, y: int, /) -> int: ...
@overload
def cdiv(x: Operand, y: Operand, /) -> Operand: ...
def cdiv(x: Operand, y: Operand, /) -> Operand:
    """`x / y` rounded up, for integers. The host may call this too."""
    if not (isinstance(x, Tile) or isinstance(y, Tile)):
        return -(-x // y)
    a, b = _values("cdiv", operands.operand(x, "x"), operands.operand(y, "y"))
    if a.dtype.is_float:
        raise TileTypeError("cdiv() takes integers", hint="use ct.ceil(x / y)")
    inexact = ir.not_equal(ir.remainder(a, b, "down"), 0)  # adding `b - 1` first could wrap
    return Tile(ir.quotient(a, b, "down") + ir.cast(inexact, a.dtype))


@binary_operator("pow")
@arithmetic
def pow(x: Operand, y: Operand, /) -> Operand:
    """`x ** y`. An integer tile can only be raised to a constant."""
    if _are_numbers(x, y):
        return operator.pow(x, y)
    dtype, exponent = _arithmetic_dtype("**", x, y), operands.known(y)
    base = convert(x, dtype)._value
    wide = ir.widened(base)
    largest = _LARGEST_MULTIPLIED_POWER if base.dtype.is_float else math.inf
    if not isinstance(exponent, Tile) and 0 <= exponent <= largest and exponent % 1 == 0:
        return Tile(ir.cast(_multiplied(wide, int(exponent)), base.dtype))
    if not base.dtype.is_float:
        raise TileTypeError(
            "an integer can only be raised to a constant that is not negative",
            hint="cast it to a float",
        )
    if _kind(y) is Kind.INTEGER:
        return Tile(ir.cast(_to_integer_power(wide, operands.tile(y)._value), base.dtype))
    return Tile(ir.elementwise("pow", base, convert(y, dtype)._value))


def _multiplied(base: ir.Value, exponent: int) -> ir.Value:
    if exponent < 2:
        return base if exponent else ir.constant(1, *base.type)
    root = _multiplied(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _to_integer_power(base: ir.Value, exponent: ir.Value) -> ir.Value:
    """As a float, a large exponent would lose the last bit, which decides the sign."""
    size = ir.elementwise("pow", ir.absolute(base), ir.cast(exponent, base.dtype))
    is_negative = ir.bitcast(base, ir.integer_type(base.dtype.bits)) < 0
    return ir.select(is_negative & ir.not_equal(exponent & 1, 0), -size, size)


@arithmetic
def atan2(x1: Operand, x2: Operand, /) -> Operand:
    """The angle of the point `(x2, x1)`."""
    return math.atan2(float(x1), float(x2)) if _are_numbers(x1, x2) else _apply("atan2", x1, x2)


def _bitwise(name: str) -> Binary:
    @binary_operator(name)
    @arithmetic
    @named(f"bitwise_{name}", f"The bitwise {name} of integers or booleans of one dtype.")
    def apply(x: Operand, y: Operand, /) -> Operand:
        if _are_numbers(x, y):
            return getattr(operator, f"__{name}__")(x, y)
        if max(_kind(x), _kind(y)) > Kind.INTEGER:
            raise TileTypeError(
                "Bitwise operations require integers or booleans",
                hint="ct.bitcast gives the bits of a float",
            )
        if isinstance(x, Tile) and isinstance(y, Tile) and x.dtype is not y.dtype:
            raise TileTypeError(
                f"Bitwise operands must have same data type, not {x.dtype} and {y.dtype}",
                hint="cast one of them with .astype(...)",
            )
        return Tile(ir.elementwise(name, *(each._value for each in unify(x, y))))

    return apply


bitwise_and, bitwise_or, bitwise_xor = map(_bitwise, ("and", "or", "xor"))


def _shift(name: str, in_ir: str) -> Binary:
    @binary_operator(name)
    @arithmetic
    @named(f"bitwise_{name}", "Shifts each integer. A right shift keeps the sign.")
    def apply(x: Operand, y: Operand, /) -> Operand:
        if _are_numbers(x, y):
            return getattr(operator, name)(x, y)
        if {_kind(x), _kind(y)} != {Kind.INTEGER}:
            raise TileTypeError("Bitwise shift requires an integer on each side")
        return _apply(in_ir, x, y)

    return apply


bitwise_lshift, bitwise_rshift = _shift("lshift", "shl"), _shift("rshift", "shr")


def _widened_beside(x: Operand, y: Operand) -> Operand:
    """As an 8-bit float, a literal past its range would saturate, and equal the largest one."""
    if isinstance(x, Tile) and x.dtype in (float8_e4m3fn, float8_e5m2) and not isinstance(y, Tile):
        return convert(x, float32) if abs(y) > x.dtype._ir.largest_finite else x
    return x


def _comparison(name: str, short: str, build: Callable[..., ir.Value] | None = None) -> Binary:
    compare = getattr(operator, short)

    @binary_operator(short, reflected=False)
    @arithmetic
    @named(name, f"The comparison `{short}` of each pair, as booleans.")
    def apply(x: Operand, y: Operand, /) -> Operand:
        if _are_numbers(x, y):
            return compare(x, y)
        pair = unify(_widened_beside(x, y), _widened_beside(y, x))
        return Tile((build or compare)(*map(numeric, pair)), bool_)

    return apply


equal = _comparison("equal", "eq", ir.equal)
not_equal = _comparison("not_equal", "ne", ir.not_equal)
less = _comparison("less", "lt")
less_equal = _comparison("less_equal", "le")
greater = _comparison("greater", "gt")
greater_equal = _comparison("greater_equal", "ge")


@arithmetic
def where(cond: Operand, x: Operand, y: Operand, /) -> Tile:
    """`x` where `cond` is not zero, and `y` elsewhere."""
    a, b = unify(operands.operand(x, "x"), operands.operand(y, "y"))
    return Tile(ir.select(truth(operands.operand(cond, "cond")), a._value, b._value), a.dtype)
