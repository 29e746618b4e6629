"""Tells users' code, which is shown a GPU, from PyTorch's and ours, which must see the truth."""

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.jit import _builtins as script_builtins

__tracebackhide__ = True

# These pass on a call from somewhere else. So does code with no module, which `eval` runs.
_RELAY_FUNCTIONS = ("__torch_function__", "handle_torch_function")
_RELAY_MODULES = (None, f"{__package__}.npu")


def caller_is_user() -> bool:
    """Whether the function that asks this was called by users' code."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module = frame.f_globals.get("__name__")
        if module not in _RELAY_MODULES and frame.f_code.co_name not in _RELAY_FUNCTIONS:
            return str(module).partition(".")[0] not in ("torch", "anytile")
        frame = frame.f_back
    return False


def _switch(original: Callable[..., Any], stand_in: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def switch(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and caller_is_user():
            return stand_in(*args, **kwargs)
        return original(*args, **kwargs)

    if operator := script_builtins._find_builtin(original):
        script_builtins._register_builtin(switch, operator)
    return switch


def show_users(module: ModuleType, **stand_ins: Callable[..., Any]) -> None:
    """Sends users' calls of a module's functions, and no others, to `stand_ins`."""
    for name, stand_in in stand_ins.items():
        if original := getattr(module, name, None):  # Versions of PyTorch differ.
            setattr(module, name, _switch(original, stand_in))
