"""Copies and products that run in the background: `cp.async`, TMA and `wgmma`, with their waits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from anytile import ir
from anytile.tilelang._language import moves, reductions, tree
from anytile.tilelang._language.atomics import address_of
from anytile.tilelang._language.barriers import (
    AnyMBarrier,
    MBarriers,
    constant_count,
    mbarrier_of,
    rank_of,
)
from anytile.tilelang._language.buffers import Buffer, Elements, Storage, region_of, vector_axis
from anytile.tilelang._language.builder import current, index_like
from anytile.tilelang._language.clusters import block_rank_in_cluster
from anytile.tilelang._language.dtypes import TypeName, dtype
from anytile.tilelang._language.expr import Expr, Operand, cast, expr, select, truth
from anytile.tilelang._language.hints import check_hints
from anytile.tilelang._language.maths import reinterpret
from anytile.tilelang._language.reductions import GemmWarpPolicy
from anytile.tilelang._language.threads import shuffle_elect

_MOST_PENDING = 63
_CP_ASYNC_BYTES = (4, 8, 16)


@contextmanager
def _started(work: tree.Async) -> Iterator[None]:
    with current().inside(current().emit(work).body):
        yield


def _localities(src: object, dst: object) -> tuple[int, int]:
    return region_of(src).buffer.data.locality, region_of(dst).buffer.data.locality


def _require_load(name: str, src: object, dst: object) -> None:
    if _localities(src, dst) != (0, 1):
        raise ValueError(f"`T.{name}` copies from global memory to shared memory")


def _wait(queue: ir.Queue, pending: int) -> None:
    count = constant_count(pending, "the number of groups to leave running", 0, _MOST_PENDING)
    current().emit(tree.Drain(queue, count))


def async_copy(src: Elements, dst: Elements, **hints: object) -> None:
    """Starts a `T.copy` to shared memory, as one group for `T.ptx_wait_group`."""
    with _started(tree.Async(ir.Queue.CP_ASYNC)):
        moves.copy(src, dst, **hints)
    ptx_commit_group()


def ptx_cp_async(
    dst_access_ptr: address_of,
    src_access_ptr: address_of,
    num_elems: int,
    predicate: Operand | None = None,
) -> None:
    """Starts to copy `num_elems` adjacent elements in each thread; zeros if not `predicate`."""
    _require_load("ptx_cp_async", src_access_ptr, dst_access_ptr)
    count = constant_count(num_elems, "the number of elements", 1, 32)
    target, source = (
        x.at([0] * (len(x.shape) - 1) + [vector_axis(count).index()])
        for x in map(region_of, (dst_access_ptr, src_access_ptr))
    )
    if source.dtype.bits != target.dtype.bits:
        raise TypeError(f"`cp.async` cannot convert {source.dtype} to {target.dtype}")
    if (size := count * source.dtype.bits / 8) not in _CP_ASYNC_BYTES:
        raise ValueError(f"`cp.async` copies 4, 8 or 16 bytes, not {size:g}")
    value = source if source.dtype is target.dtype else reinterpret(source, target.dtype)
    if predicate is not None:
        value = select(truth(predicate), value, cast(0, value.dtype))
    with _started(tree.Async(ir.Queue.CP_ASYNC)):
        current().store(target, value)


def ptx_commit_group() -> None:
    """Makes a group of the `cp.async` copies that have been started since the last."""
    current().emit(tree.Commit(ir.Queue.CP_ASYNC))


def ptx_wait_group(num: int) -> None:
    """Waits until only the latest `num` groups of `cp.async` copies are unfinished."""
    _wait(ir.Queue.CP_ASYNC, num)


def type_annotation(dtype_name: TypeName) -> dtype:
    """Names the type of the elements for `T.tvm_access_ptr`."""
    return dtype(dtype_name)


def tvm_access_ptr(
    ptype: TypeName, data: Storage, offset: Operand, extent: Operand, rw_mask: int
) -> address_of:
    """The address `offset` elements into `buffer.data`, for the functions that take one."""
    if not isinstance(data, Storage):
        raise TypeError(f"expected the `data` of a buffer, not {data!r:.80}")
    root, kind = data.root, dtype(ptype)
    if not root._is_dense:
        raise ValueError(f"`{root.name}` has strides of its own: use T.access_ptr on an element")
    size = math.prod(root.shape) if kind.bits == root.dtype.bits else root._bits // kind.bits
    return address_of(Buffer(size, kind, data)._load([index_like(offset)]))


def tma_copy(
    src: Elements,
    dst: Elements,
    *,
    barrier: AnyMBarrier | None = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    **hints: object,
) -> None:
    """Starts a `T.copy` between global and shared memory.

    A load holds up the phase of `barrier` until it has landed. With `cluster_mask`, the first block
    in the mask loads for all those in it. A store is one group for `T.tma_store_wait`. With
    `leader_scope_threads`, the first of every so many threads starts a copy of its own.
    """
    check_hints(hints)
    if leader_scope_threads:
        with current().when(shuffle_elect(leader_scope_threads)):
            return tma_copy(src, dst, barrier=barrier, cluster_mask=cluster_mask)
    if _localities(src, dst) == (1, 0):
        with _started(tree.Async(ir.Queue.TMA_STORE)):
            moves.copy(src, dst)
        return tma_store_arrive()
    _require_load("tma_copy", src, dst)
    if barrier is None:
        raise ValueError("a load by `T.tma_copy` needs a `barrier`")
    if cluster_mask:
        return _multicast(src, dst, mbarrier_of(barrier), cluster_mask)
    with _started(tree.Async(ir.Queue.TMA_LOAD, *mbarrier_of(barrier))):
        return moves.copy(src, dst)


def _multicast(src: Elements, dst: Elements, mbarrier: tuple[ir.Barriers, Expr], mask: int) -> None:
    builder, rank = current(), block_rank_in_cluster()
    blocks = builder.kernel.cluster_size
    mask = constant_count(mask, "`cluster_mask`", 1, (1 << blocks) - 1)
    members = [x for x in range(blocks) if mask >> x & 1]
    region = region_of(src if moves.is_point(dst) else dst)
    size = constant_count(math.prod(region.shape), "the size of a multicast", 1, 1 << 20)
    size = size * region_of(dst).dtype.bits // 8
    is_member = truth(expr(mask) >> rank & 1)
    with builder.when(is_member):
        builder.signal(tree.Expect(*mbarrier, expr(size), is_once=True))
    with builder.when(rank == members[0]):
        for member in members:
            with _started(tree.Async(ir.Queue.TMA_LOAD, *mbarrier, expr(member), size)):
                moves.copy(src, dst)
    with builder.when(~is_member), _started(tree.Async(ir.Queue.TMA_LOAD, *mbarrier)):
        moves.copy(src, dst)


def copy_cluster(
    src: Elements,
    dst: Elements,
    *,
    dst_block: Operand | None = None,
    cluster_mask: int | None = None,
    remote_barrier: AnyMBarrier | None = None,
    **hints: object,
) -> None:
    """A `T.copy` to the shared memory of other blocks of the cluster.

    With `dst_block` it goes to that block, and then arrives once at its `remote_barrier`. With
    `cluster_mask` it is a multicast load, which all the blocks make together and wait for.
    """
    builder = current()
    check_hints(hints)
    if dst_block is None:
        if not cluster_mask:
            return moves.copy(src, dst)
        _require_load("copy_cluster", src, dst)
        landed, parity = MBarriers(1), builder.kernel_variable("int32")
        landed.name_once("copy_cluster")
        _multicast(src, dst, mbarrier_of(landed), cluster_mask)
        builder.signal(tree.Arrive(*mbarrier_of(landed), is_once=True))
        builder.signal(tree.Wait(*mbarrier_of(landed), parity))
        return builder.store(parity, parity ^ 1)
    if _localities(src, dst)[1] != 1:
        raise ValueError("`T.copy_cluster` copies to shared memory")
    block = rank_of(dst_block)
    with _started(tree.Async(None, block=block)):
        moves.copy(src, dst)
    if remote_barrier is not None:
        builder.signal(tree.Arrive(*mbarrier_of(remote_barrier), block, is_once=True))
    return None


def tma_store_arrive() -> None:
    """Makes a group of the TMA stores that have been started since the last."""
    current().emit(tree.Commit(ir.Queue.TMA_STORE))


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until only the latest `count` groups of TMA stores are unfinished."""
    _wait(ir.Queue.TMA_STORE, count)


def wgmma_gemm(
    A: Elements,
    B: Elements,
    C: Elements,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Operand = False,
    annotations: object = None,
    **hints: object,
) -> None:
    """Starts a `T.gemm`, as one group for `T.wait_wgmma`."""
    check_hints(hints)
    is_cleared = current().let(truth(clear_accum))
    with _started(tree.Async(ir.Queue.WGMMA)):
        reductions.gemm(A, B, C, transpose_A, transpose_B, policy, is_cleared)
    current().emit(tree.Commit(ir.Queue.WGMMA))


def wait_wgmma(id: int) -> None:
    """Waits until only the latest `id` products of `T.wgmma_gemm` are unfinished."""
    _wait(ir.Queue.WGMMA, id)


def warpgroup_wait(num_mma: int) -> None:
    """`wait_wgmma`, by another name."""
    wait_wgmma(num_mma)
