"""Keys of constant arguments. Two are equal only if a kernel cannot tell the arguments apart.

A value, such as a tuple or a dataclass, is keyed by all that it holds. Any other object is keyed by
its identity, and what a kernel reads from it is guarded, as it is for a global.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType, SimpleNamespace

import numpy as np

from anytile import ir
from anytile.errors import LaunchError
from anytile.runtime.arguments import EXACT_TYPES, MAX_NESTING, check_depth
from anytile.runtime.protocols import PROTOCOLS

_MAX_ITEMS = 256

_Outer = tuple[int, ...]  # what a value lies within: the id of each object, and 0 for a container
_Rule = Callable[..., Hashable]  # from a value of its type, and that


class Identity:
    """Keeps the object, so that no other can get its id."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.value is other.value


def constant_key(value: object, outer: _Outer = ()) -> Hashable:
    kind: type = type(value)
    if kind in EXACT_TYPES or (kind is float and value and value == value):
        return kind, value
    if rule := _rule_for(kind):
        return kind, rule(value, outer)
    return kind, hash(value), value  # the hash keeps an overloaded `==` from being asked


@lru_cache(maxsize=256)
def _rule_for(kind: type) -> _Rule | None:
    """None if its own `==` tells its objects apart."""
    if issubclass(kind, Enum | ir.DType):
        return None
    is_ours = kind.__module__.startswith("anytile.")
    has_attributes = bool(kind.__dictoffset__) or any(
        vars(base).get("__slots__") for base in kind.__mro__
    )
    for bases, rule in _BUILT_IN.items():
        if issubclass(kind, bases):
            return partial(_attributes, built_in=rule) if has_attributes else rule
    if issubclass(kind, int | str | bytes) and has_attributes and not is_ours:
        return partial(_attributes, built_in=_text)
    if dataclasses.is_dataclass(kind) or issubclass(kind, SimpleNamespace):
        return _identity if kind.__eq__ is object.__eq__ and not is_ours else _attributes
    if not issubclass(kind, np.generic) and any(hasattr(kind, name) for name in PROTOCOLS):
        return _refuse
    if isinstance(kind.__eq__, FunctionType) and not is_ours:  # it may ignore some attributes
        makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
        has_native_state = any(isinstance(x, BuiltinFunctionType) for x in makers)
        return _identity if has_native_state else _attributes
    return None if issubclass(kind, Hashable) else _refuse


def _identity(value: object, outer: _Outer) -> Hashable:
    return Identity(value)


def _refuse(value: object, outer: _Outer) -> Hashable:
    if any(outer):  # an attribute, which the kernel may never read
        return Identity(value)
    raise LaunchError(f"a {type(value).__name__} cannot be a compile-time constant")


def _attributes(value: object, outer: _Outer, built_in: _Rule | None = None) -> Hashable:
    if id(value) in outer:
        return outer.index(id(value))
    if len(outer) > MAX_NESTING:
        return Identity(value)
    found, within = attributes_of(value), (*outer, id(value))
    base = built_in and built_in(value, outer)
    return base, *found, *[constant_key(x, within) for x in found.values()]


def attributes_of(value: object) -> Mapping[str, object]:
    """All that its `__dict__` and its slots hold."""
    state = object.__getstate__(value)
    if type(state) is tuple:
        return {**(state[0] or {}), **state[1]}
    return state if type(state) is dict else {}


def _items(items: Collection[object], outer: _Outer) -> Hashable:
    if any(outer) and _is_left_to_guards(items, outer):
        return Identity(items)
    if EXACT_TYPES.issuperset(kinds := tuple(map(type, items))):
        return kinds, tuple(items)
    check_depth(len(outer))
    return tuple([constant_key(x, (*outer, 0)) for x in items])


def _entries(entries: dict[object, object], outer: _Outer) -> Hashable:
    if any(outer) and _is_left_to_guards(entries, outer):
        return Identity(entries)
    factory = Identity(entries.default_factory) if isinstance(entries, defaultdict) else None
    return factory, _items((*entries, *entries.values()), outer)


def _is_left_to_guards(items: Collection[object], outer: _Outer) -> bool:
    """Whether a container in an attribute is too deep or too long to compare at each launch."""
    return len(outer) >= MAX_NESTING or (len(items) > _MAX_ITEMS and not isinstance(items, tuple))


def _bounds(value: slice, outer: _Outer) -> Hashable:
    return _items((value.start, value.stop, value.step), outer)


def _number(value: float, outer: _Outer) -> Hashable:
    return ir.exact_text(float(value))


def _text(value: object, outer: _Outer) -> Hashable:
    base = next(x for x in type(value).__mro__ if x.__module__ in ("builtins", "decimal", "numpy"))
    return vars(base)["__repr__"](value)  # a subclass's own text may say less


# Two of these may be equal and yet differ, as 0.0 and -0.0, or (1,) and (1.0,), do.
_BUILT_IN: dict[tuple[type, ...], _Rule] = {
    (tuple, list, set, frozenset, deque): _items,
    (dict,): _entries,
    (slice,): _bounds,
    (float, np.floating): _number,
    (complex, np.complexfloating, range, Decimal): _text,
}
