"""The variables of one call, what its other names mean, and which objects it may change."""

from __future__ import annotations

import ast
import builtins
import operator
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend.control import ControlFlow
from anytile.frontend.joins import Unbound
from anytile.frontend.libraries import owner_of
from anytile.frontend.paths import MISSING
from anytile.frontend.policy import (
    Annotation,
    UnboundVariable,
)
from anytile.frontend.sharing import count_holders
from anytile.frontend.source import Source
from anytile.frontend.trace import MAX_UNROLL, UNQUESTIONED_UNROLL, Trace

Variables = dict[str, object]

MUTABLE = dict, UserDict, ChainMap, list, set, deque, UserList, np.ndarray
_MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem", "add", "discard", "__setitem__", "__delitem__"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
    *("appendleft", "extendleft", "popleft", "rotate", "fill"),
}


def _shared(container: object) -> CompileError:
    return CompileError(
        f"cannot change a Python {type(container).__name__} that another variable may hold too",
        hint="make a changed copy, and assign or return that",
    )


class Scope(ControlFlow):
    def __init__(self, trace: Trace, source: Source, enclosing: Scope | None) -> None:
        self.trace = trace
        self.policy = trace.policy
        self.source = source
        self.enclosing = enclosing
        self.caller = ir.current_location()
        self.variables: Variables = {}
        self.declared: dict[str, Annotation] = {}  # those that wait for their variable's value
        self.device_depth = 0  # how many of this call's device loops and branches are open

    def lookup(self, name: str) -> object:
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unbound):
                raise UnboundVariable(f"`{name}` {value.reason}", hint=value.hint)
            return value
        if self.enclosing:
            return self.enclosing.lookup(name)
        if not self.policy.locals_fall_back and name in self.source.local_names:
            raise NameError(f"`{name}` is read before it is assigned", name=name)
        if (value := self._outer_value(name)) is not MISSING:
            return self._adopt(value)
        if name in self.policy.builtins:
            return self.policy.builtins[name]
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise NameError(f"`{name}` is not defined", name=name)

    def outer_values(self, name: str) -> list[object]:
        """What `name` holds outside of the kernel, unless a variable in it hides that."""
        if name in self.variables:
            return []
        if self.enclosing:
            return self.enclosing.outer_values(name)
        return [] if (value := self._outer_value(name)) is MISSING else [value]

    def _outer_value(self, name: str) -> object:
        paths = self.trace.recorder.paths
        if name in self.source.annotation_variables:
            return paths.start(self.source.annotation_variables[name])
        return paths.variable(self.source.function, name)

    def _adopt(self, value: object) -> object:
        """`Policy.adopt`, of a value that may be from outside and is not yet used."""
        if (seen := self.policy.adopt(value)) is not value:
            self.trace.recorder.converted(seen, value)
        return seen

    def visible(self) -> dict[str, object]:
        """The variables that have a value here."""
        found = (self.enclosing.visible() if self.enclosing else {}) | self.variables
        return {k: x for k, x in found.items() if k.isidentifier() and not isinstance(x, Unbound)}

    def unrolled(self, iterable: Iterable[object]) -> Iterator[object]:
        """Iterates on the host, within the limit that all of a kernel's such loops share."""
        if self._is_outer_iterator(iterable):
            self.refuse_mutation(iterable)
        trace, length = self.trace, max(operator.length_hint(iterable), 1)
        trace.open_iterations = nested = trace.open_iterations * length
        try:
            for item in iterable:
                trace.unrolled += 1
                foreseen = nested if trace.unrolled > UNQUESTIONED_UNROLL else length
                if max(trace.unrolled, foreseen) > MAX_UNROLL:
                    message = f"the kernel is past the limit of {MAX_UNROLL:,} unrolled iterations"
                    raise CompileError(message, hint="use a loop that is not unrolled")
                yield self.policy.adopt(item)
        finally:
            trace.open_iterations //= length  # generators may end in any order

    def is_fresh(self, container: object) -> bool:
        """Whether the kernel made it, and has opened no device loop or branch since."""
        trace = self.trace
        return not (
            trace.recorder.is_from_outside(container)
            or count_holders(container, trace.outer_variables)
        )

    def refuse_mutation(self, container: object) -> None:
        """Such a region is traced once, however often it runs, and so is each call in it."""
        is_outer = self.trace.outer_variables and not self.is_fresh(container)
        if (self.device_depth or is_outer) and not self.policy.changes_objects_once:
            raise CompileError(
                f"cannot change a Python {type(container).__name__} in a loop or branch that "
                "runs on the device",
                hint="assign a new value to a variable",
            )
        if id(container) in self.trace.entangled:
            raise _shared(container)

    def refuse_if_shared(self, place: ast.expr, container: object) -> None:
        """An update gives `place` a changed copy, which no other holder would see."""
        if not isinstance(container, dict | list | set):
            return
        is_outer = isinstance(place, ast.Name) and place.id not in self.variables
        if is_outer or self.is_shared(container, self.variables):
            raise _shared(container)

    def is_shared(self, value: object, variables: Mapping[str, object]) -> bool:
        """Whether more than one place may hold `value`, if this call has `variables`."""
        return id(value) in self.trace.entangled or self.holders(value, variables) > 1

    def holders(self, value: object, variables: Mapping[str, object]) -> int:
        callers = [call.variables for call in self.trace.open_calls if call is not self]
        return count_holders(value, [variables, *callers])

    def _changed_by(self, function: Callable[..., object], args: Sequence[object]) -> object:
        """The object that the call is known to change, if any."""
        if isinstance(owner := owner_of(function), MUTABLE) and function.__name__ in _MUTATORS:
            return owner
        if spent := [x for x in args if self._is_outer_iterator(x)]:
            return spent[0]
        return args[0] if args and (function is setattr or function is delattr) else None

    def _is_outer_iterator(self, value: object) -> bool:
        """Whether it was made before the device region, whose first tracing would use it up."""
        outer = self.trace.outer_variables
        return bool(outer and isinstance(value, Iterator) and count_holders(value, outer))
