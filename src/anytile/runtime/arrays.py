"""Reads the address, type and extent of other libraries' arrays, without copying them."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anytile import ir
from anytile.errors import LaunchError

HOST = -1  # the device of host memory; a GPU is its index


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
    writable = array.flags.writeable
    return Array(address, low, high, writable, HOST, dtype, array.shape, strides, array)


def _from_cuda_interface(array: Any) -> Array:
    from anytile import cuda

    interface = array.__cuda_array_interface__
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    dtype = dtype_named(getattr(array, "dtype", None) or np.dtype(interface["typestr"]))
    strides = interface.get("strides") or ir.dense_strides(shape, dtype.size)
    low, high = _span(address, shape, strides, dtype.size)
    device = cuda.device_of(address) if address else 0
    elements = _in_elements(shape, strides, dtype.size)
    return Array(address, low, high, not read_only, device, dtype, shape, elements, array)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", _DLTensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DLPACK_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_DLPACK_NAMES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}
_DLPACK_ON_GPU = {1: False, 2: True, 3: False, 13: True}  # host, CUDA, pinned, managed
_DLPACK_READ_ONLY = 1


def _from_dlpack(array: Any) -> Array:
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # the protocol's way to find a producer that predates versions
        capsule = array.__dlpack__()
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        tensor, writable = _DLTensor.from_address(pointer), True
    else:
        managed = _DLManagedTensorVersioned.from_address(pointer)
        tensor, writable = managed.tensor, not managed.flags & _DLPACK_READ_ONLY
    if tensor.device_type not in _DLPACK_ON_GPU:
        raise LaunchError(f"arrays of DLPack device type {tensor.device_type} are not supported")
    device = tensor.device_id if _DLPACK_ON_GPU[tensor.device_type] else HOST
    pattern = _DLPACK_NAMES.get(tensor.code, f"DLPack type {tensor.code}")
    dtype = dtype_named(pattern.format(tensor.bits) + f"x{tensor.lanes}" * (tensor.lanes != 1))
    address, shape = tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim] if tensor.strides else ir.dense_strides(shape, 1))
    low, high = _span(address, shape, [x * dtype.size for x in strides], dtype.size)
    return Array(address, low, high, writable, device, dtype, shape, strides, capsule)


def reader_of(value: Any) -> Callable[[Any], Array] | None:
    """What reads arrays of the type of `value`, if it is one."""
    kind = type(value)
    if kind is Array:
        return lambda array: array
    if is_tensor_type(kind):
        return _from_tensor
    if issubclass(kind, np.ndarray):
        return _from_numpy
    if hasattr(kind, "__dlpack__"):
        return _from_dlpack
    if not isinstance(value, type) and hasattr(value, "__cuda_array_interface__"):
        return _from_cuda_interface
    return None


def is_array(value: Any) -> bool:
    return reader_of(value) is not None


def as_array(value: Any) -> Array:
    """To reinterpret an array, launch with `as_array(value)._replace(dtype=...)`."""
    if reader := reader_of(value):
        return reader(value)
    raise LaunchError(f"expected an array, not {type(value).__name__}")
