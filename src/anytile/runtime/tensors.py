"""Refuses the PyTorch tensors whose values are not what lies at their address.

Call these with torch functions disabled.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TYPE_CHECKING

from anytile.errors import LaunchError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_AS_AN_OPERATOR = "launch the kernel inside a `torch.library.custom_op`"


@lru_cache(maxsize=1024)
def reach(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
    """The bytes from the first element to the end of the last. PyTorch has no negative strides."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else (last + 1) * dtype.itemsize


def fits(tensor: Tensor, room: int) -> bool:
    """Whether it ends within `room` bytes of its address."""
    if tensor.is_nested:
        return tensor.nbytes <= room
    return reach(tensor.shape, tensor.stride(), tensor.dtype) <= room


def is_plain(kind: type) -> bool:
    """Whether it has no `__torch_function__` of its own."""
    torch = sys.modules["torch"]
    return kind in (torch.Tensor, torch.nn.Parameter)


def is_fake(kind: type) -> bool:
    return issubclass(kind, sys.modules["torch"]._subclasses.FakeTensor)


def _check_kind(tensor: Tensor) -> None:
    torch = sys.modules["torch"]
    if is_fake(type(tensor)):
        hint = f"{_AS_AN_OPERATOR}, and give that a `register_fake`"
        raise LaunchError("a fake tensor has no memory", hint=hint)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise LaunchError(f"tensors on the device '{tensor.device}' are not supported")
    if tensor.is_nested and tensor.layout != torch.strided:
        hint = "pass its `values()` and `offsets()`"
        raise LaunchError("a jagged nested tensor has no memory of its own", hint=hint)
    if tensor.layout != torch.strided:
        message = f"tensors of the layout {tensor.layout} are not supported"
        raise LaunchError(message, hint="pass `x.to_dense()`")
    if tensor.is_quantized:
        hint = "pass `x.int_repr()` or `x.dequantize()`"
        raise LaunchError(f"quantized tensors ({tensor.dtype}) are not supported", hint=hint)
    if torch._is_functional_tensor(tensor):
        raise LaunchError("a functional tensor has no memory of its own", hint=_AS_AN_OPERATOR)
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        message = "a batched or tracked tensor of `torch.func` has no memory of its own"
        hint = (
            "launch the kernel inside an `autograd.Function`, with a `vmap` rule if it is batched"
        )
        raise LaunchError(message, hint=hint)
    if tensor._is_zerotensor():
        raise LaunchError("a zero tensor has no memory", hint="pass `x.clone()`")
    if tensor.is_neg():
        message = "its neg bit is set, so its memory holds its values negated"
        raise LaunchError(message, hint="pass `x.resolve_neg()`")


def check(tensor: Tensor) -> None:
    _check_kind(tensor)
    try:
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        low, size = storage.data_ptr(), len(storage)
    except RuntimeError:
        name, hint = type(tensor).__name__, "pass the plain tensor that holds its values"
        raise LaunchError(f"a {name} is a wrapper, with no memory of its own", hint=hint) from None
    if not tensor.numel():
        return
    if not (low and size):
        raise LaunchError("its storage has been freed")
    if not fits(tensor, low + size - address):
        raise LaunchError(f"its storage has been shrunk to {size:,} bytes, and it ends past that")
    if address % tensor.itemsize:
        raise LaunchError("its address is not a multiple of its element size")
