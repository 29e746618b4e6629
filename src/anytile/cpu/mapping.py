"""Chooses how a grid of a given size is best run. Each choice is compiled apart."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from anytile import ir, llvm, passes
from anytile.cpu.accumulators import reduce_in_loops
from anytile.cpu.frame import carried_bytes
from anytile.cpu.split_reductions import Split, find_split
from anytile.passes.analysis.flow import Flow
from anytile.passes.analysis.intervals import Interval

_STREAMED_BYTES = 1 << 25  # an output this large would only push everything else out of the cache
_ROW_BYTES = 1024  # how much of a row a batch should read at once
_BATCH_BYTES = 1 << 19  # the largest tile of a batch
_LEAST_BATCH = 8
_LEAST_BATCHES = 8  # so that threads still have a share each
_DIVISIONS = ("idiv", "rem", "shr", "and")


class Mapping(NamedTuple):
    batch: int = 1  # how many neighbouring programs run as one
    streams: bool = False  # whether stores pass the cache by
    splits: bool = False  # whether a long reduction runs in parts, which threads may share


def _best_batch(function: ir.Function, accesses: Sequence[ir.Op]) -> int:
    """Batches where neighbouring programs, rather than neighbouring lanes, are adjacent."""
    index, gained = passes.IndexAnalysis(function), {}
    for op in accesses:
        access, size = ir.Access.split(op.operands)[0], op.operands[-1].dtype.size
        strides = (x for x, length in zip(access.strides, access.shape, strict=True) if length > 1)
        has_rows = access.gathered_axes or any(ir.equals(x, size) for x in strides)
        if not has_rows and index.programs[access.start].stride == size:
            gained[op] = access
    if not gained or not passes.can_batch(function):
        return 1
    varying = passes.varying_values(function)
    others = [op for op in accesses if op not in gained and not varying.isdisjoint(op.operands)]
    if sum(map(_lanes, gained)) <= sum(map(_lanes, others)):
        return 1
    largest = max(x.count * max(x.dtype.size, 4) for x in varying)
    size = max((_lanes(op), op.operands[-1].dtype.size) for op in gained)[1]
    # After `program % n`, only as many are adjacent as are proven to be.
    divided = Flow(function).downstream(x for x in varying if x.defined_by(*_DIVISIONS))
    periods = [index.programs[x.start].contiguity for x in gained.values() if x.start in divided]
    return min(_ROW_BYTES // size, _BATCH_BYTES // largest, *periods)


def _lanes(op: ir.Op) -> int:
    return ir.Access.split(op.operands)[0].offsets.count


@lru_cache(maxsize=256)
def _survey(function: ir.Function) -> tuple[int, int]:
    """What no grid changes: the best batch, and the bytes of the largest store."""
    accesses = [op for op in function.body.walk() if op.name in ir.ACCESSES]
    stored = [op.operands[-1] for op in accesses if op.name == "store"]
    return _best_batch(function, accesses), max((x.count * x.dtype.size for x in stored), default=0)


@lru_cache(maxsize=256)
def _split_of(function: ir.Function, register_bytes: int) -> Split | None:
    return find_split(reduce_in_loops(function, register_bytes))


def choose_mapping(
    function: ir.Function, machine: llvm.Machine, sizes: Sequence[Interval]
) -> Mapping:
    """`sizes` bounds the grid's three sizes, and then the integer arguments."""
    grid = [least for least, _ in sizes[:3]]
    (best, stored_bytes), programs = _survey(function), math.prod(grid)
    most = min(best, grid[0], programs // _LEAST_BATCHES)
    # Only a few sizes, as each needs code of its own.
    batch = next((x for x in (best, 64, 16, _LEAST_BATCH) if _LEAST_BATCH <= x <= most), 1)
    split = _split_of(function, carried_bytes(machine)) if batch == 1 else None
    splits = split is not None and split.pays(sizes)
    return Mapping(batch, programs * stored_bytes >= _STREAMED_BYTES, splits)
