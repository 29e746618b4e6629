"""Arithmetic for grids and block sizes, on the host or in a kernel."""

import operator

from anytile.frontend import UserValue
from anytile.triton._language import operators
from anytile.triton._language.constants import unwrap
from anytile.triton._language.tensors import tensor


def cdiv(x: UserValue, y: UserValue) -> UserValue:
    """`x / y` rounded up. It takes arrays and PyTorch's symbolic sizes too."""
    if isinstance(x, int) and isinstance(y, int):
        return -(-x // y)
    x, y = unwrap(x), unwrap(y)
    if isinstance(x, tensor) or isinstance(y, tensor):
        return operators.cdiv(x, y)
    is_negative = isinstance(y, int) and y < 0
    return (x + (y + 1 if is_negative else y - 1)) // y


def next_power_of_2(n: int) -> int:
    """The least power of 2 that is `n` or more, but 0 for an `n` under 1."""
    return 1 << (operator.index(n) - 1).bit_length() if n > 0 else 0
