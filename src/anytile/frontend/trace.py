"""The state shared by all the calls that make up one kernel."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from anytile.frontend.outside import (
    CONSTRUCTORS,
    MUTABLE,
    Slots,
    Snapshot,
    code_behind,
    has_attributes,
    implicit_methods,
    is_fixed,
    items_of,
    names_in,
    namespaces_of,
    probed_names,
    stored_attribute,
)

if TYPE_CHECKING:
    from anytile.check.portability import Watcher
    from anytile.frontend.expressions import Expressions
    from anytile.frontend.policy import Policy

MAX_UNROLL = 1 << 16
MAX_CALLS = 1 << 16
MAX_CALL_DEPTH = 128
# Reaching those totals takes many seconds, so what is plainly on its way there is refused sooner.
UNQUESTIONED_UNROLL = 1 << 11  # past this, the lengths of the open loops are multiplied
SHALLOW_CALL_DEPTH = 8
MAX_DEEP_CALLS = 1 << 12
PYTHON_FRAMES = 32 * MAX_CALL_DEPTH  # what evaluating that many calls takes

_VARIABLE_READS = "LOAD_DEREF", "LOAD_GLOBAL"  # one for each of a function's namespaces
_ATTRIBUTE_READS = "LOAD_ATTR", "LOAD_METHOD"


@dataclass
class Trace:
    policy: "Policy"
    watcher: "Watcher | None" = None  # sees each node, while portability is being checked
    evaluator: type | None = None  # a language's own subclass of `Evaluator`
    open_calls: list["Expressions"] = field(default_factory=list)
    # Those calls' variables, as they were when the innermost open device loop or branch began.
    outer_variables: Sequence[Mapping[str, Any]] = ()
    # By id, the objects that may or may not be one another, as the device decides.
    entangled: dict[int, Any] = field(default_factory=dict)
    calls: int = 0
    deep_calls: int = 0
    unrolled: int = 0
    open_iterations: int = 1  # the product of the lengths of the unrolled loops that are open
    # Each global or closure variable that was read, as (namespace, name, value). The IR is stale
    # once a namespace no longer holds that value.
    reads: dict[tuple[int, str], tuple[Mapping[str, Any], str, Any]] = field(default_factory=dict)
    _from_outside: dict[int, Any] = field(default_factory=dict)  # what those variables held

    _followed: set[tuple[int, str]] = field(default_factory=set)  # attributes and contents
    _snapshots: list[Snapshot] = field(default_factory=list)

    def note_read(self, namespace: Mapping[str, Any], name: str) -> None:
        if not (isinstance(value := namespace[name], ModuleType) and is_fixed(value)):
            self.reads[id(namespace), name] = namespace, name, value
        self.note_contents(value)

    def note_contents(self, *roots: Any) -> None:
        pending = list(roots)
        while pending:
            if not self._is_new(value := pending.pop(), "[]"):
                continue
            self._note_object(value)
            pending += items_of(value)
            if isinstance(value, MUTABLE):
                self._snapshots.append(Snapshot(value))
            elif _is_wrapper(value):
                self.note_read(vars(value), "value")

    def note_constant(self, argument: Any) -> None:
        """A launch compares its containers itself, but not what the objects in them hold."""
        self._note_object(argument)
        for item in items_of(argument):
            if id(item) not in self._from_outside:
                self.note_constant(item)
        if _is_wrapper(argument):
            self.note_constant(argument.value)

    def _note_object(self, value: Any) -> None:
        self._from_outside[id(value)] = value
        kind: Any = type(value)
        for name in implicit_methods(kind):
            if not is_fixed(stored_attribute(kind, name)):
                self.note_attribute(value, name)

    def is_from_outside(self, value: Any) -> bool:
        return id(value) in self._from_outside

    def finish(self) -> None:
        """What tracing itself changed in a container, such as a log or a counter, is no input."""
        for snapshot in self._snapshots:
            for namespace, name, value in snapshot.reads():
                self.reads[id(namespace), name] = namespace, name, value

    def note_attribute(self, owner: Any, name: str, may_be_absent: bool = False) -> None:
        """An attribute of the user's own module, class or object is a variable like any other."""
        if id(owner) not in self._from_outside or is_fixed(owner):
            return
        holders = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
        namespaces = [getattr(holder, "__dict__", {}) for holder in holders]
        at = next((i for i, x in enumerate(namespaces) if name in x), None)
        if at is None and isinstance(stored_attribute(type(owner), "__getattr__"), FunctionType):
            self.note_attribute(owner, "__getattr__")
        if (at is None and not may_be_absent) or not self._is_new(owner, name):
            return
        for nearer in namespaces[:at]:  # where an assignment would hide it
            self.reads[id(nearer), name] = nearer, name, None
        if at is None:
            return
        self.note_read(namespaces[at], name)
        found = namespaces[at][name]
        if isinstance(found, MemberDescriptorType) and hasattr(type(owner), "__slots__"):
            self.note_read(Slots(owner), name)
        method = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
        if isinstance(method, FunctionType) and not isinstance(owner, ModuleType):
            self.note_host_call(method, [owner])

    def _is_new(self, owner: Any, name: str) -> bool:
        count = len(self._followed)
        self._followed.add((id(owner), name))
        return len(self._followed) > count

    def note_host_call(self, function: Any, arguments: Sequence[Any] = ()) -> None:
        """Notes the variables that a function, and those that it names, may read when called."""
        if function is getattr or function is hasattr:
            for name in (x for x in arguments[1:2] if isinstance(x, str)):
                self.note_attribute(arguments[0], name, may_be_absent=True)
        pending, seen = [function], set[tuple[Any, ...]]()
        roots, attributes, probed = list(arguments), set[str](), set[str]()
        while pending:
            function, held = code_behind(callee := pending.pop())
            if isinstance(callee, type) and not is_fixed(callee) and (callee,) not in seen:
                seen.add((callee,))
                roots.append(callee)
                names = *CONSTRUCTORS, *implicit_methods(callee)
                pending += filter(None, (getattr(callee, name, None) for name in names))
            if not function or is_fixed(function) or (key := (function, *map(id, held))) in seen:
                continue
            seen.add(key)
            self.note_contents(*held)
            for namespace, load in zip(namespaces_of(function), _VARIABLE_READS, strict=True):
                for name in filter(namespace.__contains__, names_in(function.__code__, load)):
                    self.note_read(namespace, name)
                    held.append(namespace[name])
            attributes |= names_in(function.__code__, *_ATTRIBUTE_READS)
            probed |= probed_names(function.__code__)
            roots += held
            pending += filter(callable, held)
        if attributes or probed:
            self.note_paths(roots, attributes | probed, probed)

    def note_paths(
        self, roots: Iterable[Any], attributes: Collection[str], probed: Collection[str] = ()
    ) -> None:
        """Host code is not evaluated here, so any of its attribute names may follow any other."""
        pending, seen = list(roots), set()
        while pending:
            if id(value := pending.pop()) in self._from_outside and id(value) not in seen:
                seen.add(id(value))
                pending += items_of(value)
                for name in attributes if has_attributes(value) else ():
                    self.note_attribute(value, name, may_be_absent=name in probed)
                    pending.append(stored_attribute(value, name))


def _is_wrapper(value: Any) -> bool:
    """Whether it is a language's holder of one constant, which kernels see through."""
    return "value" in getattr(type(value), "__dataclass_fields__", ()) and is_fixed(value)


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)
