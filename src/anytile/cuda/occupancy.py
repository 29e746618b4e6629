"""Chooses the stages of a kernel's loops by how many of its blocks can, and need to, share an SM.

Blocks that share an SM fill each other's gaps. With one block per SM, it must fill its own, by more
stages, a producer warp and overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.arch import REGISTERS_PER_SM
from anytile.cuda.operations import WARPGROUP
from anytile.cuda.pipelines.schedule import Candidate, is_exponential
from anytile.cuda.plan import Overrides
from anytile.gpu.launches import most_programs_per_sm
from anytile.gpu.registers import peak_registers

USUAL_STAGES = 3
_OTHER_REGISTERS = 40  # of a thread, beside its tiles
_OTHERS_UNDER_A_CAP = 0.3  # for each register of its tiles, with no spills to speak of
_MOST_REGISTERS = 255
_LEAST_TMA_STAGES = 3  # TMA refills a stage late in the next iteration, so two hide too little
_STAGES_OF_ONE_BLOCK = 4
_MANY_DOTS = 5


class Staging(NamedTuple):
    stages: int
    stagger: bool
    spare_stage: bool
    blocks: int  # on an SM


def needs_many_warps(loops: Sequence[Candidate]) -> bool:
    """It takes three warpgroups to keep both tensor cores and special function units busy."""
    return all(loop.uses_tma and loop.is_bound_by_exponentials for loop in loops)


def _blocks_by_registers(function: ir.Function, threads: int, is_capped: bool) -> int:
    tiles = peak_registers(function) // threads
    others = int(tiles * _OTHERS_UNDER_A_CAP) if is_capped else _OTHER_REGISTERS
    each = min(tiles + others, _MOST_REGISTERS)
    return max(REGISTERS_PER_SM // (each * threads), 1)


def _reads_many_tiles(loop: Candidate) -> bool:
    matrices = [op for op in loop.sources if op.result.count not in op.result.shape]
    return len(loop.dots) >= _MANY_DOTS and len(matrices) > 2


def has_softmax(loop: Candidate) -> bool:
    return len(loop.dots) > 1 and any(map(is_exponential, loop.ops))


def choose_staging(
    function: ir.Function,
    loops: Sequence[Candidate],
    threads: int,
    memory: int,
    hints: passes.Hints,
    given: Overrides,
) -> Staging:
    """`memory` is the most that the stages of one loop may take."""
    programs = most_programs_per_sm(hints, given.parts or 1)
    is_capped = needs_many_warps(loops)
    blocks = min(_blocks_by_registers(function, threads, is_capped), programs)
    blocks = max(blocks, given.min_blocks_per_sm or 0)
    largest = max(loops, key=lambda loop: loop.stage_bytes)

    def resident(stages: int) -> int:
        size = min(stages, largest.most_trips or 1) * largest.stage_bytes + largest.invariant_bytes
        return max(min(memory // size, blocks), 1)

    # Fewer threads on an SM leave its tensor cores idle.
    wanted_threads = WARPGROUP * (3 if is_capped else 2 if has_softmax(largest) else 0)
    room = memory // largest.stage_bytes
    stages = min(max(hints.num_stages or USUAL_STAGES, 2), room)
    stagger = room == 1 or (room == 2 and largest.only_accumulates and len(largest.dots) > 1)
    if given.stages:
        stages = given.stages
    elif _reads_many_tiles(largest) and largest.uses_tma and resident(stages) == 1:
        stages, stagger = min(room, 2), True  # the first dots need not wait for the last tiles
    elif resident(stages) < programs == resident(2):  # or some blocks would need a second wave
        stages = max(x for x in range(2, stages) if resident(x) == programs)
    elif resident(stages) < resident(2) and resident(stages) * threads < wanted_threads:
        stages = 2
    elif (
        resident(2) == 1 < resident(1)
        and threads <= WARPGROUP
        and (has_softmax(largest) or not largest.uses_tma)
    ):
        stages, stagger = 1, True  # so few warps would leave the SM idle
    elif largest.uses_tma or (
        programs == 1 and any(x.tensor_map for x in largest.sources.values())
    ):
        most = _LEAST_TMA_STAGES
        if resident(stages) == 1 and len(largest.dots) == 1:
            fits = room - 1 if largest.only_accumulates else room  # which needs its spare stage
            most = max(min(_STAGES_OF_ONE_BLOCK, fits), most)
        while stages < min(most, room) and resident(stages + 1) == resident(stages):
            stages += 1
    spare_stage = resident(stages + 1) == resident(stages) and (
        bool(given.stages) or stages < _STAGES_OF_ONE_BLOCK
    )
    return Staging(max(stages, 1), stagger, spare_stage, resident(stages))
