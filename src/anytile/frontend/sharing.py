"""Finds out who else holds a Python object, so that no change to it goes unseen by them."""

import gc
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from inspect import Signature
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType

from anytile.frontend.joins import children_of
from anytile.frontend.libraries import is_ours, namespace_of

_OPAQUE_HOLDERS = Iterator, BuiltinMethodType, MethodType, CellType, partial


def _held_by(value: object) -> Iterable[object]:
    if (children := children_of(value)) is not None:
        return children
    if isinstance(value, set | deque):
        return value
    if isinstance(value, _OPAQUE_HOLDERS):
        return gc.get_referents(value)
    if isinstance(signature := namespace_of(value).get("__signature__"), Signature):
        return [x.default for x in signature.parameters.values()]  # a function of the kernel's own
    if isinstance(value, type | ModuleType | FunctionType) or is_ours(value):
        return ()
    return namespace_of(value).values()


def count_holders(value: object, scopes: Iterable[Mapping[str, object]]) -> int:
    """How many variables, and places in the objects that they lead to, hold `value` itself."""
    held, seen = [x for scope in scopes for x in scope.values()], set()
    for x in held:
        if id(x) not in seen:
            seen.add(id(x))
            held += _held_by(x)
    return sum(x is value for x in held)


def snapshot(
    values: Iterable[object], is_skipped: Callable[[object], bool]
) -> list[tuple[object, list[object]]]:
    """Each object that `values` lead to, with what it holds now."""
    pending, found = list(values), dict[int, tuple[object, list[object]]]()
    for x in pending:
        if id(x) not in found and not isinstance(x, Iterator) and not is_skipped(x):
            found[id(x)] = x, (held := list(_held_by(x)))
            pending += held
    return list(found.values())


def has_changed(value: object, held: Sequence[object]) -> bool:
    """An attribute that is added, as by a `cached_property`, does not count."""
    now = list(_held_by(value))
    is_resized = len(now) != len(held) and isinstance(value, Sized)
    return is_resized or not all(map(operator.is_, now, held))


def counterparts(*values: object) -> Iterator[tuple[object, ...]]:
    """The changeable objects at each place in `values`, of one form, where they are not one."""
    first, children = values[0], [children_of(x) or () for x in values]
    if all(x is first for x in values):
        return
    has_attributes = children[0] or (type(first).__dictoffset__ and not is_ours(first))
    if isinstance(first, list | dict | set) or (has_attributes and not isinstance(first, tuple)):
        yield values
    for parts in zip(*children, strict=False):
        yield from counterparts(*parts)
