"""Takes a nested argument apart into leaves: arrays, numbers and constants."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from anytile.runtime.arguments import PLAIN_TYPES, Slot, Static, check_depth
from anytile.runtime.arrays import is_array


class Converted(NamedTuple):
    """An object that stands for another."""

    kind: type
    convert: Callable[..., object]
    result: "Form"
    is_static: bool = False


class Items(NamedTuple):
    """A tuple or a list."""

    kind: type
    items: tuple["Form", ...]


# The types throughout an argument. That of a leaf is just its type.
Form = type | Converted | Items
Leaf = tuple[Slot, object]

_VALUE, _ITEM = operator.attrgetter("value"), operator.methodcaller("item")


def form_of(value: object, unwrap: Callable[[object], object], depth: int = 0) -> Form:
    check_depth(depth)
    if type(value) in PLAIN_TYPES or is_array(value):
        return type(value)
    if type(value) in (tuple, Static):
        return _form_of_unwrapped(value, unwrap, depth)
    return Converted(type(value), unwrap, _form_of_unwrapped(unwrap(value), unwrap, depth))


def _form_of_unwrapped(value: object, unwrap: Callable[[object], object], depth: int) -> Form:
    kind = type(value)
    if kind in PLAIN_TYPES or is_array(value):
        return kind
    if isinstance(value, Static):
        return Converted(kind, _VALUE, type(value.value), is_static=True)
    if isinstance(value, tuple | list):
        return Items(kind, tuple([form_of(item, unwrap, depth + 1) for item in value]))
    if isinstance(value, np.generic):
        return Converted(kind, _ITEM, type(value.item()))
    if isinstance(value, int | float):
        plain = int if isinstance(value, int) else float
        return Converted(kind, plain, plain)
    return kind


def flatten(slot: Slot, form: Form, value: object) -> Iterator[Leaf]:
    if isinstance(form, Converted):
        slot = replace(slot, constant=True) if form.is_static else slot
        yield from flatten(slot, form.result, form.convert(value))
    elif isinstance(form, Items):
        items = cast(Sequence[object], value)
        for i, item in enumerate(form.items):
            yield from flatten(replace(slot, name=f"{slot.name}[{i}]"), item, items[i])
    else:
        yield slot, value


def unflatten(form: Form, leaves: Iterator[object]) -> object:
    """What is left of an argument once it is converted, with `leaves` in place of its own."""
    if isinstance(form, Converted):
        return unflatten(form.result, leaves)
    if isinstance(form, Items):
        make: Callable[[list[object]], object] = getattr(form.kind, "_make", form.kind)
        return make([unflatten(item, leaves) for item in form.items])
    return next(leaves)
