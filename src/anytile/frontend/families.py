"""Names the members of a family of a language's functions, which one factory makes."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def named(name: str, doc: str | None = None) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        function.__name__ = function.__qualname__ = name
        function.__doc__ = doc or function.__doc__
        return function

    return decorate


def taking(names: Iterable[str]) -> Callable[[Function], Function]:
    """Shows parameters of these names in the place of a function's `*operands`."""

    def decorate(function: Function) -> Function:
        types = function.__annotations__
        operand = partial(Parameter, kind=Parameter.POSITIONAL_ONLY, annotation=types["operands"])
        signature = Signature([*map(operand, names)], return_annotation=types["return"])
        vars(function)["__signature__"] = signature
        return function

    return decorate
