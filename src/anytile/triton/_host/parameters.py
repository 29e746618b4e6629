"""A kernel's parameters, and how each argument gets from the host into the kernel."""

import inspect
import re
from dataclasses import dataclass
from typing import NamedTuple

from anytile import ir, runtime
from anytile.frontend import UserValue
from anytile.triton._host.wrappers import (
    MockTensor,
    TensorDescriptor,
    TensorWrapper,
    as_tl_dtype,
    is_typed_pointer,
    memory_of,
)
from anytile.triton._language import dtypes
from anytile.triton._language.blocks import tensor_descriptor
from anytile.triton._language.casts import convert
from anytile.triton._language.constants import constexpr, map_tuple
from anytile.triton._language.tensors import tensor

_TYPES = [
    *map(dtypes.dtype, dtypes.dtype.SINT_TYPES + dtypes.dtype.UINT_TYPES + dtypes.dtype.FP_TYPES)
]


def _short_name(dtype: dtypes.dtype) -> str:
    return "u1" if dtype.is_bool() else dtype.name.replace("uint", "u").replace("int", "i")


_SPELLINGS = {
    **{name: x for x in _TYPES for name in (x.name, x.codegen_name(), _short_name(x))},
    **{x.numpy.name: dtype for x, dtype in dtypes.FROM_IR.items()},
    "i1": dtypes.int1,
    "half": dtypes.float16,
    "float": dtypes.float32,
    "double": dtypes.float64,
}
type_canonicalisation_dict = {name: _short_name(x) for name, x in _SPELLINGS.items()}


def parse_type(text: str) -> dtypes.dtype | None:
    """The type that an annotation or a signature names, as in "tl.int64", "i32" or "*fp16"."""
    words = [word.removesuffix("_t") for word in re.findall(r"\w+", text)]
    is_pointer = "*" in text or "pointer" in text
    names = [word.removeprefix("k") if is_pointer else word for word in words]
    found = next((_SPELLINGS[name] for name in names if name in _SPELLINGS), None)
    if found and is_pointer:
        return dtypes.pointer_type(found, const="const" in text or "*k" in text)
    return found if "[" not in text and "|" not in text else None


@dataclass(frozen=True)
class KernelParam:
    num: int
    _param: inspect.Parameter
    do_not_specialize: bool = False
    do_not_specialize_on_alignment: bool = False

    @property
    def name(self) -> str:
        return self._param.name

    @property
    def default(self) -> object:
        return self._param.default

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty

    @property
    def annotation(self) -> str:
        given = self._param.annotation
        if given is inspect.Parameter.empty:
            return ""
        return given.__name__ if isinstance(given, type) else str(given)

    @property
    def is_constexpr(self) -> bool:
        return "constexpr" in self.annotation

    @property
    def is_const(self) -> bool:
        return not self.is_constexpr and ("const" in self.annotation or "*k" in self.annotation)

    def _slot(self) -> runtime.Slot:
        declared = parse_type(self.annotation)
        return runtime.Slot(
            self.name,
            constant=self.is_constexpr,
            specialize=not (self.do_not_specialize or self.do_not_specialize_on_alignment),
            dtype=declared._ir if declared and not declared.is_ptr() else None,
        )

    def _receive(self, value: object) -> object:
        """What the kernel sees, given what the runtime made of the argument."""
        if self.is_constexpr:
            return value
        value, declared = _received(value), parse_type(self.annotation)
        if isinstance(value, tensor) and declared and declared.is_ptr():
            value = convert(value, declared)
        if isinstance(value, tensor) and isinstance(value.dtype, dtypes.pointer_type):
            return convert(value, dtypes.pointer_type(value.dtype.element_ty, const=self.is_const))
        return value


class _Reinterpreted(NamedTuple):
    array: object
    dtype: dtypes.dtype


class _Descriptor(NamedTuple):
    base: object
    shape: object
    strides: object
    settings: object  # the block's sizes, the padding, and whether float32 is rounded


def unwrap_argument(value: object) -> object:
    """Triton's own argument objects, in terms of those that the runtime knows."""
    if isinstance(value, TensorDescriptor):
        settings = *value.block_shape, value.padding, bool(value.round_f32_to_tf32)
        return _Descriptor(value.base, (*value.shape,), (*value.strides,), runtime.Static(settings))
    if isinstance(value, constexpr):
        return runtime.Static(value.value)
    if isinstance(value, TensorWrapper):
        return _Reinterpreted(value.base, as_tl_dtype(value.dtype))
    if isinstance(value, MockTensor):
        return _Reinterpreted(value._array(), as_tl_dtype(value.dtype))
    if is_typed_pointer(value):
        return _Reinterpreted(memory_of(value), as_tl_dtype(value.dtype))
    if isinstance(value, tuple | list) and not hasattr(value, "_make"):
        return tuple(value)
    return value


def _received(value: object) -> UserValue:
    if isinstance(value, ir.Value):
        return tensor(value)
    if isinstance(value, runtime.ArrayValue):
        pointer = dtypes.pointer_type(dtypes.FROM_IR[value.dtype])
        return tensor(ir.constant(0, ir.I64), pointer, value.base)
    if isinstance(value, _Reinterpreted):
        return convert(_received(value.array), dtypes.pointer_type(value.dtype))
    if isinstance(value, _Descriptor):
        base, shape, strides, (*block_shape, padding, rounds) = map(_received, value)
        return tensor_descriptor(base, shape, strides, tuple(block_shape), padding, rounds)
    if isinstance(value, list):
        return list(map(_received, value))
    return map_tuple(_received, value) if isinstance(value, tuple) else value
