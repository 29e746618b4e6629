"""Fills in a kernel's plan, from estimates of its occupancy, registers and bytes in flight."""

from collections.abc import Sequence
from typing import TypeVar

from anytile import ir, passes
from anytile.cuda.arch import REGISTERS_PER_SM, Arch
from anytile.cuda.buffers import Buffers, choose_buffers
from anytile.cuda.occupancy import Staging, choose_staging, has_softmax, needs_many_warps
from anytile.cuda.operations import WARPGROUP
from anytile.cuda.pipelines.schedule import Candidate, Scheduler
from anytile.cuda.plan import Loader, Overrides, Plan
from anytile.cuda.ptx.inline import sees_threads
from anytile.errors import CompileError
from anytile.gpu import planning
from anytile.gpu.launches import (
    LaunchKind,
    combines_each_load,
    kind_of,
    largest_tile,
    loads_in_loop,
    most_programs_per_sm,
    stores_combined_rows,
)
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.registers import FULL_FILE_THREADS, peak_registers
from anytile.gpu.thread_ir import WARP
from anytile.gpu.thread_mapping import MAX_THREADS, ThreadMapping
from anytile.gpu.tiles.loops import polls_of
from anytile.gpu.tiles.ordering import order_of, uneven_axes
from anytile.gpu.tiles.persistence import band_axis, can_persist
from anytile.gpu.tiles.unrolling import unroll_factors

T = TypeVar("T")

_USUAL_UNROLL = 4
_PREFETCH_BESIDE_DOTS, _MOST_PREFETCH, _PREFETCH_OF_A_BLOCK = 8, 52, 14336  # registers
_MANY_LOADS, _MANY_ELEMENTWISE_LOADS = 8, 4
_MOST_EARLY_BYTES = 192  # for each thread
_DOTS_FOR_PING_PONG = 4  # with fewer, warpgroups drift apart by themselves
_TINY_STAGE_BYTES = 4096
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
    candidates = Scheduler(function, mapping, arch, loader).candidates.values() if has_dots else ()
    loops = [loop for loop in candidates if loop.stage_bytes <= memory]
    staging = Staging(stages=1, stagger=False, spare_stage=False, blocks=0)
    if loops:
        staging = choose_staging(function, loops, mapping.threads, memory, hints, given)
    if loops and not given.loader and _copies_better(loops, mapping.threads, staging):
        return choose_plan(function, hints, arch, given._replace(loader=Loader.CP_ASYNC))
    is_one_per_sm = staging.blocks == 1 and given.min_blocks_per_sm in (None, 1)
    # A producer would take a larger block's registers, and cannot get ahead in a short loop.
    wants_producer = mapping.threads <= FULL_FILE_THREADS and any(x.most_trips > 2 for x in loops)
    producer = _either(given.producer, can_specialise and is_one_per_sm and wants_producer)
    unroll = _either(given.unroll, _choose_unroll(ops, hints, mapping))
    if producer or is_one_per_sm:
        min_blocks = 1
    elif loops and polls_of(function):
        min_blocks = staging.blocks  # the others work while one waits for a lock
    elif has_dots:
        min_blocks = _min_blocks_with_dots(loops, mapping, staging)
    else:
        min_blocks = _min_blocks_for_memory(function, hints, mapping, unroll)
    needs_more_waves = most_programs_per_sm(hints, given.parts or 1) > staging.blocks > 0
    may_reorder = has_dots and not hints.cooperative and bool(order_of(function))
    wants_to_persist = (
        producer and needs_more_waves and _gains_by_persisting(function, loops, hints)
    )
    blocks = _either(given.persistent_blocks, arch.multiprocessors if wants_to_persist else 0)
    blocks = blocks if blocks and has_dots and can_specialise and can_persist(function) else 0
    can_multicast = arch.has_multicast and producer and blocks > 0 and blocks % 2 == 0
    can_take_turns = producer and mapping == ThreadMapping(2 * WARPGROUP)
    has_many_dots = blocks > 0 and any(len(loop.dots) >= _DOTS_FOR_PING_PONG for loop in loops)
    buffers = Buffers()
    if loops and can_use_tma and can_specialise:
        buffers = choose_buffers(function, loops, mapping.threads, arch, bool(blocks), given)
    if buffers.stage_memory:
        memory = min(memory, buffers.stage_memory)
        staging = choose_staging(function, loops, mapping.threads, memory, hints, given)
    return Plan(
        mapping,
        unroll,
        _either(given.prefetch, _choose_prefetch(function, hints, mapping)),
        staging.stages,
        _either(given.spare_stage, staging.spare_stage),
        _either(given.stagger, staging.stagger),
        memory,
        loader,
        _either(given.overlap, is_one_per_sm),
        producer,
        _either(given.persistent, producer),
        _either(given.register_operands, True),
        _either(given.min_blocks_per_sm, min_blocks),
        given.parts or 1,
        longest_first=may_reorder and not blocks and _either(given.longest_first, needs_more_waves),
        persistent_blocks=blocks,
        store_bytes=buffers.store_bytes,
        operand_stages=buffers.operand_stages,
        prefetch_l2=_either(
            given.prefetch_l2, _waits_for_each_load(function, hints, mapping, unroll)
        ),
        ping_pong=can_take_turns and _either(given.ping_pong, has_many_dots),
        multicast=can_multicast and _either(given.multicast, _always_shares(function, loops)),
    )


def _copies_better(loops: Sequence[Candidate], threads: int, staging: Staging) -> bool:
    """Whether cp.async beats TMA, which takes long over each box, and refills a stage late."""
    if threads == WARP:
        return all(loop.stage_bytes <= _TINY_STAGE_BYTES for loop in loops)
    has_two_blocks = threads == WARPGROUP and staging.stages == staging.blocks == 2
    is_attention = all(map(has_softmax, loops)) and not needs_many_warps(loops)
    return has_two_blocks and is_attention and not staging.stagger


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


def _choose_unroll(ops: list[ir.Op], hints: passes.Hints, mapping: ThreadMapping) -> int:
    """A small grid has registers to spare, and few threads to keep memory busy."""
    if any(op.name == "dot" for op in ops):
        return _USUAL_UNROLL
    if LaunchKind.SPARSE in kind_of(hints):
        return _USUAL_UNROLL * (4 if mapping.threads <= MAX_THREADS // 2 else 2)
    if LaunchKind.ONE_WAVE in kind_of(hints) and not combines_each_load(ops):
        if largest_tile(ops) <= planning.LEAST_LOOP_ELEMENTS * mapping.threads:
            return _USUAL_UNROLL * 4
        return _USUAL_UNROLL * (2 if mapping.threads > WARPGROUP else 1)
    return _USUAL_UNROLL


def _choose_prefetch(function: ir.Function, hints: passes.Hints, mapping: ThreadMapping) -> int:
    ops = list(function.body.walk())
    if any(op.name == "dot" for op in ops):
        is_alone = LaunchKind.ONE_PER_SM in kind_of(hints) and mapping.threads <= WARPGROUP
        has_room = (
            is_alone and peak_registers(function) <= planning.LOOP_REGISTERS * mapping.threads
        )
        return _MOST_PREFETCH if has_room else _PREFETCH_BESIDE_DOTS
    if LaunchKind.ONE_WAVE in kind_of(hints) and stores_combined_rows(ops):
        fits = largest_tile(ops) <= planning.PREFETCHED_ELEMENTS * mapping.threads
        return _MOST_PREFETCH if fits else 0
    is_sparse = LaunchKind.SPARSE in kind_of(hints) and mapping.threads < MAX_THREADS
    return min(_MOST_PREFETCH, _PREFETCH_OF_A_BLOCK // mapping.threads) if is_sparse else 0


def _waits_for_each_load(
    function: ir.Function, hints: passes.Hints, mapping: ThreadMapping, unroll: int
) -> bool:
    """A loop that reduces what it loads, with no other block or iteration to keep memory busy."""
    ops = list(function.body.walk())
    if LaunchKind.SPARSE not in kind_of(hints) or any(op.name == "dot" for op in ops):
        return False
    is_rolled = loads_in_loop(ops) and not unroll_factors(function, mapping, unroll)
    return is_rolled and combines_each_load(ops)


def _gains_by_persisting(
    function: ir.Function, loops: Sequence[Candidate], hints: passes.Hints
) -> bool:
    """Only if one channel can serve all its loops, and the blocks get even shares."""
    tiles = {tuple(op.result.type for op in loop.sources) for loop in loops}
    if len(tiles) != 1 or not all(loop.uses_tma for loop in loops):
        return False
    if LaunchKind.EVEN_PAIRS in kind_of(hints):
        # Both ends of a loop also move where programs split a sum, and pairs would not suit L2.
        return bool(order_of(function)) or all(map(has_softmax, loops))
    return not uneven_axes(function)


def _always_shares(function: ir.Function, loops: Sequence[Candidate]) -> bool:
    """Multicast gains about 1% on a matmul in bands, and loses as much on other kernels."""
    return all(loop.only_accumulates for loop in loops) and band_axis(function) is not None


def _min_blocks_with_dots(
    loops: Sequence[Candidate], mapping: ThreadMapping, staging: Staging
) -> int:
    if not all(x.is_async for loop in loops for x in loop.sources.values()):
        # With no cap, the assembler would put off the loads that pass through registers.
        return min(staging.blocks, 2)
    if needs_many_warps(loops) and staging.blocks * mapping.threads >= 3 * WARPGROUP:
        return min(staging.blocks, max(4 * WARPGROUP // mapping.threads, 1))
    return staging.blocks if _is_all_accumulators(loops, mapping) else 0


def _is_all_accumulators(loops: Sequence[Candidate], mapping: ThreadMapping) -> bool:
    """Then the estimate of its registers is close, and is safe as a cap."""
    return mapping.threads == WARPGROUP and all(
        loop.uses_tma
        and len(loop.dots) == 1
        and loop.reads_only_buffers
        and loop.dots[0].result.count >= 64 * WARPGROUP
        for loop in loops
    )


def _min_blocks_for_memory(
    function: ir.Function, hints: passes.Hints, mapping: ThreadMapping, unroll: int
) -> int:
    """One block lets the assembler start loads early, as it need not save registers."""
    ops = list(function.body.walk())
    if mapping.blocks > 1:
        return MAX_THREADS // mapping.block_threads
    if LaunchKind.SPARSE in kind_of(hints):
        return 1
    if loads_in_loop(ops):
        return int(_loop_needs_early_loads(function, mapping, unroll))
    return int(_has_many_loads(ops, mapping) and not planning.masks_by_loads(function))


def _loop_needs_early_loads(function: ir.Function, mapping: ThreadMapping, unroll: int) -> bool:
    """A loop that only streams does. One that reduces in each iteration needs more blocks."""
    if 2 * peak_registers(function) > REGISTERS_PER_SM:
        return True  # no second block would fit
    if combines_each_load(list(function.body.walk())):
        return False
    return mapping.block_threads <= _ROOMY_BLOCK or bool(unroll_factors(function, mapping, unroll))


def _has_many_loads(ops: list[ir.Op], mapping: ThreadMapping) -> bool:
    """In a kernel with no loop, and with the registers for them."""
    loaded = [op.result for op in ops if op.name == "load"]
    if planning.only_streams(ops):
        waves = (op for op in ops if op.name in ("sin", "cos"))
        has_slow_paths = not all(op.attrs["approximate"] for op in waves)  # which take registers
        is_roomy = mapping.block_threads <= _ROOMY_BLOCK and not has_slow_paths
        return is_roomy and len(loaded) >= _MANY_ELEMENTWISE_LOADS
    fits = sum(x.count * x.dtype.size for x in loaded) <= _MOST_EARLY_BYTES * mapping.threads
    is_many = (len(loaded) >= _MANY_LOADS and fits) or any(map(_scans_columns, ops))
    return is_many and mapping.block_threads <= WARPGROUP


def _scans_columns(op: ir.Op) -> bool:
    return op.name == "scan" and op.attrs["axis"] < len(op.operands[0].shape) - 1
