"""Guards all that Python may read through a value that is used whole.

That is a collection's items, the paths that a function's code names, and an object's special
methods. Such code is not evaluated, so it is taken to read each of its attribute names from each
object that is used.
"""

import builtins
import copy
import dataclasses
import functools
import inspect
import operator
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sized
from enum import Enum
from operator import getitem
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import TypeGuard

import numpy as np

from anytile.frontend.bytecode import Step, uses_of
from anytile.frontend.guards import (
    Read,
    digest,
    has_items,
    has_values,
    is_plain,
    values_of,
)
from anytile.frontend.libraries import (
    is_installed,
    is_library,
    is_ours,
    is_program_code,
    package_of,
    wrapped_by,
)
from anytile.frontend.paths import MISSING, Paths

CONTAINERS = tuple, list, set, frozenset, dict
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


class Reach:
    """`use` only queues its work, as objects may form long chains. `drain` does it."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self._imports: set[str] = set()
        self._used: set[int] = set()
        self._pending: list[Callable[[], None]] = []
        self._objects: list[tuple[object, set[str]]] = []  # each with the attributes that it has
        self._attributes: set[str] = set()
        self._probed: set[str] = set()

    def use_again(self, value: object) -> None:
        self._used.discard(id(value))
        self.use(value)

    def guard_imports(self) -> None:
        """Guards what functions import as they run, which may not be loaded until they have."""
        for module in filter(None, map(sys.modules.get, sorted(self._imports))):
            if not is_library(module) and not is_installed(module):
                for name in sorted(self._attributes.intersection(vars(module))):
                    self.walk(self.paths.start(module), [(getattr, name)])

    def drain(self) -> None:
        while self._pending:
            self._pending.pop()()

    def use(self, value: object) -> None:
        found, seen = [value], set[int]()
        for value in found:
            if any(value is x for x in _REFLECTIVE):
                self.add_names({_EVERY_NAME}, set())
            if isinstance(value, FunctionType | type) and not is_library(value):
                self.paths.start(value)
            if value in self.paths:
                if id(value) not in self._used:
                    self._used.add(id(value))
                    self._pending.append(functools.partial(self._guard_whole, value))
            # The kernel made it, or a launch compares it, but it may hold what is from outside.
            elif isinstance(value, CONTAINERS) and id(value) not in seen:
                seen.add(id(value))
                found += items_of(value)
            elif not is_library(value):
                found.append(type(value))

    def pin(self, value: object) -> None:
        self.paths.pin(value)
        if isinstance(value, FunctionType) and not is_library(value):
            self.paths.expect(value.__code__, getattr, value, "__code__")
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(value, name):
                    self.use(self.paths.step(getattr, value, name))

    def _guard_whole(self, value: object) -> None:
        paths = self.paths
        if isinstance(value, np.ndarray):
            paths.expect(digest(value), digest, value)
        elif _is_tensor(value):  # its elements may be on a device, so they are not read
            paths.expect(True, operator.is_, value, Read(operator.call, (weakref.ref(value),)))
            for name in ("shape", "dtype"):
                paths.expect(getattr(value, name, None), getattr, value, name, None)
            self._expose(value, set(getattr(value, "__dict__", ())))
        elif _is_method(value):
            self._guard_method(value)
        else:
            if _is_collection(value):
                self._guard_items(value)
            else:
                self.pin(value)
            for name in _parts_of(value):
                self.use(paths.step(getattr, value, name))
            if isinstance(value, FunctionType) and not is_library(value):
                self._guard_function(value)
            if not is_ours(value) and type(value) not in CONTAINERS:
                self._guard_object(value)

    def _guard_method(self, method: MethodType | BuiltinMethodType) -> None:
        """Each read makes a new one. A library's own objects, such as loggers, are not entered."""
        what = "__func__" if is_program_code(method) else "__name__"
        self.use(self.paths.step(getattr, method, what))
        owner = self.paths.step(getattr, method, "__self__")
        if _is_collection(owner) or is_program_code(method) or not is_library(owner):
            self.use(owner)
        else:
            self.paths.pin(owner)

    def _guard_items(self, value: Collection[object]) -> None:
        paths, is_mapping = self.paths, hasattr(type(value), "keys")
        keys = tuple(value if is_mapping else range(len(value)))
        items = tuple(values_of(value))
        paths.expect(type(value), type, value)
        if is_mapping:
            paths.expect(True, has_items, value, keys)
            self.use_held(keys)
        if (len(items) > _FEW_ITEMS and is_plain(items)) or not hasattr(type(value), "__getitem__"):
            paths.expect(True, has_values, value, items)
            self.use_held(() if is_plain(items) else items)
        else:
            paths.expect(len(items), len, value)
            for key, item in zip(keys, items, strict=True):
                read = paths.read(getitem, value, key)
                if is_plain(item):
                    paths.expected.setdefault(read, item)
                else:
                    self.use(paths.found(read, item))

    def use_held(self, values: Iterable[object]) -> None:
        for value in values:
            self.use(self.paths.start(value))

    def _guard_object(self, value: object) -> None:
        for base in _classes_of(value):
            for name, method in list(vars(base).items()):
                is_implicit = isinstance(value, type) or name not in _CONSTRUCTORS
                if name.startswith("__") and is_implicit and is_program_code(method):
                    self.use(self.paths.stored(base, name))
        is_code = isinstance(value, ModuleType | FunctionType | type)
        if not (is_code and is_library(value)) and not is_installed(value):
            self._expose(value, set(dir(value)))

    def _expose(self, value: object, names: set[str]) -> None:
        self._objects.append((value, names))
        self._guard_attributes(value, names, self._attributes, self._probed)

    def _guard_function(self, function: FunctionType) -> None:
        uses = uses_of(function.__code__)
        for name, is_global, steps in uses.paths:
            if not is_global and name not in function.__code__.co_freevars:
                continue
            if (value := self.paths.variable(function, name, is_global)) is MISSING:
                value = vars(builtins).get(name)
            # All of another package may lie behind a module, and it is not the program's to change.
            is_foreign = is_installed(value) and package_of(value) != package_of(function)
            self.walk(value, steps, enters=not is_foreign)
        package = function.__globals__.get("__package__")
        self._imports.update(uses.imports, [f"{package}.{x}".strip(".") for x in uses.imports])
        self.add_names(uses.attributes, uses.probed)

    def add_names(self, attributes: set[str], probed: set[str]) -> None:
        attributes, probed = attributes - self._attributes, probed - self._probed
        self._attributes.update(attributes)
        self._probed.update(probed)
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
                self._pending.append(functools.partial(self.walk, owner, [(getattr, name)]))

    def walk(self, value: object, steps: Iterable[Step], enters: bool = True) -> None:
        """Follows a path of host code as far as it can, and uses what it gets to."""
        for function, key in steps:
            if value in self.paths and function is getattr:
                value = self._attribute(value, str(key))
            elif value in self.paths and type(value) in (tuple, list, dict, np.ndarray):
                if (item := self.paths.step(getitem, value, key)) is MISSING:
                    break
                value = item
            else:
                break
        if enters or not isinstance(value, FunctionType | type):
            self.use(value)
        else:
            self.paths.pin(value)

    def _attribute(self, owner: object, name: str) -> object:
        """Runs none of the program's code: where that computes the attribute, it is followed."""
        paths, found = self.paths, inspect.getattr_static(owner, name, MISSING)
        if is_ours(owner):
            self.use(owner)
            own = () if isinstance(owner, type | ModuleType) else getattr(owner, "__dict__", ())
            return paths.step(getattr, owner, name) if name in own else MISSING
        is_computed = _is_computed(owner, found)
        if is_computed or (is_program_code(found) and not isinstance(owner, ModuleType)):
            self.use(owner)
            for base in _classes_of(owner):  # `super` may reach any of them
                if name in vars(base):
                    self.use(paths.stored(base, name))
        if is_computed:
            if isinstance(owner, ModuleType) and not is_library(owner):
                self.use(paths.stored(owner, "__getattr__"))
            return paths.stored(owner, name)
        if (value := paths.step(getattr, owner, name)) is MISSING:
            paths.expect(False, hasattr, owner, name)
        return value


def _classes_of(value: object) -> tuple[type, ...]:
    return *(value.__mro__ if isinstance(value, type) else ()), *type(value).__mro__


def items_of(container: Collection[object]) -> Iterable[object]:
    return [*container, *container.values()] if isinstance(container, dict) else container


def _is_collection(value: object) -> TypeGuard[Collection[object]]:
    """Whether it stores items, and a library's code gives them. A `DataLoader` does not."""
    if isinstance(value, type | str | bytes | Enum) or value is os.environ or is_ours(value):
        return False
    kind = type(value)
    is_indexed = (
        isinstance(value, Iterable) and isinstance(value, Sized) and hasattr(kind, "__getitem__")
    )
    return isinstance(value, CONTAINERS) or (
        (is_indexed or isinstance(value, Collection))
        and not is_program_code(getattr(kind, "__iter__", None))
    )


def _is_tensor(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and bool(type(value).__weakrefoffset__)


def _is_method(value: object) -> TypeGuard[MethodType | BuiltinMethodType]:
    return isinstance(value, MethodType | BuiltinMethodType) and not isinstance(
        value.__self__, ModuleType | None
    )


def is_constexpr(value: object) -> bool:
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
    if dataclasses.is_dataclass(kind := type(value)) and (is_constexpr(value) or not is_ours(kind)):
        names += [field.name for field in dataclasses.fields(kind)]
    # A `singledispatch` function calls those in its registry too.
    return [*names, "__wrapped__", "registry"] if wrapped_by(value) else names
