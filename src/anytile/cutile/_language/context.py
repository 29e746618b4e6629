"""Where a call of the language stands: on the host, in a kernel, or in a static expression."""

import functools
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, cast

from anytile.cutile._exception import TileStaticEvalError, TileTypeError
from anytile.frontend import Function


class Field(Protocol):
    """A tile, as a string holds one."""

    def _describe(self) -> str: ...

    def _number(self) -> float | None: ...


@dataclass
class Context:
    """The state of the kernel that is being traced."""

    static: str | None = None  # the keyword whose argument Python is evaluating
    # The tiles that have been formatted, each with its format. Strings refer to them by position.
    fields: list[tuple[Field, str]] = field(default_factory=list)


current: ContextVar[Context | None] = ContextVar("cutile_context", default=None)


def in_kernel() -> Context:
    if (context := current.get()) is None:
        raise RuntimeError("Device functions can only be called from device code.")
    return context


class BadArgument(TileTypeError):
    """The operation that was given the argument adds its own name to the message."""

    def __init__(self, parameter: str, problem: str, hint: str | None = None) -> None:
        super().__init__(f"Invalid {parameter}: {problem}", hint=hint)
        self.parameter = parameter
        self.problem = problem


def arithmetic(function: Function) -> Function:
    """Marks a function that a kernel may call, in a static expression too."""
    return _checked(function, static=True)


def operation(function: Function) -> Function:
    """Marks a function that a kernel may call, but not in a static expression."""
    return _checked(function, static=False)


def _checked(function: Function, static: bool) -> Function:
    @functools.wraps(function)
    def checked(*args: object, **kwargs: object) -> object:
        if (keyword := in_kernel().static) and not static:
            raise TileStaticEvalError(f"{checked.__name__}() cannot be called inside {keyword}")
        try:
            return function(*args, **kwargs)
        except BadArgument as error:
            where = f'Invalid argument "{error.parameter}" of {checked.__name__}()'
            raise TileTypeError(f"{where}: {error.problem}", error.location, error.hint) from None

    return cast(Function, checked)
