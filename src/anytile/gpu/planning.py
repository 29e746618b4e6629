"""Chooses how many threads run a program, and how many programs share a block.

Memory runs at full speed when every thread has some tens of bytes in flight, a warp's pieces fill
whole cache lines, and a block has enough work to be worth starting.
"""

from collections.abc import Mapping

from anytile import ir, passes
from anytile.gpu.launches import (
    LaunchKind,
    combines_each_load,
    kind_of,
    largest_tile,
    loads_in_loop,
    stores_combined_rows,
)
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
from anytile.gpu.tiles.loops import constant_range, deciding, polls_of
from anytile.gpu.tiles.partitioning import dot_work, halve_programs
from anytile.gpu.tiles.strips import LARGEST_WHOLE_TILE
from anytile.passes.analysis.flow import Flow

SPARSE_THREADS = 256
STREAMING_THREADS = 512  # a multiprocessor seldom has the registers for two larger blocks
STREAMING_ELEMENTS = 8192  # in a tile of such a block
LINE_BYTES = 128
SHORT_ROW_BYTES = 512
BLOCK_THREADS = 128  # of a block that holds several programs
THREAD_BYTES = 32  # of the largest access, for each thread
COMBINING_THREAD_BYTES = 64  # where fewer threads also mean fewer shuffles and barriers
MOST_ELEMENTS = 32
PREFETCHED_ELEMENTS = 16  # of a row, for a thread that also holds its part of the next
SCALAR_ELEMENTS = 8  # for a thread that cannot move vectors
LEAST_LOOP_ELEMENTS = 4
MANY_BROADCASTS = MANY_MASKS = 4
UNPACKING_RATIO = 3  # of the bytes that are stored to those that are loaded
INTERLEAVED_ELEMENTS = 64
INTERLEAVED_THREADS = 256
ROOMY_REGISTERS = 96  # for tiles, while there are still enough threads to hide latency
LOOP_REGISTERS = 160
ONE_WAVE_REGISTERS = 192
ACCUMULATORS = 128
WARPGROUP_ROWS = 64  # of a dot that four warps do together
MOST_PARTS = 8
_MANY_SCALARS = 128
_REPETITIONS = 8  # of the largest loaded tile, in one that is made from it
CLUSTER_BLOCK_THREADS = 512

_NEED_ONE_BLOCK = {"dot", "scratch"}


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
    names, largest = {op.name for op in ops}, largest_tile(ops)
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
    threads = max(min(threads_asked_for(hints), largest_tile(ops) // 4), WARP)
    if LaunchKind.SPARSE not in kind_of(hints):
        while threads > _enough_threads(dots) and registers <= ACCUMULATORS * threads // 2:
            threads //= 2
    room = TILE_REGISTERS
    if LaunchKind.SPARSE not in kind_of(hints) and any(map(_is_serial, ops)):
        room += room // 2  # a second block hides its latency, and what spills lies outside it
    while threads < FULL_FILE_THREADS and registers > room * threads:
        threads *= 2
    passing = largest_tile(ops) // 2  # an operand on its way to shared memory
    least = max(passing, *(x.count for x in dots)) // ACCUMULATORS
    return ThreadMapping(min(max(threads, least), MAX_THREADS))


def _is_serial(op: ir.Op) -> bool:
    """A loop whose iterations only reduce what the last one made, as a triangular solve does."""
    names = {x.name for x in op.nested()} if op.name == "for" else set()
    return "reduce" in names and names.isdisjoint({"dot", "load"})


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
    if not given and only_streams(ops) and largest_tile(ops) > STREAMING_ELEMENTS:
        # A thread with many elements holds them in registers, or waits for each load in turn.
        # One that must first wait for its indices needs more of them in flight.
        most = STREAMING_ELEMENTS if _loads_by_index(function) else STREAMING_ELEMENTS // 2
        while parts < MOST_PARTS and (largest := largest_tile(ops)) > most:
            half = halve_programs(function, has_aligned_stores=False)
            if not half or largest_tile(ops := list(half.body.walk())) == largest:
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


def _loads_by_index(function: ir.Function) -> bool:
    loads = [op for op in function.body.walk() if op.name == "load"]
    loaded = Flow(function).downstream(op.result for op in loads)
    return any(ir.Access.split(op.operands)[0].offsets in loaded for op in loads)


def masks_by_loads(function: ir.Function) -> bool:
    """Many loads wait for a whole round of others, so it takes more of them to keep memory busy."""
    loads = [op for op in function.body.walk() if op.name == "load" and op.result.shape]
    if len(loads) <= MANY_MASKS:
        return False
    loaded = Flow(function).downstream(op.result for op in loads)
    return sum(ir.Access.split(op.operands)[0].mask in loaded for op in loads) >= MANY_MASKS


def mapping_for_memory(
    function: ir.Function,
    hints: passes.Hints,
    index: passes.IndexAnalysis,
    footprints: Mapping[ir.Op, Footprint],
) -> ThreadMapping:
    ops, registers = list(function.body.walk()), peak_registers(function)
    largest, kind = largest_tile(ops), kind_of(hints)
    main = max(footprints.values(), key=lambda x: (x.count, x.size), default=None)
    least = next_power_of_two(registers // ROOMY_REGISTERS or 1)
    in_step = can_share_warp(function, hints, index)
    if in_step and main and main.count > 1 and main.follows_programs:
        threads = max(min(largest // 8, WARP // 2), largest // INTERLEAVED_ELEMENTS, least // 2, 1)
        programs = min(max(INTERLEAVED_THREADS // threads, SECTOR_BYTES // main.size), WARP)
        only_sums = loads_in_loop(ops) and registers <= 2 * largest <= ACCUMULATORS * threads
        if only_sums and programs == WARP // 2 and programs * main.size < LINE_BYTES:
            threads, programs = threads // 2, WARP  # so that a warp reads longer pieces
        if threads * programs <= MAX_THREADS:
            if threads == 1:
                return ThreadMapping(1, BLOCK_THREADS)
            return ThreadMapping(threads, programs, interleaved=True)

    is_computed = main is not None and largest >= _REPETITIONS * main.count
    each = ACCUMULATORS if is_computed else MOST_ELEMENTS  # which are never all held at once
    threads = max(largest // each, least, 1 if in_step else WARP)
    if main:
        wanted = _threads_for_bytes(ops, kind, main, footprints)
        threads = max(threads, wanted, _threads_to_fill_the_gpu(ops, kind, main))
        if only_streams(ops):
            threads = _threads_to_stream(threads, largest, footprints)
            if masks_by_loads(function):
                threads = min(threads, max(largest // SCALAR_ELEMENTS, WARP))
            if in_step and not kind and threads == WARP and _is_mostly_scalar(ops, threads):
                threads //= 2
        elif _NEED_ONE_BLOCK.isdisjoint(op.name for op in ops):
            threads = min(threads, _most_useful_threads(ops, hints, main, registers))
    if hints.num_warps and any(op.name == "scratch" for op in ops):
        needed = next_power_of_two(registers // ONE_WAVE_REGISTERS + 1)
        threads = max(_threads_for_scratch(ops, hints), min(needed, FULL_FILE_THREADS))
    if polls_of(function):  # the grid may have to fit at once, as with the threads asked for
        threads = min(threads, max(threads_asked_for(hints), largest // ACCUMULATORS))
    threads = min(threads, MAX_THREADS)
    return ThreadMapping(
        threads, BLOCK_THREADS // threads if threads <= WARP and not hints.cooperative else 1
    )


def _threads_for_scratch(ops: list[ir.Op], hints: passes.Hints) -> int:
    """The author shared out its buffers among so many, and each may then keep to its own part.

    But in a long walk through scratch, more threads than its tiles have would only repeat it.
    """
    threads, walks = threads_asked_for(hints), []
    for loop in (op for op in ops if op.name == "for"):
        inner, trips = list(loop.nested()), constant_range(*loop.operands[:3]) or ()
        bases = [op.operands[0] for op in inner if op.name in ir.ACCESSES]
        if len(trips) >= WARP and bases and all(map(ir.is_scratch, bases)):
            walks.append(largest_tile(inner))
    if not walks or any(op.attrs.get("threads") for op in ops):
        return threads
    return min(threads, max(WARP, *walks))


def _threads_for_bytes(
    ops: list[ir.Op], kind: LaunchKind, main: Footprint, footprints: Mapping[ir.Op, Footprint]
) -> int:
    """As many as give each thread its share of the main access."""
    size = main.count * main.size
    share = COMBINING_THREAD_BYTES if combines_each_load(ops) and not kind else THREAD_BYTES
    loads = [x for op, x in footprints.items() if op.name == "load" and x.count > 1]
    if 0 < 2 * sum(x.count * x.size for x in loads) < size:
        share *= 2  # so that each thread still has some bytes in flight
    # Shorter rows have a line in common with their neighbours, and need only be worth a thread.
    to_fill_a_line = LINE_BYTES // main.size >> main.vector_bits
    if size < SHORT_ROW_BYTES:
        to_fill_a_line = min(to_fill_a_line, size // VECTOR_BYTES)
    wanted = min(size // share, STREAMING_THREADS if only_streams(ops) else MAX_THREADS)
    return max(wanted, to_fill_a_line)


def _threads_to_stream(threads: int, largest: int, footprints: Mapping[ir.Op, Footprint]) -> int:
    """Corrects `threads` for an elementwise kernel that does more than move vectors in a row."""
    tiles = {op: x for op, x in footprints.items() if x.count == largest and x.adjacent_bits}
    stores_scalars = any(op.name == "store" and not x.vector_bits for op, x in tiles.items())
    if stores_scalars or len({x.order for x in tiles.values() if x.vector_bits}) > 1:
        threads = max(threads, min(largest // SCALAR_ELEMENTS, BLOCK_THREADS))
    # A kernel that unpacks has too few bytes in flight unless each thread writes many.
    loaded = sum(x.count * x.size for op, x in footprints.items() if op.name == "load")
    stored = sum(
        x.count * x.size for op, x in tiles.items() if op.name == "store" and x.vector_bits
    )
    if threads > BLOCK_THREADS and 0 < UNPACKING_RATIO * loaded <= stored and not stores_scalars:
        return threads // 2
    # Each thread loads its own copy of the rows and columns that are broadcast over a tile.
    broadcasts = sum(1 < x.count < largest for x in footprints.values())
    if threads >= STREAMING_THREADS and broadcasts >= MANY_BROADCASTS:
        return min(threads, max(largest // MOST_ELEMENTS, SPARSE_THREADS))
    return threads


def _is_mostly_scalar(ops: list[ir.Op], threads: int) -> bool:
    """Every thread repeats the work on scalars, such as the bounds of a stencil's many loads."""
    counts = [x.count for op in ops if op.name in ir.ELEMENTWISE for x in op.results]
    scalars = counts.count(1)
    return scalars >= _MANY_SCALARS and 2 * scalars * threads > sum(counts) - scalars


def _threads_to_fill_the_gpu(ops: list[ir.Op], kind: LaunchKind, main: Footprint) -> int:
    """A small grid lasts as long as one of its threads, and has SMs to spare for more of them."""
    if not loads_in_loop(ops):
        return min(main.count, BLOCK_THREADS) if LaunchKind.SPARSE in kind else 1
    threads = min(main.count // LEAST_LOOP_ELEMENTS, BLOCK_THREADS)
    if LaunchKind.SPARSE in kind:
        vectors = min(main.count >> main.vector_bits, SPARSE_THREADS)
        return vectors if combines_each_load(ops) else max(threads, vectors)
    return threads if LaunchKind.ONE_WAVE in kind and not combines_each_load(ops) else 1


def _reduces_pairs_in_loop(ops: list[ir.Op]) -> bool:
    """As an argmax does, whose steps across lanes cost several times those within a thread."""
    inner = (x for op in ops if op.name == "for" for x in op.nested())
    return any(op.name == "reduce" and len(op.operands) > 1 for op in inner)


def _most_useful_threads(
    ops: list[ir.Op], hints: passes.Hints, main: Footprint, registers: int
) -> int:
    """Every warp adds its own shuffles and barriers, and may push programs into a second wave."""
    kind, largest, most = kind_of(hints), largest_tile(ops), MAX_THREADS
    if not loads_in_loop(ops):
        # One warp needs no barrier, and only a thread with many elements can skip padding.
        if not kind and (main.padding or largest <= PREFETCHED_ELEMENTS * WARP):
            most = max(largest // MOST_ELEMENTS, WARP)
    elif _reduces_pairs_in_loop(ops):
        most = max(threads_asked_for(hints), largest // ACCUMULATORS)
    elif LaunchKind.SPARSE in kind:
        if stores_combined_rows(ops):  # such a loop is prefetched, and needs registers
            most = max(largest // INTERLEAVED_ELEMENTS, BLOCK_THREADS)
    elif LaunchKind.ONE_WAVE in kind:
        most = max(largest // PREFETCHED_ELEMENTS, SPARSE_THREADS)
        if stores_combined_rows(ops):
            most = max(min(threads_asked_for(hints), largest // PREFETCHED_ELEMENTS), WARP)
            return max(most, next_power_of_two(registers // ONE_WAVE_REGISTERS + 1))
    elif not kind and hints.num_warps and combines_each_load(ops):
        most = threads_asked_for(hints)
    return max(most, next_power_of_two(registers // LOOP_REGISTERS + 1))
