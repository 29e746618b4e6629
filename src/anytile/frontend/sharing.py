"""Finds out who else holds a Python object, so that no change to it goes unseen by them."""

import dataclasses
import gc
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from inspect import Signature
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType

from anytile.frontend.joins import children_of
from anytile.frontend.libraries import is_ours

_OPAQUE_HOLDERS = Iterator, BuiltinMethodType, MethodType, CellType, partial


def _held_by(value: object) -> Iterable[object]:
    if (children := children_of(value)) is not None:
        return children
    if isinstance(value, _OPAQUE_HOLDERS):
        return gc.get_referents(value)
    if isinstance(signature := getattr(value, "__dict__", {}).get("__signature__"), Signature):
        return [x.default for x in signature.parameters.values()]  # a function of the kernel's own
    if isinstance(value, type | ModuleType | FunctionType) or is_ours(value):
        return ()
    return getattr(value, "__dict__", {}).values()


def count_holders(value: object, scopes: Iterable[Mapping[str, object]]) -> int:
    """How many variables, and places in the objects that they lead to, hold `value` itself."""
    held, seen = [x for scope in scopes for x in scope.values()], set()
    for x in held:
        if id(x) not in seen:
            seen.add(id(x))
            held += _held_by(x)
    return sum(x is value for x in held)


def counterparts(*values: object) -> Iterator[tuple[object, ...]]:
    """The changeable objects at each place in `values`, of one form, where they are not one."""
    first, children = values[0], [children_of(x) or () for x in values]
    if all(x is first for x in values):
        return
    if isinstance(first, list | dict | set) or (children[0] and dataclasses.is_dataclass(first)):
        yield values
    for parts in zip(*children, strict=False):
        yield from counterparts(*parts)
