"""Guards all that Python may read through a value that is used whole.

That is a collection's items, the paths that a function's code names, and an object's special
methods. Such code is not evaluated, so it is taken to read each of its attribute names from each
object that is used.

An installed package that has no part in the kernel is *foreign*. Its code is followed into the
objects that it is given, but not across the package, which could take minutes.
"""

import builtins
import copy
import dataclasses
import functools
import inspect
import operator
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence, Set, Sized
from enum import Enum
from operator import getitem
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import TypeGuard

import numpy as np

from anytile.frontend.bytecode import Step, uses_of
from anytile.frontend.guards import (
    count_objects,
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
    namespace_of,
    package_of,
    wrapped_by,
)
from anytile.frontend.paths import MISSING, Paths

CONTAINERS = tuple, list, set, frozenset, dict
_FEW_ITEMS = 16
# Special methods that do not run when an object that exists already is read.
_NOT_IMPLICIT = {"__new__", "__init__", "__post_init__", "__del__", "__repr__"}
_NOT_IMPLICIT |= {"__setattr__", "__delattr__", "__setitem__", "__delitem__", "__setstate__"}
# What a library's object calls or reads by itself.
_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    functools.singledispatchmethod: ("dispatcher",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
    dataclasses.Field: ("default_factory",),
    Enum: ("_value_",),
    np.vectorize: ("pyfunc",),
}
# The methods of a PyTorch module that walk its tree, and the attributes that hold the tree.
_TREE_METHODS = {"children", "modules", "parameters", "buffers", "get_submodule", "state_dict"}
_TREE_METHODS |= {"named_children", "named_modules", "named_parameters", "named_buffers"}
_TREE_ATTRIBUTES = {"_modules", "_parameters", "_buffers"}
# These read attributes that the code does not name.
_REFLECTIVE = (
    *(getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller),
    *(copy.copy, copy.deepcopy, dataclasses.asdict, dataclasses.astuple, dataclasses.replace),
)
_EVERY_NAME = "*"
_CACHED = type(functools.cache(int))


class Reach:
    """`use` only queues its work, as objects may form long chains. `drain` does it."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.packages: set[str] = set()  # those of the kernel, and of the functions inlined in it
        self._imports: set[str] = set()
        self._used: set[int] = set()
        self._pending: list[Callable[[], None]] = []
        self._objects: list[tuple[object, set[str]]] = []  # each with the attributes that it has
        self._attributes: set[str] = set()
        self._probed: set[str] = set()
        self._unpinned: dict[int, object] = {}  # guarded by what they hold, and not by identity
        self._cached_calls: list[tuple[object, Sequence[object]]] = []

    def _is_foreign(self, value: object) -> bool:
        return is_installed(value) and package_of(value) not in self.packages

    def use_again(self, value: object) -> None:
        self._used.discard(id(value))
        self.use(value)

    def note_call(self, function: object, args: Sequence[object]) -> None:
        """A cached function gives the same object each time, so its call is a step of a path."""
        if isinstance(function, _CACHED) and is_program_code(function) and is_plain(tuple(args)):
            self._cached_calls.append((function, args))

    def finish(self) -> None:
        """Guards what may not exist until host code has run: its imports, and what it caches."""
        for module in filter(None, map(sys.modules.get, sorted(self._imports))):
            if not is_library(module) and not is_installed(module):
                for name in sorted(self._attributes.intersection(vars(module))):
                    self.walk(self.paths.start(module), [(getattr, name)])
        self.drain()
        for function, args in self._cached_calls:
            assert isinstance(function, _CACHED)
            if function.cache_info().currsize and not is_plain(function(*args)):
                self.use(self.paths.step(operator.call, function, *args))
                self.drain()
        if len(paths := list(map(self.paths.to, self._unpinned.values()))) > 1:
            self.paths.expect(len(paths), count_objects, *paths)  # as `is` tells them apart

    def drain(self) -> None:
        while self._pending:
            self._pending.pop()()

    def use(self, value: object) -> None:
        found, seen = [value], set[int]()
        for value in found:
            if any(value is x or type(value) is x for x in _REFLECTIVE):
                self.add_names({_EVERY_NAME})
            elif value is str or value is repr:
                self.add_names({"__repr__"})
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
        if isinstance(value, np.ndarray | np.void):
            self._unpinned[id(value)] = value
            paths.expect(digest(value), digest, value)
            self.use_held(value.flat if value.dtype == object else ())
        elif _is_tensor(value):  # its elements may be on a device, so they are not read
            paths.pin_weakly(value)
            for name in ("shape", "dtype"):
                paths.expect(getattr(value, name, None), getattr, value, name, None)
            self._expose(value, set(namespace_of(value)))
        elif _is_method(value):
            self._guard_method(value)
        else:
            self._guard_identity(value)
            if _is_collection(value):
                self._guard_items(value)
            for name in _parts_of(value):
                self.use(paths.step(getattr, value, name))
            if isinstance(value, FunctionType) and not is_library(value):
                self._guard_function(value)
            if not is_ours(value) and type(value) not in CONTAINERS:
                self._guard_object(value)
            if isinstance(inner := wrapped_by(value), FunctionType) and not _has_parameters(inner):
                self.note_call(value, ())

    def _guard_identity(self, value: object) -> None:
        """Holds on to as little as it can, as an object that is replaced may hold large arrays."""
        kind = type(value)
        if is_ours(value) or isinstance(value, FunctionType | type | ModuleType | Enum):
            self.pin(value)
        elif kind.__eq__ is object.__eq__ and kind.__weakrefoffset__:
            self.paths.pin_weakly(value)
        elif _is_collection(value) or dataclasses.is_dataclass(kind):
            self.paths.expect(kind, type, value)
            if not isinstance(value, tuple):
                self._unpinned[id(value)] = value
        else:
            self.pin(value)

    def _guard_method(self, method: MethodType | BuiltinMethodType) -> None:
        """Each read makes a new one. A library's own objects, such as loggers, are not entered."""
        what = "__func__" if is_program_code(method) else "__name__"
        self.use(self.paths.step(getattr, method, what))
        owner = self.paths.step(getattr, method, "__self__")
        if walks_tree := getattr(method, "__name__", None) in _TREE_METHODS:
            self.add_names(_TREE_ATTRIBUTES)
        if walks_tree or _is_collection(owner) or is_program_code(method) or not is_library(owner):
            self.use(owner)
        else:
            self.paths.pin(owner)

    def _guard_items(self, value: Collection[object]) -> None:
        paths, is_mapping = self.paths, hasattr(type(value), "keys")
        items = tuple(values_of(value))
        keys = tuple(value if is_mapping else range(len(items)))
        if is_mapping:
            paths.expect(True, has_items, value, keys)
            self.use_held(keys)
        is_indexed = hasattr(type(value), "__getitem__") and len(value) == len(items)
        if (len(items) > _FEW_ITEMS and is_plain(items)) or not is_indexed:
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
        is_code = isinstance(value, ModuleType | FunctionType | type)
        if is_code and (is_library(value) or self._is_foreign(value)):
            return
        for base in _classes_of(value):
            for name, method in list(vars(base).items()):
                is_implicit = isinstance(value, type) or name not in _NOT_IMPLICIT
                if not (name.startswith("__") and is_implicit and is_program_code(method)):
                    continue
                if not self._is_foreign(base):
                    self.use(self.paths.stored(base, name))
                elif isinstance(method, FunctionType) and not is_code:
                    self._add_names_of(method)
        if isinstance(value, type) and dataclasses.is_dataclass(value):
            self.use_held(x for x in dataclasses.fields(value) if callable(x.default_factory))
        if not (isinstance(value, ModuleType) and is_installed(value)):
            kind = type(value)  # `dir` would ask its `__getattr__` for a `__dict__`
            is_listed = kind.__dictoffset__ or not hasattr(kind, "__getattr__")
            self._expose(value, set(dir(value if is_listed else kind)))

    def _expose(self, value: object, names: set[str]) -> None:
        self._objects.append((value, names))
        self._guard_attributes(value, names, self._attributes, self._probed)

    def _guard_function(self, function: FunctionType) -> None:
        uses = uses_of(function.__code__)
        is_foreign = self._is_foreign(function)
        is_sealed = is_foreign and "." in function.__code__.co_qualname  # a method, or a wrapper
        for name, is_global, steps in uses.paths:
            if is_sealed if is_global else name not in function.__code__.co_freevars:
                continue
            if (value := self.paths.variable(function, name, is_global)) is MISSING:
                value = vars(builtins).get(name)
            if is_foreign and is_global:
                enters = (
                    isinstance(value, FunctionType) and value.__globals__ is function.__globals__
                )
            else:
                enters = not (isinstance(value, ModuleType) and self._is_foreign(value))
            self.walk(value, steps, enters)
        package = function.__globals__.get("__package__")
        self._imports.update(uses.imports, [f"{package}.{x}".strip(".") for x in uses.imports])
        self._add_names_of(function)

    def _add_names_of(self, function: FunctionType) -> None:
        uses = uses_of(function.__code__)
        ignored = {"__class__"} if self._is_foreign(function) else set()  # it leads to the package
        self.add_names(uses.attributes - ignored, uses.probed)

    def add_names(self, attributes: set[str], probed: Set[str] = frozenset()) -> None:
        if attributes & _TREE_METHODS:
            attributes = attributes | _TREE_ATTRIBUTES
        attributes, probed = attributes - self._attributes, probed - self._probed
        self._attributes.update(attributes)
        self._probed.update(probed)
        for owner, names in self._objects if attributes or probed else ():
            self._guard_attributes(owner, names, attributes, probed)

    def _guard_attributes(
        self, owner: object, names: set[str], attributes: set[str], probed: Set[str]
    ) -> None:
        wanted = (names & attributes).union(probed)
        if _EVERY_NAME in attributes:
            wanted |= {x for x in names if not x.startswith("__")}
        lists_names = _EVERY_NAME in attributes or ("__contains__" in names and is_library(owner))
        if lists_names and type(owner).__dictoffset__:  # as `in` does, of argparse's namespace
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
            own = () if isinstance(owner, type | ModuleType) else namespace_of(owner)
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


def _has_parameters(function: FunctionType) -> bool:
    return bool(inspect.signature(function, follow_wrapped=False).parameters)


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
