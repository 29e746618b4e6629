"""The path by which a trace reached each object outside the kernel, and what each path gave."""

import builtins
import operator
import weakref
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TypeVar

from anytile.frontend.guards import Read, hides_builtin, is_plain, is_referent
from anytile.frontend.libraries import is_language

_T = TypeVar("_T")

MISSING = object()


class Paths:
    """A path starts at an object, such as a module's globals, and goes on by a `Read` each step."""

    def __init__(self) -> None:
        self.expected: dict[Read, object] = {}
        self._reads: dict[tuple[object, ...], Read] = {}
        self._values: dict[Read, object] = {}
        self._by_id: dict[int, tuple[object, object]] = {}  # a path, and the object at its end

    def __contains__(self, value: object) -> bool:
        return id(value) in self._by_id

    def start(self, value: _T) -> _T:
        if not is_plain(value):
            self._by_id.setdefault(id(value), (value, value))
        return value

    def to(self, value: object) -> object:
        return self._by_id[id(value)][0] if value in self else value

    def end_of(self, path: object) -> object:
        return self._values.get(path) if isinstance(path, Read) else path

    def read(self, function: Callable[..., object], owner: object, *keys: object) -> Read:
        path = self.to(owner)
        key = function, id(path), *[repr(x) if is_plain(x) else id(x) for x in keys]
        if key not in self._reads:
            self._reads[key] = Read(function, (path, *keys))
        return self._reads[key]

    def expect(
        self, value: object, function: Callable[..., object], owner: object, *keys: object
    ) -> None:
        self.expected.setdefault(self.read(function, owner, *keys), value)

    def pin(self, value: object) -> None:
        """Expects the path of `value` to lead to it still."""
        if isinstance(path := self.to(value), Read):
            self.expected.setdefault(path, value)

    def pin_weakly(self, value: object) -> None:
        """As `pin`, but the guard does not keep `value` alive, nor the arrays that it holds."""
        if isinstance(self.to(value), Read):
            self.expect(True, is_referent, value, weakref.ref(value))

    def found(self, read: Read, value: _T) -> _T:
        """A number or a string is expected again. Of an object, only what is read from it is."""
        if type(value) is not tuple and is_plain(value):
            self.expected.setdefault(read, value)
        elif is_language(value):  # a script may reuse the name `T` once its kernels have run
            self.start(value)
        elif (first := self._by_id.setdefault(id(value), (read, value))[0]) is not read:
            self.expect(True, operator.is_, read, first)  # later reads go by the first path
        self._values[read] = value
        return value

    def step(self, function: Callable[..., object], owner: object, *keys: object) -> object:
        """Makes a read that host code may never get to, and so may fail."""
        try:
            value = function(owner, *keys)
        except Exception:
            return MISSING
        return self.found(self.read(function, owner, *keys), value)

    def stored(self, owner: object, name: str) -> object:
        """What the `__dict__` of `owner` holds."""
        namespace = self.step(vars, self.start(owner))
        if isinstance(namespace, Mapping) and name not in namespace:
            self.expect(False, operator.contains, namespace, name)
        return self.step(operator.getitem, namespace, name)

    def variable(self, function: FunctionType, name: str, is_global: bool = False) -> object:
        """A closure variable of `function`, or else a global."""
        if name in (names := function.__code__.co_freevars) and not is_global:
            cell = (function.__closure__ or ())[names.index(name)]
            return self.step(getattr, cell, "cell_contents")
        if name not in function.__globals__:
            test = hides_builtin if callable(vars(builtins).get(name)) else operator.contains
            self.expect(False, test, function.__globals__, name)
        return self.step(operator.getitem, function.__globals__, name)
