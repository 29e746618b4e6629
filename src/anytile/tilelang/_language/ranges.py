"""The least and greatest values of integer operations. They prove bounds checks needless."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

Range = tuple[Any, Any]


def _corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    def rule(a: Range, b: Range) -> Range:
        values = [function(x, y) for x in a for y in b]
        return min(values), max(values)

    return rule


def _quotient(a: Range, b: Range) -> Range | None:
    if b[0] <= 0:
        return None
    low, high = _corners(operator.floordiv)(a, b)
    return low, high + (high < 0)  # a truncating division rounds those up


def _shift(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range | None]:
    return lambda a, b: _corners(function)(a, b) if b[0] >= 0 and b[1] < 64 else None


def _mask(a: Range, b: Range) -> Range | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _bits(a: Range, b: Range) -> Range | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


_RULES: dict[str, Callable[..., Range | None]] = {
    "add": _corners(operator.add),
    "sub": _corners(operator.sub),
    "mul": _corners(operator.mul),
    "min": _corners(min),
    "max": _corners(max),
    "neg": lambda a: (-a[1], -a[0]),
    "idiv": _quotient,
    "rem": lambda a, b: (0, min(a[1], b[1] - 1)) if a[0] >= 0 and b[0] > 0 else None,
    "shl": _shift(operator.lshift),
    "shr": _shift(operator.rshift),
    "and": _mask,
    "or": _bits,
    "xor": _bits,
}


def range_of(name: str, operands: Sequence[Range]) -> Range | None:
    """Before any wrapping. None if nothing is known."""
    return _RULES[name](*operands) if name in _RULES else None


def decide(name: str, a: Range, b: Range) -> bool | None:
    """The result of a comparison, if the ranges settle it."""
    below, above = a[1] < b[0], a[0] > b[1]
    if name in ("eq", "ne"):
        return name == "ne" if below or above else None
    if name == "lt":
        return True if below else False if a[0] >= b[1] else None
    return True if a[1] <= b[0] else False if above else None
