"""`constexpr`, which wraps a constant on the host. Inside a kernel, constants are unwrapped."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from anytile.frontend import UserValue


@dataclass(init=False, repr=False, eq=False)  # which makes its value the key of a specialisation
class constexpr:
    """Marks a parameter, a variable or a global as known when the kernel is compiled."""

    value: UserValue

    def __init__(self, value: object) -> None:
        self.value = value.value if isinstance(value, constexpr) else value

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[object]:
        return iter(self.value)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.value(*args, **kwargs)

    def logical_and(self, other: object) -> "constexpr":
        return constexpr(self.value and unwrap(other))

    def logical_or(self, other: object) -> "constexpr":
        return constexpr(self.value or unwrap(other))


def _forwarded(
    function: Callable[..., object], reflected: bool = False
) -> Callable[..., constexpr]:
    def method(*operands: object) -> constexpr:
        return constexpr(function(*map(unwrap, reversed(operands) if reflected else operands)))

    return method


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_UNREFLECTED = ("neg", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge", "getitem")
for _name in (*_BINARY, *_BITWISE, *_UNREFLECTED):
    _function = getattr(operator, f"__{_name}__")
    setattr(constexpr, f"__{_name}__", _forwarded(_function))
    if _name not in _UNREFLECTED:
        setattr(constexpr, f"__r{_name}__", _forwarded(_function, reflected=True))


class const:
    """Annotates a pointer parameter that the kernel must not write through."""


def map_tuple(function: Callable[[object], object], items: Iterable[object]) -> tuple[object, ...]:
    """Keeps the class of a named tuple."""
    return getattr(items, "_make", tuple)(map(function, items))


def unwrap(value: object) -> UserValue:
    """`value` as the language's functions take it: without wrappers, and with tuples for lists."""
    if isinstance(value, constexpr):
        value = value.value
    if isinstance(value, np.generic):
        return value.item()
    return map_tuple(unwrap, value) if isinstance(value, tuple | list) else value
