"""Decides what runs as the axes of tiles. It changes a copy of the tree.

A parallel loop normally forgets the threads, and its indices become the axes. One that involves
what a thread owns is dealt out to the threads instead. A short serial loop whose iterations are
independent becomes one more axis.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import RUNNING, Axis, Expr, Var, expr
from anytile.tilelang._language.linear import Linear, linear, same
from anytile.tilelang._language.loops import index_to_coordinates
from anytile.tilelang._language.threads import flat_thread, running_threads
from anytile.tilelang._lower.aliases import separated
from anytile.tilelang._lower.compaction import compacted
from anytile.tilelang._lower.narrowing import narrowed
from anytile.tilelang._lower.unrolling import unroll
from anytile.tilelang._lower.variance import Variance, is_vector

_LANES_PER_THREAD = 32  # the most that serial loops may widen a tile to
_LEAST_LANES = 4096


def schedule(launch: tree.Launch, arrays_overlap: bool) -> tuple[tree.Launch, Variance]:
    launch = tree.copied(launch)
    _privatize_temporaries(launch.body)
    while _deal_out(launch.body, launch, variance := Variance(launch)):
        pass
    _check_named_barriers(launch, variance)
    room = max(_LANES_PER_THREAD * _count(launch.threads), _LEAST_LANES)
    _widen_loops(launch.body, variance, room, arrays_overlap)
    launch = tree.with_bodies(launch, narrowed)
    if not ir.is_checked():  # the checker must see the accesses that the kernel asks for
        launch = separated(launch)
        launch.body = compacted(launch.body, Variance(launch), arrays_overlap)
    launch = unroll(launch)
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


def _privatize_temporaries(body: tree.Body) -> None:
    """Gives each iteration its own copy of a variable that carries nothing between them."""
    statements = list(_outside_parallel(body))
    loops = [s for s in statements if _is_parallel(s)]
    for allocation in statements:
        if isinstance(allocation, tree.Allocate) and _is_scalar_variable(allocation.storage):
            storage = allocation.storage
            users = [s.bodies()[0] for s in loops if storage in tree.leaves([s])]
            is_read_outside = any(storage in _reads(s) for s in statements)
            if not is_read_outside and all(
                _is_set_first(user, storage) is not False for user in users
            ):
                for user in users:
                    user.insert(0, copy.copy(allocation))


def _is_scalar_variable(storage: Storage) -> bool:
    return storage.is_private and all(same(size, 1) for size in storage.root.shape)


def _reads(statement: tree.Statement) -> set[object]:
    read = statement.expressions()
    if type(statement) is tree.Store:
        read = [statement.value, *statement.target.args]
    return {leaf for x in read for leaf in x.leaves}


def _is_set_first(body: tree.Body, storage: Storage) -> bool | None:
    """True if `body` surely sets it before any read, False if it may read it first."""
    for statement in body:
        if storage in _reads(statement):
            return False
        if isinstance(statement, tree.Store) and statement.storage is storage:
            return True
        inner = [_is_set_first(nested, storage) for nested in statement.bodies()]
        if False in inner:
            return False
        if isinstance(statement, tree.If) and all(inner):
            return True
    return None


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
    step = Axis(total if not workers.is_constant else -(-total // workers.value))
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
                    "`T.sync_threads` joins the two sides of a branch that threads take apart, "
                    "which is warp specialisation and is not supported",
                    second[number].location,
                )


def _widen_loops(body: tree.Body, variance: Variance, room: int, arrays_overlap: bool) -> int:
    """Gives the most lanes that any statement of `body` now has."""
    widest = 1
    for position, loop in enumerate(body):
        lanes = _count(variance.scopes[loop].lanes)
        for inner in loop.bodies():
            lanes = max(lanes, _widen_loops(inner, variance, room, arrays_overlap))
        if (
            isinstance(loop, tree.Loop)
            and loop.condition is None
            and loop.count is not None
            and loop.count.is_constant
            and 1 < loop.count.value <= room // lanes
            and _is_independent(loop, variance, arrays_overlap)
        ):
            body[position] = tree.Lanes((loop.axis,), "each", loop.body, location=loop.location)
            lanes *= loop.count.value
        widest = max(widest, lanes)
    return widest


def _is_independent(loop: tree.Loop, variance: Variance, arrays_overlap: bool) -> bool:
    """Whether each iteration has its own elements of all that the loop writes."""
    inside = list(tree.walk(loop.body))
    if not all(map(_may_widen, inside)) or RUNNING in tree.leaves(loop.body):
        return False
    # Lanes get copies of a private buffer, but would share any other.
    local = {s.storage for s in inside if isinstance(s, tree.Allocate) and s.storage.is_private}
    written = tree.written(loop.body).keys() - local
    if arrays_overlap and any(storage.is_global for storage in written):
        return False
    changing: set[object] = {loop.axis, *local, *written}
    for statement in inside:
        if isinstance(statement, tree.Loop):
            changing.add(statement.axis)
        elif isinstance(statement, tree.Lanes):
            changing.update(statement.axes)
        elif isinstance(statement, tree.Let) and statement.value.leaves & changing:
            changing.add(statement.name)

    def separates(index: Expr, is_alone: bool) -> bool:
        terms = dict(linear(index).terms)
        step = abs(terms.pop(loop.axis, 0))
        vectors = Linear({atom: n for atom, n in terms.items() if is_vector(atom)}).bounds
        if step <= vectors[1] - vectors[0]:  # one iteration's slice may reach into the next one's
            return False
        for atom in terms:
            value = atom.index() if isinstance(atom, Axis) else atom
            axes = variance.of(value, loop)
            is_scattered = not is_vector(atom) and any(map(is_vector, axes))
            if value.leaves & changing or is_scattered or (not is_alone and axes):
                return False
        return True

    for storage in written:
        if any(isinstance(s, tree.Update) and s.storage is storage for s in inside):
            if not _only_combines(inside, storage):
                return False
            continue
        accesses = [
            x
            for s in inside
            for root in s.expressions()
            for x in tree.nodes(root)
            if x.op == "load" and x.attrs["buffer"].data is storage
        ]
        first, is_alone = accesses[0], storage.is_private or len(accesses) == 1
        if any(x.attrs["buffer"] is not first.attrs["buffer"] for x in accesses) or not any(
            separates(index, is_alone) and all(x.args[dim] is index for x in accesses)
            for dim, index in enumerate(first.args)
        ):
            return False
    return True


def _only_combines(statements: Sequence[tree.Statement], storage: Storage) -> bool:
    """Whether they only update it, all in one way, so that their order cannot matter."""
    kinds = set()
    for s in statements:
        read = s.expressions()
        if isinstance(s, tree.Update) and s.storage is storage:
            kinds.add((s.kind, s.target.dtype))
            read = [s.value, *s.target.args]
        if any(storage in x.leaves for x in read):
            return False
    return len(kinds) == 1


def _may_widen(statement: tree.Statement) -> bool:
    if isinstance(statement, tree.Update):
        is_counted = not (statement.is_shared_out or statement.storage.is_private)
        return is_counted and statement.kind != "exchange" and statement.order == "relaxed"
    if isinstance(statement, tree.Lanes):
        return statement.kind == "each"
    if isinstance(statement, tree.Rendezvous):
        return not ir.is_checked()
    return type(statement) in (tree.Allocate, tree.Let, tree.Store, tree.If, tree.Loop)
