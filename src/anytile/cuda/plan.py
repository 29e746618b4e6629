"""The plan: every choice that is made for a kernel on a GPU. `cost_model` fills it in."""

import math
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import NamedTuple

from anytile.cuda.operations import WARPGROUP
from anytile.errors import LaunchError
from anytile.gpu.thread_ir import WARP
from anytile.gpu.thread_mapping import ThreadMapping


class Loader(Enum):
    """What fills the stages of a pipelined loop."""

    CP_ASYNC = "cp.async"
    TMA = "TMA"  # a loop with any load that no tensor map describes still uses `cp.async`


@dataclass(frozen=True)
class Plan:
    """No choice changes a result, but for the order in which floats are summed."""

    mapping: ThreadMapping  # a program's threads, the programs in a block, and the cluster
    unroll: int  # the most that a loop of loads is unrolled
    prefetch: int  # the most registers into which a loop loads an iteration ahead
    stages: int  # of a pipelined loop, which loads one iteration fewer ahead; 1 is no pipelining
    spare_stage: bool  # one more, so that a loop that only accumulates need not wait to load
    stagger: bool  # a stage is refilled as soon as it has been read, so one is enough to pipeline
    stage_memory: int  # the most bytes that the stages of one loop may take
    loader: Loader
    overlap: bool  # a dot that is made from another runs beside the next iteration's arithmetic
    producer: bool  # a warp of its own starts the TMA loads
    persistent: bool  # a TMA channel stays open from loop to loop, so its producer never stops
    register_operands: bool  # what is computed from buffers for a dot does not go back to one
    # How many blocks must fit on an SM, which caps each thread's registers. At 0 the assembler
    # chooses, and saves registers by putting loads off.
    min_blocks_per_sm: int
    parts: int  # a program's tiles are shared out among so many, which each run as a program
    _: KW_ONLY
    longest_first: bool = False  # programs start in the order of their loops' lengths
    persistent_blocks: int = 0  # if any, so many blocks each loop over a share of the programs
    store_bytes: int = 0  # if any, tiles of output leave by TMA, through a buffer of this size
    operand_stages: int = 0  # if any, a channel loads the operands that an inner loop keeps
    multicast: bool = False  # persistent blocks come in clusters of two, which share their loads
    prefetch_l2: bool = False  # a loop asks L2 ahead for the loads that `prefetch` has no room for
    ping_pong: bool = False  # two warpgroups take turns to start their dots

    def launch_of(self, x: int, y: int, z: int) -> tuple[tuple[int, int, int], tuple[int, ...]]:
        """For a grid of programs: the grid to launch, and what follows the kernel's arguments."""
        grid = x * self.parts, y, z
        if not self.persistent_blocks:
            return grid, ()
        if (count := math.prod(grid)) >> 31:
            raise LaunchError(f"this kernel's grid must have under 2^31 programs, not {(x, y, z)}")
        blocks = min(count, self.persistent_blocks)
        return (blocks + -blocks % self.cluster_blocks, 1, 1), grid

    @property
    def cluster_blocks(self) -> int:
        return 2 if self.multicast else self.mapping.blocks

    @property
    def moves_registers(self) -> bool:
        """Whether the producer gives its registers to two warpgroups that fill an SM."""
        return (
            self.producer and self.mapping.threads == 2 * WARPGROUP and self.min_blocks_per_sm == 1
        )

    @property
    def producer_threads(self) -> int:
        """Registers change hands between whole warpgroups, so idle warps then come with it."""
        return WARPGROUP if self.moves_registers else WARP * int(self.producer)

    @property
    def block_threads(self) -> int:
        return self.mapping.block_threads + self.producer_threads


class Overrides(NamedTuple):
    """The fields of a `Plan` that are given. The cost model chooses the others to suit them."""

    mapping: ThreadMapping | None = None
    unroll: int | None = None
    prefetch: int | None = None
    stages: int | None = None
    spare_stage: bool | None = None
    stagger: bool | None = None
    stage_memory: int | None = None
    loader: Loader | None = None
    overlap: bool | None = None
    producer: bool | None = None
    persistent: bool | None = None
    register_operands: bool | None = None
    min_blocks_per_sm: int | None = None
    parts: int | None = None
    longest_first: bool | None = None
    persistent_blocks: int | None = None
    store_bytes: int | None = None
    operand_stages: int | None = None
    multicast: bool | None = None
    prefetch_l2: bool | None = None
    ping_pong: bool | None = None
