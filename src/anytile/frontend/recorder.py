"""Records what a trace reads from outside the kernel, as guards.

The evaluator reports each attribute and item that it reads. Those of host code are taken from its
bytecode. A value that is *used* in any other way is guarded whole: a collection by its items, a
function by what it may read, and an object by its special methods and by the attributes that host
code names.
"""

import builtins
import contextvars
import copy
import dataclasses
import functools
import inspect
import operator
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from enum import Enum
from operator import getitem
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import TypeGuard

import numpy as np

from anytile.frontend import guards
from anytile.frontend.bytecode import Step, Uses, uses_of
from anytile.frontend.guards import Guard, Guards, Read, is_plain
from anytile.frontend.libraries import (
    is_installed,
    is_library,
    is_ours,
    is_program_code,
    package_of,
    wrapped_by,
)
from anytile.frontend.paths import MISSING, Paths

_CONTAINERS = tuple, list, set, frozenset, dict
_FEW_ITEMS = 16
_CONSTRUCTORS = "__new__", "__init__", "__post_init__"
# What a library's object calls or reads by itself.
_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
}
# These read attributes that the code does not name.
_REFLECTIVE = (
    *(getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller),
    *(copy.copy, copy.deepcopy, dataclasses.asdict, dataclasses.astuple, dataclasses.replace),
)
_EVERY_NAME = "*"


def is_reader(function: object) -> bool:
    """Whether a call of it is a step of a path, which `Recorder.read` is told of."""
    return function is getattr or function is hasattr or function is len


class Recorder:
    def __init__(self) -> None:
        self.paths = Paths()
        self._arguments: dict[int, object] = {}  # the containers that a launch compares itself
        self._copies: dict[int, tuple[object, object]] = {}  # each with its original
        self._used: set[int] = set()
        self._pending: list[Callable[[], None]] = []  # not recursion: objects may form long chains
        # Host code may read any attribute that it names from any object that is used.
        self._objects: list[tuple[object, set[str]]] = []
        self._host = Uses([], set(), set(), set())

    def is_from_outside(self, value: object) -> bool:
        return value in self.paths or id(value) in self._arguments

    def argument(self, value: object) -> None:
        """Starts paths at a constant argument. Its items are in the key of the launch."""
        if isinstance(value, _CONTAINERS) and id(value) not in self._arguments:
            self._arguments[id(value)] = value
            for item in _items(value):
                self.argument(item)
        if _is_constexpr(value):
            self.argument(vars(value)["value"])
        is_opaque = is_plain(value) or (is_ours(value) and not wrapped_by(value))
        if not is_opaque and type(value) not in _CONTAINERS:
            self.paths.start(value)

    def defaults(self, function: FunctionType) -> None:
        self._use_held([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
        self._drain()

    def converted(self, seen: object, value: object) -> None:
        """Notes that the kernel sees `value` as `seen`, such as a list as a tuple."""
        if isinstance(value, tuple | list) and value in self.paths and value:
            self._copies[id(seen)] = seen, value
        else:
            self.use(value)

    def original(self, value: object) -> object:
        return self._copies[id(value)][1] if id(value) in self._copies else value

    def read(
        self, result: object, function: Callable[..., object], owner: object, *keys: object
    ) -> None:
        """Notes that `function(owner, *keys)` gave `result`."""
        steps = [(getattr, keys[0])] if function is getattr or function is hasattr else []
        if owner in self.paths and not is_ours(owner) and is_plain(keys):
            self.paths.found(self.paths.read(function, owner, *keys), result)
        elif owner in self.paths or id(owner) in self._copies:
            self._walk(owner, steps)
        elif type(owner) in self.paths:  # the kernel made it
            self._walk(type(owner), steps)
        self._drain()

    def use(self, value: object) -> None:
        if value in self.paths or id(value) in self._copies:
            self._use(value)
            self._drain()

    def callee(self, function: object) -> None:
        """Guards which function is called. The evaluator, or else `call`, notes what it reads."""
        if function not in self.paths:
            return
        if isinstance(function, MethodType) and is_program_code(function):
            self.paths.step(getattr, function, "__self__")
            self.callee(self.paths.step(getattr, function, "__func__"))
        elif isinstance(function, FunctionType) or is_ours(function):
            self._pin(function)
        elif is_reader(function):
            self.paths.pin(function)
        else:
            self._use(function)
        self._drain()

    def call(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """Notes what Python may read when it runs `function`."""
        if is_reader(function):
            return
        if isinstance(function, MethodType) and is_program_code(function):
            args, function = [function.__self__, *args], function.__func__
        if is_ours(function):
            function = wrapped_by(function)
        others = [*args, *kwargs.values()]
        if isinstance(function, FunctionType) and not is_library(function):
            code = function.__code__
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            given = list(zip(names[: code.co_argcount], args, strict=False))
            others = [*args[len(given) :], *(x for k, x in kwargs.items() if k not in names)]
            for name, value in [*given, *(pair for pair in kwargs.items() if pair[0] in names)]:
                self.local(code, name, value)
        for value in (function, *others):
            self._use(value)
        self._drain()

    def local(self, code: CodeType, name: str, value: object) -> None:
        """Notes what `code` may read from `value`, which is its variable `name`."""
        uses = uses_of(code)
        for path in () if is_plain(value) else uses.paths:
            if path.variable == name:
                self._walk(value, path.steps)
            elif path.variable in ("super", "locals"):
                self._use(value)
        self._name(uses.attributes, uses.probed)
        self._drain()

    def finish(self) -> Guards:
        """A path that tracing itself changes, such as a counter or a log, is no input."""
        for module in filter(None, map(sys.modules.get, sorted(self._host.imports))):
            if not is_library(module) and not is_installed(module):
                self.use(self.paths.start(module))
        expected = self.paths.expected
        # In an empty context, a property that calls the language fails, and builds nothing.
        if changed := contextvars.Context().run(guards.failing, expected):
            for read, value in changed.items():
                self._guard_behind(read, value)
            self._drain()
            changed = contextvars.Context().run(guards.failing, expected)
        return Guards(Guard(*pair) for pair in expected.items() if pair[0] not in changed)

    def _guard_behind(self, read: Read, value: object) -> None:
        """Guards what it can of a path that does not give the same value twice."""
        if self.paths.expected[read] is None and value is not guards.FAILED:  # set on first use
            del self.paths.expected[read]
            self._use(self.paths.found(read, value))
        link: object = read
        while isinstance(link, Read):
            owner = self.paths.end_of(link.operands[0])
            if link.function is getattr:
                self._walk(owner, [(getattr, link.operands[1])])
            elif link.function is guards.has_items or type(owner) not in _CONTAINERS:
                self._used.discard(id(owner))
                self._use(owner)
            link = link.operands[0]

    def _drain(self) -> None:
        while self._pending:
            self._pending.pop()()

    def _use(self, value: object) -> None:
        found, seen = [self.original(value)], set[int]()
        for value in found:
            if any(value is x for x in _REFLECTIVE):
                self._name({_EVERY_NAME}, set())
            if isinstance(value, FunctionType | type) and not is_library(value):
                self.paths.start(value)
            if value in self.paths:
                if id(value) not in self._used:
                    self._used.add(id(value))
                    self._pending.append(functools.partial(self._guard_whole, value))
            # The kernel made it, or a launch compares it, but it may hold what is from outside.
            elif isinstance(value, _CONTAINERS) and id(value) not in seen:
                seen.add(id(value))
                found += _items(value)
            elif not is_library(value):
                found.append(type(value))

    def _pin(self, value: object) -> None:
        self.paths.pin(value)
        if isinstance(value, FunctionType) and not is_library(value):
            self.paths.expect(value.__code__, getattr, value, "__code__")
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(value, name):
                    self._use(self.paths.step(getattr, value, name))

    def _guard_whole(self, value: object) -> None:
        paths = self.paths
        if isinstance(value, np.ndarray):
            paths.expect(guards.digest(value), guards.digest, value)
        elif _is_tensor(value):  # its elements may be on a device, so they are not read
            paths.expect(True, operator.is_, value, Read(operator.call, (weakref.ref(value),)))
            for name in ("shape", "dtype"):
                self._use(paths.step(getattr, value, name))
        elif _is_method(value):
            self._guard_method(value)
        else:
            self._guard_items(value) if _is_collection(value) else self._pin(value)
            for name in _parts_of(value):
                self._use(paths.step(getattr, value, name))
            if isinstance(value, FunctionType) and not is_library(value):
                self._guard_function(value)
            if not is_ours(value) and type(value) not in _CONTAINERS:
                self._guard_object(value)

    def _guard_method(self, method: MethodType | BuiltinMethodType) -> None:
        """Each read makes a new one. A library's own objects, such as loggers, are not entered."""
        self._use(
            self.paths.step(getattr, method, "__func__" if is_program_code(method) else "__name__")
        )
        owner = self.paths.step(getattr, method, "__self__")
        has_data = _is_collection(owner) or is_program_code(method) or not is_library(owner)
        self._use(owner) if has_data else self.paths.pin(owner)

    def _guard_items(self, value: Collection[object]) -> None:
        paths, is_mapping = self.paths, hasattr(type(value), "keys")
        keys = tuple(value if is_mapping else range(len(value)))
        items = tuple(guards.values_of(value))
        paths.expect(type(value), type, value)
        if is_mapping:
            paths.expect(True, guards.has_items, value, keys)
            self._use_held(keys)
        if (len(items) > _FEW_ITEMS and is_plain(items)) or not hasattr(type(value), "__getitem__"):
            paths.expect(True, guards.has_values, value, items)
            self._use_held(items)
        else:
            paths.expect(len(items), len, value)
            for key, item in zip(keys, items, strict=True):
                read = paths.read(getitem, value, key)
                if is_plain(item):
                    paths.expected.setdefault(read, item)
                else:
                    self._use(paths.found(read, item))

    def _use_held(self, values: Iterable[object]) -> None:
        for value in values:
            if not is_plain(value):
                self._use(self.paths.start(value))

    def _guard_object(self, value: object) -> None:
        for base in _classes_of(value):
            for name, method in list(vars(base).items()):
                is_implicit = isinstance(value, type) or name not in _CONSTRUCTORS
                if name.startswith("__") and is_implicit and is_program_code(method):
                    self._use(self.paths.stored(base, name))
        if not (isinstance(value, ModuleType | FunctionType | type) and is_library(value)):
            self._objects.append((value, names := set(dir(value))))
            self._guard_attributes(value, names, self._host.attributes, self._host.probed)

    def _guard_function(self, function: FunctionType) -> None:
        uses, paths = uses_of(function.__code__), self.paths
        for name, is_global, steps in uses.paths:
            if is_global:
                value = paths.entry(function.__globals__, name)
            elif name in function.__code__.co_freevars:
                value = paths.variable(function, name)
            else:
                continue
            if value is MISSING:
                value = vars(builtins).get(name)
            # All of another package may lie behind a module, and it is not the program's to change.
            is_foreign = is_installed(value) and package_of(value) != package_of(function)
            self._walk(value, steps, enters=not is_foreign)
        package = function.__globals__.get("__package__")
        self._host.imports.update(uses.imports, [f"{package}.{x}".strip(".") for x in uses.imports])
        self._name(uses.attributes, uses.probed)

    def _name(self, attributes: set[str], probed: set[str]) -> None:
        attributes, probed = attributes - self._host.attributes, probed - self._host.probed
        self._host.attributes.update(attributes)
        self._host.probed.update(probed)
        for owner, names in self._objects if attributes or probed else ():
            self._guard_attributes(owner, names, attributes, probed)

    def _guard_attributes(
        self, owner: object, names: set[str], attributes: set[str], probed: set[str]
    ) -> None:
        wanted = (names & attributes) | probed
        if _EVERY_NAME in attributes:
            wanted |= {x for x in names if not x.startswith("__")}
            if hasattr(owner, "__dict__"):
                self.paths.expect(len(vars(owner)), len, self.paths.step(vars, owner))
        for name in sorted(wanted):
            inherited = getattr(type(owner), name, None)
            if not inspect.isroutine(inherited) or is_program_code(inherited):
                self._pending.append(functools.partial(self._walk, owner, [(getattr, name)]))

    def _walk(self, value: object, steps: Iterable[Step], enters: bool = True) -> None:
        """Follows a path of host code as far as it can, and uses what it gets to."""
        for function, key in steps:
            if value in self.paths and function is getattr:
                value = self._attribute(value, str(key))
            elif value in self.paths and type(value) in (tuple, list, dict, np.ndarray):
                item = self.paths.step(getitem, value, key)
                self._use(value if item is MISSING else None)
                value = item
            else:
                break
        if enters or not isinstance(value, FunctionType | type):
            self._use(value)
        else:
            self.paths.pin(value)

    def _attribute(self, owner: object, name: str) -> object:
        """Runs none of the program's code: where that computes the attribute, it is followed."""
        paths, found = self.paths, inspect.getattr_static(owner, name, MISSING)
        if is_ours(owner):
            self._use(owner)
            is_own = not isinstance(owner, type | ModuleType) and name in getattr(
                owner, "__dict__", ()
            )
            return paths.step(getattr, owner, name) if is_own else MISSING
        is_computed = _is_computed(owner, found)
        if is_computed or (is_program_code(found) and not isinstance(owner, ModuleType)):
            self._use(owner)
            for base in _classes_of(owner):  # `super` may reach any of them
                if name in vars(base):
                    self._use(paths.stored(base, name))
        if is_computed:
            if isinstance(owner, ModuleType) and not is_library(owner):
                self._use(paths.stored(owner, "__getattr__"))
            return paths.stored(owner, name)
        if (value := paths.step(getattr, owner, name)) is MISSING:
            paths.expect(False, hasattr, owner, name)
        return value


def _classes_of(value: object) -> tuple[type, ...]:
    return *(value.__mro__ if isinstance(value, type) else ()), *type(value).__mro__


def _items(container: Collection[object]) -> Iterable[object]:
    return [*container, *container.values()] if isinstance(container, dict) else container


def _is_collection(value: object) -> TypeGuard[Collection[object]]:
    """Whether it stores items, and a library's code gives them. A `DataLoader` does not."""
    if isinstance(value, type | str | bytes | Enum) or value is os.environ or is_ours(value):
        return False
    kind = type(value)
    is_indexed = (
        isinstance(value, Iterable) and isinstance(value, Sized) and hasattr(kind, "__getitem__")
    )
    return isinstance(value, _CONTAINERS) or (
        (is_indexed or isinstance(value, Collection))
        and not is_program_code(getattr(kind, "__iter__", None))
    )


def _is_tensor(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and bool(type(value).__weakrefoffset__)


def _is_method(value: object) -> TypeGuard[MethodType | BuiltinMethodType]:
    return isinstance(value, MethodType | BuiltinMethodType) and not isinstance(
        value.__self__, ModuleType | None
    )


def _is_constexpr(value: object) -> bool:
    """Whether it is a language's holder of one constant, which kernels see through."""
    return list(getattr(type(value), "__dataclass_fields__", ())) == ["value"] and is_ours(value)


def _is_computed(owner: object, found: object) -> bool:
    """Whether Python code gives the attribute, of which `found` is what is stored."""
    if isinstance(owner, ModuleType):
        return found is MISSING
    hooks = ("__getattribute__", "__getattr__") if found is MISSING else ("__getattribute__",)
    return (
        isinstance(found, property)
        or isinstance(getattr(type(found), "__get__", None), FunctionType)
        or any(is_program_code(getattr(type(owner), hook, None)) for hook in hooks)
    )


def _parts_of(value: object) -> list[str]:
    names = [x for kind, parts in _PARTS.items() if isinstance(value, kind) for x in parts]
    if dataclasses.is_dataclass(kind := type(value)) and (
        _is_constexpr(value) or not is_ours(kind)
    ):
        names += [field.name for field in dataclasses.fields(kind)]
    return [*names, "__wrapped__"] if wrapped_by(value) else names
