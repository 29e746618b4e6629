"""Defines kernels and functions, and launches kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import re
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Generic, NoReturn, Self, TypeVar

from anytile import frontend, ir, runtime
from anytile.cutile._exception import TileTypeError
from anytile.cutile._host import parameters
from anytile.cutile._host.parameters import Parameter
from anytile.cutile._language import context as _context
from anytile.cutile._language.policy import Policy
from anytile.errors import CompileError, LaunchError, Location
from anytile.runtime.cache import remembered

T = TypeVar("T")
Function = Callable[..., object]

_HINT_VALUES: dict[str, Sequence[int]] = {
    "num_ctas": (1, 2, 4, 8, 16),
    "occupancy": range(1, 33),
    "opt_level": range(4),
    "num_worker_warps": (1, 2, 4, 8, 16, 32),
}

_LANGUAGE = frontend.Language(("anytile.cutile._language.", __name__))


class ByTarget(Generic[T]):
    """A hint with a value for each GPU architecture: `ByTarget(sm_90=2, default=1)`."""

    def __init__(self, **values: T) -> None:
        for target in values:
            if not re.fullmatch(r"default|sm_\d+", target):
                raise ValueError(
                    f"Invalid GPU architecture name: {target}; write one such as sm_90"
                )
        self._values = values

    def __repr__(self) -> str:
        return f"ByTarget({', '.join(f'{name}={x!r}' for name, x in self._values.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByTarget) and self._values == other._values


def _check_hints(hints: dict[str, object]) -> None:
    for name, hint in hints.items():
        if (allowed := _HINT_VALUES.get(name)) is None:
            raise TypeError(f"a kernel has no hint `{name}`; it has {', '.join(_HINT_VALUES)}")
        for value in hint._values.values() if isinstance(hint, ByTarget) else [hint]:
            if value is not None and value not in allowed:
                kind = "an integer" if isinstance(allowed, range) else "a power of 2"
                wanted = f"{kind} from {allowed[0]} to {allowed[-1]}"
                raise ValueError(f"{name} should be {wanted}, not {value!r}")


class kernel:
    """Makes a function a kernel, which `launch` runs once for each block of a grid.

    The hints `num_ctas`, `occupancy`, `opt_level` and `num_worker_warps` are checked and ignored.
    """

    def __new__(cls, function: Function | None = None, /, **hints: object) -> Self:
        if function is None:  # it is a decorator, and Python then calls no `__init__`
            return typing.cast(Self, functools.partial(cls, **hints))
        return super().__new__(cls)

    def __init__(self, function: Function | None = None, /, **hints: object) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError("`kernel` must decorate a Python function")
        _check_hints(hints)
        functools.update_wrapper(self, function, updated=())
        self._pyfunc = function
        self._source = frontend.Source(function)
        self._signature = self._source.signature.parameters
        for name, parameter in self._signature.items():
            if parameter.kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
                raise TypeError(f"a kernel's parameters are all positional, but `{name}` is not")
        annotations = typing.get_type_hints(function, include_extras=True)
        self._parameters = [Parameter.annotated(x, annotations.get(x)) for x in self._signature]
        self._packs = any(parameter.needs_packing for parameter in self._parameters)
        slots = [parameter.slot for parameter in self._parameters]
        self._kernel = runtime.Kernel(
            function.__name__, slots, self._trace, parameters.unwrap, self._fingerprint
        )

    def replace_hints(self, **hints: object) -> kernel:
        """A kernel with other hints. It shares the compiled code, which no hint changes."""
        _check_hints(hints)
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Tile kernels cannot be called directly: use ct.launch")

    def __reduce__(self) -> tuple[object, ...]:
        """By name where the kernel has taken its function's, and otherwise as that function."""
        name = f"{self._pyfunc.__module__}:{self._pyfunc.__qualname__}"
        if "<" not in name and getattr(pkgutil.resolve_name(name), "_pyfunc", None) is self._pyfunc:
            return pkgutil.resolve_name, (name,)
        return type(self), (self._pyfunc,)

    def _fingerprint(self, constants: Sequence[object] = ()) -> frontend.Fingerprint:
        return frontend.Fingerprint(
            self._source, _LANGUAGE, constants, self._parameters, remembered
        )

    def _trace(
        self, function: ir.Function, values: Sequence[object], _: runtime.Options
    ) -> frontend.Guards:
        policy, token = Policy(), _context.current.set(_context.Context())
        try:
            with frontend.tracing(policy, function) as trace:
                pairs = zip(self._parameters, values, strict=True)
                arguments = [parameter.receive(value) for parameter, value in pairs]
                if frontend.call(self._source, arguments, {}) is not None:
                    raise TileTypeError(
                        "a kernel cannot return a value",
                        self._location(),
                        "store the result in an array",
                    )
            return trace.guards
        except CompileError as error:
            raise policy.error(error) from error.__cause__
        finally:
            _context.current.reset(token)

    def _location(self) -> Location:
        return Location(self._source.file, self._source.node.lineno, self._source.node.col_offset)

    def _start(self, stream: object, grid: object, arguments: Sequence[object]) -> runtime.Variant:
        if self._packs and len(arguments) == len(self._parameters):
            arguments = list(map(Parameter.pack, self._parameters, arguments))
        return self._kernel.launch(grid, arguments, _OPTIONS, stream)


_OPTIONS = runtime.Options()


def launch(
    stream: object,
    grid: tuple[int, ...],
    kernel: kernel,
    kernel_args: Sequence[object],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    """Runs `kernel` where its arrays live. On the CPU `stream` is ignored, and may be None."""
    if not (isinstance(kernel, _Kernel) and isinstance(kernel_args, (tuple, list))):
        raise LaunchError(
            "launch() takes a stream, a grid, a @ct.kernel and a tuple of its arguments, but the "
            f"last two are of type {type(kernel).__name__} and {type(kernel_args).__name__}"
        )
    if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
        runtime.hidden_from_dynamo(kernel._start)(stream, grid, kernel_args)
    else:
        kernel._start(stream, grid, kernel_args)


_Kernel = kernel


def function(func: Function | None = None, /, *, host: bool = False, tile: bool = True) -> Function:
    """Says where a function may be called. One with no decorator may be called anywhere."""
    if func is None:
        return functools.partial(function, host=host, tile=tile)

    @functools.wraps(func)
    def restricted(*args: object, **kwargs: object) -> object:
        context = _context.current.get() if host else _context.in_kernel()
        trace = frontend.current_trace.get()
        if context is None or trace is None or (host and context.static):
            return func(*args, **kwargs)
        if not tile:
            raise TileTypeError(f"{func.__name__}() cannot be called from a kernel")
        return trace.policy.call(func, args, kwargs)

    return func if host and tile else restricted


@contextlib.contextmanager
def compiler_timeout(timeout_sec: float) -> Iterator[None]:
    """Has no effect: compiling is bounded by limits on a kernel's size, not by a clock."""
    yield
