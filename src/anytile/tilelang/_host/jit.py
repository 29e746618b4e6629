"""`@jit`, in both styles: a factory that returns a `prim_func`, or the kernel's own function."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Generic, ParamSpec, SupportsIndex, Unpack, cast, overload

from anytile import forks, frontend, runtime
from anytile.caching import cached_property
from anytile.errors import CompileError, LaunchError
from anytile.runtime.keys import Identity, constant_key
from anytile.tilelang._host import arguments
from anytile.tilelang._host.kernel import REMEMBERED_CALLS, CompileOptions, JITKernel, par_compile
from anytile.tilelang._language.buffers import Buffer
from anytile.tilelang._language.builder import OutsideKernel, building
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.functions import PrimFunc, annotations_of, run_time_parameters

_OWN_KEYS = {int, str, dtype, type(None)}

Values = dict[str, object]
P = ParamSpec("P")


class _Options(CompileOptions):
    out_idx: int | Sequence[int] | None


def key_of(name: str, value: object) -> Hashable:
    if type(value) in _OWN_KEYS:
        return value
    try:
        return Identity(value) if runtime.is_array(value) else constant_key(value)
    except LaunchError as error:
        raise LaunchError(f"argument `{name}`: {error}") from None


class PickledByName:
    """As the function whose name it has taken would be."""

    __qualname__: str

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        name = self.__qualname__
        holder = getattr(sys.modules.get(self.__module__), name, None)
        return name if holder is self else super().__reduce_ex__(protocol)


class JITImpl(PickledByName, Generic[P]):
    """A function under `@jit`. There is one kernel for each set of its compile-time arguments.

    That kernel is made again once a variable that it read has changed.
    """

    def __init__(self, function: FunctionType, options: _Options) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self.func, self.out_idx = function, options["out_idx"]
        self._source = frontend.Source(function)
        self.signature = self._source.signature
        parameters = self.signature.parameters.values()
        self._names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._kernels: dict[Hashable, JITKernel] = {}
        self._by_call: dict[Hashable, JITKernel] = {}
        self._signatures: dict[Hashable, PrimFunc] = {}
        self._is_factory: bool | None = None

    @cached_property
    def _types(self) -> dict[str, object]:
        """The parameters that are passed to the device."""
        functions = [x for x in ast.walk(self._source.node) if isinstance(x, ast.FunctionDef)]
        with forks.delayed():  # from Python 3.14, `unparse` imports a module
            decorators = [ast.unparse(x) for node in functions for x in node.decorator_list]
        if any("prim_func" in text for text in decorators):
            self._is_factory = True
            return {}
        types = run_time_parameters(self._source, annotations_of(self._source))
        self._is_factory = False if types else None
        return types

    def _split(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[Values, Values]:
        """The compile-time arguments, and those for the device."""
        given = dict(zip(self._names, args, strict=False))
        if len(args) > len(given) or (kwargs and not given.keys().isdisjoint(kwargs)):
            try:
                self.signature.bind_partial(*args, **{k: kwargs[k] for k in kwargs if k in given})
            except TypeError as error:
                raise LaunchError(f"{self._function.__name__}: {error}") from None
            given["*"] = tuple(args[len(given) :])
        values = {**self._defaults, **given, **kwargs}
        return values, {name: values.pop(name) for name in self._types if name in values}

    def _trace(self, values: Values, passed: Values) -> PrimFunc:
        if self._is_factory is not False:
            named = dict(values)
            args = (
                [*map(named.pop, self._names), *cast(Sequence[object], named.pop("*"))]
                if "*" in named
                else []
            )
            recorder = frontend.Recorder()
            recorder.enter(self._function)
            recorder.argument([*args, *named.values()])
            recorder.call(self._function, args, named)
            try:
                with building(None):
                    made = self._function(*args, **named)
            except OutsideKernel:
                if self._is_factory:
                    raise
                made = None
            self._is_factory = self._is_factory or isinstance(made, PrimFunc)
            if self._is_factory:
                is_made = isinstance(made, PrimFunc)
                return made._with_guards(recorder.finish()) if is_made else made
        return self._specialized(values, self._constants(values, passed))

    def _own(self, values: Values) -> Values:
        """Less those that only give the value of a `T.const`."""
        parameters = self.signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return {name: x for name, x in values.items() if takes_any or name in parameters}

    def _specialized(self, values: Values, constants: Values | None) -> PrimFunc:
        return PrimFunc(self._source, self._types, self._own(values), constants)

    def _constants(self, values: Values, passed: Values) -> Values:
        """Each `T.const` is given by name, or is read from the shape of an argument."""
        declared = self._signatures.get(key := _key(values))
        if not declared or not declared._guards.hold():
            declared = self._signatures[key] = self._specialized(values, None)
        wanted = declared._wanted_constants
        for name in values.keys() - self._own(values).keys() - wanted.keys():
            raise LaunchError(f"{self._function.__name__}: there is no parameter `{name}`")
        known: arguments.Known = {
            x: n for name, x in wanted.items() if isinstance(n := values.get(name), int)
        }
        equations: list[arguments.Equation] = []
        for pointer, buffer in declared.buffer_map.items() if wanted else ():
            if isinstance(geometry := _geometry(pointer.name, passed.get(pointer.name)), tuple):
                try:
                    equations += arguments.equations(buffer, arguments.Geometry(*geometry))
                except LaunchError as error:
                    raise LaunchError(f"{self._function.__name__}: {error.message}") from None
        arguments.solve(equations, known)
        # The stride of an axis of one element means nothing, so any value will do.
        strides = {x for p, b in declared.buffer_map.items() if p.name in passed for x in b.strides}
        constants: Values = {
            name: 1 for name, x in wanted.items() if x in strides and not _is_size(x, declared)
        }
        constants |= {name: known[x] for name, x in wanted.items() if x in known}
        constants |= {name: values[name] for name in wanted if name in values}
        for name in wanted.keys() - constants.keys():
            raise LaunchError(
                f"{self._function.__name__}: no argument's shape gives the value of `{name}`",
                hint=f"pass the tensor, or `{name}=...`",
            )
        return constants

    def _kernel(self, values: Values, passed: Values, shapes: tuple[Hashable, ...]) -> JITKernel:
        """Looks first by the arguments as they came, and then by what they mean."""
        call = _key(values), tuple(passed), shapes
        if (kernel := self._by_call.get(call)) and kernel.prim_func._guards.hold():
            return kernel
        key = frozenset(call[0]), _key(self._constants(values, passed)) if self._types else None
        if not ((kernel := self._kernels.get(key)) and kernel.prim_func._guards.hold()):
            func = self._trace(values, passed)
            if not isinstance(func, PrimFunc):
                raise CompileError(
                    f"{self._function.__name__} must return a @T.prim_func, not {func!r:.80}"
                )
            kernel = self._kernels[key] = JITKernel(func, **self._options)
            kernel._note_origin(self._function.__name__, values)
        if Buffer not in shapes:
            self._by_call[call] = kernel
        for memory in (self._kernels, self._by_call, self._signatures):
            for oldest in list(memory)[:-REMEMBERED_CALLS]:
                memory.pop(oldest, None)
        return kernel

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> frontend.UserValue:
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            return runtime.hidden_from_dynamo(self.__call__)(*args, **kwargs)
        values, passed = self._split(args, kwargs)
        given = tuple(passed.values())
        shapes = arguments.geometries(given, passed) if given else ()
        kernel = self._kernel(values, passed, shapes)
        if self._is_factory:
            return kernel
        if len(passed) < len(self._types):
            missing = next(name for name in self._types if name not in passed)
            raise LaunchError(f"{self._function.__name__}: argument `{missing}` is missing")
        return kernel._run(shapes, given, None)

    def compile(self, *args: object, **kwargs: object) -> JITKernel:
        """The kernel for these arguments. Tensors may be left out, if each `T.const` is named."""
        values, passed = self._split(args, kwargs)
        return self._kernel(values, passed, arguments.geometries(tuple(passed.values()), passed))

    def get_tir(self, *args: object, **kwargs: object) -> PrimFunc:
        """The traced function for these arguments."""
        return self._trace(*self._split(args, kwargs))

    def get_kernel_source(self, *args: object, **kwargs: object) -> str:
        """The tile IR for these arguments, as text."""
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self,
        configs: Iterable[Sequence[object] | Values],
        num_workers: int | None = None,
        ignore_error: bool = False,
    ) -> list[JITKernel | None]:
        """The kernel for each tuple or dictionary of arguments."""
        funcs = [self.get_tir(**x) if isinstance(x, dict) else self.get_tir(*x) for x in configs]
        return par_compile(funcs, ignore_error=ignore_error, **self._options)


def _key(values: Values) -> tuple[Hashable, ...]:
    if _OWN_KEYS.issuperset(map(type, values.values())):
        return tuple(values.items())
    return tuple([(name, key_of(name, x)) for name, x in values.items()])


def _geometry(name: str, argument: object) -> object:
    if isinstance(argument, Buffer):
        return argument.shape, argument.strides, argument.dtype._stored_as, None
    return arguments.geometries([argument], [name])[0]


def _is_size(symbol: object, func: PrimFunc) -> bool:
    return any(size is symbol for buffer in func.buffer_map.values() for size in buffer.shape)


class _JitOptions(CompileOptions, total=False):
    out_idx: int | Sequence[int] | None
    debug_root_path: str | None


@overload
def jit(func: PrimFunc, **options: Unpack[_JitOptions]) -> JITKernel: ...
@overload
def jit(func: Callable[P, object], **options: Unpack[_JitOptions]) -> JITImpl[P]: ...
@overload
def jit(
    func: None = None, **options: Unpack[_JitOptions]
) -> Callable[[Callable[P, object]], JITImpl[P]]: ...
def jit(
    func: Callable[..., object] | PrimFunc | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: object = None,
    target_host: object = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[object, object] | None = None,
    debug_root_path: str | None = None,
    compile_flags: object = None,
) -> object:
    """Marks a factory of `prim_func`s, which then returns kernels, or a kernel's own function.

    The options are those of `JITKernel`.
    """
    options = _Options(
        out_idx=out_idx,
        pass_configs=pass_configs,
        target=target,
        execution_backend=execution_backend,
        compile_flags=compile_flags,
    )

    def decorate(function: Callable[..., object] | PrimFunc) -> JITKernel | JITImpl:
        if isinstance(function, PrimFunc):
            return JITKernel(function, **options)
        return JITImpl(cast(FunctionType, function), options)

    return decorate if func is None else decorate(func)
