"""Finds which thread may touch each byte of a buffer, so that a thread's own need no barrier."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.passes.analysis.intervals import Interval

_NOBODY, _SEVERAL = -1, -2
_MOST_ELEMENTS = 1 << 18  # that are listed for one access


class Start(NamedTuple):
    """An offset that is `origin` plus some multiple of `step`."""

    origin: int
    step: int


def start_of(x: ir.Value) -> Start:
    """Offsets into a buffer are far too small to wrap."""
    if isinstance(x, ir.Constant):
        return Start(int(x.value), 0)
    if op := x.defined_by("add", "sub"):
        a, b = map(start_of, op.operands)
        return Start(
            a.origin + (b.origin if op.name == "add" else -b.origin), math.gcd(a.step, b.step)
        )
    if (op := x.defined_by("mul", "shl")) and isinstance(constant := op.operands[1], ir.Constant):
        factor, a = int(constant.value), start_of(op.operands[0])
        factor = factor if op.name == "mul" else 1 << factor % x.dtype.bits
        return Start(a.origin * factor, abs(a.step * factor))
    if (op := x.defined_by("cast")) and op.operands[0].dtype is ir.I32 and x.dtype is ir.I64:
        return start_of(op.operands[0])
    return Start(0, 1)


@dataclass(frozen=True)
class Owners:
    """For each `unit` of bytes in `buffer`, the thread that may touch it."""

    buffer: ir.Value = field(repr=False)
    unit: int
    table: bytes = field(repr=False)

    def meets(self, other: Owners) -> bool:
        """Whether two different threads may touch one byte. The buffer must be the same."""
        unit = min(self.unit, other.unit)
        a, b = (np.frombuffer(x.table, np.int16).repeat(x.unit // unit) for x in (self, other))
        a, b = a[: len(b)], b[: len(a)]
        return bool(((a != _NOBODY) & (b != _NOBODY) & ((a != b) | (a == _SEVERAL))).any())


def owners_of(
    buffer: ir.Value,
    size: int,
    start: ir.Value,
    bounds: Interval,
    offsets: NDArray[np.int64],
    threads: NDArray[np.int64],
    unit: int,
) -> Owners | None:
    """Each row of `offsets`, from `start`, is touched by one of `threads`.

    What falls outside the `size` bytes of the buffer must be masked off, so it is left out.
    """
    origin, step = start_of(start)
    low, high = max(bounds[0], -int(offsets.max())), min(bounds[1], size - int(offsets.min()))
    starts = range(low + (origin - low) % step, high + 1, step) if step else [origin]
    if len(starts) * offsets.size > _MOST_ELEMENTS:
        return None
    places = np.add.outer(np.array(starts, np.int64), offsets)
    if (places % unit).any():
        return None
    is_inside = (places >= 0) & (places < size)
    by = np.broadcast_to(threads[:, None], places.shape)[is_inside]
    table, places = np.full(-(-size // unit), _NOBODY, np.int16), places[is_inside] // unit
    table[places] = by
    table[places[table[places] != by]] = _SEVERAL
    return Owners(buffer, unit, table.tobytes())
