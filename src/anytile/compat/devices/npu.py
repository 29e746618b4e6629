"""Makes "npu" another spelling of "cuda", whether or not that is a real GPU."""

import os
import re
import site
import sys
import traceback
from collections.abc import Callable
from types import CodeType, ModuleType, SimpleNamespace

import torch
from torch.compiler import is_dynamo_compiling

from anytile import cards, dialects
from anytile.compat import importlib_bootstrap
from anytile.compat.devices.callers import Function, is_user
from anytile.compat.devices.modes import Args, Keywords, Mapping

__tracebackhide__ = True

# The functions that take a device by position, and that position. Others name it `device`.
_DEVICE_POSITION = {
    torch.device: 0,
    torch._C._nn._parse_to: 0,
    torch.Tensor.to: 1,
    torch.Tensor.cuda: 1,
}
_NAME = re.compile(r"npu(:.*)?")
_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    *(os.path.dirname(x.__file__ or "") + os.sep for x in (torch, cards)),
)

_on_asking: list[Callable[[], None]] = []


def _from_cuda(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
    return getattr(torch.cuda, name)


module = ModuleType("torch.npu", "`torch.cuda`, by another name.")
vars(module).update(
    __getattr__=_from_cuda,
    utils=module,
    matmul=SimpleNamespace(allow_hf32=False),
    conv=SimpleNamespace(allow_hf32=False),
)


def ask() -> None:
    """The program asks for an NPU. Libraries take `torch.npu` for a sign of one, so it waits."""
    dialects.ascend = True
    torch.npu = sys.modules["torch.npu"] = module
    for call in _on_asking:
        call()


def respell(device: object) -> object:
    if isinstance(device, str) and device.startswith("npu") and cards.allows_npu():
        ask()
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
    """The whole mapping on a machine with a GPU, which is on only if the program says "npu"."""

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        if not is_dynamo_compiling() and (kwargs or func in _DEVICE_POSITION):
            args, kwargs = replace_device(respell, func, args, kwargs)
        return func(*args, **kwargs)


def _npu(movable: torch.Tensor | torch.nn.Module, *args: object, **kwargs: object) -> object:
    if is_dynamo_compiling():
        dialects.ascend = True
    else:
        ask()
    return movable.cuda(*args, **kwargs)


def _mentions_npu(constant: object) -> bool:
    if isinstance(constant, CodeType):
        constant = constant.co_consts
    if isinstance(constant, tuple | frozenset):
        return any(map(_mentions_npu, constant))
    return isinstance(constant, str) and _NAME.fullmatch(constant) is not None


def when_mentioned(call: Callable[[], None]) -> None:
    """Makes `call` once the program asks for an NPU, or its own text or arguments name one.

    Only a mode can see `device="npu"`, and a mode slows each of PyTorch's calls. Installed
    libraries do not count, as they name every device that they support.
    """

    def read(code: CodeType) -> None:
        if not code.co_filename.startswith(_LIBRARIES) and _mentions_npu(code):
            call()

    _on_asking.append(call)
    if _mentions_npu(tuple(x.rpartition("=")[2] for x in sys.argv)):
        call()
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_user(frame.f_globals.get("__name__") or ""):
            read(frame.f_code)
    importlib_bootstrap.torch_importers.append(read)


def install() -> None:
    torch.Tensor.npu = torch.nn.Module.npu = _npu
    torch.Tensor.is_npu = property(lambda tensor: dialects.ascend and tensor.is_cuda)
