"""Cuts a long block into parts, which become functions: LLVM's time is quadratic in their size."""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir

LONGEST_BLOCK = 3000  # in operations, with those nested in them


class Part(NamedTuple):
    ops: Sequence[ir.Op]
    inputs: Sequence[ir.Value]
    outputs: Sequence[ir.Value]


def _inputs(ops: Sequence[ir.Op]) -> list[ir.Value]:
    used: list[ir.Value] = []
    made: set[ir.Value] = set()
    (whole := ir.Block()).ops = list(ops)
    for op in whole.walk():
        used += op.operands
        made.update(op.results)
        for region in op.regions:
            used += region.results
            made.update(region.params)
    return [x for x in dict.fromkeys(used) if x not in made and not isinstance(x, ir.Constant)]


def _size(op: ir.Op) -> int:
    inner = (x for region in op.regions for x in region.ops if x.regions)
    return 1 + sum(len(region.ops) for region in op.regions) + sum(_size(x) - 1 for x in inner)


def parts_of(block: ir.Block) -> list[Part]:
    """A block that is short enough has no parts."""
    sizes = [_size(op) if op.regions else 1 for op in block.ops]
    if sum(sizes) <= LONGEST_BLOCK:
        return []
    runs: list[list[ir.Op]] = []
    room = 0
    for op, size in zip(block.ops, sizes, strict=True):
        if size > room:
            runs.append([])
            room = LONGEST_BLOCK // 2
        runs[-1].append(op)
        room -= size
    parts, needed = [], set(block.results)
    for run in reversed(runs):
        parts.append(Part(run, _inputs(run), [x for op in run for x in op.results if x in needed]))
        needed.update(parts[-1].inputs)
    return parts[::-1]
