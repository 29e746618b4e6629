"""The interface between the evaluator and what a kernel's control flow is built as.

The evaluator settles all that is known on the host, and calls these methods for the rest.
`ssa.SsaEvaluator` builds structured IR with them, and TileLang its tree of statements.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

from anytile.frontend.policy import Condition, Connective, Traced

Action = Callable[[], None]  # evaluates some statements
Thunk = Callable[[], object]  # evaluates an expression


class ControlFlow(ABC):
    # Whether what follows an early exit nests in the branch before it, and so sees its bindings.
    nests_after_exit: ClassVar[bool] = False

    @abstractmethod
    def device_branch(self, condition: Condition, then: Action, otherwise: Action) -> None:
        """An `if` statement. It joins the variables that the two sides leave."""

    @abstractmethod
    def device_choice(self, condition: Condition, then: Thunk, otherwise: Thunk) -> object:
        """A conditional expression."""

    @abstractmethod
    def short_circuit(self, name: Connective, left: Traced, right: Thunk, as_truth: bool) -> object:
        """`left and right`, or `left or right`. With `as_truth`, only the result's truth counts."""

    @abstractmethod
    def device_for(self, node: ast.For, iterable: object) -> bool:
        """A `for` without its `else`. It gives False, and builds nothing, to have it unrolled."""

    @abstractmethod
    def device_while(self, node: ast.While) -> None:
        """A `while` without its `else`."""

    @abstractmethod
    def enter(
        self, manager: AbstractContextManager[object], body: Callable[[object], None]
    ) -> None:
        """A `with` statement. `body` takes the value for its `as`."""

    @abstractmethod
    def stop(self, line: int, debugger: Thunk) -> None:
        """A breakpoint."""

    # The rest are for a language in which a call can leave a loop, as `T.loop_break()` does.

    def calling(self) -> AbstractContextManager[None]:
        """Encloses the body of a function."""
        return nullcontext()

    def discard(self, value: object) -> None:  # noqa: B027
        """Takes the value of an expression that is a statement of its own."""

    def end_statement(self) -> None:  # noqa: B027
        """Follows each statement."""
