"""Merges Python objects where control flow joins, and lists the IR values inside them."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

from anytile import ir
from anytile.frontend.libraries import is_ours, namespace_of
from anytile.frontend.policy import Mismatch, Policy, Traced

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Unbound:
    """A variable that has no value here. Only reading it is an error."""

    reason: str
    hint: str | None = None


# A variable on a path where nothing will read it, such as one that has returned.
UNREACHED = Unbound("has no value on this path")


class Freezable(ABC):
    """It holds its values out of sight, and so must be frozen before it is merged with another."""

    @abstractmethod
    def frozen(self) -> object:
        """A dataclass that does the same, with those values in its fields."""


def children_of(value: object) -> Sequence[object] | None:
    if isinstance(value, Traced | Unbound | type):
        return None
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def with_children(value: object, children: Sequence[object]) -> object:
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(children)
    changed = copy.copy(value)
    if isinstance(changed, dict):  # a subclass keeps its methods, and its default
        changed.clear()
        changed.update(dict(zip(children[::2], children[1::2], strict=True)))
        return changed
    assert dataclasses.is_dataclass(value)
    for field, child in zip(dataclasses.fields(value), children, strict=True):
        object.__setattr__(changed, field.name, child)
    return changed


def _map_children(value: T, old: Sequence[object], new: Sequence[object]) -> T:
    unchanged = all(a is b for a, b in zip(old, new, strict=True))
    return value if unchanged else cast(T, with_children(value, new))


def leaves(value: object) -> list[ir.Value]:
    if isinstance(value, ir.Value):
        return [value]
    if isinstance(value, Traced):
        return list(value._values())
    return [leaf for child in children_of(value) or () for leaf in leaves(child)]


def rebuild(value: T, new_leaves: Iterator[ir.Value]) -> T:
    """`value`, with the next of `new_leaves` in place of its own."""
    if isinstance(value, ir.Value):
        return cast(T, next(new_leaves))
    if isinstance(value, Traced):
        return value._with_values([next(new_leaves) for _ in value._values()])
    children = children_of(value) or ()
    return _map_children(value, children, [rebuild(child, new_leaves) for child in children])


def placeholder(value: object, is_visible: Callable[[ir.Value], bool]) -> object:
    """Something of the form of `value`, for a path where it will not be read."""
    return rebuild(value, (x if is_visible(x) else ir.constant(0, *x.type) for x in leaves(value)))


def widen(policy: Policy, value: object, other: object) -> object:
    """`value` in a form that can hold `other` too: itself, if it has that form already."""
    if value is other or isinstance(value, ir.Value):
        return value
    value, other = (x.frozen() if isinstance(x, Freezable) else x for x in (value, other))
    children, others = children_of(value), children_of(other)
    if children is not None and others is not None:
        are_sequences = isinstance(value, tuple | list) and isinstance(other, tuple | list)
        if not (are_sequences or type(value) is type(other)) or len(children) != len(others):
            raise Mismatch
        if not _have_same_undeclared(value, other):
            raise Mismatch
        widened = [widen(policy, a, b) for a, b in zip(children, others, strict=True)]
        return _map_children(value, children, widened)
    if not isinstance(value, Traced) and is_same_constant(value, other):
        return value
    return policy.widen(value, other)


def _have_same_undeclared(a: object, b: object) -> bool:
    """Only items and a dataclass's fields are merged. A `cached_property` follows them."""
    first, second = namespace_of(a), namespace_of(b)
    declared = getattr(type(a), "__dataclass_fields__", ())
    return all(
        first.get(name) is second.get(name) or is_same_constant(first.get(name), second.get(name))
        for name in first.keys() | second.keys()
        if name not in declared and not hasattr(getattr(type(a), name, None), "__get__")
    )


def exact_type(a: ir.DType, b: ir.DType) -> ir.DType | None:
    """A type that holds every value of `a` and of `b`, if there is one."""
    candidates = a, b, ir.I32, ir.I64, ir.F32, ir.F64
    return next((x for x in candidates if _holds(x, a) and _holds(x, b)), None)


def _holds(wide: ir.DType, narrow: ir.DType) -> bool:
    if narrow.is_float:
        return wide is narrow or (wide in (ir.F32, ir.F64) and wide.bits > narrow.bits)
    if wide.is_float:
        return narrow.bits <= wide.fraction_bits + 1
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


def is_same_constant(a: object, b: object) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, float) and isinstance(b, float):
        return ir.exact_text(a) == ir.exact_text(b)
    return (a == b) is True and (a is b or is_ours(a) or _have_same_undeclared(a, b))
