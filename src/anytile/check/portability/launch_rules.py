"""Tests of a launch: its grid, and its kernel's IR at its sizes.

Each takes a launch and the settings of its rule, and gives everything that is refused.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from anytile import ir
from anytile.check.callers import users_line
from anytile.errors import Location

_LANEWISE = (*ir.ELEMENTWISE, "broadcast_in_dim", "reshape", "take")
_SAMPLED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "cast": int}
_DEEPEST_SAMPLE = 24


class Launch(NamedTuple):
    function: ir.Function
    grid: tuple[int, ...]
    integers: tuple[int, ...]  # the arguments of the integer parameters


class Refusal(NamedTuple):
    what: str
    location: Location | None
    related: Location | None = None
    remark: str | None = None  # about `related`


def grid_size(
    launch: Launch, most: int | None = None, most_by_axis: Sequence[int] = ()
) -> Iterator[Refusal]:
    if most and (count := math.prod(launch.grid)) > most:
        yield Refusal(f"a grid of {count:,} programs; its limit is {most:,}", users_line())
    for axis, (size, limit) in enumerate(zip(launch.grid, most_by_axis, strict=False)):
        if size > limit:
            what = f"{size:,} programs along axis {axis} of a grid; its limit is {limit:,}"
            yield Refusal(what, users_line())


def _sources(function: ir.Function) -> dict[ir.Value, Sequence[ir.Value]]:
    """The values whose lanes each value is made of, through loops and branches too."""
    found: dict[ir.Value, Sequence[ir.Value]] = {}
    for op in function.body.walk():
        if op.name in _LANEWISE:
            found[op.result] = op.operands
        elif op.name in ("for", "while", "if"):
            bodies = op.regions[1:] if op.name == "while" else op.regions
            for i in range(-len(op.results), 0):  # from the end, as what is carried comes last
                found[op.results[i]] = [body.results[i] for body in bodies]
                for region in () if op.name == "if" else op.regions:
                    found[region.params[i]] = [op.operands[i], op.regions[-1].results[i]]
    return found


@lru_cache(maxsize=64)
def _loads_of_reversed_sums(function: ir.Function) -> list[tuple[ir.Op, ir.Op]]:
    """Each reversed cumulative sum, with each load of a tile that it sums."""
    sources, pairs = _sources(function), []
    for scan in (op for op in function.body.walk() if op.name == "scan" and op.attrs["reverse"]):
        reached = list(scan.operands) if [op.name for op in scan.regions[0].ops] == ["add"] else []
        seen = set(reached)
        for x in reached:
            reached += (new := [y for y in dict.fromkeys(sources.get(x, ())) if y not in seen])
            seen.update(new)
        pairs += [(scan, x.op) for x in reached if x.op and x.op.name == "load" and x.count > 1]
    return pairs


def masked_reverse_sum(launch: Launch) -> Iterator[Refusal]:
    for scan, load in _loads_of_reversed_sums(launch.function):
        access = ir.Access.split(load.operands)[0]
        wanted = [(access.mask, 1), *((low, 0) for low in access.lows)]
        wanted += zip(access.highs, access.shape, strict=True)
        if not all(ir.equals(*pair) for pair in wanted):
            what = "`cumsum` with reverse=True of data that was loaded under a mask"
            yield Refusal(what, scan.location, load.location, "this load has the mask")


class _Sampler:
    """Evaluates one lane of an offset, in the second program and the second turn of each loop.

    What only a run can tell, such as a loaded index, has no value.
    """

    def __init__(self, launch: Launch) -> None:
        function, self._grid = launch.function, launch.grid
        integers = (x for x in function.body.params if x.dtype.is_integer)
        self._arguments = dict(zip(integers, launch.integers, strict=False))
        loops = (op for op in function.body.walk() if op.name == "for")
        self._loops = {op.regions[0].params[0]: op for op in loops}
        self._known: dict[tuple[ir.Value, tuple[int, ...]], int | None] = {}

    def __call__(self, x: ir.Value, lane: tuple[int, ...] = (), depth: int = 0) -> int | None:
        if (x, lane) not in self._known and depth < _DEEPEST_SAMPLE:
            self._known[x, lane] = self._compute(x, lane, depth + 1)
        return self._known.get((x, lane))

    def _compute(self, x: ir.Value, lane: tuple[int, ...], depth: int) -> int | None:
        if isinstance(x, ir.Constant):
            return x.value if x.dtype.is_integer else None
        if loop := self._loops.get(x):
            start, stop, step = (self(bound, (), depth) for bound in loop.operands[:3])
            if start is None or stop is None or not step:
                return None
            turns = range(start, stop, step)[:2]
            return turns[-1] if turns else None
        if not (op := x.op):
            return self._arguments.get(x)
        if op.name == "program_id":
            return min(self._grid[op.attrs["axis"]] - 1, 1)
        if op.name == "iota":
            return lane[0]
        if op.name == "broadcast_in_dim":
            inner = tuple(0 if axis is None else lane[axis] for axis in op.attrs["axes"])
            return self(op.operands[0], inner, depth)
        if op.name not in _SAMPLED:
            return None
        operands = [self(operand, lane, depth) for operand in op.operands]
        return None if None in operands else _SAMPLED[op.name](*operands)


def _misalignment(launch: Launch, load: ir.Op, alignment: int) -> str | None:
    access, sample = ir.Access.split(load.operands)[0], _Sampler(launch)
    long_axes = [axis for axis, size in enumerate(access.shape) if size > 1]
    if (row := access.shape[long_axes[-1]] * load.result.dtype.size) % alignment:
        return f"its rows are {row} bytes long"
    if (array := launch.function.parameter_of(access.base)) and array.divisor == 1:
        return f"`{array.name}` is not known to start at an aligned address"
    for axis in [None, *long_axes[:-1]]:
        lane = tuple(int(k == axis) for k in range(len(access.shape)))
        strides = [] if axis is None else [access.strides[axis]]
        parts = [sample(access.offsets, lane), *map(sample, [access.start, *strides])]
        if None not in parts and (offset := sum(filter(None, parts))) % alignment:
            return f"one of its rows starts {offset} bytes into the array"
    return None


def unaligned_reverse_sum(launch: Launch, alignment: int) -> Iterator[Refusal]:
    for scan, load in _loads_of_reversed_sums(launch.function):
        if reason := _misalignment(launch, load, alignment):
            what = f"`cumsum` with reverse=True of data that is not aligned to {alignment} bytes"
            yield Refusal(what, scan.location, load.location, f"this loads it, and {reason}")


def _buffered_tiles(function: ir.Function) -> set[ir.Value]:
    """The tiles that hold data for the vector unit.

    Left out are indices, which can be computed where they are needed, and whatever only passes
    into or out of a product, for which the matrix unit has buffers of its own.
    """
    sources, ops = _sources(function), list(function.body.walk())
    data = {x for op in ops if op.name in ("load", "reduce", "scan") for x in op.results}
    needed = {
        x for op in ops if op.name in ("store", "atomic", "reduce", "scan") for x in op.operands
    }
    count = -1
    while count != len(data) + len(needed):
        count = len(data) + len(needed)
        data.update(x for x, parts in sources.items() if not data.isdisjoint(parts))
        for x in reversed(sources):
            needed.update(sources[x] if x in needed else ())
    return {x for x in data & needed if x.shape}


@lru_cache(maxsize=64)
def _fullest(function: ir.Function) -> tuple[int, Location | None]:
    """The most bytes of tiles that are live at once, and the first operation to make it so."""
    buffered = _buffered_tiles(function)
    peak: tuple[int, Location | None] = (0, None)

    def held(values: Sequence[ir.Value]) -> set[ir.Value]:
        """A broadcast or a transpose takes no room of its own."""
        return buffered & {
            x.op.operands[0] if x.op and x.op.name == "broadcast_in_dim" else x for x in values
        }

    def walk_back(block: ir.Block, live: set[ir.Value]) -> None:
        nonlocal peak
        live |= held(block.results)
        for op in reversed(block.ops):
            stored = op.operands[-1:] if op.name == "store" else ()  # even zeros, or indices
            size = max(sum(x.count * x.dtype.bits for x in xs) // 8 for xs in (live, stored))
            if size >= peak[0]:
                peak = size, op.location
            live.difference_update(op.results)
            inner = [set(live) for _ in op.regions]
            for region, within in zip(op.regions, inner, strict=True):
                walk_back(region, within)
            live.update(held(op.operands), *inner)
        live.difference_update(block.params)

    walk_back(function.body, set())
    return peak


def on_chip_buffer(launch: Launch, kilobytes: int) -> Iterator[Refusal]:
    size, location = _fullest(launch.function)
    if size > kilobytes << 10:
        need = f"{math.ceil(size / 1024):,} KB of tiles at once"
        yield Refusal(
            f"a kernel that holds {need}; its on-chip buffer has {kilobytes} KB", location
        )
