"""`autotune` and `heuristics`, which choose some of a kernel's arguments at its launch."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol, TypedDict, cast
from weakref import WeakKeyDictionary

import numpy as np

from anytile import runtime
from anytile.errors import LaunchError
from anytile.runtime import autotune as budgets
from anytile.runtime import context, snapshots
from anytile.runtime.arguments import PLAIN_TYPES
from anytile.runtime.arrays import device_of, naming
from anytile.runtime.autotune import (
    Search,
    Timing,
    checked_trials,
    distinct,
    time_launch,
    without_arrays,
)
from anytile.runtime.collector import uncollected
from anytile.runtime.rehearsals import Launch as Rehearsed
from anytile.runtime.rehearsals import Rehearsal
from anytile.runtime.saved_timings import SavedTimings
from anytile.triton import knobs
from anytile.triton._errors import AutotunerError, CompileTimeAssertionFailure, OutOfResources
from anytile.triton._host import benchmarking
from anytile.triton._host.jit import Grid, JITFunction, KernelInterface, Launch, P
from anytile.triton._host.wrappers import (
    TensorDescriptor,
    TensorWrapper,
    is_typed_pointer,
    memory_of,
)

Arguments = dict[str, object]
Hook = Callable[..., object]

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
        **unused_hints: object,
    ) -> None:
        self.kwargs, self.pre_hook = kwargs, pre_hook
        self.num_warps, self.num_stages = num_warps, num_stages
        self.num_ctas, self.maxnreg = num_ctas, maxnreg

    def all_kwargs(self) -> Arguments:
        """Its constants and its options, as the keywords of a launch."""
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


class Pruning(TypedDict, total=False):
    early_config_prune: Callable[..., Sequence[Config]]
    perf_model: Callable[..., float]
    top_k: float


class Launchable(Protocol[P]):
    """A kernel under any of Triton's decorators."""

    arg_names: list[str]

    @property
    def fn(self) -> object: ...
    @property
    def run(self) -> Hook: ...
    @property
    def warmup(self) -> Hook: ...
    def __getitem__(self, grid: Grid) -> Launch[P]: ...


def _array_in(argument: object) -> object:
    while isinstance(argument, (TensorWrapper, TensorDescriptor)):
        argument = argument.base
    return argument


def _arrays_named(names: Sequence[str], arguments: Arguments) -> list[object]:
    return [_array_in(arguments.get(name)) for name in names]


def _devices(argument: object) -> set[int]:
    argument = _array_in(argument)
    if runtime.is_array(argument):
        return {device_of(argument)}
    if isinstance(argument, tuple | list):
        return set().union(*map(_devices, argument))
    return {memory_of(argument).device} if is_typed_pointer(argument) else set()


def _device_of(arguments: Arguments) -> int:
    devices = {runtime.HOST}
    for name, argument in arguments.items():
        with naming(name):
            devices |= _devices(argument)
    return max(devices)


def _is_on_gpu(arguments: Arguments) -> bool:
    return _device_of(arguments) != runtime.HOST


_type_name = functools.cache(str)


def _types_of(arguments: Arguments) -> list[str]:
    torch = sys.modules.get("torch")
    # The device mapping would otherwise be asked about each tensor.
    with torch._C.DisableTorchFunction() if torch else nullcontext():
        types = [getattr(x, "dtype", None) for x in arguments.values()]
    return [_type_name(dtype) for dtype in types if dtype is not None]


class _PerCall(threading.local):
    """An attribute in which Triton keeps one call's arrays. Each thread has its own value."""

    def __init__(self) -> None:
        self._values: WeakKeyDictionary[Autotuner, Arguments] = WeakKeyDictionary()

    def __get__(self, tuner: Autotuner | None, owner: type | None = None) -> Arguments:
        return {} if tuner is None else self._values.setdefault(tuner, {})

    def __set__(self, tuner: Autotuner, value: Arguments) -> None:
        self._values[tuner] = value

    @contextmanager
    def holding(self, tuner: Autotuner, value: Arguments) -> Iterator[None]:
        """The outer value comes back afterwards, as a hook may launch the same kernel."""
        outer, self._values[tuner] = self.__get__(tuner), value
        try:
            yield
        finally:
            self._values[tuner] = outer


_nargs, _restore_copies = _PerCall(), _PerCall()


@dataclass
class _Search:
    """One that a subclass makes for itself."""

    untimed: dict[int, Config]  # by identity
    start: float
    has_result: bool = False

    def is_spent(self) -> bool:
        return self.has_result and time.monotonic() - self.start >= budgets.HOST_BUDGET_SECONDS


class Autotuner(KernelInterface[P]):
    """Times its configurations once for each value of the `key` arguments and set of types.

    Libraries subclass this, so its attributes, `_bench` and the keys of `cache` are Triton's.
    """

    nargs, restore_copies = _nargs, _restore_copies
    _search: _Search | None = None

    def __init__(
        self,
        fn: Launchable,
        arg_names: list[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Hook | None = None,
        post_hook: Hook | None = None,
        prune_configs_by: Pruning | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., float | list[float]] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.configs, pruning = configs or [Config({})], prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k") or 1.0
        self.reset_to_zero, self.restore_value = [*(reset_to_zero or ())], [*(restore_value or ())]
        self.pre_hook: Hook = pre_hook or self._save
        self.post_hook: Hook = post_hook or self._restore
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.num_warmups, self.num_reps = warmup, rep
        self.do_bench = do_bench or benchmarking.do_bench
        self.use_cuda_graph, self.cache_results = use_cuda_graph, cache_results
        self.cache: dict[tuple[object, ...], Config] = {}
        self._tuned_keys: set[Hashable] = set()
        inner: object = fn
        while not inspect.isfunction(inner):
            inner = cast(Launchable, inner).fn
        self.base_fn, self.__name__ = inner, inner.__name__

    def _save(self, arguments: Arguments, reset_only: bool = False) -> None:
        snapshots.zero(_arrays_named(self.reset_to_zero, arguments))
        if not reset_only:
            copies = map(snapshots.save, _arrays_named(self.restore_value, arguments))
            self.restore_copies = dict(zip(self.restore_value, copies, strict=True))

    def _restore(self, arguments: Arguments, exception: BaseException | None) -> None:
        for name, saved in self.restore_copies.items():
            snapshots.restore(_array_in(arguments.get(name)), saved)
        self.restore_copies = {}

    def run(self, *args: object, **kwargs: object) -> object:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        config = self.configs[0]
        if len(self.configs) > 1:
            values = [
                x if type(x := named[name]) in PLAIN_TYPES else without_arrays(_array_in(x))
                for name in self.keys
                if name in named
            ]
            key = *values, *_types_of(named)
            config = self.cache.get(key) or self.cache.setdefault(
                key, self._tune(key, args, kwargs)
            )
        self.best_config = config
        launch = self.fn.run
        if config.pre_hook and context.current.inspector:
            hook = context.Hook(config.pre_hook, named | config.all_kwargs())
            launch = context.after_hooks(hook)(launch)
        return launch(*args, **kwargs | self._prepare(config, named))

    def _prepare(self, config: Config, named: Arguments) -> Arguments:
        """Runs the configuration's own hook, and gives the arguments that it adds."""
        if not named.keys().isdisjoint(config.kwargs):
            name = min(named.keys() & config.kwargs.keys())
            raise LaunchError(f"{self.__name__}: `{name}` is autotuned, so it cannot be passed")
        chosen = config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(named | chosen)
        return chosen

    def _trial(self, config: Config, args: Sequence[object], kwargs: Arguments) -> object:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        chosen = self._prepare(config, named)
        self.pre_hook(arguments := named | chosen)
        try:
            compiled = self.fn.run(*args, **kwargs | chosen)
        except BaseException as error:
            self.post_hook(arguments, exception=error)
            raise
        self.post_hook(arguments, exception=None)
        return compiled

    def _bench(self, *args: object, config: Config, **kwargs: object) -> list[float]:
        """The median time, then its 20th and 80th percentiles, or the median again.

        A subclass that searches for itself calls this for each of the pruned configurations. As in
        Triton, one that does not fit takes for ever, and so do those past a CPU's budget.
        """
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        search = self._search
        if search is None or search.untimed.pop(id(config), None) is None:
            return self._time(config, args, kwargs)
        if search.is_spent() and not _is_on_gpu(named):
            return [math.inf] * 3
        try:
            times = self._time(config, args, kwargs)
        except (CompileTimeAssertionFailure, OutOfResources):
            return [math.inf] * 3
        search.has_result = True
        return times

    def _time(self, config: Config, args: Sequence[object], kwargs: Arguments) -> list[float]:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        trial = functools.partial(self._trial, config, args, kwargs)
        # With a hook of the user's in place of ours, nothing else would restore these.
        has_hook = self.user_defined_pre_hook or self.user_defined_post_hook
        restored = _arrays_named(self.restore_value if has_hook else (), named)
        with _restore_copies.holding(self, {}):
            try:
                if self.do_bench is benchmarking.do_bench:
                    return [time_launch(trial, _is_on_gpu(named), restored).median] * 3
                with snapshots.preserved(restored):
                    return np.resize(self.do_bench(trial, quantiles=(0.5, 0.2, 0.8)), 3).tolist()
            finally:
                if not has_hook:  # Ctrl-C may have come between the kernel and its `post_hook`
                    self._restore(named, None)

    def _tune(self, key: Hashable, args: Sequence[object], kwargs: Arguments) -> Config:
        positional = dict(zip(self.arg_names, args, strict=False))
        named = positional | kwargs
        on_gpu = _is_on_gpu(named)

        def meaning(config: Config) -> Hashable:
            """A CPU ignores the hints."""
            chosen = config.all_kwargs().items()
            return frozenset(x for x in chosen if on_gpu or x[0] in self.arg_names), config.pre_hook

        def time_of(config: Config) -> Timing:
            return Timing(self._bench(*args, config=config, **kwargs)[:1], on_gpu)

        with _nargs.holding(self, positional):
            pruned, self._search = self.prune_configs(kwargs), None
            if len(pruned) == 1:
                return pruned[0]
            best, *others = distinct(pruned, meaning)
            trials = (functools.partial(self._trial, x, args, kwargs) for x in pruned)
            try:
                with _restore_copies.holding(self, {}), checked_trials(trials):
                    if others:
                        search = Search(self.__name__, [best, *others], _device_of(named), time_of)
                        results = self._equipped(search, key, args, kwargs).run(
                            reuses=key not in self._tuned_keys  # or the user has cleared `cache`
                        )
                        self._tuned_keys.add(key)
                        best, self.bench_time = results.best[0], results.seconds
                        self.configs_timings = {x: timing.median for x, timing in results.timings}
                        if knobs.autotuning.print:
                            seconds = f"{results.seconds:.2f} s"
                            print(f"Autotuned {self.__name__} in {seconds}, and chose {best}")
            finally:  # even if nothing was timed, as a GPU would have timed them all
                self.pre_hook(named | best.all_kwargs(), reset_only=True)
        return best

    @uncollected()
    def _equipped(
        self, search: Search[Config], key: Hashable, args: Sequence[object], kwargs: Arguments
    ) -> Search[Config]:
        """Lets it rehearse and save, as far as the kernel's wrappers and the timer are ours."""
        layers: list[object] = [self.fn]
        while not isinstance(layers[-1], JITFunction) and hasattr(layers[-1], "fn"):
            layers.append(cast(Launchable, layers[-1]).fn)
        *wrappers, kernel = layers
        if not isinstance(kernel, JITFunction):
            return search
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        # A warm-up runs nothing, so its times mean nothing.
        if kwargs.get("warmup") or not (grid := cast(Grid, kwargs.get("grid"))):
            return search

        def rehearse(config: Config) -> list[Rehearsed]:
            launches: list[Rehearsed] = []
            empty = {"grid": lambda x: Rehearsal(grid(x) if callable(grid) else grid, launches)}
            self.fn.run(*args, **kwargs | self._prepare(config, named) | empty)
            return launches

        # A library's own `_bench` may pass over configurations, which then need not be compiled.
        is_own_bench = getattr(self._bench, "__func__", None) is _OWN_BENCH
        is_plain = all(type(x) is Heuristics for x in wrappers) and not kernel.pre_run_hooks
        if is_own_bench and is_plain:
            search.rehearse = rehearse
        is_own_timer = is_own_bench and self.do_bench is benchmarking.do_bench
        if is_own_timer or self.cache_results:
            constants = [named.get(x.name) for x in kernel.params if x.is_constexpr]
            timer = is_own_timer or getattr(self.do_bench, "__qualname__", None)
            subject = kernel._fingerprint(constants).outline, key, timer
            configs = [(x.all_kwargs(), x.pre_hook) for x in search.configs]
            search.saved = SavedTimings(subject, configs, search.device)
        return search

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
            configs = configs[:count]
        self._search = _Search({id(x): x for x in configs}, time.monotonic())
        return configs

    def warmup(self, *args: object, **kwargs: object) -> list[object]:
        with _nargs.holding(self, dict(zip(self.arg_names, args, strict=False))):
            configs = self.prune_configs(kwargs)
        return [self.fn.warmup(*args, **kwargs | x.all_kwargs()) for x in configs]


_OWN_BENCH = Autotuner._bench


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Pruning | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Hook | None = None,
    post_hook: Hook | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., float | list[float]] | None = None,
    cache_results: bool = False,
) -> Callable[[Launchable[P]], Autotuner[P]]:
    """Times `configs` for each new value of the `key` arguments, and launches with the fastest.

    Timing runs the kernel many times. Name the arrays that it updates in `restore_value`, or
    in `reset_to_zero` if it adds to zeros. The times are saved for later processes; with a
    `do_bench` of your own, only if `cache_results` is set.
    """
    hooks = reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by
    timing = warmup, rep, use_cuda_graph, do_bench, cache_results
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, *hooks, *timing)


@dataclass(eq=False)
class Heuristics(KernelInterface[P]):
    fn: Launchable
    arg_names: list[str]
    values: Mapping[str, Callable[[Arguments], object]]

    def run(self, *args: object, **kwargs: object) -> object:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        for name, choose in self.values.items():
            kwargs[name] = named[name] = choose(named)
        if not context.current.inspector:
            return self.fn.run(*args, **kwargs)
        made = [context.Derivation(x, named, named[name]) for name, x in self.values.items()]
        token = context.derivations.set([*context.derivations.get(), *made])
        try:
            return self.fn.run(*args, **kwargs)
        finally:
            context.derivations.reset(token)


def heuristics(
    values: Mapping[str, Callable[[Arguments], object]],
) -> Callable[[Launchable[P]], Heuristics[P]]:
    """Computes each of `values` from the launch's other arguments, given by name."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
