"""Reads each launch's IR for what it loads, what it writes and how it is tiled."""

import ctypes
import sys
import traceback
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from anytile import ir, passes
from anytile.check.tuning import rehearse
from anytile.cutile.tune import exhaustive_search
from anytile.errors import Location
from anytile.interpreter import Interpreter, Region
from anytile.judge.cases import Array
from anytile.judge.messages import Tiling
from anytile.runtime.autotune import Search
from anytile.runtime.timing import time_calls

_TUNERS = {x.__code__ for x in (exhaustive_search, rehearse, Search.run, time_calls)}

Arguments = Sequence[Region | ir.Number]


def storages_of(arguments: Arguments) -> dict[int, int]:
    """Where each array's storage starts, by the number of its parameter."""
    return {i: x.low for i, x in enumerate(arguments) if isinstance(x, Region)}


class Summary(NamedTuple):
    """Arrays go by the numbers of their parameters."""

    function: ir.Function  # for the interpreter: it has no annotations, and roles take turns
    read: set[int]
    written: dict[int, Location | None]  # with the last store to each
    gathers: list[tuple[set[int], Location | None]]
    tiling: Tiling


@lru_cache(maxsize=256)
def summarise(traced: ir.Function) -> Summary:
    function = passes.remove_dead_code(passes.simplify_carried(passes.strip_annotations(traced)))
    params = function.body.params
    arrays = {i for i, x in enumerate(params) if x.dtype is ir.MEMORY}
    read, written, gathers, loads, loops = set(), dict[int, Location | None](), [], [], []
    for op in function.body.walk():
        if op.name == "for" and all(isinstance(x, ir.Constant) for x in op.operands[:3]):
            start, stop, step = (x.value for x in op.operands[:3])  # type: ignore[attr-defined]
            loops.append(len(range(start, stop, step or 1)))
        if op.name not in ir.ACCESSES or ir.is_scratch(op.operands[0]):
            continue
        access, _ = ir.Access.split(op.operands)
        # A pointer that is chosen at run time may reach any of them.
        reached = {params.index(access.base)} if access.base in params else arrays
        if op.name != "load":
            written |= dict.fromkeys(reached, op.location)
        if op.name != "store":
            read |= reached
            loads.append(access.shape)
            if access.gathered_axes or not access.shape:
                gathers.append((reached, op.location))
    tiling = Tiling(tuple(loads), tuple(loops))
    return Summary(passes.take_turns(function), read, written, gathers, tiling)


class Launch(NamedTuple):
    summary: Summary
    grid: Sequence[int]
    arguments: Arguments
    inputs: set[int]  # the parameters through which it read an input, or a copy of one
    is_tuning: bool  # it was made only to be timed

    @property
    def gathers(self) -> list[Location | None]:
        return [where for reached, where in self.summary.gathers if reached & self.inputs]


def is_tuning() -> bool:
    """Whether an autotuner, or a `do_bench`, is making the current launch."""
    return any(frame.f_code in _TUNERS for frame, _ in traceback.walk_stack(sys._getframe()))


def count_reads(launches: Sequence[Launch]) -> int:
    """How many input elements were loaded, found by interpreting the launches on copies."""
    return sum(_reads_of(launch) for launch in launches if not launch.is_tuning)


def on_copies(launch: Launch) -> tuple[Arguments, dict[int, Array]]:
    """Its arguments, and the copies that they now point into, by where the originals start."""
    copies: dict[int, Array] = {}

    def copied(region: Region) -> Region:
        size = region.high - region.low
        if region.low not in copies:
            copies[region.low] = np.frombuffer(ctypes.string_at(region.low, size), "u1").copy()
        low = copies[region.low].ctypes.data
        return Region(low + region.address - region.low, low, low + size)

    return [copied(x) if isinstance(x, Region) else x for x in launch.arguments], copies


def _reads_of(launch: Launch) -> int:
    summary, grid, arguments, inputs, _ = launch
    moved, copies = on_copies(launch)
    counter = _ReadCounter([copies[low] for low in {storages_of(arguments)[i] for i in inputs}])
    counter.launch(summary.function, grid, moved)
    return counter.count


class _ReadCounter(Interpreter):
    def __init__(self, arrays: Sequence[Array]) -> None:
        super().__init__()
        self.count = 0
        self._spans = [(x.ctypes.data, x.ctypes.data + x.nbytes) for x in arrays]

    def run_load(self, op: ir.Op, *operands: Array) -> Sequence[Array]:
        addresses = np.unique(self._lanes(op)[0])
        for low, high in self._spans:
            self.count += int(np.count_nonzero((low <= addresses) & (addresses < high)))
        return super().run_load(op, *operands)
