"""The passes from tile IR to thread IR, in their order."""

from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from anytile import ir, passes
from anytile.cuda import cost_model, operations
from anytile.cuda.arch import Arch
from anytile.cuda.lowering import CudaLowering
from anytile.cuda.mma.dots import operand_layouts
from anytile.cuda.mma.units import accumulator_layouts
from anytile.cuda.occupancy import USUAL_STAGES
from anytile.cuda.operations import channel_of
from anytile.cuda.pipelines.channels import lower_channels
from anytile.cuda.pipelines.multicast import share_loads
from anytile.cuda.pipelines.operands import load_operands_ahead
from anytile.cuda.pipelines.ping_pong import take_turns
from anytile.cuda.pipelines.pipelining import pipeline_loops
from anytile.cuda.pipelines.roles import add_producer
from anytile.cuda.pipelines.stores import store_by_tma
from anytile.cuda.plan import Overrides, Plan
from anytile.cuda.ptx.inline import divergent_operations
from anytile.errors import SharedMemoryError
from anytile.gpu.launches import loads_in_loop
from anytile.gpu.layouts.alignment import version_by_alignment
from anytile.gpu.layouts.assignment import Assignment
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.layouts.distribution import distribute
from anytile.gpu.lowering.prefetching import prefetch_loads
from anytile.gpu.lowering.scheduling import order_depth_first
from anytile.gpu.planning import choose_parts
from anytile.gpu.shared_memory.allocation import place_buffers
from anytile.gpu.shared_memory.barriers import insert_barriers
from anytile.gpu.thread_ir import WARP
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.folding import fold_reductions
from anytile.gpu.tiles.forwarding import forward_tiles
from anytile.gpu.tiles.interleaving import merge_interleaved
from anytile.gpu.tiles.joining import join_dots
from anytile.gpu.tiles.loops import speculate
from anytile.gpu.tiles.masks import mask_after_dots, restore_branches, skip_idle_masks
from anytile.gpu.tiles.merging import merge_reductions
from anytile.gpu.tiles.ordering import order_of, reorder_programs
from anytile.gpu.tiles.padding import pad_tiles
from anytile.gpu.tiles.peeling import peel_tails
from anytile.gpu.tiles.persistence import loop_over_programs, sink_scalars
from anytile.gpu.tiles.pieces import cut_into_pieces
from anytile.gpu.tiles.predication import predicate_loads
from anytile.gpu.tiles.strips import cut_into_strips, split_dots_along_k
from anytile.gpu.tiles.takes import resolve_takes
from anytile.gpu.tiles.unrolling import unroll_loops
from anytile.gpu.verifier import verify_block_ir, verify_thread_ir

_MOST_BYTES_IN_A_CLUSTER = 16 << 10  # each is written to every block


@dataclass(frozen=True)
class Lowered:
    """A kernel at each level."""

    plan: Plan
    pipelined: ir.Function  # block IR, with channels and roles
    distributed: ir.Function  # block IR, with mbarriers and layouts
    threads: ir.Function  # thread IR
    shared_bytes: int  # for each program

    @property
    def stage_bytes(self) -> int:
        """The most that channels take at once."""
        signs, ops = {"channel_open": 1, "channel_close": -1}, self.pipelined.body.walk()
        changes = (signs[op.name] * channel_of(op).shared_bytes for op in ops if op.name in signs)
        return max(accumulate(changes), default=0)

    @property
    def tma_stores(self) -> set[ir.Op]:
        """Each `bulk_store` of `distributed` that has not been left to the threads."""
        places = {op.location for op in self.threads.body.walk() if op.name == "tma_store_box"}
        ops = self.distributed.body.walk()
        return {op for op in ops if op.name == "bulk_store" and op.location in places}

    def verify(self) -> None:
        ir.verify(self.pipelined)
        verify_block_ir(
            self.distributed, {*operations.THREAD_OPERATIONS, *operations.CHANNEL_OPERATIONS}
        )
        verify_thread_ir(self.threads, operations.BLOCK_OPERATIONS)


def plan_and_lower(
    function: ir.Function, hints: passes.Hints, arch: Arch, given: Overrides
) -> Lowered:
    """What does not fit in shared memory is planned again, more modestly."""

    def attempt(function: ir.Function, given: Overrides) -> Lowered:
        if versions := version_by_alignment(function):
            plan = cost_model.choose_plan(versions.aligned, hints, arch, given)
            if not plan.mapping.shares_warp:  # or its programs could part ways at the test
                return lower(versions.both, plan, arch)
        return lower(function, cost_model.choose_plan(function, hints, arch, given), arch)

    function = peel_tails(fold_reductions(function))
    function = mask_after_dots(forward_tiles(predicate_loads(function)))
    function = join_dots(merge_interleaved(function))
    function = resolve_takes(merge_reductions(pad_tiles(cut_into_pieces(function))))
    function, parts = choose_parts(function, hints, 1 if hints.cooperative else given.parts)
    if parts > 1 and hints.num_warps:
        hints = hints._replace(num_warps=max(hints.num_warps // parts, min(hints.num_warps, 4)))
    given = given._replace(parts=parts)
    cluster = given.mapping or cost_model.choose_cluster(function, hints, arch)
    if cluster and cluster.blocks > 1:
        lowered = attempt(function, given._replace(mapping=cluster))
        if lowered.shared_bytes <= _MOST_BYTES_IN_A_CLUSTER:
            return lowered
        given = given._replace(mapping=None)
    function = cut_into_strips(function)
    while True:
        lowered = attempt(function, given)
        mapping, staged = lowered.plan.mapping, _largest_stages(lowered.pipelined)
        excess = lowered.shared_bytes * mapping.programs - arch.shared_bytes
        if excess <= 0:
            return lowered
        if mapping.programs > 1:
            given = given._replace(mapping=ThreadMapping(max(mapping.threads, WARP)))
        elif lowered.plan.operand_stages > 1:
            given = given._replace(operand_stages=1)
        elif lowered.plan.store_bytes or lowered.plan.operand_stages:
            given = given._replace(store_bytes=0, operand_stages=0)
        elif lowered.plan.persistent_blocks and given.persistent_blocks is None:
            given = given._replace(persistent_blocks=0)  # then the epilogue reuses the stages
        elif staged:  # that loop loses at least one stage
            given = given._replace(stage_memory=staged - min(excess, staged // 3))
        elif split := split_dots_along_k(function, arch.shared_bytes // USUAL_STAGES):
            function, given = split, given._replace(mapping=mapping, stage_memory=None)
        else:
            raise too_much_shared_memory(lowered, arch.shared_bytes)


def lower(function: ir.Function, plan: Plan, arch: Arch) -> Lowered:
    """Follows `plan`, but leaves out a producer or a multicast that the kernel does not allow."""
    mapping, tile_ir = plan.mapping, function
    if plan.longest_first and (order := order_of(function)):
        function = reorder_programs(function, order)
    if plan.persistent_blocks:
        function = passes.remove_dead_code(loop_over_programs(function))
    unrolled = unroll_loops(function, mapping, plan.unroll)
    pipelined = pipeline_loops(unrolled, plan, arch)
    shared = share_loads(pipelined) if plan.multicast else None
    plan, pipelined = replace(plan, multicast=shared is not None), shared or pipelined
    if plan.operand_stages:
        pipelined = load_operands_ahead(pipelined, plan.operand_stages)
    if plan.store_bytes:
        pipelined = store_by_tma(pipelined, plan.store_bytes)
    specialised = add_producer(pipelined, plan) if plan.producer else None
    if plan.multicast and not specialised:
        return lower(tile_ir, replace(plan, multicast=False), arch)
    plan, pipelined = replace(plan, producer=specialised is not None), specialised or pipelined
    block = skip_idle_masks(lower_channels(pipelined, mapping), mapping.threads)
    sink_scalars(block)

    footprints = footprints_of(block, passes.IndexAnalysis(block), arch.has_vector_atomics)
    accumulators = accumulator_layouts(block, mapping)
    operands = operand_layouts(mapping, accumulators) if plan.register_operands else {}
    assignment = Assignment(block, mapping, footprints, accumulators, operands)
    distributed = distribute(block, assignment)

    threads = passes.remove_dead_code(CudaLowering(distributed, mapping, arch).run())
    if pipelined is not unrolled:  # or invariant divisions would stay under a pipeline's branch
        speculate(threads)
    restore_branches(threads)
    prefetch_loads(threads, plan.prefetch, plan.prefetch_l2)
    if not accumulators and not loads_in_loop([*function.body.walk()]):
        order_depth_first(threads)
    shared_bytes = place_buffers(threads, mapping)
    insert_barriers(threads, mapping, divergent_operations(threads))
    if plan.ping_pong and plan.producer:
        take_turns(threads)
    return Lowered(plan, pipelined, distributed, threads, shared_bytes)


def _largest_stages(pipelined: ir.Function) -> int:
    """The most bytes that one loop's channels take. Those open one straight after another."""
    runs = groupby(pipelined.body.walk(), lambda op: op.name == "channel_open")
    sizes = (sum(channel_of(op).shared_bytes for op in run) for opens, run in runs if opens)
    return max(sizes, default=0)


def too_much_shared_memory(lowered: Lowered, available: int) -> SharedMemoryError:
    buffers = [op for op in lowered.threads.body.walk() if op.name == "shared_address"]
    needed = lowered.shared_bytes
    error = SharedMemoryError(
        f"this needs {needed:,} bytes of shared memory, and the GPU has {available:,}",
        max(buffers, key=lambda op: op.attrs["offset"] + op.attrs["bytes"]).location,
        "use smaller tiles",
    )
    error.required, error.limit = needed, available
    return error
