"""`jit`, which makes a kernel of a Python function, and `constexpr_function`."""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType
from typing import (
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    Self,
    SupportsIndex,
    TypedDict,
    Unpack,
    cast,
    overload,
)

from anytile import dialects, frontend, ir, runtime
from anytile.caching import cached_property
from anytile.errors import CompileError, LaunchError
from anytile.frontend.definitions import first_line
from anytile.runtime import context
from anytile.runtime.cache import remembered
from anytile.triton._host import launching
from anytile.triton._host.binding import CompilesInSteps
from anytile.triton._host.compiled import USUAL_WARPS, CompiledKernel, LaunchedCode
from anytile.triton._host.parameters import KernelParam, unwrap_argument
from anytile.triton._host.wrappers import MockTensor
from anytile.triton._language.constants import unwrap
from anytile.triton._language.control import static_print
from anytile.triton._language.policy import TritonPolicy
from anytile.triton._language.tensors import known

# Its sizes, or a function that gives them from the arguments by name.
Grid = Sequence[int] | Callable[[dict[str, object]], Sequence[int]]
Function = Callable[..., object]
P = ParamSpec("P")


class Launch(Protocol[P]):
    """An editor shows the kernel's own parameters. A launch may also have options, or fewer."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> CompiledKernel: ...
    @overload
    def __call__(self, *args: object, **kwargs: object) -> CompiledKernel: ...


class KernelInterface(Generic[P]):
    """What `kernel[grid](...)` launches. Its `fn` is the kernel or function that it wraps."""

    run: Function  # takes the arguments and options, with `grid` and `warmup`

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __getitem__(self, grid: Grid) -> Launch[P]:
        launch: Function = functools.partial(self.run, grid=grid, warmup=False)
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            launch = self._under_dynamo(launch)
        return launch  # type: ignore[return-value]

    def _under_dynamo(self, launch: Function) -> Function:
        return runtime.hidden_from_dynamo(launch)

    def warmup(self, *args: object, **kwargs: object) -> object:
        """Compiles without running. One of PyTorch's types may stand for an array."""
        return self.run(*map(MockTensor.wrap_dtype, args), warmup=True, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """By name, as a function pickles, even from under other decorators."""
        if (function := cast(FunctionType | None, _layers(self)[-1])) is None:
            return super().__reduce_ex__(protocol)
        name = f"{function.__module__}:{function.__qualname__}"
        if "<" not in name and self in (layers := _layers(pkgutil.resolve_name(name))):
            return _layer_named, (name, layers.index(self))
        return super().__reduce_ex__(protocol)


def _layers(kernel: object) -> list[object]:
    if isinstance(kernel, KernelInterface) and hasattr(kernel, "fn"):
        return [kernel, *_layers(kernel.fn)]
    return [kernel]


def _layer_named(name: str, depth: int) -> object:
    return _layers(pkgutil.resolve_name(name))[depth]


class _Origin(NamedTuple):
    """The module that defines a kernel, for a process that cannot import it."""

    module: str
    file: str
    text: str

    def source_of(self, name: str) -> frontend.Source:
        namespace: dict[str, object] = {"__name__": self.module, "__file__": self.file}
        exec(compile(self.text, self.file, "exec", dont_inherit=True), namespace)
        return next(x for x in _layers(namespace[name]) if isinstance(x, JITFunction))._source


class JITFunction(KernelInterface[P], CompilesInSteps):
    """A kernel, or a function that kernels call. Calls are always inlined."""

    __name__: str
    fn: Function
    used_global_vals = None  # Inductor saves and restores it
    _origin: _Origin

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "run":
            self._has_own_run = True

    def __init__(
        self,
        fn: Callable[P, object],
        version: object = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[object], str] | None = None,
        launch_metadata: Callable[..., object] | None = None,
    ) -> None:
        function = inspect.unwrap(fn)
        if not isinstance(function, FunctionType):
            raise TypeError(f"triton.jit takes a Python function, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self.fn, self.module, self.version = fn, fn.__module__, version
        self.debug, self.noinline, self.launch_metadata = debug, noinline, launch_metadata
        self._repr = repr
        self._has_own_run = type(self) is not JITFunction
        self._launch: Callable[..., CompiledKernel] | None = None
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.pre_run_hooks: list[Callable[..., object]] = []
        self._source = frontend.Source(function)
        self.signature = self._source.signature
        self.arg_names = list(self.signature.parameters)
        exempt = self.do_not_specialize, self.do_not_specialize_on_alignment
        self.params = [
            KernelParam(i, x, *(i in listed or x.name in listed for listed in exempt))
            for i, x in enumerate(self.signature.parameters.values())
        ]
        self.constexprs = [x.num for x in self.params if x.is_constexpr]

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{getattr(self.fn, '__qualname__', self.__name__)})"

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"_launch": None}
        state.pop("__globals__", None)
        state.pop("_device_caches", None)
        if state["fn"] is None and "_source" in state:  # as Inductor's workers send a kernel back
            state["_origin"] = _Origin(self.module, self._source.file, self._source.module_text)
            del state["_source"]
            state.pop("__wrapped__", None)
        return state

    @cached_property
    def _source(self) -> frontend.Source:
        """Only a kernel that was pickled without its function starts with none."""
        return self._origin.source_of(self.__name__)

    @cached_property
    def __globals__(self) -> dict[str, object]:
        return self._source.function.__globals__

    @property
    def src(self) -> str:
        return self._source.text

    @src.setter
    def src(self, text: str) -> None:
        self._source = self._source.edited(text)
        self._launch = None

    def _unsafe_update_src(self, new_src: str) -> None:
        self.src = new_src

    @property
    def cache_key(self) -> str:
        """Libraries name their caches by this, so it covers the functions that are called too."""
        return hashlib.sha256("".join(x.src for x in self._reached()).encode()).hexdigest()

    def _reached(self) -> list[JITFunction]:
        reached = [self]
        for function in reached:
            reached += [x for x in dict.fromkeys(function._callees()) if x not in reached]
        return reached

    def _callees(self) -> list[JITFunction]:
        nodes, scope = list(ast.walk(self._source.node)), self.get_capture_scope()
        named = [scope.get(x.id) for x in nodes if isinstance(x, ast.Name)]
        attributes = [x.attr for x in nodes if isinstance(x, ast.Attribute)]
        for module in dict.fromkeys(filter(inspect.ismodule, named)):
            named += map(vars(module).get, attributes)
        return [x for x in named if isinstance(x, JITFunction)]

    # Libraries that make one kernel from the text of another read these, and set those cached.
    def get_capture_scope(self) -> dict[str, object]:
        return self.__globals__ | dict(inspect.getclosurevars(self._source.function).nonlocals)

    def parse(self) -> ast.Module:
        return ast.parse(self.src)

    def repr(self, specialization: object) -> str:
        return self._repr(specialization) if self._repr else f"{self.module}.{self.__name__}"

    @cached_property
    def raw_src(self) -> list[str]:
        return self._source.lines(first_line(self._source.node))

    @cached_property
    def starting_line_number(self) -> int:
        return self._source.function.__code__.co_firstlineno

    @cached_property
    def def_file_line_number(self) -> int:
        return self._source.node.lineno

    @cached_property
    def def_file_col_number(self) -> int:
        return self._source.node.col_offset + 1

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        self.pre_run_hooks.append(hook)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> frontend.UserValue:
        if (trace := frontend.current_trace.get()) is None:
            raise _CalledOnHost(
                f"cannot call {self.__name__} outside of the scope of a kernel",
                hint=f"launch it, as in {self.__name__}[grid](...)",
            )
        trace.recorder.paths.expect(self._source, getattr, self, "_source")  # `src` may be set
        return frontend.call(self._source, args, kwargs)

    def __getitem__(self, grid: Grid) -> Launch[P]:
        """Goes past `run`, unless that has hooks or was replaced."""
        if self.pre_run_hooks or grid is None or self._has_own_run:
            return super().__getitem__(grid)
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            return super().__getitem__(grid)
        return MethodType(self._launch or self._generate_launch(), grid)

    def run(
        self, *args: object, grid: Grid, warmup: bool = False, **kwargs: object
    ) -> CompiledKernel:
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        launch = self._launch or self._generate_launch()
        if self.pre_run_hooks and context.current.inspector:
            launch = context.after_hooks(*map(context.Hook, self.pre_run_hooks))(launch)
        return launch((0,) if warmup else grid, *args, **kwargs)

    def _generate_launch(self) -> Callable[..., CompiledKernel]:
        parameters = list(self.signature.parameters.values())
        if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
            raise LaunchError(f"{self.__name__}: a kernel cannot take **{parameters[-1].name}")
        slots = [x._slot() for x in self.params]
        trace = functools.partial(self._trace, self.params)
        kernel = runtime.Kernel(self.__name__, slots, trace, unwrap_argument, self._fingerprint)

        def describe(
            variant: runtime.Variant, arguments: Sequence[object], options: runtime.Options
        ) -> CompiledKernel:
            return CompiledKernel(LaunchedCode(kernel, variant, arguments, options))

        self._launch = launching.generate(kernel, parameters, bool(self.debug), describe)
        return self._launch

    def _fingerprint(self, constants: Sequence[object] = ()) -> frontend.Fingerprint:
        parameters = [(x.annotation, str(x._param.kind)) for x in self.params]
        settings = parameters, os.environ.get("TRITON_F32_DEFAULT")
        return frontend.Fingerprint(self._source, _LANGUAGE, constants, settings, remembered)

    def _trace(
        self,
        params: Sequence[KernelParam],
        function: ir.Function,
        values: Sequence[object],
        options: runtime.Options,
    ) -> frontend.Guards:
        warps = options.hints.num_warps or USUAL_WARPS
        policy = TritonPolicy(bool(options.language), warps)
        try:
            with frontend.tracing(policy, function, options.fuses) as trace:
                if warps > 1 and not dialects.ascend:
                    ir.dealt_to_warps()
                received = {x.name: x._receive(v) for x, v in zip(params, values, strict=True)}
                bound = inspect.BoundArguments(self.signature, received)
                frontend.call(self._source, bound.args, bound.kwargs)
        except CompileError as error:
            raise policy.error(error) from error.__cause__
        return trace.guards


class _CalledOnHost(LaunchError, RuntimeError):
    pass


class _Options(TypedDict, total=False):
    version: object
    do_not_specialize: Iterable[int | str] | None
    do_not_specialize_on_alignment: Iterable[int | str] | None
    debug: bool | None
    noinline: bool | None
    repr: Callable[[object], str] | None
    launch_metadata: Callable[..., object] | None


@overload
def jit(fn: Callable[P, object], **options: Unpack[_Options]) -> JITFunction[P]: ...
@overload
def jit(
    fn: None = None, **options: Unpack[_Options]
) -> Callable[[Callable[P, object]], JITFunction[P]]: ...
def jit(fn: Function | None = None, **options: Unpack[_Options]) -> object:
    """Decorates a kernel. `options` are the keyword parameters of `JITFunction`."""
    return functools.partial(jit, **options) if fn is None else JITFunction(fn, **options)


class ConstexprFunction:
    """A Python function of constants, which both kernels and host code can call."""

    def __init__(self, fn: Function) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn

    @property
    def src(self) -> str:
        return frontend.Source(cast(FunctionType, self.fn)).text

    def __get__(self, instance: object, owner: type | None = None) -> Self | MethodType:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: object, _semantic: object = None, **kwargs: object) -> object:
        if trace := frontend.current_trace.get():
            trace.recorder.call(self.fn, args, kwargs)
        named = {name: known(unwrap(value)) for name, value in kwargs.items()}
        return self.fn(*known(unwrap(args)), **named)


constexpr_function = ConstexprFunction

_LANGUAGE = frontend.Language(
    (
        "anytile.triton._language.",
        "anytile.triton._host.integers",
        "anytile.triton.language.standard",
    ),
    impure=(static_print,),
    holders={JITFunction: "_source", ConstexprFunction: "fn"},
    implied=("value", "type"),
)
