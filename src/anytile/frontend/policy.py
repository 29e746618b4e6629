"""What a language tells the evaluator."""

import ast
import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend.recorder import Recorder


class Traced(ABC):
    """A language's object that holds IR values, and so can pass through loops and branches."""

    @abstractmethod
    def _values(self) -> Sequence[ir.Value]: ...

    @abstractmethod
    def _with_values(self, values: Sequence[ir.Value]) -> Self: ...

    def _shown(self, arrays: Sequence[Any]) -> Any:
        """What a debugger sees, given NumPy's form of each value. A memory's is its address."""
        return arrays[0] if len(arrays) == 1 else self


@dataclass(frozen=True)
class DeviceRange:
    """A loop that runs on the device. `wrap` makes the language's value for its index."""

    start: ir.Value
    stop: ir.Value
    step: ir.Value
    wrap: Callable[[ir.Value], Any]


class Mismatch(Exception):
    """Two paths give a variable values of types that no one value can hold."""


class UnboundVariable(CompileError):
    """A variable is read where it has no one value."""


class UnsupportedSyntax(CompileError):
    """A construct of Python has no meaning in a kernel, or none where it stands."""


class NestedTooDeeply(CompileError):
    """Calls or expressions are nested past a limit."""


Operator = Callable[[object, object], object]
# Takes the syntax of a call, and the means to look a variable up.
Keyword = Callable[[ast.Call, Callable[[str], Any]], Any]


class Policy(ABC):
    """The defaults are Python's own behaviour."""

    recorder: Recorder  # that of the trace that it serves

    # Python's built-in names that mean something else in a kernel.
    builtins: ClassVar[Mapping[str, Any]] = {}
    # Whether a traced scalar that decides an `and` or `or` keeps the later operands from running.
    short_circuits: ClassVar[bool] = False
    # Whether a variable of the function that has no value yet reads the global of its name.
    locals_fall_back: ClassVar[bool] = False
    # Whether `items += more` only rebinds `items`, whatever else holds the list.
    extending_copies: ClassVar[bool] = False

    @abstractmethod
    def condition(self, value: Traced) -> ir.Value:
        """The scalar boolean that `if value` tests."""

    @abstractmethod
    def logical(self, name: str, *operands: Any) -> Any:
        """Python's "and", "or" or "not", where an operand is traced. All are already evaluated."""

    @abstractmethod
    def widen(self, value: Any, other: Any) -> Any:
        """`value` as the traced type that can hold `other` too: itself, if it already is that.

        It is called where control flow joins, with each side first in turn. Raises `Mismatch`.
        """

    @abstractmethod
    def device_range(self, iterable: Any) -> DeviceRange | None:
        """The device loop that `for ... in iterable` is, or None to unroll it."""

    @abstractmethod
    def check(self, condition: Any, message: Any) -> None:
        """The `assert` statement."""

    def connect(self, name: str, left: Traced, right: object) -> object:
        """Something that has the truth of `left and right`, or of `left or right`."""
        if isinstance(right, Traced):
            return self.logical(name, left, right)
        return right if bool(right) == (name == "or") else left

    def deciding_operand(self, name: str, left: Traced, right: object) -> object:
        """As `connect`, where the value counts and not only its truth."""
        return self.connect(name, left, right)

    def evaluates_both(self, left: Traced, right: object) -> bool:
        """Whether the right operand of an `and` or `or` runs even where the left one decides."""
        return True

    def adopt(self, value: Any) -> Any:
        """What a kernel sees of a global, an attribute, an item or a call's result."""
        return value

    def attribute(self, value: Any, name: str) -> Any:
        return getattr(value, name)

    def assign(self, value: Any, annotation: Any) -> Any:
        """What a variable holds after `name: annotation = value`. No annotation is None."""
        return value

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Python runs it out of the evaluator's sight, so what it may read is noted first."""
        self.recorder.call(function, args, kwargs)
        return function(*args, **kwargs)

    def keyword(self, function: Any) -> Keyword | None:
        """What evaluates a call of `function`, if that takes its arguments unevaluated."""
        return None

    def operate(self, function: Operator, left: object, right: object, /) -> object:
        """A binary operator or a comparison."""
        return function(left, right)

    def enter(self, manager: Any, body: Callable[[Any], None]) -> None:
        """The `with` statement. `body` takes the value for its `as`."""
        with manager as value:
            body(value)

    def list_display(self, items: list[Any]) -> Any:
        return items

    def interpolate(self, parts: Sequence[tuple[Any, str]]) -> Any:
        """An f-string, given each part's value and format specification."""
        return "".join(format(value, specification) for value, specification in parts)

    def error(self, cause: Exception) -> CompileError:
        """The language's error for an exception that arose while tracing."""
        if isinstance(cause, CompileError):
            return cause
        return CompileError(str(cause) or type(cause).__name__, hint=_hint_for(cause))


def _hint_for(error: Exception) -> str | None:
    if isinstance(error, NameError):
        return "assign it first, or pass it as an argument"
    if isinstance(error, AttributeError) and error.name:
        similar = difflib.get_close_matches(error.name, dir(error.obj), 1)
        return f"did you mean `{similar[0]}`?" if similar else None
    return None
