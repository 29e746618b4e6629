"""Caller detection: users' code is shown a GPU, while PyTorch's and ours must see the truth."""

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import TypeVar

from torch.compiler import is_dynamo_compiling
from torch.jit import _builtins as script_builtins

__tracebackhide__ = True

Function = Callable[..., object]
_Replacement = TypeVar("_Replacement", bound=Function)

# These pass on a call from somewhere else. So do this package, and code that `eval` runs.
_RELAYS = ("__torch_function__", "handle_torch_function")
# These are shown the GPU too. The parts of PyTorch among them only keep autocast's state.
_LIKE_USERS: tuple[str, ...] = ("torch.amp.autocast_mode", "anytile.tilelang._host.devices")
# So are the helpers by which libraries' tests choose their devices and skip their cases.
_LIKE_USERS += tuple(
    f"torch.testing._internal.common_{x}" for x in ("cuda", "device_type", "utils")
)
_GENERATED = "torch._inductor.runtime.compile_tasks."  # as Helion's kernels are loaded too

original_of: dict[Function, Function] = {}
stand_in_of: dict[Function, Function] = {}


@functools.cache
def is_user(module: str) -> bool:
    is_library = module.partition(".")[0] in ("torch", "anytile")
    return not is_library or module in _LIKE_USERS or module.startswith(_GENERATED)


def caller_is_user() -> bool:
    """Whether the call that reached this package came from users' code."""
    return is_users_frame(sys._getframe(1))


def is_users_frame(frame: FrameType | None) -> bool:
    """The same, starting the search at `frame`."""
    while frame:
        module = frame.f_globals.get("__name__")
        if module and not module.startswith(__package__) and frame.f_code.co_name not in _RELAYS:
            return is_user(module)
        frame = frame.f_back
    return False


def replaces(owner: object, name: str) -> Callable[[_Replacement], _Replacement]:
    """Puts the decorated function in place of `owner.name`, which becomes its first argument."""

    def install(replacement: _Replacement) -> _Replacement:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args: object, **kwargs: object) -> object:
            return replacement(original, *args, **kwargs)

        # TorchScript knows some functions by their identity, and so does Dynamo.
        if operator := script_builtins._find_builtin(original):
            script_builtins._register_builtin(call, operator)
        setattr(owner, name, call)
        if isinstance(owner, ModuleType):
            original_of[call] = original
        return replacement

    return install


def _switch(stand_in: Function, original: Function, /, *args: object, **kwargs: object) -> object:
    if not is_dynamo_compiling() and caller_is_user():
        return stand_in(*args, **kwargs)
    return original(*args, **kwargs)


def show_users(module: ModuleType, **stand_ins: Function) -> None:
    """Sends users' calls of a module's functions, and no others, to `stand_ins`."""
    for name, stand_in in stand_ins.items():
        replaces(module, name)(functools.partial(_switch, stand_in))
        stand_in_of[getattr(module, name)] = stand_in
