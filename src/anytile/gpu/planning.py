"""Chooses how many threads run a program, and how many programs share a block.

Memory runs at full speed when every thread has some tens of bytes in flight, a warp's pieces fill
whole cache lines, and a block has enough work to be worth starting.
"""

from collections.abc import Mapping

from anytile import ir, passes
from anytile.gpu.launches import LaunchKind, combines_each_load, kind_of, loads_in_loop
from anytile.gpu.layouts.coalescing import Footprint
from anytile.gpu.linear_layout import next_power_of_two
from anytile.gpu.registers import (
    FULL_FILE_THREADS,
    TILE_REGISTERS,
    overflows_registers,
    peak_registers,
)
from anytile.gpu.thread_ir import SECTOR_BYTES, VECTOR_BYTES, WARP
from anytile.gpu.thread_mapping import MAX_BLOCKS, MAX_THREADS, ThreadMapping
from anytile.gpu.tiles.loops import deciding, polls_of
from anytile.gpu.tiles.partitioning import dot_work, halve_programs
from anytile.gpu.tiles.strips import LARGEST_WHOLE_TILE

SPARSE_THREADS = 256
STREAMING_THREADS = 512  # a multiprocessor seldom has the registers for two larger blocks
STREAMING_ELEMENTS = 8192  # in a tile of such a block
LINE_BYTES = 128
SHORT_ROW_BYTES = 512
BLOCK_THREADS = 128  # of a block that holds several programs
THREAD_BYTES = 32  # of the largest access, for each thread
COMBINING_THREAD_BYTES = 64  # where fewer threads also mean fewer shuffles and barriers
MOST_ELEMENTS = 32
INTERLEAVED_ELEMENTS = 64
INTERLEAVED_THREADS = 256
ROOMY_REGISTERS = 96  # for tiles, while there are still enough threads to hide latency
LOOP_REGISTERS = 160
ACCUMULATORS = 128
WARPGROUP_ROWS = 64  # of a dot that four warps do together
MOST_PARTS = 8
CLUSTER_BLOCK_THREADS = 512

_NEED_ONE_BLOCK = {"dot", "scratch"}


def _largest_tile(ops: list[ir.Op]) -> int:
    return max((x.count for op in ops for x in (*op.operands, *op.results)), default=1)


def only_streams(ops: list[ir.Op]) -> bool:
    return not any(op.name in ("reduce", "scan", "for", "while", "dot") for op in ops)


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


def threads_asked_for(hints: passes.Hints) -> int:
    return min(WARP * next_power_of_two(max(hints.num_warps or 4, 1)), MAX_THREADS)


def mapping_for_dots(function: ir.Function, hints: passes.Hints) -> ThreadMapping:
    """Threads are added for the sake of their registers, until they have all that there are."""
    ops, registers = list(function.body.walk()), peak_registers(function)
    dots = [op.result for op in ops if op.name == "dot"]
    threads = max(min(threads_asked_for(hints), _largest_tile(ops) // 4), WARP)
    if LaunchKind.SPARSE not in kind_of(hints):
        while threads > _enough_threads(dots) and registers <= ACCUMULATORS * threads // 2:
            threads //= 2
    while threads < FULL_FILE_THREADS and registers > TILE_REGISTERS * threads:
        threads *= 2
    passing = _largest_tile(ops) // 2  # an operand on its way to shared memory
    least = max(passing, *(x.count for x in dots)) // ACCUMULATORS
    return ThreadMapping(min(max(threads, least), MAX_THREADS))


def _enough_threads(dots: ir.Values) -> int:
    """Warps that share rows each read them again. A full grid has enough warps without them."""
    if (rows := max(x.count // x.shape[-1] for x in dots)) >= WARPGROUP_ROWS:
        return 2 * rows
    return max(WARP, *(x.count // MOST_ELEMENTS for x in dots))


def choose_parts(
    function: ir.Function, hints: passes.Hints, given: int | None
) -> tuple[ir.Function, int]:
    """The function of one part of a program, and how many parts there are."""
    kind, parts, ops = kind_of(hints), 1, list(function.body.walk())
    if not given and only_streams(ops) and _largest_tile(ops) > STREAMING_ELEMENTS:
        # A thread with many elements holds them in registers, or waits for each load in turn.
        while parts < MOST_PARTS and (largest := _largest_tile(ops)) > STREAMING_ELEMENTS // 2:
            half = halve_programs(function, has_aligned_stores=False)
            if not half or _largest_tile(ops := list(half.body.walk())) == largest:
                break
            function, parts = half, 2 * parts
    to_fill = 4 if LaunchKind.MOSTLY_IDLE in kind else 2 if LaunchKind.HALF_IDLE in kind else 1
    while parts < (given or MOST_PARTS) and (work := dot_work(function)):
        is_too_large = overflows_registers(function)
        if not (given or is_too_large or parts < to_fill):
            break
        half = halve_programs(function, LaunchKind.ALIGNED_STORES in kind)
        if not half or (not given and dot_work(half) > work * (0.8 if parts < to_fill else 0.6)):
            break
        function, parts = half, 2 * parts
    return function, parts


def mapping_for_memory(
    function: ir.Function,
    hints: passes.Hints,
    index: passes.IndexAnalysis,
    footprints: Mapping[ir.Op, Footprint],
) -> ThreadMapping:
    ops = list(function.body.walk())
    largest = _largest_tile(ops)
    main = max(footprints.values(), key=lambda x: (x.count, x.size), default=None)
    least = next_power_of_two(peak_registers(function) // ROOMY_REGISTERS or 1)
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
        share = COMBINING_THREAD_BYTES if is_full and combines_each_load(ops) else THREAD_BYTES
        size = main.count * main.size
        loads = (x for op, x in footprints.items() if op.name == "load" and x.count > 1)
        loaded = sum(x.count * x.size for x in loads)
        if 0 < 2 * loaded < size:  # so that each thread still has some bytes in flight
            share *= 2
        # Shorter rows have a line in common with their neighbours, and need only be worth a thread.
        to_fill_a_line = LINE_BYTES // main.size >> main.vector_bits
        if size < SHORT_ROW_BYTES:
            to_fill_a_line = min(to_fill_a_line, size // VECTOR_BYTES)
        wanted = min(size // share, STREAMING_THREADS if only_streams(ops) else MAX_THREADS)
        threads = max(threads, wanted, to_fill_a_line)
        if hints.launch_kind is LaunchKind.SPARSE:
            threads = max(threads, min(main.count >> main.vector_bits, SPARSE_THREADS))
        if (
            loads_in_loop(ops)
            and combines_each_load(ops)
            and _NEED_ONE_BLOCK.isdisjoint(op.name for op in ops)
        ):
            threads = _threads_to_combine(function, hints, threads, largest)
    if polls_of(function):  # the grid may have to fit at once, as with the threads asked for
        threads = min(threads, max(threads_asked_for(hints), largest // ACCUMULATORS))
    threads = min(threads, MAX_THREADS)
    return ThreadMapping(
        threads, BLOCK_THREADS // threads if threads <= WARP and not hints.cooperative else 1
    )


def _threads_to_combine(
    function: ir.Function, hints: passes.Hints, threads: int, largest: int
) -> int:
    """In a loop that reduces each load, every warp adds its own shuffles, vectors and barriers."""
    if hints.launch_kind is LaunchKind.SPARSE:  # such a loop is prefetched, and needs registers
        loops = ({op.name for op in x.nested()} for x in function.body.walk() if x.name == "for")
        stores = any({"reduce", "store"} <= names for names in loops)  # a row in each iteration
        fewer = max(largest // INTERLEAVED_ELEMENTS, BLOCK_THREADS) if stores else threads
    else:
        fewer = threads_asked_for(hints) if hints.num_warps and not hints.launch_kind else threads
    return min(
        threads, max(fewer, next_power_of_two(peak_registers(function) // LOOP_REGISTERS + 1))
    )
