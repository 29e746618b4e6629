"""Private. A `cached_property` without Python 3.11's lock, which a fork can leave held for ever."""

from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class cached_property(Generic[_T]):
    def __init__(self, compute: Callable[..., _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._name, self._compute(instance))
