"""The operations of a per-thread program, which is what a GPU kernel is lowered to.

Every value is a scalar that each thread has its own of, and the threads of one program take the
same branches. Addresses in "shared" space are u32, and in "global" or "generic" space i64. A store
to "cluster" space goes to the shared memory of every block of a cluster. A cluster counts as one
block for `thread_index`, `program_id` and `num_programs`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from anytile.ir.operations import ORDERING, Operation

WARP = 32
WARPGROUP = 128
MMA_DEPTH_BYTES = 32


class TensorMap(NamedTuple):
    """What the copy engine is told at launch: a box, and the distance between its rows.

    The box may start at any multiple of 16 bytes, and lands swizzled by the width of its rows.
    """

    size: int  # of an element
    columns: int
    rows: int
    parameter: int | None  # the stride is this argument, if any, times `factor`
    factor: int

    def stride(self, arguments: Sequence[Any]) -> int:
        return self.factor * (1 if self.parameter is None else int(arguments[self.parameter]))


THREAD_OPERATIONS: dict[str, Operation] = {
    "thread_index": Operation(),  # the thread's u32 number in its block
    # (u32 word, u32 lane): the word of that lane of the warp, or if `relative` of `own ^ lane`.
    "shuffle_lanes": Operation("reads", {"relative": False}),
    "same_in_warp": Operation(),  # (u32 word), given back: it tells the assembler so
    # Waits for the other threads of the "warp", "block" or "cluster", and orders their accesses.
    # The block's producer, if it has one, takes part only in the "opening" or "closing" of gates.
    "synchronize": Operation("acts", {"among": None, "with_producer": ""}),
    # (the program's u32 number in its block): the address, which is `number * stride + offset`.
    "shared_buffer": Operation("reads", {"bytes": None, "stride": None, "offset": None}),
    "generic_address": Operation(),  # (shared address)
    # Opens one step of a tile operation, whose accesses need no order among themselves. They go to
    # the buffer that is its operand, if any, or else to the parameter `group`: None is anywhere.
    "phase": Operation("acts", {"group": None, "writes": False}),
    # These three start with (address, predicate), and move adjacent values, aligned as a whole.
    # (..., *what a thread gets if the predicate is false). `read_only` memory is never written.
    "thread_load": Operation(
        "reads", {"space": None, "volatile": False, "read_only": False, **ORDERING}
    ),
    "thread_store": Operation("acts", {"space": None, **ORDERING}),  # (..., *values)
    # (..., *values) or for "cas" (..., value, expected). The old values are its results, if any.
    "thread_atomic": Operation("acts", {"space": None, "kind": None, "order": None, "scope": None}),
    "join_halves": Operation(),  # (low u16, high u16): a u32
    # (shared address): a word of each of some 8 x 8 matrices of 16-bit elements. Lane `8 * i + j`
    # gives the address of row j of matrix i, and lane `4 * j + k` gets word k of each row j.
    "load_matrices": Operation("reads", {"transposed": False}),
    # (4 words of a, 2 words of b, 4 accumulators): a warp's product of 16 x 32 by 32 x 8 bytes.
    "mma": Operation("reads", {"a": None, "b": None}),
    # (*accumulators, then for each step 4 words or a u64 descriptor of a, and a descriptor of b):
    # starts a warpgroup's product of 64 rows. Until `wgmma_wait`, only `wgmma` may use its results.
    "wgmma": Operation("acts", {"a": None, "b": None, "transposed": None, "fence": True}),
    "wgmma_commit": Operation("acts"),  # closes a group of them
    "wgmma_wait": Operation("acts", {"pending": None}),  # (*values), given back; leaves some groups
    "proxy_fence": Operation("acts"),  # shows `wgmma` what this thread has put in shared memory
    # (global address, predicate, shared address, whether to act): starts a copy or a fill of zeros.
    "copy_async": Operation("acts", {"bytes": None}),
    "commit_copies": Operation("acts"),  # closes a group of them
    "wait_copies": Operation("acts", {"pending": None}),  # until only so many groups are unfinished
    # (whether this is the chosen warp): true in one of its threads. It is only ever the condition
    # of an `if` with no results, in which that thread acts for the whole team.
    "elect": Operation("reads"),
    # A gate is an mbarrier. These start with its shared address. It completes a phase when it has
    # had its `arrivals`, and all the `bytes` that those announced.
    "gate_open": Operation("acts", {"arrivals": None}),
    "gate_expect": Operation("acts"),  # (..., u32): an arrival that announces so many bytes
    "gate_arrive": Operation("acts"),  # (..., predicate): an arrival on behalf of a whole warp
    "gate_wait": Operation("acts"),  # (..., whether the phase to wait for is odd); phase -1 is over
    "gate_close": Operation("acts"),
    # (shared address, gate, global address): starts a copy by the tensor engine.
    "copy_box": Operation("acts", {"tensor_map": None}),
    "give_registers": Operation("acts", {"keep": None}),  # a warpgroup's, to the block
    "take_registers": Operation("acts", {"total": None}),  # waits until the block has enough
    "unknown": Operation("reads"),  # stands for results that are hoped to be dead
    # The rest are on tiles. They pipeline a loop just before it is lowered to threads.
    # The address of room for `slots` tiles, each of the type `tile` and contiguous along `axis`.
    "ring": Operation("acts", {"tile": None, "axis": None, "slots": None}),
    "copy_to_ring": Operation(
        "acts", {"volatile": False, **ORDERING}
    ),  # (*the operands of a load, ring, u32 slot)
    "ring_tile": Operation("reads"),  # (ring, slot), good until the slot is filled again
    "release_rings": Operation("acts"),  # (*rings)
    "resume_dot": Operation("acts"),  # (a `dot`'s result), given back: its second half starts here
    "finish_dot": Operation("acts", {"pending": None}),  # (tile), given back as by `wgmma_wait`
}
