"""Keys of constant arguments. Two are equal only if a kernel cannot tell the arguments apart.

A value, such as a tuple or a dataclass, is keyed by all that it holds. Any other object is keyed by
its identity, and what a kernel reads from it is guarded, as it is for a global.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, SimpleNamespace

import numpy as np

from anytile import ir
from anytile.errors import LaunchError
from anytile.runtime.arguments import EXACT_TYPES, MAX_NESTING, check_depth
from anytile.runtime.protocols import PROTOCOLS

_MUTABLE = list, set, dict, deque
_CONTAINERS = tuple, frozenset, *_MUTABLE
# Two of these may be equal and yet differ, as 0.0 and -0.0 do.
_INEXACT = float, complex, range, Decimal, np.inexact
_SCALARS = int, str, bytes, *_INEXACT
_MAX_ITEMS = 256  # of a mutable attribute that each launch compares; a longer one is guarded

_Outer = tuple[int, ...]  # the ids of the values that one lies within


class Identity:
    """Keeps the object, so that no other can get its id."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.value is other.value


def constant_key(value: object, outer: _Outer = (), is_attribute: bool = False) -> Hashable:
    """An attribute that has no key of its own is not refused, as the kernel may never read it."""
    kind: type = type(value)
    if kind in EXACT_TYPES:
        return kind, value
    if type(value) is float:
        return kind, value if value and value == value else ir.exact_text(value)
    if type(value) is tuple and EXACT_TYPES.issuperset(kinds := tuple(map(type, value))):
        return kinds, value
    if (rule := _rule_for(kind)) is _Rule.EQUALITY:
        return kind, hash(value), value  # the hash keeps an overloaded `==` from being asked
    if rule is _Rule.CONTENTS:
        return _contents(value, outer, is_attribute)
    if rule is _Rule.NONE and not is_attribute:
        raise LaunchError(f"a {kind.__name__} cannot be a compile-time constant")
    return Identity(value)


class _Rule(Enum):
    EQUALITY = "its `==` is exact"
    CONTENTS = "its items, attributes and number are compared"
    IDENTITY = "it is one of a kind"
    NONE = "it is an array, or changes in ways that cannot be seen"


@lru_cache(maxsize=256)
def _rule_for(kind: type) -> _Rule:
    if issubclass(kind, Enum | ir.DType):
        return _Rule.EQUALITY
    if issubclass(kind, (*_CONTAINERS, *_INEXACT, slice)) or dataclasses.is_dataclass(kind):
        return _Rule.CONTENTS
    if not issubclass(kind, np.generic) and any(hasattr(kind, name) for name in PROTOCOLS):
        return _Rule.NONE
    if not kind.__module__.startswith("anytile."):
        if issubclass(kind, (*_SCALARS, SimpleNamespace)) and kind.__dictoffset__:
            return _Rule.CONTENTS
        if isinstance(kind.__eq__, FunctionType):  # it may ignore some attributes
            return _Rule.CONTENTS if _is_all_python(kind) else _Rule.IDENTITY
    return _Rule.EQUALITY if issubclass(kind, Hashable) else _Rule.NONE


def _is_all_python(kind: type) -> bool:
    """Whether attributes are all that its objects hold."""
    makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return not any(isinstance(x, BuiltinFunctionType) for x in makers)


def _contents(value: object, outer: _Outer, is_attribute: bool) -> Hashable:
    if is_attribute:
        if id(value) in outer:
            return outer.index(id(value))
        if len(outer) > MAX_NESTING or (isinstance(value, _MUTABLE) and len(value) > _MAX_ITEMS):
            return Identity(value)
    check_depth(len(outer))
    outer = *outer, id(value)
    key: list[Hashable] = [type(value)]
    if isinstance(value, _CONTAINERS):
        key.append(_keys(value, outer, is_attribute))
        if isinstance(value, dict):
            key.append(_keys(value.values(), outer, is_attribute))
        if isinstance(value, defaultdict):
            key.append(Identity(value.default_factory))
    elif isinstance(value, slice):
        key.append(_keys((value.start, value.stop, value.step), outer, is_attribute))
    elif isinstance(value, _SCALARS):
        key.append(_text(value))
    for attributes in _attributes(value):
        key += tuple(attributes), _keys(attributes.values(), outer, True)
    return tuple(key)


def _keys(values: Collection[object], outer: _Outer, is_attribute: bool) -> Hashable:
    if EXACT_TYPES.issuperset(kinds := tuple(map(type, values))):
        return kinds, tuple(values)
    return tuple([constant_key(x, outer, is_attribute) for x in values])


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return ir.exact_text(float(value))
    base = next(x for x in type(value).__mro__ if x.__module__ in ("builtins", "decimal", "numpy"))
    return vars(base)["__repr__"](value)  # a subclass's own text may say less


def _attributes(value: object) -> list[Mapping[str, object]]:
    """Those in its `__dict__`, and those in its slots."""
    state = object.__getstate__(value)
    return [x for x in (state if isinstance(state, tuple) else [state]) if isinstance(x, dict)]
