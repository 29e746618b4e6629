"""Warp specialisation: warpgroups, mbarriers, named barriers and register counts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.builder import current, index_like
from anytile.tilelang._language.dtypes import INT32
from anytile.tilelang._language.expr import Expr, Operand, cast, expr, plain
from anytile.tilelang._language.threads import get_warp_group_idx, named_barrier

_MOST_ARRIVALS = (1 << 20) - 1
_MOST_MBARRIERS = 1024
_REGISTER_COUNTS = range(24, 257, 8)


class MBarriers:
    """What `T.alloc_barrier` gives. Without an index, it stands for its first mbarrier."""

    def __init__(self, arrive_count: int | Sequence[int]) -> None:
        given = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
        if not 1 <= len(given) <= _MOST_MBARRIERS:
            raise ValueError(f"this makes 1 to {_MOST_MBARRIERS:,} mbarriers, not {len(given):,}")
        counts = tuple(constant_count(n, "an mbarrier's count", 1, _MOST_ARRIVALS) for n in given)
        builder = current()
        self._launch = builder.kernel
        self.described = ir.Barriers(
            ir.BarrierKind.MBARRIER, next(builder.numbers), "", counts, ir.current_location()
        )

    def name_once(self, name: str) -> None:
        self.described = self.described._replace(name=self.described.name or name)

    def __len__(self) -> int:
        return len(self.described.arrivals)

    def __getitem__(self, index: Operand) -> MBarrier:
        value = current().let(cast(index_like(index), INT32))
        if value.is_constant and not -len(self) <= int(value) < len(self):
            raise IndexError(f"there are {len(self)} mbarriers, so none has index {int(value)}")
        return MBarrier(self, value % len(self) if value.is_constant else value)


class MBarrier(NamedTuple):
    array: MBarriers
    position: Expr


AnyMBarrier = MBarriers | MBarrier


def constant_count(x: object, what: str, least: int, most: int) -> int:
    if not isinstance(count := plain(x), int) or not least <= count <= most:
        raise ValueError(f"{what} must be a constant from {least} to {most:,}, not {x!r:.60}")
    return count


def mbarrier_of(x: object) -> tuple[ir.Barriers, Expr]:
    if not isinstance(x, AnyMBarrier):
        raise TypeError(f"expected an mbarrier from T.alloc_barrier, not {x!r:.80}")
    array, index = x[0] if isinstance(x, MBarriers) else x
    if array._launch is not current().kernel:
        raise ValueError("an mbarrier is used outside the kernel that allocates it")
    array.name_once("mbarrier")
    return array.described, index


def rank_of(block: Operand) -> Expr:
    """Of a block of the cluster, which the kernel now needs."""
    rank, size = cast(index_like(block), INT32), current().kernel.cluster_size
    if rank.is_constant and not 0 <= int(rank) < size:
        raise ValueError(f"the cluster has {size} blocks, so none has rank {int(rank)}")
    return current().let(rank)


def alloc_barrier(arrive_count: int | Sequence[int]) -> MBarriers:
    """An mbarrier for each count. Each completes a phase when so many threads have arrived."""
    return MBarriers(arrive_count)


def mbarrier_arrive(mbarrier: AnyMBarrier, cta_id: Operand | None = None) -> None:
    """Each running thread arrives, at its own block's mbarrier or at that of block `cta_id`."""
    block = None if cta_id is None else rank_of(cta_id)
    current().signal(tree.Arrive(*mbarrier_of(mbarrier), block))


def cp_async_barrier_noinc(barrier: AnyMBarrier) -> None:
    """Each running thread arrives, once the `cp.async` copies that it has started have landed.

    Among those are the copies in an "async_scope" since the last use of a barrier.
    """
    for block, loop in current().async_scopes:
        stores = [s for s in tree.walk([loop]) if isinstance(s, tree.Store)]
        if loop in block and stores and all(map(_is_copy_to_shared, stores)):
            work = tree.Async(ir.Queue.CP_ASYNC, body=[loop], location=loop.location)
            block[block.index(loop)] = work
    current().signal(tree.Arrive(*mbarrier_of(barrier), after_copies=True))


def _is_copy_to_shared(store: tree.Store) -> bool:
    is_loaded = store.value.op == "load" and store.value.attrs["buffer"].data.is_global
    return type(store) is tree.Store and is_loaded and store.storage.locality == 1


def mbarrier_expect_tx(mbarrier: AnyMBarrier, tx: Operand) -> None:
    """Each running thread makes the mbarrier's phase wait for `tx` more bytes."""
    current().signal(tree.Expect(*mbarrier_of(mbarrier), cast(index_like(tx), INT32)))


def mbarrier_arrive_expect_tx(mbarrier: AnyMBarrier, tx: Operand) -> None:
    """`mbarrier_expect_tx`, and then `mbarrier_arrive`."""
    mbarrier_expect_tx(mbarrier, tx)
    mbarrier_arrive(mbarrier)


def mbarrier_wait_parity(mbarrier: AnyMBarrier, parity: Operand) -> None:
    """Waits until the latest phase to be over has this parity. At first, that is phase -1."""
    current().signal(tree.Wait(*mbarrier_of(mbarrier), cast(index_like(parity), INT32) & 1))


def named_barrier_arrive(barrier_id: Operand, thread_count: int) -> None:
    """Arrives at the barrier that `T.sync_threads(barrier_id, thread_count)` waits at."""
    current().signal(named_barrier(barrier_id, thread_count, waits=False))


def ws(*warp_group_idx: int) -> AbstractContextManager[None]:
    """`with T.ws(1)` runs its body in the threads of warpgroup 1, which are 128 to 255."""
    if not warp_group_idx:
        raise ValueError("this needs the index of at least one warpgroup")
    own, is_chosen = get_warp_group_idx(), expr(False)
    for index in warp_group_idx:
        is_chosen |= own == constant_count(index, "a warpgroup's index", 0, 7)
    return current().when(is_chosen)


def set_max_nreg(reg_count: int, is_inc: int = 1) -> None:
    """Says how many registers each thread of this role should have on a GPU. It is a hint."""
    if (count := plain(reg_count)) in _REGISTER_COUNTS and current().launch:
        current().emit(tree.Registers(int(count)))


def inc_max_nreg(reg_count: int) -> None:
    """`set_max_nreg`, for a role that takes registers."""
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: int) -> None:
    """`set_max_nreg`, for a role that gives registers up."""
    set_max_nreg(reg_count, 0)
