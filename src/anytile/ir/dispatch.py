"""Tables of methods, for the classes that do something different for each kind of operation."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

_Method = TypeVar("_Method", bound=Callable[..., object])
_Result = TypeVar("_Result")


def rule(*keys: str | type) -> Callable[[_Method], _Method]:
    """Enters a method in the `rules` of its `Dispatcher`, under each of `keys`."""

    def marked(method: _Method) -> _Method:
        vars(method)["rule_for"] = keys
        return method

    return marked


class Dispatcher(Generic[_Result]):
    """A subclass inherits the `rules`, and a method that overrides a rule takes its place."""

    rules: Mapping[str | type, Callable[..., _Result]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls)
        inherited = {key: own.get(method.__name__, method) for key, method in cls.rules.items()}
        added = {key: method for method in own.values() for key in getattr(method, "rule_for", ())}
        cls.rules = inherited | added
