"""Conversions between element types, by value and by bits."""

from anytile import ir, numerics
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import operands
from anytile.cutile._language import rounding as _rounding
from anytile.cutile._language.context import in_kernel, operation
from anytile.cutile._language.dtypes import (
    SMALL_FLOATS,
    DType,
    Kind,
    bool_,
    check_widens,
    float8_e8m0fnu,
    float64,
    promote,
    tfloat32,
    uint8,
)
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile, method
from anytile.cutile._numeric_semantics import RoundingMode


def numeric(x: Tile) -> ir.Value:
    """The elements of `x`, in a type in which the IR knows their values."""
    return SMALL_FLOATS[x.dtype].decode(x._value) if x.dtype in SMALL_FLOATS else x._value


def convert(x: Operand, to: DType, rounding: str = "nearest") -> Tile:
    """A Python number goes straight to `to`, with no rounding to a type of its own first."""
    if isinstance(x, Tile) and x.dtype is to:
        return x
    value = ir.constant(x, ir.F64) if isinstance(x, float) else numeric(operands.tile(x))
    if to is tfloat32:
        return Tile(numerics.round_to_tf32(value, rounding), to)
    if to in SMALL_FLOATS:
        return Tile(SMALL_FLOATS[to].encode(value, rounding), to)
    return Tile(ir.cast(value, to._ir, rounding), to)


def unify(x: Operand, y: Operand) -> tuple[Tile, Tile]:
    dtype = promote(operands.loose_type(x), operands.loose_type(y))
    return convert(x, dtype), convert(y, dtype)


def widen(x: object, to: DType, what: str) -> ir.Value:
    """The implicit conversion, which never narrows."""
    x = operands.operand(x, what)
    check_widens(operands.loose_type(x), to, f"the {what}")
    return convert(x, to)._value


def truth(x: Operand) -> ir.Value:
    return convert(x, bool_)._value


def _construct(dtype: DType, value: object = 0, /) -> Tile:
    """`dtype(value)`, where a string such as "-inf" can spell a float."""
    in_kernel()
    if isinstance(value, str) and dtype._kind >= Kind.FLOAT:
        try:
            value = float(value)
        except ValueError:
            raise TileTypeError(f"{value!r} does not spell a {dtype}") from None
    return convert(operands.operand(value, f"argument of {dtype}()"), dtype)


DType.__call__ = _construct  # type: ignore[method-assign]


def _cast_modes(source: DType, to: DType) -> list[RoundingMode]:
    if to is float8_e8m0fnu:
        return [RoundingMode.RZ, RoundingMode.RP]
    directed = [RoundingMode.RZ] if to in (tfloat32, *SMALL_FLOATS) else list(_rounding.DIRECTIONS)
    away = [] if source is float64 else [RoundingMode.RA]
    return [RoundingMode.RN, *directed, *away]


@method()
@operation
def astype(x: object, /, dtype: object, *, rounding_mode: RoundingMode | None = None) -> Tile:
    """Converts by value. Floats round to nearest even; to an integer they truncate and saturate."""
    x, to = operands.operand(x), operands.dtype(dtype)
    source = operands.tile(x).dtype
    if min(source._kind, to._kind) < Kind.FLOAT:
        if rounding_mode is not None:
            raise TileTypeError("rounding_mode is only valid for float to float conversions")
        return convert(x, to)
    if source is to:
        return convert(x, to)
    mode = operands.choice(rounding_mode or RoundingMode.RN, RoundingMode, "rounding_mode")
    if mode not in (modes := _cast_modes(source, to)):
        raise TileTypeError(
            f"rounding_mode={mode} is not supported for conversion from {source} to {to}",
            hint=f"use one of {', '.join(each.name for each in modes)}",
        )
    if mode is RoundingMode.RA and to is not float64:
        x = Tile(_rounding.away_from_ties(numeric(operands.tile(x))))
    return convert(x, to, _rounding.DIRECTIONS.get(mode, "nearest"))


@operation
def bitcast(x: object, /, dtype: object) -> Tile:
    """Keeps the bits, and reads them as `dtype`."""
    x, to = operands.tile(x), operands.dtype(dtype)
    if bool_ in (x.dtype, to):
        raise TileTypeError("bitcast to or from bool is not supported", hint="use .astype(...)")
    if x.dtype.bitwidth != to.bitwidth:
        raise TileTypeError(f"Cannot bitcast from {x.dtype} to {to}: bit width is different")
    return Tile(ir.bitcast(x._value, to._ir), to)


def _unsigned(dtype: DType) -> ir.DType:
    return ir.integer_type(dtype._ir.bits, signed=False)


def _regroup(x: Tile, to: DType) -> Tile:
    """The bits of `x`, from the lowest of its first element on, as a row of `to`."""
    width, to_width = x.dtype.bitwidth, to.bitwidth
    if (total := x._value.count * width) % to_width:
        raise TileTypeError(f"{x._describe()} has {total} bits, not divisible by {to_width}")
    bits = ir.bitcast(x._value, _unsigned(x.dtype))
    if width >= to_width:
        shifts = ir.iota(width // to_width, bits.dtype) * to_width
        parts = ir.reshape(bits, (bits.count, 1)) >> shifts & (1 << to_width) - 1
        words = ir.cast(ir.reshape(parts, (parts.count,)), _unsigned(to))
    else:
        parts = ir.cast(ir.reshape(bits, (total // to_width, to_width // width)), _unsigned(to))
        words = ir.reduce_with("or", parts << ir.iota(to_width // width, parts.dtype) * width, 1)
    return Tile(ir.bitcast(words, to._ir), to)


@operation
def pack_to_bytes(x: object, /) -> Tile:
    """The bytes of `x` as a row of uint8, in row-major and little-endian order."""
    if (x := operands.tile(x)).dtype is bool_:
        raise TileTypeError("pack_to_bytes from a bool_ tile has no defined bytes")
    return _regroup(x, uint8)


@operation
def unpack_from_bytes(x: object, /, dtype: object) -> Tile:
    """The inverse of `pack_to_bytes`, but for the shape: the result is a row."""
    x, to = operands.tile(x), operands.dtype(dtype)
    if x.ndim != 1:
        raise TileTypeError(f"unpack_from_bytes requires a 1D tile, not {x._describe()}")
    if x.dtype is not uint8:
        raise TileTypeError(f"unpack_from_bytes requires uint8 tile, not {x._describe()}")
    if to is bool_:
        raise TileTypeError("unpack_from_bytes to a bool_ tile has no defined bytes")
    return _regroup(x, to)
