"""Chooses how many threads run a program, and how many programs share a block.

Memory runs at full speed when every thread has some tens of bytes in flight, a warp's pieces fill
whole cache lines, and a block has enough work to be worth starting.
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum

from anytile import ir, passes
from anytile.gpu.layouts.assignment import cheap_tiles
from anytile.gpu.layouts.coalescing import SECTOR_BYTES, Footprint
from anytile.gpu.linear_layout import next_power_of_two
from anytile.gpu.thread_ir import VECTOR_BYTES, WARP
from anytile.gpu.thread_mapping import MAX_BLOCKS, MAX_THREADS, ThreadMapping
from anytile.gpu.tiles.loops import deciding, polls_of
from anytile.gpu.tiles.strips import LARGEST_WHOLE_TILE
from anytile.passes.analysis.intervals import Interval


class LaunchKind(Enum):
    """What sets a launch apart, where that is worth compiling for."""

    SPARSE = "sparse"  # the grid leaves the GPU half empty
    THIN = "thin"  # it fills the GPU only if each program has many threads
    WILD_STRIDES = "wild strides"  # some integer argument is negative, or 2^32 or more


SPARSE_PROGRAMS = 4  # for each multiprocessor, at the most
THIN_PROGRAMS = 16
SPARSE_THREADS = 256
STREAMING_THREADS = 512  # a multiprocessor seldom has the registers for two larger blocks
LINE_BYTES = 128
SHORT_ROW_BYTES = 512
BLOCK_THREADS = 128  # of a block that holds several programs
THREAD_BYTES = 32  # of the largest access, for each thread
COMBINING_THREAD_BYTES = 64  # where fewer threads also mean fewer shuffles and barriers
MOST_ELEMENTS = 32
INTERLEAVED_ELEMENTS = 64
INTERLEAVED_THREADS = 256
ROOMY_REGISTERS = 96  # for tiles, while there are still enough threads to hide latency
ACCUMULATORS = 128
FULL_FILE_THREADS = 256  # so many can use all the registers that there are
CLUSTER_BLOCK_THREADS = 512

_NEED_ONE_BLOCK = {"dot", "scratch"}


def _largest_tile(ops: list[ir.Op]) -> int:
    return max((x.count for op in ops for x in (*op.operands, *op.results)), default=1)


def can_span_blocks(function: ir.Function, hints: passes.Hints) -> bool:
    names = (op.name for op in function.body.walk())
    return not hints.cooperative and _NEED_ONE_BLOCK.isdisjoint(names)


def can_share_warp(function: ir.Function, hints: passes.Hints, index: passes.IndexAnalysis) -> bool:
    """Neighbouring programs must go the same way at every loop and branch."""
    conditions = (x for op in function.body.walk() for x in deciding(op))
    return not hints.cooperative and all(map(index.programs.is_constant, conditions))


def choose_cluster(function: ir.Function, hints: passes.Hints) -> ThreadMapping | None:
    """Several blocks, if they can hold a tile that one cannot, and that would be read again."""
    ops = list(function.body.walk())
    names, largest = {op.name for op in ops}, _largest_tile(ops)
    if largest <= LARGEST_WHOLE_TILE or "take" in names or not can_span_blocks(function, hints):
        return None
    if polls_of(function):
        return None
    threads = largest // MOST_ELEMENTS
    is_kept = any(op.name in ("store", "atomic") and op.operands[-1].count == largest for op in ops)
    if not is_kept or not names & {"reduce", "scan"} or threads > MAX_BLOCKS * MAX_THREADS:
        return None
    return ThreadMapping(threads, blocks=min(threads // CLUSTER_BLOCK_THREADS, MAX_BLOCKS))


def launch_kind(
    function: ir.Function, ranges: Sequence[Interval], multiprocessors: int
) -> LaunchKind | None:
    """`ranges` are those of the grid's sizes, and then of the integer arguments."""
    programs = math.prod(most for _, most in ranges[:3]) / multiprocessors
    is_wild = any(least < 0 or most >> 32 for least, most in ranges[3:])
    is_thin = programs <= THIN_PROGRAMS
    if not (is_thin or is_wild) or not loads_in_loop(ops := list(function.body.walk())):
        return None
    if any(op.name == "dot" for op in ops):
        return LaunchKind.WILD_STRIDES if is_wild else None
    if programs <= SPARSE_PROGRAMS:
        return LaunchKind.SPARSE
    return LaunchKind.THIN if is_thin and _combines_each_load(ops) else None


def threads_asked_for(hints: passes.Hints) -> int:
    return min(WARP * next_power_of_two(max(hints.num_warps or 4, 1)), MAX_THREADS)


def mapping_for_dots(function: ir.Function, hints: passes.Hints) -> ThreadMapping:
    ops = list(function.body.walk())
    largest = _largest_tile(ops)
    threads = max(min(threads_asked_for(hints), largest // 4), largest // ACCUMULATORS, WARP)
    if _carried_accumulators(ops) >= FULL_FILE_THREADS * ACCUMULATORS:
        threads = max(threads, FULL_FILE_THREADS)
    return ThreadMapping(min(threads, MAX_THREADS))


def mapping_for_memory(
    function: ir.Function,
    hints: passes.Hints,
    index: passes.IndexAnalysis,
    footprints: Mapping[ir.Op, Footprint],
) -> ThreadMapping:
    ops = list(function.body.walk())
    largest = _largest_tile(ops)
    main = max(footprints.values(), key=lambda x: (x.count, x.size), default=None)
    least = next_power_of_two(_peak_registers(function) // ROOMY_REGISTERS or 1)
    in_step = can_share_warp(function, hints, index)
    if in_step and main and main.count > 1 and main.follows_programs:
        threads = max(min(largest // 8, WARP // 2), largest // INTERLEAVED_ELEMENTS, least // 2, 1)
        programs = min(max(INTERLEAVED_THREADS // threads, SECTOR_BYTES // main.size), WARP)
        if threads * programs <= MAX_THREADS:
            if threads == 1:
                return ThreadMapping(1, BLOCK_THREADS)
            return ThreadMapping(threads, programs, interleaved=True)

    threads = max(largest // MOST_ELEMENTS, least, 1 if in_step else WARP)
    if main:
        is_full = hints.launch_kind not in (LaunchKind.SPARSE, LaunchKind.THIN)
        share = COMBINING_THREAD_BYTES if is_full and _combines_each_load(ops) else THREAD_BYTES
        size = main.count * main.size
        # Shorter rows have a line in common with their neighbours, and need only be worth a thread.
        to_fill_a_line = LINE_BYTES // main.size >> main.vector_bits
        if size < SHORT_ROW_BYTES:
            to_fill_a_line = min(to_fill_a_line, size // VECTOR_BYTES)
        streams = not any(op.name in ("reduce", "scan", "for", "while") for op in ops)
        wanted = min(size // share, STREAMING_THREADS if streams else MAX_THREADS)
        threads = max(threads, wanted, to_fill_a_line)
        if hints.launch_kind is LaunchKind.SPARSE:
            threads = max(threads, min(main.count >> main.vector_bits, SPARSE_THREADS))
    if polls_of(function):  # the grid may have to fit at once, as with the threads asked for
        threads = min(threads, max(threads_asked_for(hints), largest // ACCUMULATORS))
    threads = min(threads, MAX_THREADS)
    return ThreadMapping(
        threads, BLOCK_THREADS // threads if threads <= WARP and not hints.cooperative else 1
    )


def loads_in_loop(ops: list[ir.Op]) -> bool:
    loops = (op.regions[-1] for op in ops if op.name in ("for", "while"))
    return any(op.name == "load" and op.result.shape for body in loops for op in body.walk())


def _carried_accumulators(ops: list[ir.Op]) -> int:
    """The most elements that one loop accumulates by dots."""
    bodies = (op.regions[0] for op in ops if op.name == "for")
    sums = (sum(x.count for x in body.results if x.defined_by("dot")) for body in bodies)
    return max(sums, default=0)


def _combines_each_load(ops: list[ir.Op]) -> bool:
    """A reduction after a loop is paid for once, and so does not count."""
    streams = [op.regions[-1] for op in ops if op.name in ("for", "while") and loads_in_loop([op])]
    inner = [op for body in streams for op in body.walk()]
    return any(op.name in ("reduce", "scan") for op in inner or ops)


def _peak_registers(function: ir.Function) -> int:
    """The most 32-bit registers that tiles hold at once, in all the threads of a program."""
    cheap = cheap_tiles(function)

    def held(values: Sequence[ir.Value]) -> set[ir.Value]:
        sources = (
            x.op.operands[0] if x.op and x.op.name == "broadcast_in_dim" else x for x in values
        )
        return {x for x in sources if x.shape and x not in cheap and not isinstance(x, ir.Constant)}

    def peak(block: ir.Block, live: set[ir.Value]) -> int:
        """Walks backwards, and leaves in `live` what the block needs from before it."""
        live |= held(block.results)
        most = 0
        for op in reversed(block.ops):
            most = max(most, sum(x.count * max(x.dtype.size // 4, 1) for x in live))
            live.difference_update(op.results)
            for region in op.regions:
                most = max(most, peak(region, live))
            live |= held(op.operands)
        live.difference_update(block.params)
        return most

    return peak(function.body, set())
