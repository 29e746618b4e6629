"""Finds a thread's arrays that carry nothing into a loop, out of it, or between iterations."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Shape, Storage
from anytile.tilelang._language.expr import Axis
from anytile.tilelang._lower.placement import is_tile, runs_of
from anytile.tilelang._lower.substitution import Substitution, can_substitute

_MOST_ELEMENTS = 16


def temporaries(body: tree.Body) -> defaultdict[tree.Statement, list[Storage]]:
    """Those of each serial loop."""
    found = defaultdict[tree.Statement, list[Storage]](list)

    def visit(body: tree.Body, storage: Storage, is_live: bool) -> None:
        """Walks backwards. It `is_live` if it may be read before it is filled again."""
        for s in reversed(body):
            if storage not in tree.leaves([s]):
                continue
            is_live_inside = is_live
            if isinstance(s, tree.Loop):
                is_live_inside |= is_set_first([s], storage) is False
                found[s] += [] if is_live_inside or not can_substitute(s.body) else [storage]
            for inner in s.bodies():
                visit(inner, storage, is_live_inside)
            first = is_set_first([s], storage)
            is_live = is_live if first is None else not first

    viewed = {x.data for x in tree.buffers(body) if x is not x.data.root}
    for block in (body, *(inner for s in tree.walk(body) for inner in s.bodies())):
        for s in block:
            if isinstance(s, tree.Allocate) and s.storage not in viewed and _is_small(s.storage):
                visit(block, s.storage, False)
    return found


def _is_small(storage: Storage) -> bool:
    root = storage.root
    return storage.is_private and is_tile(root) and int(math.prod(root.shape)) <= _MOST_ELEMENTS


def with_own_copies(loop: tree.Lanes, storages: Collection[Storage]) -> tree.Body:
    """Its body, which now allocates them anew."""
    copies = {x.root: like(x.root, x.root.shape) for x in storages}
    allocations = [tree.Allocate(x.data, location=loop.location) for x in copies.values()]
    return [*allocations, *Substitution({}, copies).body(loop.body)]


def like(buffer: Buffer, shape: Shape) -> Buffer:
    storage = Storage(buffer.data.scope)
    storage.name = buffer.name
    return Buffer(shape, buffer.dtype, storage)


def reads(statement: tree.Statement) -> set[object]:
    read = statement.expressions()
    if type(statement) is tree.Store:
        read = [statement.value, *statement.target.args]
    return {leaf for x in read for leaf in x.leaves}


def is_set_first(body: tree.Body, storage: Storage) -> bool | None:
    """True if `body` surely sets all of it before any read, False if it may read it first."""
    for statement in body:
        if storage in reads(statement):
            return False
        inner = [is_set_first(nested, storage) for nested in statement.bodies()]
        if False in inner:
            return False
        if _fills(statement, storage, ()) or (isinstance(statement, tree.If) and all(inner)):
            return True
    return None


def _fills(statement: tree.Statement, storage: Storage, axes: tuple[Axis, ...]) -> bool:
    """`axes` are those of the loops around it that are sure to run in full."""
    if isinstance(statement, tree.Store) and statement.storage is storage:
        if statement.target.attrs["buffer"] is not storage.root:
            return False
        runs = runs_of(statement.target, (), axes)
        return runs is not None and all(run.is_whole for run in runs)
    if isinstance(statement, tree.Lanes) and statement.kind == "each":
        axes += tuple(statement.axes)
    elif isinstance(statement, tree.Loop) and statement.runs_in_full:
        axes += (statement.axis,)
    else:
        return False
    return any(_fills(s, storage, axes) for s in statement.body)
