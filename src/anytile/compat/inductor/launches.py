"""Shortens a kernel's `run`, once Inductor has launched it. Small models are bound by the host.

Native code takes its place on a CPU. On a GPU, a function goes straight to our own launcher.
"""

import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, cast

import torch

from anytile import runtime
from anytile.compat.devices.callers import Function, replaces

if TYPE_CHECKING:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

# While either is set, Inductor's own `run` has more to do than launch.
_WATCHED = (
    ("torch.autograd.profiler", "_is_profiler_enabled"),
    ("torch.utils._python_dispatch", "_is_in_torch_dispatch_mode"),
)
_DEBUGGING = "triton_interpret", "dump_launch_params", "dump_launch_tensors"
_NAMES = "anytile_names"  # in a launcher's globals: its parameters, and what it gives the kernel
_BEFORE_ARGUMENTS = 9  # in a call of `CompiledKernel.run`, which starts with the grid
_DIRECT = """
def run({given}, *, stream, **others__):
    if others__ or {is_watched}:
        return usual__({given}, stream=stream, **others__)
    {prefix}
    launch__ = kernel__.launch
    launch__({grid}, ({arguments}), options__, stream)
"""


class _Run:
    """Inductor's own `run`, for the first call and for any that the shorter function passes on."""

    def __init__(self, tuner: "CachingAutotuner") -> None:
        self._tuner, self._calls = tuner, 0
        self.__self__ = tuner  # `max-autotune` takes this for a method
        self._installed: Callable[..., object] = self

    def __call__(self, *args: object, **kwargs: object) -> object:
        tuner = self._tuner
        result = type(tuner).run(tuner, *args, **kwargs)
        self._calls += 1
        # Ever more seldom, as sizes may change at every call. Others may have wrapped `run`.
        is_due = self._calls.bit_count() == 1 and vars(tuner).get("run") is self._installed
        is_usual = is_due and kwargs.keys() == {"stream"} and len(tuner.launchers) == 1
        if is_usual and not any(map(vars(tuner).get, _DEBUGGING)):
            shorter = self._repeater(args) if tuner.device_props.type == "cpu" else self._direct()
            vars(tuner)["run"] = self._installed = shorter or self._installed
        return result

    def _direct(self) -> Callable[..., object] | None:
        """It does the work of Inductor's `run` and its launcher, and of `CompiledKernel.run`."""
        launcher = self._tuner.launchers[0]
        scope = dict(launcher.__globals__)
        given, passed = scope.get(_NAMES, ((), ()))
        if not given or isinstance(self._installed, FunctionType):
            return None
        code, heuristics = scope["bin"]._code, sys.modules[type(self._tuner).__module__]
        grid = heuristics.GridExpr.from_meta(self._tuner.inductor_meta, launcher.config)
        sizes = [*map(str, [grid.x_grid, grid.y_grid, grid.z_grid])]
        text = _DIRECT.format(
            given=", ".join(given),
            is_watched=" or ".join(f"watched{i}__.{x}" for i, (_, x) in enumerate(_WATCHED)),
            prefix="\n    ".join(grid.prefix),
            grid=f"({sizes[0]},)" if sizes[1:] == ["1", "1"] else f"({', '.join(sizes)})",
            arguments="".join(f"{x}, " for x in code.picked(passed)),
        )
        scope |= {f"watched{i}__": sys.modules[x] for i, (x, _) in enumerate(_WATCHED)}
        scope |= {"usual__": self, "kernel__": code.kernel, "options__": code.options}
        exec(compile(text, "<anytile launcher>", "exec"), scope)
        return cast(FunctionType, scope["run"])

    def _repeater(self, args: tuple[object, ...]) -> Callable[..., object] | None:
        tuner, watched = self._tuner, [(vars(sys.modules[x]), name, False) for x, name in _WATCHED]
        launcher, calls = tuner.launchers[0], list[tuple[object, ...]]()
        scope = launcher.__globals__ | {"runner": lambda *given: calls.append(given)}
        FunctionType(launcher.__code__, scope)(*args, stream=0)
        caller = runtime.Caller(self, args, "stream", watched)
        with torch._C.DisableTorchFunction():
            return scope["bin"]._code.repeater(calls[0][:3], calls[0][_BEFORE_ARGUMENTS:], caller)


def install() -> None:
    heuristics = sys.modules["torch._inductor.runtime.triton_heuristics"]
    tuners = heuristics.CachingAutotuner

    @replaces(heuristics.CompileResult, "_gen_launcher_code")
    def generate(
        original: Function,
        result: object,
        scope: dict[str, object],
        def_args: Sequence[str],
        runner_args: Sequence[str],
        **more: object,
    ) -> object:
        if not any(more.values()):  # or the launcher has more to do, such as to make descriptors
            scope[_NAMES] = [*def_args], runner_args[_BEFORE_ARGUMENTS:]
        return original(result, scope, def_args, runner_args, **more)

    @replaces(tuners, "_make_launchers")
    def make_launchers(original: Callable[..., None], tuner: "CachingAutotuner") -> None:
        original(tuner)
        if type(tuner) is tuners:
            vars(tuner)["run"] = _Run(tuner)
