"""What a kernel reads from outside itself: closures, globals, and the containers in them."""

import dis
import inspect
import operator
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

_MAPPINGS = dict, UserDict, ChainMap
_COLLECTIONS = list, set, deque, UserList
MUTABLE = *_MAPPINGS, *_COLLECTIONS, np.ndarray

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_PROTOCOLS = (
    "eq ne lt le gt ge neg pos abs invert bool int float index round "
    "getitem missing contains iter next reversed len enter exit"
)
# The methods that Python calls by itself when an object is used, and when one is made.
_IMPLICIT = frozenset(
    [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")]
    + [f"__{name}__" for name in _PROTOCOLS.split()]
)
CONSTRUCTORS = "__new__", "__init__", "__post_init__"


class _Cells(Mapping[str, Any]):
    """A function's closure variables, as they are now."""

    def __init__(self, function: FunctionType) -> None:
        self._cells = dict(
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        )

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


class Slots(Mapping[str, Any]):
    """The attributes of an object that has no `__dict__`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner.__slots__)

    def __len__(self) -> int:
        return len(self._owner.__slots__)


def namespaces_of(function: FunctionType) -> list[Mapping[str, Any]]:
    return [_Cells(function), function.__globals__]


def code_behind(callee: Any) -> tuple[FunctionType | None, list[Any]]:
    """The Python function that a call runs, if any, and what it is given besides the arguments."""
    held: list[Any] = []
    while isinstance(callee, partial | MethodType):
        if isinstance(callee, partial):
            held, callee = [*held, *callee.args, *callee.keywords.values()], callee.func
        else:
            held, callee = [*held, callee.__self__], callee.__func__
    if not isinstance(callee := inspect.unwrap(callee), FunctionType | type):
        held, callee = [*held, callee], stored_attribute(type(callee), "__call__")
    if not isinstance(callee, FunctionType):
        return None, []
    return callee, [*held, *defaults_of(callee)]


@lru_cache(maxsize=1024)
def implicit_methods(kind: type) -> tuple[str, ...]:
    """The names of those that `kind` has in Python. An array's elements are not watched."""
    if hasattr(kind, "__dlpack__"):
        return ()
    names = {name for base in kind.__mro__ for name in _IMPLICIT.intersection(vars(base))}
    return tuple(sorted(x for x in names if isinstance(stored_attribute(kind, x), FunctionType)))


def defaults_of(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def is_fixed(value: Any) -> bool:
    """Whether it is ours or Python's. A launch should not spend time checking those."""
    if isinstance(value, ModuleType | FunctionType):
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if str(module).partition(".")[0] in sys.stdlib_module_names:
            return True
    else:
        module = getattr(value, "__module__", "")
    return str(module).partition(".")[0] == "anytile"


def has_attributes(value: Any) -> bool:
    return hasattr(value, "__dict__") or hasattr(type(value), "__slots__")


def stored_attribute(owner: Any, name: str) -> Any:
    """Runs none of the owner's code, and gives None for what it lacks."""
    found = inspect.getattr_static(owner, name, None)
    return getattr(owner, name, None) if isinstance(found, MemberDescriptorType) else found


@lru_cache(maxsize=1024)
def names_in(code: CodeType, *instructions: str) -> frozenset[str]:
    """Those that such instructions read, in `code` and the functions inside it."""
    inner = (names_in(x, *instructions) for x in code.co_consts if isinstance(x, CodeType))
    own = (x.argval for x in dis.get_instructions(code) if x.opname in instructions)
    return frozenset(own).union(*inner)


def probed_names(code: CodeType) -> set[str]:
    """The strings that `code` may give to `getattr` or `hasattr`."""
    if names_in(code, "LOAD_GLOBAL", "LOAD_NAME").isdisjoint(["getattr", "hasattr"]):
        return set()
    return {x for x in names_in(code, "LOAD_CONST") if isinstance(x, str) and x.isidentifier()}


def items_of(value: Any) -> Sequence[Any]:
    if isinstance(value, _MAPPINGS):
        return [*value, *value.values()]
    return [*value] if isinstance(value, (tuple, *_COLLECTIONS)) else ()


class Snapshot(Mapping[str, bool]):
    """A namespace whose one variable, "unchanged", says whether `container` is as it was."""

    def __init__(self, container: Any) -> None:
        self._container, self._items = container, items_of(container)
        self._bytes = container.tobytes() if isinstance(container, np.ndarray) else None

    def reads(self) -> list[tuple[Mapping[Any, Any], Any, Any]]:
        """What to watch from now on: all of it, or else the entries that were not replaced."""
        if self["unchanged"]:
            return [(self, "unchanged", True)]
        if not isinstance(now := self._container, _MAPPINGS):
            return []
        count = len(self._items) // 2
        before = dict(zip(self._items[:count], self._items[count:], strict=True))
        return [(now, key, x) for key, x in now.items() if before.get(key, x) is x]

    def __getitem__(self, name: str) -> bool:
        if self._bytes is not None:
            return self._container.tobytes() == self._bytes
        items = items_of(self._container)
        return len(items) == len(self._items) and all(map(operator.is_, items, self._items))

    def __iter__(self) -> Iterator[str]:
        return iter(["unchanged"])

    def __len__(self) -> int:
        return 1
