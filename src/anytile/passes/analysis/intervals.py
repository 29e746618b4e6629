"""Interval arithmetic for the IR's integer operations, before their results wrap.

It knows nothing of values, so TileLang's expressions use it too. A boolean is 0 or 1.
"""

import operator
from collections.abc import Callable, Sequence

Interval = tuple[int, int]  # both ends are included


def hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def magnitude(interval: Interval) -> Interval:
    """Widens it to all the numbers that have the sign and bit length of one of its ends."""
    low, high = interval
    below, above = 1 << abs(low).bit_length(), 1 << abs(high).bit_length()
    return below >> 1 if low >= 0 else 1 - below, above - 1 if high >= 0 else -(above >> 1)


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """For a function that is monotonic in each operand."""
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _truth(always: bool, never: bool) -> Interval:
    return (1, 1) if always else (0, 0) if never else (0, 1)


def _are_apart(a: Interval, b: Interval) -> bool:
    return a[1] < b[0] or b[1] < a[0]


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[0] > 0:
        low, high = _corners(operator.floordiv, a, b)
        return low, high + 1 if high < 0 else high  # which may be rounded towards zero
    largest = max(-a[0], a[1])
    return (0, largest) if a[0] >= 0 and b[0] >= 0 else (-largest, largest)


def _remainder(a: Interval, b: Interval) -> Interval:
    below_divisor = max(-b[0], b[1]) - 1
    if a[0] >= 0 and b[0] >= 0:
        return 0, min(a[1], below_divisor) if b[0] else a[1]  # `x % 0` is x
    largest = below_divisor if b[0] > 0 else max(-a[0], a[1], below_divisor)
    return -largest, largest


def _shift(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval | None:
    return _corners(function, a, b) if b[0] >= 0 and b[1] < 64 else None


def _and(a: Interval, b: Interval) -> Interval | None:
    if a[0] == a[1] and b[0] == b[1]:
        return a[0] & b[0], a[0] & b[0]
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _in_the_bits_of(a: Interval, b: Interval, least: int) -> Interval | None:
    return (least, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


RULES: dict[str, Callable[..., Interval | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (0, max(-a[0], a[1])),
    "mul": lambda a, b: _corners(operator.mul, a, b),
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "shl": lambda a, b: _shift(operator.lshift, a, b),
    "shr": lambda a, b: _shift(operator.rshift, a, b),
    "idiv": _quotient,
    "rem": _remainder,
    "and": _and,
    "or": lambda a, b: _in_the_bits_of(a, b, least=max(a[0], b[0])),
    "xor": lambda a, b: _in_the_bits_of(a, b, least=0),
    "lt": lambda a, b: _truth(always=a[1] < b[0], never=a[0] >= b[1]),
    "le": lambda a, b: _truth(always=a[1] <= b[0], never=a[0] > b[1]),
    "eq": lambda a, b: _truth(always=len({*a, *b}) == 1, never=_are_apart(a, b)),
    "ne": lambda a, b: _truth(always=_are_apart(a, b), never=len({*a, *b}) == 1),
    "select": lambda condition, a, b: {(1, 1): a, (0, 0): b}.get(condition) or hull(a, b),
    **dict.fromkeys(("cast", "broadcast_in_dim", "reshape", "guard"), lambda a: a),
}


def interval_of(
    name: str, operands: Sequence[Interval], rounding: object = None
) -> Interval | None:
    """None if nothing is known. `rounding` is the operation's attribute, if it has that."""
    if name == "rem" and rounding == "down" and operands[0][0] < 0 < operands[1][0]:
        return 0, operands[1][1] - 1  # it takes the divisor's sign
    return RULES[name](*operands) if name in RULES else None
