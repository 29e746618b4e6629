"""Builds what each thread of a launch runs: it claims chunks of programs, in increasing order."""

from dataclasses import dataclass

from anytile import ir, llvm, passes
from anytile.cpu import amx, interrupts
from anytile.cpu import job as jobs
from anytile.cpu.accumulators import reduce_in_loops
from anytile.cpu.batch_reduce import batch_for, chained_dots, programs_in_a_row
from anytile.cpu.fallbacks import merge_fallbacks
from anytile.cpu.frame import Frame, carried_bytes
from anytile.cpu.mapping import Mapping
from anytile.cpu.orient import orient_accesses
from anytile.cpu.products import convert_operands
from anytile.cpu.program import ProgramLowering
from anytile.cpu.resumable import make_resumable
from anytile.cpu.rows import separate_rows
from anytile.cpu.split_reductions import LEAST_PART_LANES, PARTS, Tasks, find_split
from anytile.cpu.waits import WaitLayout, WaitLowering, claim_arena, end_round_after
from anytile.errors import Location

_TYPICAL_TRIPS = 16


@dataclass(frozen=True)
class Layout:
    """What a launch needs to know of a lowered kernel."""

    parameters: tuple[ir.Parameter, ...]
    sites: tuple[Location | None, ...]
    job_bytes: int
    arena_bytes: int
    batch: int
    parts: int  # in a grid of fewer programs than this, each part of a program is claimed as one
    work: int  # roughly how many elements one program or part moves or computes
    waits: WaitLayout
    uses_amx: bool
    in_a_row: int  # how many programs a thread should take at once, if there are enough


def _work(block: ir.Block) -> int:
    total = 1
    for op in block.ops:
        total += sum(map(_work, op.regions)) * (
            _TYPICAL_TRIPS if op.name in ("for", "while") else 1
        )
        if op.name in (*ir.ACCESSES, *ir.LIBRARY_FUNCTIONS, "dot"):
            total += max(x.count for x in op.operands) * (_TYPICAL_TRIPS if op.name == "dot" else 1)
    return total


def _argument(job: ir.Value, offset: int, dtype: ir.DType) -> ir.Value:
    return ir.as_i64(offset) if dtype is ir.MEMORY else ir.read(job, offset, dtype)


def _claim(job: ir.Value, field: int, count: ir.Value) -> ir.Value:
    return ir.update("add", job + field, count, order="relaxed")


def _tapered(job: ir.Value, chunk: ir.Value, total: ir.Value) -> ir.Value:
    """Where chunks are long, the last programs go two at a time, so that threads end together."""
    claimed = ir.read(job, jobs.NEXT_PROGRAM, ir.I64, volatile=True)
    return ir.select(claimed < total - (total >> 2), chunk, ir.minimum(chunk, 2))


def _batched(function: ir.Function, count: int) -> ir.Function:
    function = passes.raise_views(passes.batch_programs(function, count))
    return passes.finish(function, passes.Prover(function).always, tests_guards=True)


def lower(
    function: ir.Function, machine: llvm.Machine, mapping: Mapping
) -> tuple[ir.Function, Layout]:
    """The result takes the address of a job."""
    if mapping.batch > 1:
        function = _batched(function, mapping.batch)
    function = reduce_in_loops(function, carried_bytes(machine))
    parameters = function.parameters
    if split := find_split(function) if mapping.splits else None:
        function = split.rewritten()
    function = passes.remove_dead_code(orient_accesses(separate_rows(function)))
    function = convert_operands(merge_fallbacks(function), machine)
    function = ir.hoist_invariants(passes.remove_dead_code(function))
    dtypes = [parameter.dtype for parameter in parameters]
    job_bytes = jobs.layout(dtypes).size
    waits, amx_depth = ir.Waits(function), amx.depth_of(function, machine)
    lowered = ir.Function(f"kernel_{function.name}", [ir.Parameter("job", ir.I64)])
    with ir.building(lowered) as (job,):
        amx.configure(amx_depth)
        turn = _claim(job, jobs.NEXT_ARENA, ir.as_i64(1))
        arenas, pitch = (ir.read(job, x, ir.I64) for x in (jobs.ARENAS, jobs.ARENA_PITCH))
        arena = job + arenas + turn * pitch
        if waits.loops:
            arena = claim_arena(job, turn, arena)
        frame = Frame(machine, job, arena, mapping.streams, amx_depth)
        waiting = WaitLowering(function, waits, frame)
        chained = () if waits.loops else chained_dots(function, machine)
        batches = {dot: batch_for(frame, dot) for dot in chained}
        in_a_row = programs_in_a_row(function, chained)
        width, height, depth = grid = [ir.read(job, jobs.GRID + 8 * k, ir.I64) for k in range(3)]
        width = ir.quotient(width + (mapping.batch - 1), mapping.batch)
        if tasks := split and Tasks(split, frame, grid, job_bytes):
            width, job_bytes = width * tasks.per_program, tasks.job_bytes
        # A program that waits would hold up the rest of its chunk.
        chunk = ir.as_i64(1) if waits.loops else ir.read(job, jobs.CHUNK, ir.I64)
        total = width * height * depth
        offsets = jobs.argument_offsets(dtypes)
        arguments = [_argument(job, *pair) for pair in zip(offsets, dtypes, strict=True)]
        arrays = [x for x, dtype in zip(arguments, dtypes, strict=True) if dtype is ir.MEMORY]
        frame.records = {memory: jobs.Record.read(job, memory) for memory in arrays}

        def run_program(_: ir.Value, state: ir.Values) -> ir.Values:
            x, y, z, fuel = state
            own_x, more = tasks.locate(x, y, z) if tasks else (x, ())
            lowering = ProgramLowering(function, frame, waiting, (own_x, y, z), grid, fuel, batches)
            fuel = lowering.run_program([*arguments, *more])
            ends_row = ir.equal(x + 1, width)
            ends_plane = ends_row & ir.equal(y + 1, height)
            y = ir.select(ends_plane, 0, y + ir.as_i64(ends_row))
            return [ir.select(ends_row, 0, x + 1), y, z + ir.as_i64(ends_plane), fuel]

        def claim_chunk() -> ir.Values:
            size = _tapered(job, chunk, total) if in_a_row > 1 else chunk
            first = _claim(job, jobs.NEXT_PROGRAM, size)
            return [first, ir.minimum(first + size, total)]

        def run_chunk(state: ir.Values) -> ir.Values:
            (first, end, fuel), row = state, ir.quotient(state[0], width)
            program = [first - row * width, ir.remainder(row, height), ir.quotient(row, height)]
            *_, fuel = ir.for_(first, end, 1, [*program, fuel], run_program)
            if waits.loops:
                end_round_after(job, first)
            return [*claim_chunk(), fuel]

        ir.while_([*claim_chunk(), interrupts.FULL_TANK], lambda xs: xs[0] < total, run_chunk)
        if mapping.streams and machine.is_x86:  # its streaming stores are not otherwise ordered
            ir.emit("asm", text="sfence", constraints="")
        amx.release(amx_depth)
    lowered, wait_layout = passes.remove_dead_code(lowered), waiting.layout()
    if wait_layout.sites:
        lowered = make_resumable(lowered, frame)
    layout = Layout(
        parameters,
        tuple(frame.sites),
        job_bytes,
        frame.arena_bytes,
        mapping.batch,
        PARTS if split else 1,
        max(_work(function.body), LEAST_PART_LANES if split else 0),
        wait_layout,
        bool(amx_depth),
        in_a_row,
    )
    return lowered, layout
