"""Thread block clusters: blocks that run at the same time, and reach each other's shared memory."""

from __future__ import annotations

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Shape
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import INT32
from anytile.tilelang._language.expr import Expr, Size, cast, expr
from anytile.tilelang._language.loops import Kernel, get_block_binding


def ClusterKernel(
    *blocks: Size, cluster_dims: Shape, threads: Shape | None = None, prelude: str | None = None
) -> Kernel:
    """A `T.Kernel` whose grid is run in clusters, of `cluster_dims` blocks each."""
    return Kernel(*blocks, threads=threads, prelude=prelude, cluster_dims=cluster_dims)


def block_rank_in_cluster() -> Expr:
    """The block's number in its cluster, in which x counts fastest."""
    rank = expr(0)
    for axis, size in reversed(list(enumerate(current().kernel.cluster))):
        rank = rank * size + (cast(get_block_binding(axis) % size, INT32) if size > 1 else 0)
    return rank


def cluster_arrive() -> None:
    """Arrives at the barrier of all the cluster's threads."""
    current().signal(tree.ClusterBarrier(arrives=True, waits=False))


def cluster_wait() -> None:
    """Waits until all the cluster's threads have made their `T.cluster_arrive`."""
    current().signal(tree.ClusterBarrier(arrives=False, waits=True))


def cluster_sync() -> None:
    """A barrier for all the threads of the cluster."""
    current().signal(tree.ClusterBarrier(arrives=True, waits=True))
