"""Shares out a block's shared memory among a loop's stages, its kept operands and TMA stores."""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir
from anytile.cuda.arch import Arch
from anytile.cuda.occupancy import USUAL_STAGES
from anytile.cuda.pipelines.operands import operands_in
from anytile.cuda.pipelines.schedule import Candidate
from anytile.cuda.pipelines.stores import outputs_of
from anytile.cuda.plan import Overrides
from anytile.gpu.thread_ir import WARP

_MBARRIER_BYTES = 2048  # with the gaps that they leave before aligned buffers
_WARP_STORE_BYTES = 4096  # two boxes of 16 rows


class Buffers(NamedTuple):
    stage_memory: int = 0  # what the others leave, if there are any
    store_bytes: int = 0
    operand_stages: int = 0


def choose_buffers(
    function: ir.Function,
    loops: Sequence[Candidate],
    threads: int,
    arch: Arch,
    is_persistent: bool,
    given: Overrides,
) -> Buffers:
    """Only a block that goes on to other work gains by loading ahead, or by storing behind."""
    outputs = outputs_of(function)
    is_repeated = any(op in outputs and outputs[op].adds for x in loops for op in x.ops)
    store_bytes = given.store_bytes
    if store_bytes is None:
        store_bytes = _WARP_STORE_BYTES * threads // WARP if is_persistent or is_repeated else 0
    store_bytes = store_bytes if outputs else 0
    stages = given.operand_stages
    if stages is None:
        stages = 2 if is_persistent and operands_in(function, function.body) else 0
    if not (store_bytes or stages):
        return Buffers()
    largest = max(loops, key=lambda loop: loop.stage_bytes)
    least = largest.stage_bytes * (USUAL_STAGES if len(largest.dots) == 1 else 2)

    def rest(stages: int) -> int:
        kept = max(stages, 1) * largest.invariant_bytes
        return arch.shared_bytes - _MBARRIER_BYTES - store_bytes - kept

    while stages > 1 and rest(stages) < least:
        stages -= 1
    return Buffers(rest(stages), store_bytes, stages) if rest(stages) >= least else Buffers()
