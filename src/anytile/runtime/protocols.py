"""Borrows an array through DLPack or the CUDA Array Interface, as their specifications ask."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import NamedTuple, NotRequired, Protocol, TypedDict, cast

import numpy as np

from anytile import forks
from anytile.errors import LaunchError

HOST = -1  # the device of host memory; a GPU is its index
LEGACY_STREAM = 1  # both protocols' name for the driver's stream 0
PROTOCOLS = "__dlpack__", "__cuda_array_interface__"


class _Exporter(Protocol):
    def __dlpack__(self, **options: object) -> object: ...


class _CudaInterface(TypedDict):
    data: tuple[int | None, bool]  # the address, and whether it is read-only
    typestr: str
    shape: Sequence[int]
    strides: NotRequired[Sequence[int] | None]
    stream: NotRequired[int | None]
    mask: NotRequired[object]


class Loan(NamedTuple):
    """An array as its library describes it."""

    lender: object
    address: int
    dtype: np.dtype | str  # NumPy's, or its name
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None for row-major
    writable: bool
    device: int
    stream: int | None = None  # that the lender works on, if it says
    capsule: object = None  # DLPack's. It is never consumed, so it frees the export when it dies.


class _Tensor(ctypes.Structure):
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


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_VERSION = 1, 1  # the first with fp8
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_TYPE_NAMES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}
_IS_ON_GPU = {1: False, 2: True, 3: False, 13: True}  # host, CUDA, pinned, managed
_READ_ONLY, _IS_COPIED = 1, 2


def export(array: object, **options: int) -> object:
    """A DLPack capsule. The lender makes `stream`, by default the legacy one, wait for its work."""
    exporter = cast(_Exporter, array)
    try:
        return exporter.__dlpack__(max_version=_VERSION, copy=False, **options)
    except TypeError:  # the protocol's way to find a lender that predates versions
        return exporter.__dlpack__(**options)


def _opened(capsule: object) -> tuple[_Tensor, int]:
    """Its tensor and its flags."""
    if _capsule_is(capsule, name := b"dltensor"):
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if not _capsule_is(capsule, name := b"dltensor_versioned"):
        raise LaunchError(f"its `__dlpack__` gave {capsule!r:.80}, not an unused DLPack capsule")
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
    if managed.major != _VERSION[0]:  # the other fields may lie elsewhere
        raise LaunchError(f"DLPack {managed.major}.{managed.minor} is not supported, only 1.x")
    return managed.tensor, managed.flags


def _is_jax(array: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(array, jax.Array)


def _by_dlpack(array: object) -> Loan:
    try:
        capsule = export(array)
    except (BufferError, ValueError) as error:
        raise LaunchError(f"it cannot be shared through DLPack: {error}") from None
    tensor, flags = _opened(capsule)
    if flags & _IS_COPIED:
        raise LaunchError("its library can only share a copy of it")
    if tensor.device_type not in _IS_ON_GPU:
        raise LaunchError(f"arrays of DLPack device type {tensor.device_type} are not supported")
    pattern = _TYPE_NAMES.get(tensor.code, f"DLPack type {tensor.code}")
    strides, size = tensor.strides, tensor.bits // 8
    lanes = "" if tensor.lanes == 1 else f"x{tensor.lanes}"
    return Loan(
        array,
        tensor.data + tensor.byte_offset,
        pattern.format(tensor.bits) + lanes,
        tuple(tensor.shape[: tensor.ndim]),
        tuple([x * size for x in strides[: tensor.ndim]]) if strides else None,
        # JAX's arrays are immutable and may share memory, but its capsules have no flags.
        not (flags & _READ_ONLY or _is_jax(array)),
        tensor.device_id if _IS_ON_GPU[tensor.device_type] else HOST,
        capsule=capsule,
    )


def _by_cuda_interface(array: object, interface: _CudaInterface) -> Loan:
    if interface.get("mask") is not None:
        raise LaunchError("masked arrays are not supported")
    (address, is_read_only), strides = interface["data"], interface.get("strides")
    dtype = getattr(array, "dtype", None)  # a type string cannot name bfloat16
    stream = interface.get("stream")
    return Loan(
        array,
        address or 0,
        dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"]),
        tuple(interface["shape"]),
        None if strides is None else tuple(strides),
        not is_read_only,
        _gpu_of(array, address),
        LEGACY_STREAM if stream == 0 else stream,
    )


@cache
@forks.delayed()
def _cuda() -> ModuleType:
    from anytile import cuda

    return cuda


def _gpu_of(array: object, address: int | None) -> int:
    if address:
        return _cuda().device_of(address)
    # An empty array has no address to ask about. As the host's, it goes with any device.
    return array.__dlpack_device__()[1] if hasattr(array, "__dlpack_device__") else HOST


def lends(value: object) -> bool:
    if isinstance(value, type | np.generic):  # from NumPy 2.6, a scalar has `__dlpack__` too
        return False
    return hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def borrow(array: object) -> Loan:
    """Of the two protocols it prefers the one that names a stream, which a launch can then join."""
    interface = None if _is_jax(array) else getattr(array, "__cuda_array_interface__", None)
    if interface and ("stream" in interface or not hasattr(array, "__dlpack__")):
        return _by_cuda_interface(array, interface)
    return _by_dlpack(array)
