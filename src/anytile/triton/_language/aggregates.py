"""Classes of the user's own, whose instances can be made in kernels and pass through loops."""

import copy
import dataclasses
from collections.abc import Callable

from anytile.frontend import UserValue
from anytile.triton._language.tensors import builtin


def aggregate(cls: type) -> type:
    """Its fields are its annotations, and its methods may be jit functions."""
    for name, member in list(vars(cls).items()):
        if hasattr(member, "arg_names"):
            setattr(cls, name, _as_method(member))
    return dataclasses.dataclass(cls, init="__init__" not in vars(cls), eq=False)


def _as_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *args, **kwargs: function(*args, **kwargs)


@builtin
def aggregate_replace(instance: UserValue, **changes: object) -> object:
    """A copy of an aggregate, with new values for the fields that are named."""
    if unknown := changes.keys() - {field.name for field in dataclasses.fields(instance)}:
        raise TypeError(f"{type(instance).__name__} has no field `{min(unknown)}`")
    changed = copy.copy(instance)
    vars(changed).update(changes)
    return changed


def must_use_result(x: object, s: object = True) -> object:
    """Decorates a function, with or without a message. Unused results go unreported."""
    return (lambda function: function) if isinstance(x, str) else x
