"""Lets native code take the place of a CPU kernel's `run`, once Inductor has launched it."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING

import torch

from anytile import runtime
from anytile.compat.devices.callers import replaces

if TYPE_CHECKING:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

# While either is set, Inductor's own `run` has more to do than launch.
_WATCHED = (
    ("torch.autograd.profiler", "_is_profiler_enabled"),
    ("torch.utils._python_dispatch", "_is_in_torch_dispatch_mode"),
)
_DEBUGGING = "triton_interpret", "dump_launch_params", "dump_launch_tensors"
_BEFORE_ARGUMENTS = 9  # in a call of `CompiledKernel.run`, which starts with the grid


class _Run:
    """Inductor's own `run`, for the first call and for any that the native function passes on."""

    def __init__(self, tuner: "CachingAutotuner") -> None:
        self._tuner, self._calls = tuner, 0
        self._installed: Callable[..., object] = self

    def __call__(self, *args: object, **kwargs: object) -> object:
        tuner = self._tuner
        result = type(tuner).run(tuner, *args, **kwargs)
        self._calls += 1
        # Ever more seldom, as sizes may change at every call. Others may have wrapped `run`.
        is_due = self._calls.bit_count() == 1 and vars(tuner).get("run") is self._installed
        if is_due and kwargs.keys() == {"stream"} and (native := self._repeater(args)):
            vars(tuner)["run"] = self._installed = native
        return result

    def _repeater(self, args: tuple[object, ...]) -> Callable[..., object] | None:
        tuner, watched = self._tuner, [(vars(sys.modules[x]), name, False) for x, name in _WATCHED]
        if any(map(vars(tuner).get, _DEBUGGING)) or len(tuner.launchers) != 1:
            return None
        launcher, calls = tuner.launchers[0], list[tuple[object, ...]]()
        scope = launcher.__globals__ | {"runner": lambda *given: calls.append(given)}
        FunctionType(launcher.__code__, scope)(*args, stream=0)
        caller = runtime.Caller(self, args, "stream", watched)
        with torch._C.DisableTorchFunction():
            return scope["bin"]._code.repeater(calls[0][:3], calls[0][_BEFORE_ARGUMENTS:], caller)


def install() -> None:
    tuners = sys.modules["torch._inductor.runtime.triton_heuristics"].CachingAutotuner

    @replaces(tuners, "_make_launchers")
    def make_launchers(original: Callable[..., None], tuner: "CachingAutotuner") -> None:
        original(tuner)
        if tuner.device_props.type == "cpu" and type(tuner) is tuners:
            vars(tuner)["run"] = _Run(tuner)
