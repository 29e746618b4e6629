"""Picks the fastest of a kernel's configurations."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from anytile import runtime
from anytile.errors import CompileError
from anytile.runtime.autotune import median_time, time_configs
from anytile.tilelang._host.arguments import device_of, geometries
from anytile.tilelang._host.jit import JITImpl, PickledByName, key_of
from anytile.tilelang._host.kernel import JITKernel
from anytile.tilelang._host.profiler import is_on_gpu
from anytile.tilelang._language.functions import PrimFunc

Config = dict[str, Any]

_inputs: ContextVar[list[Any] | None] = ContextVar("autotune_inputs", default=None)


@contextmanager
def set_autotune_inputs(*args: Any) -> Iterator[None]:
    """Within this, autotuners time kernels on these arguments, which may come as one list."""
    is_listed = len(args) == 1 and isinstance(args[0], list | tuple)
    token = _inputs.set(list(args[0] if is_listed else args))
    try:
        yield
    finally:
        _inputs.reset(token)


@dataclass(frozen=True)
class AutotuneResult:
    """The best configuration. Times are in milliseconds."""

    latency: float
    config: Config
    ref_latency: float | None
    func: PrimFunc
    kernel: JITKernel


class AutoTuner:
    """`fn(**config)` gives a `prim_func`. A configuration that fails to compile, or to match
    `ref_prog`, is left out. On a CPU, tuning stops after about a second.
    """

    def __init__(self, fn: Callable[..., Any], configs: Sequence[Config]) -> None:
        self.fn, self.configs = fn, configs
        self._compile_args: dict[str, Any] = {}
        self._profile_args: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Sequence[Config]) -> Self:
        """The same as the constructor."""
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> Self:
        """Takes the options of `tilelang.compile`."""
        self._compile_args = {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, **options: Any) -> Self:
        """Takes `supply_type` or `supply_prog`, and `ref_prog`, `rtol`, `atol`,
        `max_mismatched_ratio`, `manual_check_prog` and `skip_check`.
        """
        self._profile_args = options
        return self

    def _compile(self, config: Config) -> JITKernel:
        made = self.fn(**{name: x for name, x in config.items() if name != "pass_configs"})
        return made if isinstance(made, JITKernel) else JITKernel(made, **self._compile_args)

    def _arguments(self, kernel: JITKernel) -> list[Any]:
        profiler = kernel.get_profiler(self._profile_args.get("supply_type"))
        if (given := _inputs.get()) is not None:
            return given
        if supply := self._profile_args.get("supply_prog"):
            return supply([p for i, p in enumerate(kernel.params) if i not in kernel.out_idx])
        return profiler._get_inputs()

    def _check(self, kernel: JITKernel, inputs: Sequence[Any]) -> None:
        options, profiler = self._profile_args, kernel.get_profiler()
        if (reference := options.get("ref_prog")) is None or options.get("skip_check"):
            return
        tolerances = {
            k: options[k] for k in ("rtol", "atol", "max_mismatched_ratio") if k in options
        }
        try:
            if check := options.get("manual_check_prog"):
                profiler.manual_assert_close(reference, inputs, check)
            else:
                profiler.assert_allclose(reference, inputs, **tolerances)
        except AssertionError as error:
            raise CompileError(f"the kernel does not match `ref_prog`: {error}") from None

    def run(self, *budgets: Any, **options: Any) -> AutotuneResult:
        """Times each configuration."""
        configs = list(self.configs)
        if not configs:
            raise ValueError("there are no configurations to tune")
        kernels: dict[int, JITKernel] = {}
        inputs: list[Any] = []

        def time_of(number: int) -> float:
            kernel = kernels[number] = self._compile(configs[number])
            inputs[:] = self._arguments(kernel)
            with _restoring(kernel._written(inputs)):
                self._check(kernel, inputs)
                return median_time(lambda: kernel(*inputs), _on_gpu(inputs))

        times = time_configs(range(len(configs)), _on_gpu(_inputs.get() or ()), time_of)
        best = min(times, key=times.__getitem__)
        kernel: Any = kernels[best]
        kernel.latency, kernel.config = times[best], configs[best]
        if reference := self._profile_args.get("ref_prog"):
            kernel.ref_latency = median_time(lambda: reference(*inputs), _on_gpu(inputs))
        return AutotuneResult(
            times[best], configs[best], kernel.ref_latency, kernel.prim_func, kernel
        )

    __call__ = run


def _on_gpu(inputs: Sequence[Any]) -> bool:
    arrays = [x for x in inputs if runtime.is_array(x)]
    return device_of(arrays[0]) != runtime.HOST if arrays else is_on_gpu()


@contextmanager
def _restoring(arrays: Sequence[Any]) -> Iterator[None]:
    """Tuning must leave the user's arrays as they were."""
    saved = [(x.data, x.detach().clone()) if hasattr(x, "clone") else (x, x.copy()) for x in arrays]
    try:
        yield
    finally:
        for array, before in saved:
            array[...] = before


class AutoTuneImpl(PickledByName):
    """A function under `@autotune`. Giving any tuned parameter in a call skips the tuning."""

    def __init__(
        self, jit: JITImpl, configs: Any, ignored: Sequence[str], options: Mapping[str, Any]
    ):
        functools.update_wrapper(self, jit, updated=())
        self.jit_impl, self.configs = jit, configs
        self._ignored, self._options = ignored, options
        self._tuner_cache: dict[Hashable, Config] = {}

    def _best(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        jit = self.jit_impl
        values, passed = jit._split(args, kwargs)
        named = frozenset((n, key_of(n, x)) for n, x in values.items() if n not in self._ignored)
        shapes = geometries([x for name, x in passed.items() if name not in self._ignored])
        given = frozenset([*jit._names[: len(args)], *kwargs])
        if (key := (named, shapes, given)) not in self._tuner_cache:
            configs = self.configs(*args, **kwargs) if callable(self.configs) else self.configs
            is_chosen = any(name in given for config in configs for name in config)
            self._tuner_cache[key] = {} if is_chosen else self._tune(configs, args, kwargs, passed)
        return self._tuner_cache[key]

    def _tune(
        self,
        configs: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        passed: Mapping[str, Any],
    ) -> Config:
        make = functools.partial(self.jit_impl.compile, *args, **kwargs)
        tuner = AutoTuner(make, configs).set_profile_args(**self._options)
        own = list(passed.values())
        is_complete = own and len(own) == len(self.jit_impl._types)
        takes_own = is_complete and _inputs.get() is None and not self._options.get("supply_prog")
        with set_autotune_inputs(own) if takes_own else nullcontext():
            config = tuner.run().config
        return {name: x for name, x in config.items() if name != "pass_configs"}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            return runtime.hidden_from_dynamo(self.__call__)(*args, **kwargs)
        return self.jit_impl(*args, **self._best(args, kwargs) | kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The best kernel for these arguments."""
        return self.jit_impl.compile(*args, **self._best(args, kwargs) | kwargs)


def autotune(
    *, configs: Any, do_not_specialize: Sequence[str] | None = None, **options: Any
) -> Callable[[JITImpl], AutoTuneImpl]:
    """Tunes a `@jit` function once for each set of its other arguments.

    `configs` lists dictionaries of arguments, or is a function of the call's arguments that does.
    The options are those of `AutoTuner.set_profile_args`.
    """

    def decorate(function: JITImpl) -> AutoTuneImpl:
        if not isinstance(function, JITImpl):
            raise TypeError("@autotune goes above @tilelang.jit")
        return AutoTuneImpl(function, configs, do_not_specialize or (), options)

    return decorate
