"""Keeps the mapping's torch function mode on everywhere, and out of PyTorch's own decisions."""

import functools
import threading
from collections.abc import Iterable

import torch
from torch._C import (
    _get_function_stack_at,
    _is_torch_function_mode_enabled,
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch._library.fake_impl import FakeImplHolder
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from anytile.compat.devices.callers import Function, replaces

__tracebackhide__ = True

Args = tuple[object, ...]
Keywords = dict[str, object]


class Mapping(TorchFunctionMode):
    """A mode that sees each of PyTorch's calls, in order to map the devices in it."""

    def call(self, function: Function, /, *args: object, **kwargs: object) -> object:
        if self in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        with self:
            return function(*args, **kwargs)


def _keep_fast_paths(mode: Mapping) -> None:
    """Attention and the encoder leave their fused kernels if any mode is on. Ours is no reason."""

    @replaces(torch.overrides, "has_torch_function")
    def has_torch_function(original: Function, arguments: Iterable[object]) -> object:
        if is_dynamo_compiling() or _get_current_function_mode_stack() != [mode]:
            return original(arguments)
        with torch.overrides._pop_mode_temporarily():
            return original(arguments)


def _shorten_python_functions(mode: Mapping) -> None:
    """A function that PyTorch has in Python, such as `F.relu`, takes 2 us to reach a mode."""
    original = torch.overrides.handle_torch_function

    def handle_torch_function(
        func: Function, relevant: Iterable[object], /, *args: object, **kwargs: object
    ) -> object:
        is_on = not is_dynamo_compiling() and _is_torch_function_mode_enabled()
        if not is_on or _len_torch_function_stack() > 1 or _get_function_stack_at(0) is not mode:
            return original(func, relevant, *args, **kwargs)
        _pop_torch_function_stack()
        try:
            result = mode.__torch_function__(func, (), args, kwargs)
        finally:
            _push_on_torch_function_stack(mode)
        return original(func, relevant, *args, **kwargs) if result is NotImplemented else result

    for module in (torch.nn.functional, torch.functional, torch._tensor):
        vars(module)["handle_torch_function"] = handle_torch_function


def _map_custom_operators(mode: Mapping) -> None:
    def mapped(function: Function) -> Function:
        return functools.wraps(function)(lambda *args, **kw: mode.call(function, *args, **kw))

    @replaces(FakeImplHolder, "register")
    def register_fake(
        original: Function, holder: object, function: Function, /, *args: object, **kwargs: object
    ) -> object:
        return original(holder, mapped(function), *args, **kwargs)

    @replaces(torch.library.CustomOpDef, "register_kernel")
    def register_kernel(
        original: Function,
        op: object,
        device_types: str | Iterable[str] | None,
        function: Function | None = None,
    ) -> Function:
        kinds = [device_types] if isinstance(device_types, str) else device_types
        kinds = kinds and ["cuda" if kind == "npu" else kind for kind in kinds]

        def register(function: Function) -> Function:
            original(op, kinds, mapped(function))
            return function

        return register(function) if function else register


def enter_everywhere(mode: Mapping) -> None:
    """Enters `mode` for good, and again in the places that PyTorch does not carry it to."""
    mode.__enter__()
    # A new thread starts with no modes.
    replaces(threading.Thread, "_bootstrap_inner")(mode.call)
    # A mode is off during the calls that it handles, and two kinds of them call the user back.
    replaces(torch.autograd.graph, "_engine_run_backward")(mode.call)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward
    _map_custom_operators(mode)
    _keep_fast_paths(mode)
    _shorten_python_functions(mode)
