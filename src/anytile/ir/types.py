"""Element types. A value's type is one of these and a static shape; `()` is a scalar."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from anytile.caching import cached_property

Shape = tuple[int, ...]
Number = int | float


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    kind: Literal["bool", "signed", "unsigned", "float", "memory", "handle"]
    bits: int
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @cached_property
    def size(self) -> int:
        """Bytes in memory, where a boolean takes one."""
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_narrow_float(self) -> bool:
        """Arithmetic on such a type is done in f32, and rounded back after each operation."""
        return self.is_float and self.bits < 32

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @cached_property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @cached_property
    def lowest(self) -> int:
        """The least value of an integer or boolean type."""
        return -(1 << self.bits - 1) if self.is_signed else 0

    @cached_property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @cached_property
    def largest_finite(self) -> float:
        return float(ml_dtypes.finfo(self.numpy).max)

    @cached_property
    def fraction_bits(self) -> int:
        return int(ml_dtypes.finfo(self.numpy).nmant)

    @cached_property
    def least_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return int(ml_dtypes.finfo(self.numpy).minexp)

    @cached_property
    def saturates(self) -> bool:
        """Whether a cast to this float type turns overflow and infinity into the largest value."""
        return self.is_float and self.bits <= 8

    def wrap(self, value: int) -> int:
        return (value - self.lowest) % (1 << self.bits) + self.lowest


BOOL = DType("bool", "bool", 1, np.dtype(np.bool_))
I8 = DType("i8", "signed", 8, np.dtype(np.int8))
I16 = DType("i16", "signed", 16, np.dtype(np.int16))
I32 = DType("i32", "signed", 32, np.dtype(np.int32))
I64 = DType("i64", "signed", 64, np.dtype(np.int64))
U8 = DType("u8", "unsigned", 8, np.dtype(np.uint8))
U16 = DType("u16", "unsigned", 16, np.dtype(np.uint16))
U32 = DType("u32", "unsigned", 32, np.dtype(np.uint32))
U64 = DType("u64", "unsigned", 64, np.dtype(np.uint64))
F8E4M3 = DType("f8e4m3", "float", 8, np.dtype(ml_dtypes.float8_e4m3fn))
F8E5M2 = DType("f8e5m2", "float", 8, np.dtype(ml_dtypes.float8_e5m2))
F16 = DType("f16", "float", 16, np.dtype(np.float16))
BF16 = DType("bf16", "float", 16, np.dtype(ml_dtypes.bfloat16))
F32 = DType("f32", "float", 32, np.dtype(np.float32))
F64 = DType("f64", "float", 64, np.dtype(np.float64))

# Names an array argument or a scratch buffer. It is opaque: it can be selected and carried, but
# not computed with, so every access knows which array it must stay inside.
MEMORY = DType("memory", "memory", 64, np.dtype(np.int64))

INTEGERS = (I8, I16, I32, I64, U8, U16, U32, U64)
FLOATS = (F8E4M3, F8E5M2, F16, BF16, F32, F64)
DTYPES = (BOOL, *INTEGERS, *FLOATS)

_INTEGERS_BY_FORM = {(dtype.bits, dtype.is_signed): dtype for dtype in INTEGERS}


def integer_type(bits: int, signed: bool = True) -> DType:
    return _INTEGERS_BY_FORM[bits, signed]
