"""Counts the bank conflicts of accesses to scratch, and says whether a swizzle would spare them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES
from anytile.gpu.thread_ir import VECTOR_BYTES, WORD_BYTES

_Offsets = TypeVar("_Offsets", ir.Value, NDArray[np.int64])
_MOST_DIGITS = 3
_LEAST_GAIN = 3  # as each swizzled address takes instructions of its own


class WarpAccess(NamedTuple):
    offsets: NDArray[np.int64]  # of each lane of a warp, in one instruction
    size: int  # the bytes that a lane moves
    instructions: int  # how many there are like it


def swizzle(offsets: _Offsets, digits: int) -> _Offsets:
    """Permutes the vectors within each row of banks, by octal digits of the row's number."""
    swizzled = offsets
    for digit in range(1, digits + 1):
        swizzled = swizzled ^ (offsets >> 3 * digit & BANK_ROW_BYTES - VECTOR_BYTES)
    return swizzled


def choose_swizzle(accesses: Sequence[WarpAccess]) -> int:
    """The fewest digits that do the best, or none if that gains little."""
    costs = [
        sum(x.instructions * _wavefronts(swizzle(x.offsets, digits), x.size) for x in accesses)
        for digits in range(_MOST_DIGITS + 1)
    ]
    return costs.index(min(costs)) if costs[0] >= _LEAST_GAIN * min(costs) else 0


def _wavefronts(offsets: NDArray[np.int64], size: int) -> int:
    """The lanes that fill one row are served together, and a bank gives them one word at a time."""
    together, banks = BANK_ROW_BYTES // max(size, WORD_BYTES), BANK_ROW_BYTES // WORD_BYTES
    groups = np.split(offsets // WORD_BYTES, range(together, len(offsets), together))
    return sum(int(np.bincount(np.unique(words) % banks).max()) for words in groups)
