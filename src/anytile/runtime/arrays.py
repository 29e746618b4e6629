"""Reads the address, type and extent of other libraries' arrays, without copying them."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from anytile import ir
from anytile.errors import LaunchError
from anytile.runtime import protocols
from anytile.runtime.protocols import HOST

_MISALIGNED = "its address is not a multiple of its element size"


class Array(NamedTuple):
    """Element 0 is at `address`, in storage that spans `low` up to `high`."""

    address: int
    low: int
    high: int
    writable: bool
    device: int
    dtype: ir.DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    owner: Any = None  # keeps the memory alive


_DTYPES = {dtype.numpy.name: dtype for dtype in ir.DTYPES}
_KNOWN = {key: dtype for dtype in ir.DTYPES for key in (dtype, dtype.numpy)}


def dtype_named(dtype: Any) -> ir.DType:
    """The IR's type for one of its own, or of NumPy or PyTorch."""
    if found := _KNOWN.get(dtype) or _DTYPES.get(str(dtype).removeprefix("torch.")):
        return found
    raise LaunchError(f"arrays of {dtype} are not supported")


def is_tensor_type(kind: type) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


def gpu_of_tensor(tensor: Any) -> int:
    if not tensor.is_cuda:
        raise LaunchError(f"tensors on the device '{tensor.device}' are not supported")
    return tensor.get_device()


def _from_tensor(tensor: Any) -> Array:
    with sys.modules["torch"]._C.DisableTorchFunction():
        device = HOST if tensor.is_cpu else gpu_of_tensor(tensor)
        storage = tensor.untyped_storage()
        low, dtype = storage.data_ptr(), dtype_named(tensor.dtype)
        high = low and low + storage.nbytes()
        shape, strides = tuple(tensor.shape), tensor.stride()
        return Array(tensor.data_ptr(), low, high, True, device, dtype, shape, strides, tensor)


def _span(address: int, shape: Sequence[int], strides: Sequence[int], size: int) -> tuple[int, int]:
    """The bytes that a strided array covers."""
    if 0 in shape:
        return address, address
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    low = address + sum(reach for reach in reaches if reach < 0)
    return low, address + sum(reach for reach in reaches if reach > 0) + size


def _in_elements(shape: Sequence[int], strides: Sequence[int], size: int) -> tuple[int, ...]:
    for axis, stride in enumerate(strides):
        if stride % size and shape[axis] > 1:
            raise LaunchError(f"its strides {tuple(strides)} are not multiples of its element size")
    return tuple([stride // size for stride in strides])


def _numpy_address(array: np.ndarray[Any, Any]) -> int:
    """The first field of NumPy's C struct. `array.ctypes.data` takes ten times as long."""
    return ctypes.c_uint64.from_address(id(array) + object.__basicsize__).value


def _from_numpy(array: np.ndarray[Any, Any]) -> Array:
    dtype, storage = dtype_named(array.dtype), array
    while isinstance(storage.base, np.ndarray):
        storage = storage.base
    address, low = _numpy_address(array), _numpy_address(storage)
    high = low + storage.nbytes
    if not storage.flags.forc:
        low, high = _span(low, storage.shape, storage.strides, storage.itemsize)
    strides = _in_elements(array.shape, array.strides, dtype.size)
    if address % dtype.size and array.size:
        raise LaunchError(_MISALIGNED)
    writable = array.flags.writeable
    return Array(address, low, high, writable, HOST, dtype, array.shape, strides, array)


def _from_loan(array: Any) -> Array:
    loan = protocols.borrow(array)
    address, shape, dtype = loan.address, loan.shape, dtype_named(loan.dtype)
    if address % dtype.size and 0 not in shape:
        raise LaunchError(_MISALIGNED)
    strides = loan.strides or ir.dense_strides(shape, dtype.size)
    low, high = _span(address, shape, strides, dtype.size)
    elements = _in_elements(shape, strides, dtype.size)
    return Array(address, low, high, loan.writable, loan.device, dtype, shape, elements, loan)


def reader_of(value: Any) -> Callable[[Any], Array] | None:
    """What reads arrays of the type of `value`, if it is one."""
    kind = type(value)
    if kind is Array:
        return lambda array: array
    if is_tensor_type(kind):
        return _from_tensor
    if issubclass(kind, np.ndarray):
        return _from_numpy
    return _from_loan if protocols.lends(value) else None


def is_array(value: Any) -> bool:
    return reader_of(value) is not None


def device_of(array: object) -> int:
    """Unlike `as_array`, it takes a tensor of any type of element."""
    if not is_tensor_type(type(array)):
        return as_array(array).device
    with sys.modules["torch"]._C.DisableTorchFunction():
        return HOST if cast(Any, array).is_cpu else gpu_of_tensor(array)


def shape_of(array: object) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else as_array(array).shape


def as_array(value: Any) -> Array:
    """To reinterpret an array, launch with `as_array(value)._replace(dtype=...)`."""
    if reader := reader_of(value):
        return reader(value)
    raise LaunchError(f"expected an array, not {type(value).__name__}")
