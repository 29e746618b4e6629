"""Decides what runs as the axes of tiles. It changes a copy of the tree.

A parallel loop normally forgets the threads, and its indices become the axes. One that involves
what a thread owns is dealt out to the threads instead. Serial loops are then widened or unrolled.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.expr import Axis, Var, expr
from anytile.tilelang._language.loops import index_to_coordinates
from anytile.tilelang._language.threads import flat_thread, running_threads
from anytile.tilelang._lower.aliases import separated
from anytile.tilelang._lower.compaction import compacted
from anytile.tilelang._lower.narrowing import narrowed
from anytile.tilelang._lower.padding import without_padding
from anytile.tilelang._lower.reach import is_scalar_variable
from anytile.tilelang._lower.rows import with_rows_merged
from anytile.tilelang._lower.splitting import with_axes_split
from anytile.tilelang._lower.temporaries import is_set_first, reads
from anytile.tilelang._lower.unrolling import unroll, unroll_asynchronous
from anytile.tilelang._lower.variance import Variance
from anytile.tilelang._lower.widening import widened


def schedule(
    launch: tree.Launch, arrays_overlap: bool, keeps_loops: bool
) -> tuple[tree.Launch, Variance]:
    """With `keeps_loops`, serial loops stay as they are, and so tiles stay small."""
    launch = tree.copied(launch)
    while _deal_out(launch.body, launch, variance := Variance(launch)):
        pass
    _check_named_barriers(launch, variance)
    if keeps_loops:
        return launch, variance
    if not ir.is_checked():
        launch = with_rows_merged(launch, variance, arrays_overlap)
    launch = widened(unroll_asynchronous(launch), arrays_overlap)
    launch = tree.with_bodies(launch, narrowed)
    # The checker, and other roles, must see the accesses that the kernel asks for.
    if not (ir.is_checked() or launch.in_memory):
        launch = separated(launch)
        launch.body = compacted(launch.body, Variance(launch), arrays_overlap)
    if not ir.is_checked():
        launch = with_axes_split(launch)
    launch = unroll(launch, arrays_overlap)
    launch = launch if ir.is_checked() else without_padding(launch)
    return launch, Variance(launch)


def _count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _is_parallel(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Lanes) and statement.kind == "parallel"


def _outside_parallel(body: tree.Body) -> Iterator[tree.Statement]:
    for statement in body:
        yield statement
        if not _is_parallel(statement):
            for inner in statement.bodies():
                yield from _outside_parallel(inner)


def privatize_temporaries(body: tree.Body) -> None:
    """Gives each iteration its own copy of a variable that carries nothing between them."""
    statements = list(_outside_parallel(body))
    loops = [s for s in statements if _is_parallel(s)]
    for allocation in statements:
        if isinstance(allocation, tree.Allocate) and is_scalar_variable(allocation.storage):
            storage = allocation.storage
            users = [s.bodies()[0] for s in loops if storage in tree.leaves([s])]
            is_read_outside = any(storage in reads(s) for s in statements)
            if not is_read_outside and all(
                is_set_first(user, storage) is not False for user in users
            ):
                for user in users:
                    user.insert(0, copy.copy(allocation))


def _needs_threads(lanes: tree.Lanes, variance: Variance) -> bool:
    for statement in tree.walk(lanes.body):
        for storage in tree.written_by(statement):
            allocation = variance.scopes[statement].allocations.get(storage)
            if storage.is_private and allocation is variance.scopes[lanes].allocations.get(storage):
                return True
        if any(variance.of(x, statement) & variance.threads for x in statement.expressions()):
            return True
    return False


def _deal_out(body: tree.Body, launch: tree.Launch, variance: Variance) -> bool:
    """Says whether it changed anything."""
    changed = False
    for position, statement in enumerate(body):
        if isinstance(statement, tree.Lanes) and statement.kind != "each":
            if _needs_threads(statement, variance):
                changed, is_loop = True, statement.kind == "parallel"
                statement.kind = "each"
                if is_loop:
                    body[position] = _round_robin(statement, launch, variance)
        else:
            for inner in statement.bodies():
                changed |= _deal_out(inner, launch, variance)
    return changed


def _round_robin(lanes: tree.Lanes, launch: tree.Launch, variance: Variance) -> tree.Statement:
    """A serial loop in which the threads that are running take one iteration each."""
    total, at = _count(lanes.axes), lanes.location
    rank, workers = flat_thread(launch), expr(_count(launch.threads))
    body: tree.Body = []
    if variance.scopes[lanes].mask:
        counts = running_threads(launch)
        rank, workers = (Var("count", bounds=x.bounds) for x in counts)
        body += [tree.Let(v, x, location=at) for v, x in zip((rank, workers), counts, strict=True)]
    step = Axis(total if not workers.is_constant else -(-total // int(workers)))
    flat = step.index() * workers + rank
    # Reads trust an index's bounds and have no mask, so idle threads' indices must wrap round.
    indices = index_to_coordinates(flat, [axis.size for axis in lanes.axes])
    if len(indices) == 1 and flat.bounds[0] >= 0 and flat.bounds[1] < total:
        indices = [flat]
    lets: tree.Body = [
        tree.Let(a, x, location=at) for a, x in zip(lanes.axes, indices, strict=True)
    ]
    guarded = tree.If(flat < total, lets + lanes.body, location=at)
    body.append(tree.Loop(step, (total - 1) // workers + 1, None, [guarded], location=at))
    return tree.Lanes((), "each", body, is_dealt=True, location=at)


def _check_named_barriers(launch: tree.Launch, variance: Variance) -> None:
    for branch in tree.walk(launch.body):
        if isinstance(branch, tree.If) and variance.of(branch.condition, branch):
            first, second = (
                {s.number: s for s in tree.walk(side) if isinstance(s, tree.Barrier)}
                for side in branch.bodies()
            )
            for number in first.keys() & second.keys():
                raise CompileError(
                    "`T.sync_threads` joins the two sides of a branch that threads take apart",
                    second[number].location,
                    "choose each role by a condition on the thread's index that keeps warps whole",
                )
