"""Atomic sums of several floats at once.

No processor here adds floats atomically, and a compare-and-swap costs the same at any width.
"""

import operator
from functools import reduce
from typing import Any

from anytile import ir

_WORD = ir.U64


def lanes_at_once(kind: str, dtype: ir.DType, length: int) -> int:
    """How many adjacent lanes of a row `add_to_word` should take, or 1."""
    count = _WORD.size // dtype.size
    return count if kind == "add" and dtype.is_float and length % count == 0 else 1


def add_to_word(address: ir.Value, addends: ir.Value, **ordering: Any) -> ir.Value:
    """Adds a vector to the aligned word at `address`, and gives what was there."""
    dtype = addends.dtype
    piece, shifts = ir.integer_type(dtype.bits, False), range(0, _WORD.bits, dtype.bits)

    def split(word: ir.Value) -> ir.Value:
        return ir.bitcast(ir.pack([ir.cast(word >> shift, piece) for shift in shifts]), dtype)

    def join(vector: ir.Value) -> ir.Value:
        pieces = ir.bitcast(vector, piece)
        words = (ir.cast(ir.extract(pieces, k), _WORD) << shift for k, shift in enumerate(shifts))
        return reduce(operator.or_, words)

    return split(ir.update_with(lambda old: join(split(old) + addends), address, _WORD, **ordering))
