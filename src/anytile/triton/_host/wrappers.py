"""The objects that stand for arrays in a launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeGuard

from anytile import ir, runtime
from anytile.errors import LaunchError
from anytile.frontend import UserValue
from anytile.runtime.arrays import LOWEST_ADDRESS
from anytile.triton._host.devices import current_device
from anytile.triton._language import dtypes


def as_tl_dtype(dtype: object) -> dtypes.dtype:
    """Takes PyTorch's and NumPy's types too."""
    return dtype if isinstance(dtype, dtypes.dtype) else dtypes.FROM_IR[runtime.dtype_named(dtype)]


class TensorWrapper:
    """A tensor whose elements a kernel reads as `dtype`. It has the tensor's other attributes."""

    def __init__(self, base: UserValue, dtype: object) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or name == "base":
            raise AttributeError(name)
        found = getattr(self.base, name)
        if name in ("cpu", "clone", "to", "new_empty"):
            return lambda *args, **kwargs: TensorWrapper(found(*args, **kwargs), self.dtype)
        return found

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)


def reinterpret(tensor: UserValue, dtype: object) -> object:
    """An argument that a kernel reads as an array of `dtype`. No data is copied."""
    base = tensor.base if isinstance(tensor, TensorWrapper) else tensor
    if not runtime.is_array(base):
        raise TypeError(f"expected an array to reinterpret, not {type(tensor).__name__}")
    return base if base is not tensor and base.dtype == dtype else TensorWrapper(base, dtype)


class TypedPointer(Protocol):
    """All that Triton asks of an array."""

    dtype: object

    def data_ptr(self) -> int: ...


def is_typed_pointer(value: object) -> TypeGuard[TypedPointer]:
    return hasattr(type(value), "data_ptr") and hasattr(value, "dtype")


def memory_of(pointer: TypedPointer) -> runtime.Array:
    """The storage of an array that `pointer` holds and points into, or else all of memory."""
    address = pointer.data_ptr()
    held = map(
        runtime.as_array, filter(runtime.is_array, getattr(pointer, "__dict__", {}).values())
    )
    storage = next((x for x in held if x.low <= address <= x.high), None) or runtime.Array(
        address, LOWEST_ADDRESS, ir.I64.highest, True, current_device(), ir.U8, (), ()
    )
    # Every byte is an element: one axis runs down from the address, and the other up.
    shape = max(address - storage.low, 0) + 1, storage.high - address
    return storage._replace(address=address, dtype=ir.U8, shape=shape, strides=(-1, 1))


class MockTensor:
    """Stands for an array in `warmup`."""

    def __init__(self, dtype: object, shape: Sequence[int] | None = None) -> None:
        self.dtype, self.shape = dtype, shape or [1]

    @staticmethod
    def wrap_dtype(arg: object) -> object:
        is_of_torch = (type(arg).__module__, type(arg).__name__) == ("torch", "dtype")
        return MockTensor(arg) if is_of_torch else arg

    @staticmethod
    def data_ptr() -> int:
        return 0

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def _array(self) -> runtime.Array:
        return runtime.Array(0, 0, 0, False, current_device(), ir.U8, (0,), (1,))


@dataclass
class TensorDescriptor:
    """Arrives in a kernel as a `tl.tensor_descriptor`. Any alignment and strides will do."""

    base: object
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        if not len(self.shape) == len(self.strides) == len(self.block_shape) > 0:
            raise LaunchError("a descriptor's shape, strides and block shape must have one length")

    @staticmethod
    def from_tensor(
        tensor: object,
        block_shape: Sequence[int],
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        array = runtime.as_array(tensor.base if isinstance(tensor, TensorWrapper) else tensor)
        shape, strides = array.shape, array.strides
        return TensorDescriptor(tensor, shape, strides, block_shape, padding, round_f32_to_tf32)


def create_ragged_descriptor(
    T: object, block_shape: Sequence[int], ragged_dim: int = 0
) -> TensorDescriptor:
    """A plain descriptor serves, as each access gives its own run and axis."""
    return TensorDescriptor.from_tensor(T, block_shape)
