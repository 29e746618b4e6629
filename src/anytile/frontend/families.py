"""Names the members of a family of a language's functions, which one factory makes."""

from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def named(name: str, doc: str | None = None) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        function.__name__ = function.__qualname__ = name
        function.__doc__ = doc or function.__doc__
        return function

    return decorate
