"""What a language tells the evaluator."""

import ast
import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, cast  # noqa: TID251

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend.recorder import Recorder
from anytile.frontend.suggestions import Vocabulary


class Traced(ABC):
    """A language's object that holds IR values, and so can pass through loops and branches."""

    @abstractmethod
    def _values(self) -> Sequence[ir.Value]: ...

    @abstractmethod
    def _with_values(self, values: Sequence[ir.Value]) -> Self: ...

    def _shown(self, arrays: Sequence[NDArray[np.generic]]) -> object:
        """What a debugger sees, given NumPy's form of each value. A memory's is its address."""
        return arrays[0] if len(arrays) == 1 else self


@dataclass(frozen=True)
class DeviceRange:
    """A loop that runs on the device. `wrap` makes the language's value for its index."""

    start: ir.Value
    stop: ir.Value
    step: ir.Value
    wrap: Callable[[ir.Value], object]


class Mismatch(Exception):
    """Two paths give a variable values of types that no one value can hold."""


class UnboundVariable(CompileError):
    """A variable is read where it has no one value."""


class UnsupportedSyntax(CompileError):
    """A construct of Python has no meaning in a kernel, or none where it stands."""


class NestedTooDeeply(CompileError):
    """Calls or expressions are nested past a limit."""


class Condition(Protocol):
    """A scalar boolean of the device, or else `ir.TRUE` or `ir.FALSE`."""

    def __invert__(self) -> "Condition": ...


# Whatever a kernel's own Python has made, where we go on to call it or to apply Python's operators
# to it. A value that is only tested or passed on is an `object`.
UserValue: TypeAlias = Any
Connective = Literal["and", "or"]
Operator = Callable[[object, object], object]
Annotation = Callable[[], object]  # evaluates one, for a language that has a use for it
# Takes the syntax of a call, and the means to look a variable up.
Keyword = Callable[[ast.Call, Callable[[str], object]], object]


class BasePolicy(ABC):
    """What values, variables and calls mean. The defaults are Python's own behaviour."""

    recorder: Recorder  # that of the trace that it serves

    # Python's built-in names that mean something else in a kernel.
    builtins: ClassVar[Mapping[str, object]] = {}
    vocabulary: ClassVar[Vocabulary | None] = None  # for suggestions
    # Whether a variable of the function that has no value yet reads the global of its name.
    locals_fall_back: ClassVar[bool] = False
    # Whether `items += more` only rebinds `items`, whatever else holds the list.
    extending_copies: ClassVar[bool] = False
    # Whether `items.append(x)` in a device loop or branch runs as it is traced, and is no error.
    changes_objects_once: ClassVar[bool] = False
    allows_imports: ClassVar[bool] = False

    @abstractmethod
    def condition(self, value: Traced) -> Condition:
        """What `if value` tests."""

    @abstractmethod
    def logical(self, name: Connective | Literal["not"], *operands: Traced) -> object:
        """Python's "and", "or" or "not" of the operands' truths."""

    @abstractmethod
    def check(self, condition: object, message: object) -> None:
        """The `assert` statement."""

    def adopt(self, value: object) -> object:
        """What a kernel sees of a global, an attribute, an item or a call's result."""
        return value

    def attribute(self, value: object, name: str) -> object:
        return getattr(value, name)

    def read(self, held: object) -> object:
        """The value of a variable that holds `held`."""
        return held

    def assign(self, value: object, annotation: Annotation | None) -> object:
        """`value` as a variable or an item of a list holds it."""
        return value

    def rebind(self, name: str, held: object, value: object) -> object:
        """What a variable holds after `name = value`. `held` is None if it is new."""
        return value

    def declare(self, held: object, annotation: Annotation) -> object:
        """What a variable holds after the statement `name: annotation`."""
        return held

    def settle(self, targets: Sequence[ast.expr], value: object) -> object:
        """The right side of an assignment, such that storing to one target cannot change it."""
        return value

    def unpack(self, value: object) -> Iterable[object]:
        """The items that a tuple of targets takes."""
        return cast(Iterable[object], value)

    def logical_operand(self, value: object) -> object:
        """An operand of `and` or `or`."""
        return self.read(value)

    def call(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """Python runs it out of the evaluator's sight, so what it may read is noted first."""
        self.recorder.call(function, args, kwargs)
        return function(*args, **kwargs)

    def keyword(self, function: object) -> Keyword | None:
        """What evaluates a call of `function`, if that takes its arguments unevaluated."""
        return None

    def operate(self, function: Operator, left: object, right: object, /) -> object:
        """A binary operator or a comparison."""
        return function(left, right)

    def interpolate(self, parts: Sequence[tuple[object, str]]) -> str:
        """An f-string, given each part's value and format specification."""
        return "".join(format(value, specification) for value, specification in parts)

    def error(self, cause: Exception) -> CompileError:
        """The language's error for an exception that arose while tracing."""
        if isinstance(cause, CompileError):
            return cause
        return CompileError(str(cause) or type(cause).__name__, hint=_hint_for(cause))


class Policy(BasePolicy):
    """For a language whose control flow is built as SSA."""

    # Whether `and` and `or` give a boolean, and never run an operand that Python would not reach.
    short_circuits: ClassVar[bool] = False

    @abstractmethod
    def condition(self, value: Traced) -> ir.Value:
        """The scalar boolean that `if value` tests."""

    @abstractmethod
    def widen(self, value: object, other: object) -> object:
        """`value` as the traced type that can hold `other` too: itself, if it already is that.

        It is called where control flow joins, with each side first in turn. Raises `Mismatch`.
        """

    @abstractmethod
    def device_range(self, iterable: object) -> DeviceRange | None:
        """The device loop that `for ... in iterable` is, or None to unroll it."""

    def connect(self, name: Connective, left: Traced, right: object) -> object:
        """Something that has the truth of `left and right`, or of `left or right`."""
        if isinstance(right, Traced):
            return self.logical(name, left, right)
        return right if bool(right) == (name == "or") else left

    def deciding_operand(self, name: Connective, left: Traced, right: object) -> object:
        """As `connect`, where the value counts and not only its truth."""
        return self.connect(name, left, right)

    def evaluates_both(self, left: Traced, right: object) -> bool:
        """Whether the right operand of an `and` or `or` runs even where the left one decides."""
        return False

    def enter(
        self, manager: AbstractContextManager[object], body: Callable[[object], None]
    ) -> None:
        """The `with` statement. `body` takes the value for its `as`."""
        with manager as value:
            body(value)


def _hint_for(error: Exception) -> str | None:
    if isinstance(error, NameError):
        return "assign it first, or pass it as an argument"
    if isinstance(error, AttributeError) and error.name:
        similar = difflib.get_close_matches(error.name, dir(error.obj), 1)
        return f"did you mean `{similar[0]}`?" if similar else None
    return None
