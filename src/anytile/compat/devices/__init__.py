"""Maps the devices that a script names onto those that the machine has.

This package is imported only once the user has imported PyTorch.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anytile.compat.devices import npu


def _enter_everywhere(mode: TorchFunctionMode) -> None:
    """Enters `mode` for good, and again in the places that PyTorch does not carry it to."""

    def within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if mode in torch.overrides._get_current_function_mode_stack():
                return function(*args, **kwargs)
            with mode:
                return function(*args, **kwargs)

        return call

    mode.__enter__()
    # A new thread starts with no modes.
    thread: Any = threading.Thread
    thread._bootstrap_inner = within_mode(thread._bootstrap_inner)

    # A mode is off during the calls that it handles, and two kinds of them call the user back.
    run_backward = within_mode(torch.autograd.graph._engine_run_backward)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = run_backward
    register_kernel = torch.library.CustomOpDef.register_kernel

    def register_mapped_kernel(op: Any, kinds: Any, function: Any = None, /) -> Any:
        if kinds is not None:
            kinds = [*map(mode.real_kind, [kinds] if isinstance(kinds, str) else kinds)]

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            register_kernel(op, kinds, within_mode(function))
            return function

        return register(function) if function else register

    torch.library.CustomOpDef.register_kernel = register_mapped_kernel


def install() -> None:
    npu.install()
    # Unlike `is_available`, this does not start the driver, which would break a later fork.
    if torch.cuda.device_count():
        _enter_everywhere(npu.NpuIsCuda())
    else:
        from anytile.compat.devices import host_api, tensors

        host_api.install()
        _enter_everywhere(tensors.CpuIsGpu())
