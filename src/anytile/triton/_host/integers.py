"""Arithmetic for grids and block sizes, on the host or in a kernel."""

import operator
from typing import Any

from anytile.triton._language.constants import constexpr


def cdiv(x: Any, y: Any) -> Any:
    quotient = (x + (y - 1)) // y
    return quotient.value if isinstance(quotient, constexpr) else quotient


def next_power_of_2(n: int) -> int:
    """The least power of 2 that is `n` or more, but 0 for an `n` under 1."""
    return 1 << (operator.index(n) - 1).bit_length() if n > 0 else 0
