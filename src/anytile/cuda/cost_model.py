"""Fills in a kernel's plan, from estimates of its occupancy, registers and bytes in flight."""

from collections.abc import Sequence
from typing import TypeVar

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.operations import WARPGROUP
from anytile.cuda.pipelines.schedule import Candidate, Scheduler
from anytile.cuda.plan import Loader, Overrides, Plan
from anytile.cuda.ptx.inline import sees_threads
from anytile.errors import CompileError
from anytile.gpu import planning
from anytile.gpu.launches import LaunchKind, kind_of, loads_in_loop
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.thread_ir import WARP
from anytile.gpu.thread_mapping import MAX_THREADS, ThreadMapping
from anytile.gpu.tiles.unrolling import unroll_factors

T = TypeVar("T")

USUAL_STAGES = 3
_USUAL_UNROLL = 4
_ACCUMULATORS_OF_TWO_BLOCKS = 1 << 14  # with more in each, an SM has registers for only one
_ROOMY_BLOCK = 256  # threads; a few more registers each do not halve how many blocks fit


def _either(given: T | None, chosen: T) -> T:
    return chosen if given is None else given


def choose_cluster(function: ir.Function, hints: passes.Hints, arch: Arch) -> ThreadMapping | None:
    may_cluster = arch.has_clusters and not any(map(sees_threads, function.body.walk()))
    return planning.choose_cluster(function, hints) if may_cluster else None


def choose_plan(function: ir.Function, hints: passes.Hints, arch: Arch, given: Overrides) -> Plan:
    """Refuses an override that would break the kernel."""
    ops = list(function.body.walk())
    has_dots = any(op.name == "dot" for op in ops)
    mapping = given.mapping or _choose_mapping(function, hints, arch, has_dots)
    can_use_tma = (
        arch.has_tma and LaunchKind.WILD_STRIDES not in kind_of(hints) and not mapping.shares_warp
    )
    # A user's inline PTX may count on the threads of the block, as `bar.sync` does.
    can_specialise = (
        mapping == ThreadMapping(mapping.threads)
        and WARP <= mapping.threads < MAX_THREADS
        and not hints.cooperative
        and not any(op.name == "asm" for op in ops)
    )
    if given.mapping:
        _require(_allows(function, hints, arch, mapping), f"the thread mapping {mapping}")
    _require(can_use_tma or given.loader is not Loader.TMA, "TMA")
    _require(can_specialise or not given.producer, "a producer warp")

    loader = given.loader or (Loader.TMA if can_use_tma else Loader.CP_ASYNC)
    memory = _either(given.stage_memory, arch.shared_bytes)
    wanted = _either(given.stages, max(hints.num_stages or USUAL_STAGES, 2))
    candidates = Scheduler(function, mapping, arch, loader).candidates.values() if has_dots else ()
    # Each loop that is pipelined, with how many stages would fit and how many it gets.
    rooms = [(loop, memory // loop.stage_bytes) for loop in candidates]
    stagger = _either(given.stagger, any(room == 1 for _, room in rooms))
    least = 1 if stagger else 2
    loops = [
        (loop, room, min(wanted, room, loop.most_trips))
        for loop, room in rooms
        if min(wanted, room) >= least
    ]
    # Blocks that share an SM fill each other's gaps. With one block per SM, it must fill its own.
    is_one_per_sm = LaunchKind.ONE_WAVE in kind_of(hints) or any(
        room < 2 * stages or _fills_the_registers(loop, mapping) for loop, room, stages in loops
    )
    spare_stage = all(  # unless it would crowd out another block
        room // (stages + 1) == room // stages
        for loop, room, stages in loops
        if loop.only_accumulates and room > stages
    )
    unroll = _either(given.unroll, _choose_unroll(hints, mapping))
    is_one_per_sm &= given.min_blocks_per_sm in (None, 1)
    producer = _either(given.producer, can_specialise and is_one_per_sm)
    if mapping.blocks > 1:
        min_blocks = MAX_THREADS // mapping.block_threads
    elif loops and mapping.threads > WARPGROUP and not is_one_per_sm and not producer:
        # With no load to put off, the assembler may choose, and a second block may just fit.
        min_blocks = 1 if _loads_into_registers(ops, [loop for loop, _, _ in loops]) else 0
    else:
        is_roomy = mapping.block_threads <= _ROOMY_BLOCK and loads_in_loop(ops)
        min_blocks = 1 if has_dots or is_roomy or unroll_factors(function, mapping, unroll) else 0
    return Plan(
        mapping,
        unroll,
        _either(given.prefetch, _choose_prefetch(hints, mapping, has_dots)),
        wanted if loops else 1,
        _either(given.spare_stage, spare_stage),
        stagger,
        memory,
        loader,
        _either(given.overlap, is_one_per_sm),
        producer,
        _either(given.persistent, producer),
        _either(given.register_operands, True),
        _either(given.min_blocks_per_sm, min_blocks),
        given.parts or 1,
    )


def _require(is_allowed: bool, what: str) -> None:
    if not is_allowed:
        raise CompileError(f"the plan cannot have {what} for this kernel, launch and GPU")


def _choose_mapping(
    function: ir.Function, hints: passes.Hints, arch: Arch, has_dots: bool
) -> ThreadMapping:
    if any(map(sees_threads, function.body.walk())):
        return ThreadMapping(planning.threads_asked_for(hints))
    if has_dots:
        return planning.mapping_for_dots(function, hints)
    index = passes.IndexAnalysis(function)
    footprints = footprints_of(function, index, arch.has_vector_atomics)
    return planning.mapping_for_memory(function, hints, index, footprints)


def _allows(function: ir.Function, hints: passes.Hints, arch: Arch, mapping: ThreadMapping) -> bool:
    names = {op.name for op in function.body.walk()}
    if any(map(sees_threads, function.body.walk())):
        return mapping == ThreadMapping(planning.threads_asked_for(hints))
    if not mapping.is_valid or (mapping.programs > 1 and hints.cooperative):
        return False
    if mapping.blocks > 1:
        return arch.has_clusters and planning.can_span_blocks(function, hints)
    if mapping.shares_warp:
        index = passes.IndexAnalysis(function)
        return "dot" not in names and planning.can_share_warp(function, hints, index)
    return mapping.programs == 1 or (mapping.threads == WARP and "dot" not in names)


def _choose_unroll(hints: passes.Hints, mapping: ThreadMapping) -> int:
    """A sparse grid has registers to spare, and few threads to keep memory busy."""
    if hints.launch_kind is not LaunchKind.SPARSE:
        return _USUAL_UNROLL
    return _USUAL_UNROLL * (4 if mapping.threads <= MAX_THREADS // 2 else 2)


def _choose_prefetch(hints: passes.Hints, mapping: ThreadMapping, has_dots: bool) -> int:
    if has_dots:
        return 8
    return min(32, 8192 // mapping.threads) if hints.launch_kind is LaunchKind.SPARSE else 0


def _fills_the_registers(loop: Candidate, mapping: ThreadMapping) -> bool:
    accumulators = sum(dot.result.count for dot in loop.dots)
    return mapping.threads > WARPGROUP and accumulators > _ACCUMULATORS_OF_TWO_BLOCKS


def _loads_into_registers(ops: Sequence[ir.Op], pipelined: Sequence[Candidate]) -> bool:
    """Whether any loop does, from an array."""
    copied = {op for loop in pipelined for op, source in loop.sources.items() if source.is_async}
    inner = (op for loop in ops if loop.name == "for" for op in loop.nested())
    loads = (op for op in inner if op.name == "load" and op not in copied)
    return any(not ir.is_scratch(op.operands[0]) for op in loads)
