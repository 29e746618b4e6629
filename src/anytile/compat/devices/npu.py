"""Makes "npu" another spelling of "cuda", whether or not that is a real GPU."""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace

import torch
from torch.compiler import is_dynamo_compiling

from anytile import dialects
from anytile.compat.devices.callers import Function
from anytile.compat.devices.modes import Args, Keywords, Mapping

__tracebackhide__ = True

# The functions that take a device by position, and that position. Others name it `device`.
_DEVICE_POSITION = {
    torch.device: 0,
    torch._C._nn._parse_to: 0,
    torch.Tensor.to: 1,
    torch.Tensor.cuda: 1,
}


def respell(device: object) -> object:
    if isinstance(device, str) and device.startswith("npu"):
        dialects.ascend = True
        return "cuda" + device[3:]
    return device


def replace_device(
    replace: Callable[[object], object], func: Function, args: Args, kwargs: Keywords
) -> tuple[Args, Keywords]:
    """Returns the arguments of a call to PyTorch, with `replace` applied to its device."""
    if "device" in kwargs:
        return args, {**kwargs, "device": replace(kwargs["device"])}
    at = _DEVICE_POSITION.get(func, len(args))
    if at < len(args):
        return (*args[:at], replace(args[at]), *args[at + 1 :]), kwargs
    return args, kwargs


class NpuIsCuda(Mapping):
    """The whole mapping on a machine with a GPU."""

    real_device = staticmethod(respell)

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        if not is_dynamo_compiling() and (kwargs or func in _DEVICE_POSITION):
            args, kwargs = replace_device(respell, func, args, kwargs)
        return func(*args, **kwargs)


def _npu(movable: torch.Tensor | torch.nn.Module, *args: object, **kwargs: object) -> object:
    dialects.ascend = True
    return movable.cuda(*args, **kwargs)


def _from_cuda(name: str) -> object:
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
