"""Hand-written warp specialisation: roles that run side by side, their barriers and their queues.

A *role* is some consecutive warps of a block. Its own operations run in order, as a program's do.
Between roles, only the barriers give an order. An asynchronous operation may take effect at any
time from its start to the wait that covers it.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from anytile.errors import Location
from anytile.ir.core import Function, Op
from anytile.ir.operations import Operation
from anytile.ir.types import BOOL, I32, I64
from anytile.ir.verifier import signature


class WarpRole(NamedTuple):
    first: int  # its first thread
    threads: int
    registers: int | None = None  # of each thread, if the kernel asks for a number

    def __str__(self) -> str:
        return f"threads {self.first} to {self.first + self.threads - 1}"


class BarrierKind(Enum):
    MBARRIER = "mbarrier"
    NAMED = "named barrier"
    CLUSTER = "cluster barrier"


class Barriers(NamedTuple):
    """An array of barriers, of which each block of a cluster has its own. A cluster has just one.

    Each completes a phase when it has had its `arrivals`, and no bytes are due.
    """

    kind: BarrierKind
    number: int  # tells apart the arrays of one kind
    name: str
    arrivals: tuple[int, ...]
    location: Location | None
    counts_exits: bool = False  # a thread that has ended has arrived at every phase

    def label(self, index: int) -> str:
        if self.kind is not BarrierKind.MBARRIER:
            return self.name
        return f"`{self.name}[{index}]`" if len(self.arrivals) > 1 else f"`{self.name}`"

    def __repr__(self) -> str:
        exits = " or exits" if self.counts_exits else ""
        return f"<{self.kind.value} {self.number} {self.name!r} of {list(self.arrivals)}{exits}>"


class Queue(Enum):
    """What does asynchronous work. A TMA load ends at an mbarrier, and the others in groups."""

    CP_ASYNC = "cp.async"
    TMA_LOAD = "TMA load"
    TMA_STORE = "TMA store"
    WGMMA = "wgmma"


def _has_a_region_for_each_role(op: Op) -> bool:
    return (
        signature()(op)
        and len(op.regions) == len(op.attrs["roles"])
        and not any(region.params or region.results for region in op.regions)
    )


def _takes_integers(count: int) -> Callable[[Op], bool]:
    return signature([I32] * count)


ROLE_OPERATIONS = {
    # Runs a region for each of its `roles`, in each of the `blocks` of a cluster, and ends the
    # program. Scratch that is made outside it is shared by the roles.
    "warp_roles": Operation("reads", {"roles": None, "blocks": 1}, _has_a_region_for_each_role),
    "block_rank": Operation(rule=signature(gives=[I32])),  # in the cluster
    # (rank): where that block's part starts in shared scratch that has `bytes` for each block.
    "block_offset": Operation(attrs={"bytes": None}, rule=signature([I32], [I64])),
    # These three start with (index in `barriers`, rank of the block).
    # (..., arrivals). With `after_copies` they count once the role's `cp.async`s have landed.
    # With `waits`, a `barrier_wait` follows at once.
    "barrier_arrive": Operation(
        "acts", {"barriers": None, "after_copies": False, "waits": False}, _takes_integers(3)
    ),
    "barrier_expect": Operation("acts", {"barriers": None}, _takes_integers(3)),  # (..., bytes)
    # (..., is odd). An mbarrier is waited for until a phase of that parity is the latest to be
    # over, as phase -1 is from the start. Any other, until the role's latest arrival is over.
    "barrier_wait": Operation("acts", {"barriers": None}, signature([I32, I32, BOOL])),
    # (index, rank): the accesses and dots up to the `async_end` are the `queue`'s work. They write
    # the shared scratch of that block. A TMA load holds up the phase of one of its `barriers`, and
    # then delivers `bytes` that a `barrier_expect` has announced.
    "async_begin": Operation(
        "acts", {"queue": None, "barriers": None, "bytes": 0}, _takes_integers(2)
    ),
    "async_end": Operation("acts", rule=signature()),
    "async_commit": Operation("acts", {"queue": None}, signature()),  # closes a group
    # Waits until only the latest `pending` groups are unfinished.
    "async_wait": Operation("acts", {"queue": None, "pending": None}, signature()),
}


def roles_of(function: Function) -> Op | None:
    return next((op for op in function.body.ops if op.name == "warp_roles"), None)


def barriers_in(ops: Iterable[Op]) -> list[Barriers]:
    return list(dict.fromkeys(filter(None, (op.attrs.get("barriers") for op in ops))))
