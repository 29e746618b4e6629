"""Picks the fastest of a kernel's configurations."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import NamedTuple, Self, TypedDict, TypeVar, Unpack, cast

from anytile import frontend, runtime
from anytile.errors import CompileError, SharedMemoryError
from anytile.runtime.autotune import Search, device_among, summary_of, time_launch
from anytile.runtime.collector import uncollected
from anytile.runtime.rehearsals import Launch
from anytile.runtime.saved_timings import SavedTimings
from anytile.runtime.snapshots import preserved
from anytile.runtime.timing import Timing
from anytile.tilelang._host.arguments import geometries
from anytile.tilelang._host.jit import JITImpl, PickledByName, key_of
from anytile.tilelang._host.kernel import CompileOptions, JITKernel, compile
from anytile.tilelang._host.profiler import KernelParam, TensorSupplyType
from anytile.tilelang._language.functions import PrimFunc

Config = Mapping[str, object]
Configs = Sequence[Config] | Callable[..., Sequence[Config]]
_T = TypeVar("_T")

_inputs: ContextVar[Sequence[object] | None] = ContextVar("autotune_inputs", default=None)


@contextmanager
def set_autotune_inputs(*args: object) -> Iterator[None]:
    """Within this, autotuners time kernels on these arguments, which may come as one list."""
    listed = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    token = _inputs.set(list(listed))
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


class ProfileOptions(TypedDict, total=False):
    """The original's other options, such as `warmup` and `rep`, are accepted and ignored."""

    supply_type: TensorSupplyType
    supply_prog: Callable[[list[KernelParam]], Sequence[object]]
    ref_prog: Callable[..., object]
    manual_check_prog: Callable[..., object]
    skip_check: bool
    rtol: float
    atol: float
    max_mismatched_ratio: float


class _Choice(NamedTuple):
    config: Config
    latency: float | None = None
    ref_latency: float | None = None

    def noted_on(self, kernel: JITKernel) -> JITKernel:
        kernel.config, kernel.latency, kernel.ref_latency = self
        return kernel


def _keywords(config: Config) -> dict[str, object]:
    return {name: x for name, x in config.items() if name != "pass_configs"}


def _check(kernel: JITKernel, inputs: Sequence[object], options: ProfileOptions) -> None:
    if (reference := options.get("ref_prog")) is None or options.get("skip_check"):
        return
    atol, rtol = options.get("atol", 0.01), options.get("rtol", 0.01)
    profiler, ratio = kernel.get_profiler(), options.get("max_mismatched_ratio", 0.01)
    try:
        with preserved(kernel._written(inputs)):
            if check := options.get("manual_check_prog"):
                profiler.manual_assert_close(reference, inputs, check)
            else:
                profiler.assert_allclose(reference, inputs, atol, rtol, ratio)
    except AssertionError as error:
        raise CompileError(f"the kernel does not match `ref_prog`: {error}") from None


@uncollected()
def _outline(function: object, arguments: object = ()) -> object:
    """What tells a factory from another, and from itself before an edit."""
    if isinstance(function, functools.partial):
        return _outline(function.func, (function.args, function.keywords, arguments))
    if isinstance(inner := inspect.unwrap(cast(FunctionType, function)), FunctionType):
        fingerprint = frontend.Fingerprint(frontend.Source(inner), frontend.Language(), arguments)
        return fingerprint.outline
    return function


def _tune(
    subject: object,
    configs: Sequence[Config],
    build: Callable[[Config], JITKernel],
    options: ProfileOptions,
    own_inputs: Sequence[object] | None = None,
) -> AutotuneResult:
    """It times on the call's `own_inputs` only if the user supplies no others.

    The times are saved under `subject`, with the inputs' shapes and types.
    """
    if not configs:
        raise ValueError("there are no configurations to tune")
    kernels: dict[int, JITKernel] = {}
    latest: dict[str, Sequence[object]] = {}

    def inputs_for(kernel: JITKernel) -> Sequence[object]:
        """Made once, so that the program's later random numbers do not depend on the budget."""
        if (key := repr(kernel.params)) not in latest:
            latest.clear()
            latest[key] = new_inputs(kernel)
        return latest[key]

    def new_inputs(kernel: JITKernel) -> Sequence[object]:
        if (given := _inputs.get()) is not None:
            return given
        if supply := options.get("supply_prog"):
            return supply([p for i, p in enumerate(kernel.params) if i not in kernel.out_idx])
        return own_inputs or kernel.get_profiler(options.get("supply_type"))._get_inputs()

    def timed(call: Callable[..., object], kernel: JITKernel, inputs: Sequence[object]) -> Timing:
        on_gpu = device_among(inputs) != runtime.HOST
        return time_launch(functools.partial(call, *inputs), on_gpu, kernel._written(inputs))

    def built(number: int) -> JITKernel:
        if number not in kernels:
            kernels[number] = build(configs[number])
        return kernels[number]

    def confirm(number: int) -> None:
        _check(built(number), inputs_for(built(number)), options)
        with suppress(SharedMemoryError):  # the call then spills
            for launch in rehearse(number):
                launch.work()

    def time_of(number: int) -> Timing:
        _check(kernel := built(number), inputs := inputs_for(kernel), options)
        return timed(kernel, kernel, inputs)

    def rehearse(number: int) -> list[Launch]:
        return built(number)._rehearse(inputs_for(built(number)))

    search = Search("a kernel", range(len(configs)), runtime.HOST, time_of, rehearse, None, confirm)
    for number in search.configs:
        with suppress(CompileError):  # the first that builds says what the inputs are
            inputs = inputs_for(built(number))
            search.name, search.device = built(number)._name, device_among(inputs)
            search.saved = SavedTimings((subject, summary_of(inputs)), configs, search.device)
            break
    number, timing = search.run().best
    kernel, config, reference = built(number), configs[number], options.get("ref_prog")
    ref_latency = timed(reference, kernel, inputs_for(kernel)).median if reference else None
    _Choice(config, timing.median, ref_latency).noted_on(kernel)
    return AutotuneResult(timing.median, config, ref_latency, kernel.prim_func, kernel)


class AutoTuner:
    """`fn(**config)` gives a `prim_func`. A configuration that fails to compile, or to match
    `ref_prog`, is left out. On a CPU, tuning stops after about a second.
    """

    def __init__(self, fn: Callable[..., PrimFunc | JITKernel], configs: Sequence[Config]) -> None:
        self.fn, self.configs = fn, configs
        self._out_idx: int | Sequence[int] | None = None
        self._compile_args: CompileOptions = {}
        self._profile_args: ProfileOptions = {}

    @classmethod
    def from_kernel(
        cls, kernel: Callable[..., PrimFunc | JITKernel], configs: Sequence[Config]
    ) -> Self:
        """The same as the constructor."""
        return cls(kernel, configs)

    def set_compile_args(
        self, out_idx: int | Sequence[int] | None = None, **options: Unpack[CompileOptions]
    ) -> Self:
        """Takes the options of `tilelang.compile`."""
        self._out_idx, self._compile_args = out_idx, options
        return self

    def set_profile_args(self, **options: Unpack[ProfileOptions]) -> Self:
        """Says what to time the kernels on, and what to check them against."""
        self._profile_args = options
        return self

    def _build(self, config: Config) -> JITKernel:
        made = self.fn(**_keywords(config))
        return (
            made
            if isinstance(made, JITKernel)
            else compile(made, self._out_idx, **self._compile_args)
        )

    def run(self, *budgets: float, **options: object) -> AutotuneResult:
        """Times each configuration."""
        subject = _outline(self.fn), self._out_idx, self._compile_args
        return _tune(subject, list(self.configs), self._build, self._profile_args)

    __call__ = run


class AutoTuneImpl(PickledByName):
    """A function under `@autotune`.

    Giving a tuned parameter in a call skips the tuning, unless `do_not_specialize` names it.
    """

    def __init__(
        self, jit: JITImpl, configs: Configs, ignored: Sequence[str], options: ProfileOptions
    ):
        functools.update_wrapper(self, jit, updated=())
        self.jit_impl, self.configs = jit, configs
        self._ignored, self._options = ignored, options
        self._tuner_cache: dict[Hashable, _Choice] = {}

    def _apply(
        self, call: Callable[..., _T], args: Sequence[object], kwargs: Config, config: Config
    ) -> _T:
        """The configuration's values take the place of any that the caller gave."""
        chosen = _keywords(config)
        if self._ignored:
            args = [
                *map(chosen.pop, self.jit_impl._names, args),
                *args[len(self.jit_impl._names) :],
            ]
        return call(*args, **{**kwargs, **chosen})

    def _choose(self, args: Sequence[object], kwargs: Config) -> _Choice:
        jit, ignored = self.jit_impl, self._ignored
        values, passed = jit._split(args, kwargs)
        named = frozenset([(n, key_of(n, x)) for n, x in values.items() if n not in ignored])
        keyed = (
            {name: x for name, x in passed.items() if name not in ignored} if ignored else passed
        )
        shapes = geometries([*keyed.values()], keyed)
        given = frozenset([*jit._names[: len(args)], *kwargs]).difference(ignored)
        if choice := self._tuner_cache.get(key := (named, shapes, given)):
            return choice
        configs = list(self.configs(*args, **kwargs) if callable(self.configs) else self.configs)
        choice = _Choice({})
        if all(map(given.isdisjoint, configs)):
            build = functools.partial(self._apply, jit.compile, args, kwargs)
            own = list(passed.values()) if len(passed) == len(jit._types) else None
            fixed = {name: x for name, x in values.items() if name not in ignored}
            subject = _outline(jit._function, fixed), jit._options
            best = _tune(subject, configs, build, self._options, own)
            choice = _Choice(best.config, best.latency, best.ref_latency)
        return self._tuner_cache.setdefault(key, choice)

    def __call__(self, *args: object, **kwargs: object) -> object:
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            return runtime.hidden_from_dynamo(self.__call__)(*args, **kwargs)
        choice = self._choose(args, kwargs)
        made = self._apply(self.jit_impl, args, kwargs, choice.config)
        return choice.noted_on(made) if choice.config and isinstance(made, JITKernel) else made

    def compile(self, *args: object, **kwargs: object) -> JITKernel:
        """The best kernel for these arguments."""
        choice = self._choose(args, kwargs)
        kernel = self._apply(self.jit_impl.compile, args, kwargs, choice.config)
        return choice.noted_on(kernel) if choice.config else kernel


def autotune(
    *,
    configs: Configs,
    do_not_specialize: Sequence[str] | None = None,
    **options: Unpack[ProfileOptions],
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
