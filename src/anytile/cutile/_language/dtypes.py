"""The element types, and the rules that give two operands a common one."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from anytile import ir, numerics
from anytile.cutile._exception import TileTypeError, TileValueError


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    RESTRICTED_FLOAT = 3  # can be converted, compared and given to `mma`, but has no arithmetic


_BY_NAME: dict[str, DType] = {}


class DType:
    """An element type. In a kernel, calling it makes a scalar: `ct.float16(0.5)`.

    `casts` attaches that method, as it does those of a tile.
    """

    def __init__(self, name: str, held_as: ir.DType, kind: Kind, bitwidth: int = 0) -> None:
        self.name = self.__name__ = name
        self.bitwidth = bitwidth or 8 * held_as.size
        self._ir = held_as
        self._kind = kind
        _BY_NAME[name] = self

    def __repr__(self) -> str:
        return f"<DType '{self.name}'>"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


bool_ = DType("bool_", ir.BOOL, Kind.BOOL)
int8 = DType("int8", ir.I8, Kind.INTEGER)
int16 = DType("int16", ir.I16, Kind.INTEGER)
int32 = DType("int32", ir.I32, Kind.INTEGER)
int64 = DType("int64", ir.I64, Kind.INTEGER)
uint8 = DType("uint8", ir.U8, Kind.INTEGER)
uint16 = DType("uint16", ir.U16, Kind.INTEGER)
uint32 = DType("uint32", ir.U32, Kind.INTEGER)
uint64 = DType("uint64", ir.U64, Kind.INTEGER)
float16 = DType("float16", ir.F16, Kind.FLOAT)
bfloat16 = DType("bfloat16", ir.BF16, Kind.FLOAT)
float32 = DType("float32", ir.F32, Kind.FLOAT)
float64 = DType("float64", ir.F64, Kind.FLOAT)
float8_e4m3fn = DType("float8_e4m3fn", ir.F8E4M3, Kind.RESTRICTED_FLOAT)
float8_e5m2 = DType("float8_e5m2", ir.F8E5M2, Kind.RESTRICTED_FLOAT)

OF_IR = {dtype._ir: dtype for dtype in _BY_NAME.values()}

# The IR lacks these. tfloat32 is an f32 whose last 13 bits are zero; the others are held as bits.
tfloat32 = DType("tfloat32", ir.F32, Kind.RESTRICTED_FLOAT)
float8_e8m0fnu = DType("float8_e8m0fnu", ir.U8, Kind.RESTRICTED_FLOAT)
float8_e5m3fnu = DType("float8_e5m3fnu", ir.U8, Kind.RESTRICTED_FLOAT)
float4_e2m1fn = DType("float4_e2m1fn", ir.U8, Kind.RESTRICTED_FLOAT, bitwidth=4)
SMALL_FLOATS = {
    float8_e8m0fnu: numerics.E8M0,
    float8_e5m3fnu: numerics.UE5M3,
    float4_e2m1fn: numerics.E2M1,
}


def dtype_of_spelling(value: object) -> DType | None:
    """The type that one of ours, of NumPy's or of PyTorch's stands for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, np.dtype):
        value = value.type
    if isinstance(value, type) and issubclass(value, np.generic):
        name = value.__name__
    elif type(value).__name__ == "dtype" and type(value).__module__ == "torch":
        name = str(value).removeprefix("torch.")
    else:
        return None
    return bool_ if name == "bool" else _BY_NAME.get(name)


def dtype_of_number(number: ir.Number) -> DType:
    """The type that a Python number has when nothing beside it gives it one."""
    if isinstance(number, bool | float):
        return bool_ if isinstance(number, bool) else float32
    for dtype in (int32, int64, uint64):
        if _holds(dtype, number):
            return dtype
    raise TileValueError("the integer constant does not fit in 64 bits")


def _holds(dtype: DType, number: ir.Number) -> bool:
    return dtype._ir.lowest <= number <= dtype._ir.highest


def common_dtype(a: DType, b: DType) -> DType | None:
    """The one of `a` and `b` to which the other converts without a cast, if there is one."""
    if a is b:
        return a
    if Kind.RESTRICTED_FLOAT in (a._kind, b._kind):
        return None
    if a._kind is b._kind and (a._ir.kind != b._ir.kind or a.bitwidth == b.bitwidth):
        return None
    return max(a, b, key=lambda dtype: (dtype._kind, dtype.bitwidth))


def promote(a: DType | ir.Number, b: DType | ir.Number) -> DType:
    """A Python number takes the type beside it, if that is of its kind or a higher one."""
    first, second = (x if isinstance(x, DType) else dtype_of_number(x) for x in (a, b))
    if isinstance(a, DType) != isinstance(b, DType):
        dtype, loose, number = (first, second, b) if isinstance(a, DType) else (second, first, a)
        assert not isinstance(number, DType)
        if dtype._kind is loose._kind is Kind.INTEGER and not _holds(dtype, number):
            raise TileValueError(
                f"Integer constant {number} is out of range of {dtype}",
                hint="cast the tile to a type that holds it",
            )
        return loose if loose._kind > dtype._kind else dtype
    if dtype_in_common := common_dtype(first, second):
        return dtype_in_common
    raise TileTypeError(
        f"Implicit promotion of {first} and {second} is not supported",
        hint="cast one of them with .astype(...)",
    )


def check_widens(source: DType | ir.Number, to: DType, what: str) -> None:
    """Refuses a conversion that a store, say, would have to make by narrowing."""
    if isinstance(source, DType):
        allowed = common_dtype(source, to) is to
    elif to is bool_:
        allowed = isinstance(source, int) and source in (0, 1)
    else:
        allowed = dtype_of_number(source)._kind <= to._kind
        if allowed and to._kind is Kind.INTEGER and not _holds(to, source):
            raise TileValueError(f"{what}: {source} is out of range of {to}")
    if not allowed:
        raise TileTypeError(
            f"{what}: cannot implicitly cast {source} to {to}",
            hint=f"only widening is implicit; write .astype(ct.{to})",
        )
