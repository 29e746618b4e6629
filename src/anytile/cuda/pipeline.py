"""The passes from a function on tiles to PTX, in their order."""

from dataclasses import dataclass, replace

from anytile import ir, llvm, passes
from anytile.cuda.barriers import insert_barriers
from anytile.cuda.coalescing import Footprint, footprint
from anytile.cuda.instructions import select_instructions
from anytile.cuda.lowering import lower
from anytile.cuda.mapping import choose_team
from anytile.cuda.padding import pad_tiles
from anytile.cuda.planning import Plan
from anytile.cuda.runs import Runs
from anytile.cuda.shared_memory import place_buffers
from anytile.cuda.strips import cut_into_strips
from anytile.cuda.team import Team
from anytile.cuda.unrolling import unroll_loops
from anytile.errors import CompileError

# What a block may have, by compute capability. Others have the least of these.
_SHARED_KILOBYTES = {80: 163, 86: 99, 87: 163, 90: 227, 100: 227, 103: 227}


@dataclass(frozen=True)
class ThreadProgram:
    function: ir.Function
    team: Team
    shared_bytes: int  # for each program


def _footprints(function: ir.Function, runs: Runs, sm: int) -> dict[ir.Op, Footprint]:
    return {op: footprint(op, runs, sm) for op in function.body.walk() if op.name in ir.ACCESSES}


def lower_to_threads(
    function: ir.Function, hints: passes.Hints, sm: int, team: Team | None = None
) -> ThreadProgram:
    """`team` overrides the compiler's choice."""
    function = cut_into_strips(pad_tiles(function))
    runs = Runs(function)
    team = team or choose_team(function, runs, _footprints(function, runs, sm), hints)
    function = unroll_loops(function, team)
    footprints = _footprints(function, Runs(function), sm)
    available = _SHARED_KILOBYTES.get(sm, min(_SHARED_KILOBYTES.values())) << 10
    while True:
        result = passes.remove_dead_code(lower(function, Plan(function, team, footprints)))
        needed = place_buffers(result, team)
        if needed * team.programs <= available:
            insert_barriers(result, team)
            return ThreadProgram(result, team, needed)
        if team.programs == 1:
            raise _too_much_shared_memory(result, needed, available)
        team = replace(team, threads=max(team.threads, 32), programs=1, interleaved=False)


def _too_much_shared_memory(function: ir.Function, needed: int, available: int) -> CompileError:
    buffers = [op for op in function.body.walk() if op.name == "shared_buffer"]
    return CompileError(
        f"this needs {needed:,} bytes of shared memory, and the GPU has {available:,}",
        max(buffers, key=lambda op: op.attrs["offset"] + op.attrs["bytes"]).location,
        "use smaller tiles",
    )


def build_ptx(program: ThreadProgram, sm: int) -> str:
    function = select_instructions(program.function, sm)
    return llvm.build_ptx(function, sm, program.team.threads * program.team.programs)
