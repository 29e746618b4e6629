"""The types that kernels can name, and the IR type that holds each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language.constants import unwrap

_SIGNED = {"int8": ir.I8, "int16": ir.I16, "int32": ir.I32, "int64": ir.I64}
_UNSIGNED = {"int1": ir.BOOL, "uint8": ir.U8, "uint16": ir.U16, "uint32": ir.U32, "uint64": ir.U64}
# With their fraction bits and exponent bias. Those that the IR lacks are held as their bits.
_FLOATS = {
    "fp8e4b15": (ir.U8, 3, 15),
    "fp8e4nv": (ir.F8E4M3, 3, 7),
    "fp8e4b8": (ir.U8, 3, 8),
    "fp8e5": (ir.F8E5M2, 2, 15),
    "fp8e5b16": (ir.U8, 2, 16),
    "fp16": (ir.F16, 10, 15),
    "bf16": (ir.BF16, 7, 127),
    "fp32": (ir.F32, 23, 127),
    "fp64": (ir.F64, 52, 1023),
}
_HOLDERS = _SIGNED | _UNSIGNED | {name: row[0] for name, row in _FLOATS.items()}


class dtype:
    """The type of an element. `is_fp32()`, `is_int8()` and the like test for one type."""

    SINT_TYPES: ClassVar = list(_SIGNED)
    UINT_TYPES: ClassVar = list(_UNSIGNED)
    FP_TYPES: ClassVar = list(_FLOATS)
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar = ["void"]

    class SIGNEDNESS(Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    def __init__(self, name: str) -> None:
        self.name: str = unwrap(name)
        if not self.is_dtype(self.name):
            raise CompileError(f"there is no type {self.name!r}", hint=f"use one of {[*_HOLDERS]}")
        self._ir = _HOLDERS.get(self.name, ir.BOOL)
        self.primitive_bitwidth = 0 if self.name == "void" else self._ir.bits
        self.itemsize = self.primitive_bitwidth // 8
        if self.is_int():
            self.int_bitwidth = self.primitive_bitwidth
            self.int_signedness = self.SIGNEDNESS(int(self.is_int_unsigned()))
        elif self.is_floating():
            _, self.fp_mantissa_width, self.exponent_bias = _FLOATS[self.name]

    def __eq__(self, other: object) -> bool:
        other = unwrap(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}" if self.is_dtype(self.name) else self.name

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf", "bfloat")

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in _HOLDERS or type_str == "void"

    @property
    def scalar(self) -> dtype:
        return self

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_int_signed(self) -> bool:
        return self.name in _SIGNED

    def is_int_unsigned(self) -> bool:
        return self.name in _UNSIGNED

    def is_int(self) -> bool:
        return self.name in _SIGNED or self.name in _UNSIGNED

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_const(self) -> bool:
        return isinstance(self, pointer_type) and self.const

    def kind(self) -> KIND:
        if self.is_bool():
            return self.KIND.BOOLEAN
        return self.KIND.INTEGRAL if self.is_int() else self.KIND.FLOATING

    def get_int_max_value(self) -> int:
        return self._ir.highest

    def get_int_min_value(self) -> int:
        return self._ir.lowest


for _name in (*_HOLDERS, "void"):
    setattr(dtype, f"is_{_name}", lambda self, name=_name: self.name == name)


class pointer_type(dtype):
    """The type of a pointer to `element_ty`. Nothing can be stored through a `const` one."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty = as_dtype(element_ty)
        self.address_space = address_space
        self.const = const
        self.name = f"{'const_' if const else ''}pointer<{self.element_ty}>"
        self.primitive_bitwidth, self.itemsize, self._ir = 64, 8, ir.I64


class block_type(dtype):
    """The type of a tile: that of its elements, and its shape."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty = as_dtype(element_ty)
        self.shape: ir.Shape = unwrap(shape)
        self.numel = math.prod(self.shape)
        self.nbytes = self.numel * self.element_ty.itemsize
        self.name = f"{self.element_ty}{list(self.shape)}"

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return block_type(element_ty, self.shape)

    def get_block_shapes(self) -> ir.Shape:
        return self.shape


@dataclass(frozen=True)
class constexpr_type:
    value: object


@dataclass(frozen=True)
class tuple_type:
    types: Sequence[object]
    fields: Sequence[str] | None = None

    def __getitem__(self, index: int) -> object:
        return self.types[index]


@dataclass(frozen=True)
class tensor_descriptor_type:
    block_type: dtype
    shape_type: tuple_type
    strides_type: tuple_type


def as_dtype(value: object) -> dtype:
    if not isinstance(value := unwrap(value), dtype):
        raise CompileError(
            f"expected a type, not {value!r}", hint="use one such as tl.float32, or x.dtype"
        )
    return value.scalar


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type that has `bitwidth` bits."""
    return dtype(f"{'' if signed or bitwidth == 1 else 'u'}int{unwrap(bitwidth)}")


void = dtype("void")
int8, int16, int32, int64 = map(dtype, _SIGNED)
int1, uint8, uint16, uint32, uint64 = map(dtype, _UNSIGNED)
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16 = map(dtype, dtype.FP_TYPES[:5])
float16, bfloat16, float32, float64 = map(dtype, dtype.STANDARD_FP_TYPES)
pi32_t = pointer_type(int32)

FROM_IR = {
    x._ir: x
    for x in (
        *(int1, int8, int16, int32, int64, uint8, uint16, uint32, uint64),
        *(float8e4nv, float8e5, float16, bfloat16, float32, float64),
    )
}
