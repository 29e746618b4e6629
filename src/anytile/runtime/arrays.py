"""Reads the address, type and extent of other libraries' arrays, without copying them."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeGuard

import numpy as np

from anytile import ir
from anytile.errors import LaunchError
from anytile.runtime import protocols, tensors
from anytile.runtime.protocols import HOST

if TYPE_CHECKING:
    from torch import Tensor

LOWEST_ADDRESS = 4096  # no system maps the first page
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
    owner: object = None  # keeps the memory alive


_DTYPES = {dtype.numpy.name: dtype for dtype in ir.DTYPES}
_KNOWN: dict[object, ir.DType] = {key: dtype for dtype in ir.DTYPES for key in (dtype, dtype.numpy)}


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Says which argument a `LaunchError` is about."""
    try:
        yield
    except LaunchError as error:
        raise LaunchError(f"argument `{name}`: {error.message}", hint=error.hint) from None


def dtype_named(dtype: object) -> ir.DType:
    """The IR's type for one of its own, or of NumPy or PyTorch."""
    if found := _KNOWN.get(dtype):
        return found
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        message = f"arrays of {dtype} are not supported, as their byte order is not this machine's"
        raise LaunchError(message, hint='convert it with `x.astype(x.dtype.newbyteorder("="))`')
    if found := _DTYPES.get(str(dtype).removeprefix("torch.")):
        return found
    raise LaunchError(f"arrays of {dtype} are not supported")


def is_tensor(value: object) -> "TypeGuard[Tensor]":
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.Tensor)


def _from_tensor(tensor: "Tensor") -> Array:
    with sys.modules["torch"]._C.DisableTorchFunction():
        tensors.check(tensor)
        if tensor.is_nested:
            raise LaunchError("a nested tensor has no one shape", hint="pass its `values()`")
        storage, device = tensor.untyped_storage(), tensor.get_device()
        low, dtype = storage.data_ptr(), dtype_named(tensor.dtype)
        high, shape, strides = low + len(storage), tuple(tensor.shape), tensor.stride()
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


def _numpy_address(array: np.ndarray) -> int:
    """The first field of NumPy's C struct. `array.ctypes.data` takes ten times as long."""
    return ctypes.c_uint64.from_address(id(array) + object.__basicsize__).value


def _from_numpy(array: np.ndarray) -> Array:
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


def _refuse_masked(array: np.ndarray) -> NoReturn:
    hint = "pass `x.filled(value)`, or `x.data` and `x.mask` as two arguments"
    raise LaunchError("a kernel would not see the mask of a masked array", hint=hint)


def _from_loan(array: object) -> Array:
    loan = protocols.borrow(array)
    address, shape, dtype = loan.address, loan.shape, dtype_named(loan.dtype)
    if address < LOWEST_ADDRESS and 0 not in shape:
        raise LaunchError("it has elements but no memory, which may have been freed")
    if address % dtype.size and 0 not in shape:
        raise LaunchError(_MISALIGNED)
    strides = loan.strides or ir.dense_strides(shape, dtype.size)
    low, high = _span(address, shape, strides, dtype.size)
    elements = _in_elements(shape, strides, dtype.size)
    return Array(address, low, high, loan.writable, loan.device, dtype, shape, elements, loan)


def reader_of(value: object) -> Callable[..., Array] | None:
    """What reads arrays of the type of `value`, if it is one."""
    kind = type(value)
    if kind is Array:
        return lambda array: array
    if is_tensor(value):
        return _from_tensor
    if issubclass(kind, np.ndarray):
        masked = sys.modules.get("numpy.ma")
        return _refuse_masked if masked and issubclass(kind, masked.MaskedArray) else _from_numpy
    return _from_loan if protocols.lends(value) else None


def is_array(value: object) -> bool:
    return reader_of(value) is not None


def refuse(name: str, value: object, error: Exception) -> NoReturn:
    """For an argument that could not be read. PyTorch's own errors do not say what it was."""
    with naming(name):
        if is_tensor(value):
            as_array(value)
        raise error if isinstance(error, LaunchError) else LaunchError(str(error))


def device_of(array: object) -> int:
    """Unlike `as_array`, it takes a tensor of any type of element."""
    if not is_tensor(array):
        return as_array(array).device
    with sys.modules["torch"]._C.DisableTorchFunction():
        tensors.check(array)
        return array.get_device()


def shape_of(array: object) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else as_array(array).shape


def as_array(value: object) -> Array:
    """To reinterpret an array, launch with `as_array(value)._replace(dtype=...)`."""
    if reader := reader_of(value):
        return reader(value)
    raise LaunchError(f"expected an array, not {type(value).__name__}")
