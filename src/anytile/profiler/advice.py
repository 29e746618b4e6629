"""Picks the one or two changes that would save the most of a program's time in kernels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anytile.gpu.layouts.coalescing import SECTOR_BYTES
from anytile.profiler.results import Advice, Kernel, Line
from anytile.profiler.survey import DIVISION, FLOAT64
from anytile.profiler.units import in_bytes, in_seconds, percent

_LIMITING, _NEAR_PEAK = 0.5, 0.7  # shares of the machine's speed
_LEAST_SAVING = 0.1  # of one kernel's time
_RIVAL = 0.2  # a second change must save this share of what the first does
_LAUNCH_SECONDS = 1e-5
# Rough costs, where that of moving a byte is 1: of an atomic's byte, of an operation in float64 or
# a division of integers, and of any other operation.
_ATOMIC_COST, _SLOW_COST, _OPERATION_COST = 8, 8, 0.01


class _Idea(NamedTuple):
    saving: float  # a rough share of the kernel's time
    line: Line | None
    text: str


def advise(kernels: Sequence[Kernel]) -> list[Advice]:
    """`kernels` has the costliest first."""
    is_timed = all(x.seconds_per_call for x in kernels)
    best: dict[tuple[str, int], tuple[float, Advice, bool]] = {}
    for kernel in kernels:
        weight = kernel.calls * ((kernel.seconds_per_call if is_timed else kernel.bytes) or 0)
        faults = [x for x in _ideas(kernel) if x.saving >= _LEAST_SAVING]
        for saving, line, text in faults or _verdicts(kernel):
            place = (line.file, line.line) if line else (kernel.file, kernel.line)
            if place not in best or best[place][0] < saving * weight:
                best[place] = saving * weight, Advice(kernel.name, *place, text), bool(faults)
    ranked = sorted(best.values(), key=lambda x: -x[0])
    others = [
        x for saving, x, is_fault in ranked[1:] if is_fault and saving >= ranked[0][0] * _RIVAL
    ]
    return [ranked[0][1], *others[:1]] if ranked else []


def _verdicts(kernel: Kernel) -> list[_Idea]:
    """For a kernel with no known fault. They rank below every fault of a kernel of their size."""
    memory, arithmetic = kernel.memory_share or 0, kernel.arithmetic_share or 0
    if memory >= max(arithmetic, _LIMITING):
        text = (
            f"Memory limits it, at {percent(memory)} of this machine's speed. To move fewer bytes,"
        )
        return [_Idea(0.02, None, f"{text} fuse it with its neighbours or store a narrower type.")]
    if arithmetic >= _LIMITING:
        text = f"Arithmetic limits it, at {percent(arithmetic)} of this machine's speed."
        return [
            _Idea(0.02, None, f"{text} Only fewer operations or a narrower type will help much.")
        ]
    if kernel.lines and (share := kernel.lines[0].time_share):
        text = f"This line takes the most time, {percent(share)}, but shows no common fault."
        return [_Idea(0.05, kernel.lines[0], f"{text} Try other sizes of tile.")]
    return []


def estimated_cost(line: Line) -> float:
    """In bytes of memory traffic. It ranks the lines where their time is not measured."""
    atomics = sum(x.bytes for x in line.accesses if x.kind == "atomic")
    slow = sum(line.slow_operations.get(kind, 0) for kind in (FLOAT64, DIVISION))
    moved = line.bytes + SECTOR_BYTES * (line.sectors_wasted or 0)
    return moved + _ATOMIC_COST * atomics + _SLOW_COST * slow + _OPERATION_COST * line.operations


def _shares(kernel: Kernel) -> list[float]:
    costs = [(x.time_share or 0) if kernel.samples else estimated_cost(x) for x in kernel.lines]
    total = sum(costs) or 1
    return [x / total for x in costs]


def _ideas(kernel: Kernel) -> Iterator[_Idea]:
    seconds, fastest = (
        kernel.seconds_per_call,
        max(kernel.memory_share or 0, kernel.arithmetic_share or 0),
    )
    if seconds and seconds < _LAUNCH_SECONDS:
        text = f"A launch takes {in_seconds(seconds)}, most of which is the cost of any launch."
        yield _Idea(0.9, None, f"{text} Give each more work, or fuse it with its neighbours.")
        return
    if fastest >= _NEAR_PEAK:
        return
    yield from _of_grid(kernel)
    for line, share in zip(kernel.lines, _shares(kernel), strict=True):
        for saving, text in (*_of_accesses(kernel, line), *_of_arithmetic(kernel, line)):
            yield _Idea(saving * share, line, text)


def _of_grid(kernel: Kernel) -> Iterator[_Idea]:
    occupancy = kernel.occupancy
    if kernel.blocks < kernel.processors and (occupancy or (kernel.seconds_per_call or 0) > 1e-4):
        units = "SMs" if occupancy else "threads"
        text = f"The grid has work for {kernel.blocks} of {kernel.processors} {units}."
        saving = 0.8 * (1 - kernel.blocks / kernel.processors)
        yield _Idea(saving, None, f"{text} Launch more programs, each with less to do.")
    if occupancy and occupancy.spill_bytes:
        text = f"Each thread spills {in_bytes(occupancy.spill_bytes)} of registers to memory."
        saving = min(occupancy.spill_bytes / 500, 0.8)
        yield _Idea(saving, None, f"{text} Use smaller tiles, or more warps.")


def _of_accesses(kernel: Kernel, line: Line) -> Iterator[tuple[float, str]]:
    granule = "32-byte sector" if kernel.occupancy else "cache line"
    for access in line.accesses:
        subject = f"This {access.kind} of `{access.array}`"
        if access.kind == "atomic":
            cure = (
                "is in a loop. Accumulate in a variable, and do one atomic after the loop."
                if access.in_loop
                else "updates memory lane by lane. Reduce within the program first, if lanes meet."
            )
            yield 0.95, f"This atomic on `{access.array}` {cure}"
        elif access.lanes == 1 and access.in_loop:
            yield 0.8, f"{subject} moves one element in each iteration. Move a tile at a time."
        elif access.lanes > 1 and access.use and access.use <= 0.5:
            text = f"{subject} uses {percent(access.use)} of each {granule} that it touches."
            cure = "Make neighbouring lanes touch neighbouring elements, or change the layout."
            yield 1 - access.use, f"{text} {cure}"
        elif access.live < 0.5:
            text = f"{subject} has only {percent(access.live)} of its lanes unmasked."
            yield 1 - access.live, f"{text} Use a tile that fits the data better."
        elif access.lanes >= 128 and line.access_width in ("1 B", "2 B", "4 B"):
            text = f"{subject} moves only {line.access_width} in each instruction."
            cure = "Let 16 divide its sizes and strides, so that it is known to be aligned."
            yield 0.25, f"{text} {cure}"
        elif (repeats := access.bytes / (kernel.bytes or 1)) > 4 and access.kind == "load":
            text = f"{subject} reads {repeats:.0f} times as many bytes as the arrays hold."
            yield 0.5, f"{text} Use larger tiles, so that each is used for more."


def _of_arithmetic(kernel: Kernel, line: Line) -> Iterator[tuple[float, str]]:
    for kind in line.slow_operations:
        if kind == FLOAT64:
            yield 0.7, "This line computes in float64. Use float32, unless it needs the precision."
        elif kind == DIVISION:
            cure = "Make the divisor a constant, or use a tile of two axes in place of // and %."
            yield 0.8, f"This line divides integers by a run-time value. {cure}"
        elif kernel.samples:
            cure = "Compute it once for the lanes that share it, or use a cheaper formula."
            yield (0.7 if kind == "pow" else 0.3), f"`{kind}` is the cost of this line. {cure}"
