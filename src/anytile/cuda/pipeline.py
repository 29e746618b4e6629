"""The passes from a function on tiles to PTX, in their order."""

from dataclasses import dataclass

from anytile import ir, llvm, passes
from anytile.cuda.barriers import insert_barriers
from anytile.cuda.coalescing import Footprint, footprint
from anytile.cuda.instructions import select_instructions
from anytile.cuda.lowering import lower
from anytile.cuda.mapping import choose_cluster, choose_team
from anytile.cuda.padding import pad_tiles
from anytile.cuda.planning import Plan
from anytile.cuda.runs import Runs
from anytile.cuda.shared_memory import place_buffers
from anytile.cuda.strips import cut_into_strips
from anytile.cuda.team import MAX_THREADS, Team
from anytile.cuda.unrolling import unroll_loops
from anytile.errors import CompileError
from anytile.ir.threads import WARP

# What a block may have, by compute capability. Others have the least of these.
_SHARED_KILOBYTES = {80: 163, 86: 99, 87: 163, 90: 227, 100: 227, 103: 227}
_MOST_BYTES_IN_A_CLUSTER = 16 << 10  # each is written to every block


@dataclass(frozen=True)
class ThreadProgram:
    function: ir.Function
    team: Team
    shared_bytes: int  # for each program
    # How many blocks must fit on a multiprocessor, which sets how many registers each may use.
    # Left to itself, the assembler saves registers by putting loads off.
    resident_blocks: int | None


def lower_to_threads(
    function: ir.Function, hints: passes.Hints, sm: int, team: Team | None = None
) -> ThreadProgram:
    """`team` overrides the compiler's choice."""
    available = _SHARED_KILOBYTES.get(sm, min(_SHARED_KILOBYTES.values())) << 10
    function = pad_tiles(function)
    team = team or choose_cluster(function, hints, sm)
    if team and team.blocks > 1:
        program = _lower_for(function, team, sm)
        if program.shared_bytes <= _MOST_BYTES_IN_A_CLUSTER:
            return program
        team = None
    function = cut_into_strips(function)
    if team is None:
        runs = Runs(function)
        team = choose_team(function, runs, _footprints(function, runs, sm), hints)
    program = _lower_for(function, team, sm)
    if program.shared_bytes * team.programs > available and team.programs > 1:
        program = _lower_for(function, Team(max(team.threads, WARP)), sm)
    if program.shared_bytes > available:
        raise _too_much_shared_memory(program.function, program.shared_bytes, available)
    return program


def _footprints(function: ir.Function, runs: Runs, sm: int) -> dict[ir.Op, Footprint]:
    return {op: footprint(op, runs, sm) for op in function.body.walk() if op.name in ir.ACCESSES}


def _lower_for(function: ir.Function, team: Team, sm: int) -> ThreadProgram:
    unrolled = unroll_loops(function, team)
    plan = Plan(unrolled, team, _footprints(unrolled, Runs(unrolled), sm))
    result = passes.remove_dead_code(lower(unrolled, plan))
    shared_bytes = place_buffers(result, team)
    insert_barriers(result, team)
    resident = None if unrolled is function else 1
    if team.blocks > 1:
        resident = MAX_THREADS // team.block_threads
    return ThreadProgram(result, team, shared_bytes, resident)


def _too_much_shared_memory(function: ir.Function, needed: int, available: int) -> CompileError:
    buffers = [op for op in function.body.walk() if op.name == "shared_buffer"]
    return CompileError(
        f"this needs {needed:,} bytes of shared memory, and the GPU has {available:,}",
        max(buffers, key=lambda op: op.attrs["offset"] + op.attrs["bytes"]).location,
        "use smaller tiles",
    )


def build_ptx(program: ThreadProgram, sm: int) -> str:
    team = program.team
    text = llvm.build_ptx(select_instructions(program.function, team, sm), sm, team.block_threads)
    directives = ['.pragma "nounroll";']
    if program.resident_blocks:
        directives.append(f".minnctapersm {program.resident_blocks}")
    if team.blocks > 1:
        directives += [".explicitcluster", f".reqnctapercluster {team.blocks}, 1, 1"]
    return text.replace("\n.maxntid", "\n".join(["", *directives, ".maxntid"]), 1)
