"""The passes from a function on tiles to PTX, in their order."""

from dataclasses import dataclass, replace

from anytile import ir, llvm, passes
from anytile.cuda.cost_model import (
    SPARSE,
    WILD_STRIDES,
    choose_cluster,
    choose_mapping,
    loads_in_loop,
)
from anytile.cuda.pipelines.pipelining import pipeline_products
from anytile.cuda.pipelines.roles import SERVED_THREADS, join_roles, split_off_producer
from anytile.cuda.pipelines.schedule import Resources
from anytile.cuda.ptx.instructions import TENSOR_MAP, select_instructions, tensor_maps
from anytile.errors import SharedMemoryError
from anytile.gpu.coalescing import footprints_of
from anytile.gpu.layouts.assignment import Plan
from anytile.gpu.lowering.program import lower
from anytile.gpu.shared_memory.allocation import place_buffers
from anytile.gpu.shared_memory.barriers import insert_barriers
from anytile.gpu.thread_mapping import MAX_THREADS, ThreadMapping
from anytile.gpu.tiles.loops import speculate
from anytile.gpu.tiles.padding import pad_tiles
from anytile.gpu.tiles.strips import cut_into_strips, cut_products
from anytile.gpu.tiles.takes import resolve_takes
from anytile.gpu.tiles.unrolling import unroll_loops
from anytile.ir.threads import WARP, WARPGROUP

# What a block may have, by compute capability. Others have the least of these.
_SHARED_KILOBYTES = {80: 163, 86: 99, 87: 163, 90: 227, 100: 227, 103: 227}
_USUAL_STAGES = 3
_ROOMY_BLOCK = 256  # threads; a few more registers each do not halve how many blocks fit
_MOST_BYTES_IN_A_CLUSTER = 16 << 10  # each is written to every block


@dataclass(frozen=True)
class ThreadProgram:
    function: ir.Function
    mapping: ThreadMapping
    shared_bytes: int  # for each program
    ring_bytes: int  # the most that a pipelined loop takes of those
    # How many blocks must fit on a multiprocessor, which sets how many registers each may use.
    # Left to itself, the assembler saves registers by putting loads off.
    resident_blocks: int | None
    plan: Plan  # the layouts, for tools that show them
    producer: ir.Function | None  # what the team's helpers run instead of `function`

    @property
    def whole(self) -> ir.Function:
        if self.producer:
            return join_roles(self.function, self.producer, self.mapping)
        return self.function


def lower_to_threads(
    function: ir.Function, hints: passes.Hints, sm: int, mapping: ThreadMapping | None = None
) -> ThreadProgram:
    """`team` overrides the compiler's choice. What does not fit is tried again, more modestly."""
    available = _shared_bytes_of(sm)
    function = resolve_takes(pad_tiles(function))
    mapping = mapping or choose_cluster(function, hints, sm)
    if mapping and mapping.blocks > 1:
        program = _lower_for(function, mapping, hints, sm, available)
        if program.shared_bytes <= _MOST_BYTES_IN_A_CLUSTER:
            return program
        mapping = None
    function = cut_into_strips(function)
    mapping, for_rings = mapping or choose_mapping(function, hints, sm), available
    while True:
        program = _lower_for(function, mapping, hints, sm, for_rings)
        excess = program.shared_bytes * mapping.programs - available
        if excess <= 0:
            return program
        if mapping.programs > 1:
            mapping = ThreadMapping(max(mapping.threads, WARP))
        elif program.ring_bytes:
            for_rings = program.ring_bytes - min(excess, program.ring_bytes // 3)
        elif cut := cut_products(function, available // _USUAL_STAGES):
            function, for_rings = cut, available
        else:
            raise _too_much_shared_memory(program.function, program.shared_bytes, available)


def _shared_bytes_of(sm: int) -> int:
    return _SHARED_KILOBYTES.get(sm, min(_SHARED_KILOBYTES.values())) << 10


def _lower_for(
    function: ir.Function, mapping: ThreadMapping, hints: passes.Hints, sm: int, for_rings: int
) -> ThreadProgram:
    has_tensor_maps = sm == 90 and hints.mapping != WILD_STRIDES
    resources = Resources(
        mapping, sm, hints.num_stages or _USUAL_STAGES, for_rings, has_tensor_maps
    )
    unrolled = unroll_loops(function, mapping, hints.mapping == SPARSE)
    tiles, ring_bytes, is_alone = pipeline_products(unrolled, resources)
    plan = Plan(tiles, mapping, footprints_of(tiles, passes.IndexAnalysis(tiles), sm), sm)
    result = passes.remove_dead_code(lower(tiles, plan))
    if tiles is not unrolled:  # or invariant divisions would stay under a pipeline's branch
        speculate(result)
    shared_bytes = place_buffers(result, mapping)
    insert_barriers(result, mapping)
    is_roomy = mapping.block_threads <= _ROOMY_BLOCK and loads_in_loop(list(function.body.walk()))
    resident = 1 if is_roomy or tiles is not function else None
    if ring_bytes and mapping.threads > WARPGROUP and not is_alone and not _stages_loads(result):
        resident = None  # there is no load to put off, and a second block may just fit
    if mapping.blocks > 1:
        resident = MAX_THREADS // mapping.block_threads
    is_served = is_alone and mapping == ThreadMapping(SERVED_THREADS) and not hints.cooperative
    if producer := split_off_producer(result) if is_served else None:
        mapping = replace(mapping, helpers=WARPGROUP)
    return ThreadProgram(result, mapping, shared_bytes, ring_bytes, resident, plan, producer)


def _stages_loads(function: ir.Function) -> bool:
    """Whether a loop reads global memory into registers."""
    loops = (op.regions[0] for op in function.body.walk() if op.name == "for")
    loads = (op for body in loops for op in body.walk() if op.name == "thread_load")
    return any(op.attrs["space"] == "global" for op in loads)


def _too_much_shared_memory(
    function: ir.Function, needed: int, available: int
) -> SharedMemoryError:
    buffers = [op for op in function.body.walk() if op.name == "shared_buffer"]
    error = SharedMemoryError(
        f"this needs {needed:,} bytes of shared memory, and the GPU has {available:,}",
        max(buffers, key=lambda op: op.attrs["offset"] + op.attrs["bytes"]).location,
        "use smaller tiles",
    )
    error.required, error.limit = needed, available
    return error


def build_ptx(program: ThreadProgram, sm: int) -> str:
    mapping, function = program.mapping, program.whole
    text = llvm.build_ptx(select_instructions(function, mapping, sm), sm, mapping.block_threads)
    directives = ['.pragma "nounroll";']
    if program.resident_blocks:
        directives.append(f".minnctapersm {program.resident_blocks}")
    if mapping.blocks > 1:
        directives += [".explicitcluster", f".reqnctapercluster {mapping.blocks}, 1, 1"]
    maps = [
        f",\n\t.param .align 64 .b8 {TENSOR_MAP}{i}[128]" for i in range(len(tensor_maps(function)))
    ]
    return text.replace(
        "\n)\n.maxntid", "\n".join(["".join(maps), ")", *directives, ".maxntid"]), 1
    )
