"""`autotune` and `heuristics`, which choose some of a kernel's arguments at its launch."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from anytile import runtime
from anytile.errors import LaunchError
from anytile.runtime import autotune as policy
from anytile.triton import knobs
from anytile.triton._errors import AutotunerError
from anytile.triton._host import benchmarking
from anytile.triton._host.jit import KernelInterface
from anytile.triton._host.wrappers import (
    TensorDescriptor,
    TensorWrapper,
    is_typed_pointer,
    memory_of,
)

Arguments = dict[str, Any]
Hook = Callable[..., Any]

_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg")


class Config:
    """Values for a kernel's parameters, in `kwargs`, with hints on how to run it."""

    def __init__(
        self,
        kwargs: Arguments,
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Hook | None = None,
        **unused_hints: Any,
    ) -> None:
        self.kwargs, self.pre_hook = kwargs, pre_hook
        self.num_warps, self.num_stages = num_warps, num_stages
        self.num_ctas, self.maxnreg = num_ctas, maxnreg

    def all_kwargs(self) -> Arguments:
        chosen = dict(self.kwargs)
        for name in _OPTIONS:
            if (value := getattr(self, name)) is not None:
                chosen[name] = value
        return chosen

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __hash__(self) -> int:
        return hash(frozenset(self.all_kwargs().items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and vars(self) == vars(other)


def _array_in(argument: Any) -> Any:
    while isinstance(argument, TensorWrapper | TensorDescriptor):
        argument = argument.base
    return argument


def _is_on_gpu(arguments: Arguments) -> bool:
    found = [
        x for x in map(_array_in, arguments.values()) if runtime.is_array(x) or is_typed_pointer(x)
    ]
    arrays = (runtime.as_array(x) if runtime.is_array(x) else memory_of(x) for x in found)
    return any(array.device != runtime.HOST for array in arrays)


_type_name = functools.cache(str)


def _types_of(arguments: Arguments) -> list[str]:
    torch = sys.modules.get("torch")
    # The device mapping would otherwise be asked about each tensor.
    with torch._C.DisableTorchFunction() if torch else contextlib.nullcontext():
        types = [getattr(x, "dtype", None) for x in arguments.values()]
    return [_type_name(dtype) for dtype in types if dtype is not None]


def _contents(argument: Any) -> Any:
    """What has `zero_`, `clone` and `copy_`, whatever autograd thinks of it."""
    array = _array_in(argument)
    if not hasattr(array, "fill"):  # as NumPy's and CuPy's have
        return getattr(array, "data", array)
    assign = functools.partial(array.__setitem__, ...)
    return SimpleNamespace(zero_=lambda: array.fill(0), clone=array.copy, copy_=assign)


class Autotuner(KernelInterface):
    """Times its configurations once for each value of the `key` arguments and set of types.

    Libraries subclass this, so its attributes, `_bench` and the keys of `cache` are Triton's.
    """

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Hook | None = None,
        post_hook: Hook | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: Any = None,
        rep: Any = None,
        use_cuda_graph: bool = False,
        do_bench: Hook | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.configs, pruning = configs or [Config({})], prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k") or 1.0
        self.reset_to_zero, self.restore_value = reset_to_zero or [], restore_value or []
        self.pre_hook, self.post_hook = pre_hook or self._save, post_hook or self._restore
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.num_warmups, self.num_reps = warmup, rep
        self.do_bench: Hook = do_bench or benchmarking.do_bench
        self.use_cuda_graph, self.cache_results = use_cuda_graph, cache_results
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.restore_copies: Arguments = {}
        self.base_fn = self.fn
        while not inspect.isfunction(self.base_fn):
            self.base_fn = self.base_fn.fn
        self.__name__ = self.base_fn.__name__

    def _save(self, arguments: Arguments, reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if arguments.get(name) is not None:
                _contents(arguments[name]).zero_()
        for name in () if reset_only else self.restore_value:
            if arguments.get(name) is not None:
                self.restore_copies[name] = _contents(arguments[name]).clone()

    def _restore(self, arguments: Arguments, exception: BaseException | None) -> None:
        while self.restore_copies:
            name, saved = self.restore_copies.popitem()
            _contents(arguments[name]).copy_(saved)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        config = self.configs[0]
        if len(self.configs) > 1:
            key = *[named[name] for name in self.keys if name in named], *_types_of(named)
            config = self.cache.get(key) or self.cache.setdefault(key, self._tune(args, kwargs))
        self.best_config = config
        return self._run_with(config, named, args, kwargs)

    def _run_with(
        self, config: Config, named: Arguments, args: Any, kwargs: Arguments, is_trial: bool = False
    ) -> Any:
        if conflicts := named.keys() & config.kwargs.keys():
            message = f"{self.__name__}: `{min(conflicts)}` is autotuned, so it cannot be passed"
            raise LaunchError(message)
        chosen = config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(named | chosen)
        if not is_trial:
            return self.fn.run(*args, **kwargs | chosen)
        self.pre_hook(named | chosen)
        failure = None
        try:
            return self.fn.run(*args, **kwargs | chosen)
        except Exception as error:
            raise (failure := error) from None
        finally:
            self.post_hook(named | chosen, exception=failure)

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """The median time, then its 20th and 80th percentiles, or the median again."""
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        trial = functools.partial(self._run_with, config, named, args, kwargs, is_trial=True)
        if self.do_bench is not benchmarking.do_bench:
            return np.resize(self.do_bench(trial, quantiles=(0.5, 0.2, 0.8)), 3).tolist()
        return [policy.median_time(trial, _is_on_gpu(named))] * 3

    def _tune(self, args: Any, kwargs: Arguments) -> Config:
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        named, start = self.nargs | kwargs, time.monotonic()
        on_gpu = _is_on_gpu(named)

        def meaning(config: Config) -> Any:
            chosen = config.all_kwargs().items()
            return frozenset(item for item in chosen if item[0] in self.arg_names), config.pre_hook

        def time_of(config: Config) -> float:
            return self._bench(*args, config=config, **kwargs)[0]

        configs = policy.worth_timing(self.prune_configs(kwargs), on_gpu, meaning)
        if len(configs) == 1:
            return configs[0]
        self.configs_timings = policy.time_configs(configs, on_gpu, time_of)
        self.bench_time = time.monotonic() - start
        best = min(self.configs_timings, key=self.configs_timings.__getitem__)
        self.pre_hook(named | best.all_kwargs(), reset_only=True)
        if knobs.autotuning.print:
            print(f"Autotuned {self.__name__} in {self.bench_time:.2f} s, and chose {best}")
        return best

    def prune_configs(self, kwargs: Arguments) -> list[Config]:
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
        if not configs:
            raise AutotunerError(f"{self.__name__}: early_config_prune left no configuration")
        count, model = self.configs_top_k, self.perf_model
        count = max(int(len(configs) * count), 1) if isinstance(count, float) else count
        if model and count < len(configs):
            configs.sort(key=lambda x: model(**self.nargs | kwargs | x.all_kwargs()))
            return configs[:count]
        return configs

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        return [
            self.fn.warmup(*args, **kwargs | x.all_kwargs()) for x in self.prune_configs(kwargs)
        ]


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    *rest: Any,
    **options: Any,
) -> Callable[[Any], Autotuner]:
    """Timing runs the kernel many times. Name the arrays that it updates in `restore_value`, or
    in `reset_to_zero` if it adds to zeros. `Autotuner` lists the other options.
    """
    options["prune_configs_by"] = prune_configs_by
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, *rest, **options)


@dataclass(eq=False)
class Heuristics(KernelInterface):
    fn: Any
    arg_names: list[str]
    values: Mapping[str, Callable[[Arguments], Any]]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        for name, choose in self.values.items():
            kwargs[name] = named[name] = choose(named)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[Arguments], Any]]) -> Callable[[Any], Heuristics]:
    """Computes each of `values` from the launch's other arguments, given by name."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
