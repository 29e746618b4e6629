"""Chooses how a grid of a given size is best run. Each choice is compiled apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, passes

_STREAMED_BYTES = 1 << 25  # an output this large would only push everything else out of the cache
_RUN_BYTES = 1024  # how much of a row a batch should read at once
_BATCH_BYTES = 1 << 19  # the largest tile of a batch
_LEAST_BATCH = 8
_LEAST_BATCHES = 8  # so that threads still have a share each


class Mapping(NamedTuple):
    batch: int = 1  # how many neighbouring programs run as one
    streams: bool = False  # whether stores pass the cache by


def _batch(function: ir.Function, accesses: Sequence[ir.Op], grid: Sequence[int]) -> int:
    """Batches where neighbouring programs, rather than neighbouring lanes, are adjacent."""
    neighbours = passes.Neighbours(function)
    gained, others = [], 0
    for op in accesses:
        access, size = ir.Access.split(op.operands)[0], op.operands[-1].dtype.size
        has_rows = access.gathered_axes or any(ir.equals(x, size) for x in access.strides)
        if neighbours.slope(access.start) == size and not has_rows:
            gained.append((access.offsets.count, size))
        elif neighbours.varies(*op.operands):
            others += access.offsets.count
    if sum(count for count, _ in gained) <= others or not neighbours.can_batch():
        return 1
    largest = max(x.count * max(x.dtype.size, 4) for x in neighbours.slopes)
    limits = _RUN_BYTES // max(gained)[1], _BATCH_BYTES // largest, grid[0]
    most = min(*limits, max(math.prod(grid) // _LEAST_BATCHES, 1))
    # Powers of four, so that few sizes of grid need code of their own.
    choices = [min(limits[:2]), 64, 16, _LEAST_BATCH]
    return next((x for x in choices if _LEAST_BATCH <= x <= most), 1)


def choose_mapping(function: ir.Function, grid: Sequence[int]) -> Mapping:
    accesses = [op for op in function.body.walk() if op.name in ir.ACCESSES]
    stored = [op.operands[-1] for op in accesses if op.name == "store"]
    written = math.prod(grid) * max((x.count * x.dtype.size for x in stored), default=0)
    return Mapping(_batch(function, accesses, grid), written >= _STREAMED_BYTES)
