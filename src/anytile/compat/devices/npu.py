"""Makes "npu" another spelling of "cuda", whether or not that is a real GPU."""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

__tracebackhide__ = True

# The functions that take a device by position, and that position. Others name it `device`.
_DEVICE_POSITION = {
    torch.device: 0,
    torch._C._nn._parse_to: 0,
    torch.Tensor.to: 1,
    torch.Tensor.cuda: 1,
}


def respell(device: Any) -> Any:
    if isinstance(device, str) and device.startswith("npu"):
        return "cuda" + device[3:]
    return device


def replace_device(
    replace: Callable[[Any], Any], func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the arguments of a call to PyTorch, with `replace` applied to its device."""
    if "device" in kwargs:
        return args, {**kwargs, "device": replace(kwargs["device"])}
    if is_dynamo_compiling():  # It cannot look up every function in a table.
        at = 1 if func is torch.Tensor.to else len(args)
    else:
        at = _DEVICE_POSITION.get(func, len(args))
    if at < len(args):
        return (*args[:at], replace(args[at]), *args[at + 1 :]), kwargs
    return args, kwargs


class NpuIsCuda(TorchFunctionMode):
    """The whole mapping on a machine with a GPU."""

    real_kind = staticmethod(respell)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not (kwargs or is_dynamo_compiling() or func in _DEVICE_POSITION):
            return func(*args)
        args, kwargs = replace_device(respell, func, args, kwargs or {})
        return func(*args, **kwargs)


def _npu(movable: Any, *args: Any, **kwargs: Any) -> Any:
    return movable.cuda(*args, **kwargs)


def _from_cuda(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
    return getattr(torch.cuda, name)


def install() -> None:
    torch.Tensor.npu = torch.nn.Module.npu = _npu
    torch.Tensor.is_npu = property(lambda tensor: tensor.is_cuda)
    torch.npu = sys.modules["torch.npu"] = ModuleType("torch.npu", "`torch.cuda`, by another name.")
    torch.npu.__getattr__ = _from_cuda
    torch.npu.utils = torch.npu
    torch.npu.matmul, torch.npu.conv = (SimpleNamespace(allow_hf32=False) for _ in range(2))
