"""The operations of block IR and of thread IR that only hand-written roles need."""

from anytile import ir
from anytile.cuda.operations import MBARRIER
from anytile.gpu.block_ir import buffer_of
from anytile.ir import BOOL, I32, I64, U32, Operation, signature

BLOCK_OPERATIONS = {
    # (buffer, start): a handle for `shared_tile`, to that `matrix` of a kernel's buffer.
    "buffer_part": Operation(
        "reads",
        {"matrix": None},
        lambda op: signature([ir.MEMORY, I64], [buffer_of(op.result)])(op),
    ),
    # (buffer, start, global address, its pitch, index of the mbarrier, rank of the block): expects
    # `bytes`, and starts to load `boxes`.
    "tma_boxes": Operation(
        "acts",
        {"barriers": None, "boxes": None, "bytes": 0, "is_remote": False},
        signature([ir.MEMORY, I64, I64, I64, I32, I32]),
    ),
    # (index, rank): holds up an mbarrier until the role's copies are over, and delivers `bytes`.
    # If it `is_fenced`, the role itself waits for them, and fences them for the async proxy.
    "copies_arrive": Operation(
        "acts", {"barriers": None, "bytes": 0, "is_fenced": False}, signature([I32, I32])
    ),
}

BOTH_LEVELS = {"wgmma_wait_group": Operation("acts", {"pending": None}, signature())}

THREAD_OPERATIONS = {
    # (shared address), given back. An optimiser would otherwise hoist each descriptor that is made
    # from it out of its loop, and a role has no registers to spare for dozens of those.
    "pinned": Operation("reads", rule=signature([U32], [U32])),
    "thread_in_block": Operation(rule=signature(gives=[U32])),  # in a cluster too
    # (shared address, rank): that place in another block, as an address of the cluster's shared
    # memory, which only mbarriers and TMA take; and as a generic address.
    "cluster_address": Operation(rule=signature([U32, U32], [U32])),
    "peer_address": Operation(rule=signature([U32, U32], [I64])),
    # (mbarrier, count, predicate). One that `is_remote` has an address of the cluster.
    "mbarrier_arrive_by": Operation("acts", {"is_remote": False}, signature([MBARRIER, U32, BOOL])),
    "mbarrier_add_tx": Operation("acts", rule=signature([MBARRIER, U32])),  # and does not arrive
    "mbarrier_complete_tx": Operation("acts", rule=signature([MBARRIER, U32])),  # a remote one
    # Each thread holds up the phase until its `cp.async`s have landed. If it `counts`, it arrives.
    "cp_async_mbarrier_arrive": Operation("acts", {"counts": False}, signature([MBARRIER])),
    # For `threads`, or else all those of the block that have not ended.
    "named_barrier": Operation(
        "acts", {"number": None, "threads": None, "waits": True}, signature()
    ),
    "cluster_arrive": Operation("acts", rule=signature()),
    "cluster_wait": Operation("acts", rule=signature()),
    "fence_cluster": Operation("acts", rule=signature()),
    "set_registers": Operation("acts", {"count": None, "grows": False}, signature()),
}

ir.OPERATIONS.update(BLOCK_OPERATIONS | BOTH_LEVELS | THREAD_OPERATIONS)
