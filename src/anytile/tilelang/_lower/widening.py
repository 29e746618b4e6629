"""Makes a short serial loop whose iterations are independent into one more axis of its tiles."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Sequence
from itertools import product

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import RUNNING, Axis, Expr
from anytile.tilelang._language.linear import Linear, linear
from anytile.tilelang._lower.placement import is_tile, runs_of
from anytile.tilelang._lower.temporaries import temporaries, with_own_copies
from anytile.tilelang._lower.variance import Variance, is_vector

_LANES_PER_THREAD = 32  # the most that serial loops may widen a tile to
_LEAST_LANES = 4096
_MOST_REGISTERS = 256  # of a thread


def widened(launch: tree.Launch, arrays_overlap: bool, longest: int = 0) -> tree.Launch:
    """Gives a changed copy. `longest` is the length of a thread's array that is to be a tile."""
    launch = tree.copied(launch)
    each = min(max(_LANES_PER_THREAD, longest), _MOST_REGISTERS)
    room = max(each * math.prod(axis.size for axis in launch.threads), _LEAST_LANES)
    variance, own = Variance(launch), temporaries([] if ir.is_checked() else launch.body)
    changed: list[tuple[tree.Lanes, Collection[Storage]]] = []

    def widen(body: tree.Body) -> int:
        """Gives the most elements that any tile of `body` now has."""
        widest = 1
        for position, loop in enumerate(body):
            lanes = math.prod(axis.size for axis in variance.scopes[loop].lanes)
            copies = [lanes * int(math.prod(x.root.shape)) for x in own[loop]]
            lanes = max([lanes, *map(widen, loop.bodies())])
            elements = max([lanes, *copies])  # each iteration would get its own arrays
            if (
                isinstance(loop, tree.Loop)
                and loop.runs_in_full
                and 1 < loop.axis.size <= room // elements
                and all(map(_may_widen, tree.walk(loop.body)))
                and is_independent(loop, variance, arrays_overlap, own[loop])
            ):
                body[position] = new = tree.Lanes(
                    (loop.axis,), "each", loop.body, location=loop.location
                )
                changed.append((new, own[loop]))
                lanes = elements * loop.axis.size
            widest = max(widest, lanes)
        return widest

    widen(launch.body)
    for new, storages in changed:  # from the inside out
        if used := [x for x in storages if x in tree.leaves(new.body)]:
            new.body[:] = with_own_copies(new, used)
    return launch


def is_independent(
    loop: tree.Loop, variance: Variance, arrays_overlap: bool, copied: Collection[Storage] = ()
) -> bool:
    """Whether each iteration has its own elements of all that it writes, or a `copied` array."""
    inside = list(tree.walk(loop.body))
    if RUNNING in tree.leaves(loop.body):
        return False
    # Lanes get copies of a private buffer, but would share any other.
    local = {s.storage for s in inside if isinstance(s, tree.Allocate) and s.storage.is_private}
    local.update(copied)
    written = tree.written(loop.body).keys() - local
    if arrays_overlap and any(storage.is_global for storage in written):
        return False
    counters = {s.axis for s in [loop, *inside] if isinstance(s, tree.Loop)}
    counters.update(axis for s in inside if isinstance(s, tree.Lanes) for axis in s.axes)
    changing: set[object] = {*counters, *local, *written}
    for statement in inside:
        if isinstance(statement, tree.Let) and statement.value.leaves & changing:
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

    # With no barrier, threads that store to one element in different iterations would be racing.
    has_barrier = any(isinstance(s, tree.Rendezvous) for s in inside)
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
        first = accesses[0]
        is_alone = storage.is_private or (len(accesses) == 1 and not has_barrier)
        if any(x.attrs["buffer"] is not first.attrs["buffer"] for x in accesses):
            return False
        moving = changing | (variance.scopes[loop].lanes - variance.threads)
        if storage.is_private and _never_meet(accesses, loop.axis, moving):
            continue
        if storage.locality == 1 and len({*accesses}) == 1 and is_tile(first.attrs["buffer"]):
            found = (x.attrs["axis"] for x in tree.unfolded(first) if x.op == "index")
            axes = {x for x in found if x in counters or x not in changing}
            runs = runs_of(first, (), axes) or ()
            if any(loop.axis in run.axes for run in runs):
                continue
        if not any(
            separates(index, is_alone) and all(x.args[dim] is index for x in accesses)
            for dim, index in enumerate(first.args)
        ):
            return False
    return True


def _never_meet(accesses: Sequence[Expr], axis: Axis, moving: Container[object]) -> bool:
    """Whether no element is reached for two values of `axis`, as in a round of butterflies.

    It lists the elements. So apart from the `moving` axes, all the indices need the same terms.
    """
    reached_by: dict[tuple[int, ...], int] = {}
    shared_terms = set()
    for x in accesses:
        forms = list(map(linear, x.args))
        atoms = {axis, *(atom for form in forms for atom in form.terms)}
        axes = [a for a in atoms if isinstance(a, Axis) and (a in moving or is_vector(a))]
        others = atoms.difference(axes)
        shared_terms.add(frozenset((a, *(form.terms.get(a) for form in forms)) for a in others))
        if len(shared_terms) > 1 or not all(isinstance(a, Axis) for a in others):
            return False
        if math.prod(a.size for a in axes) > _MOST_REGISTERS:
            return False
        for point in product(*(range(a.size) for a in axes)):
            at = dict(zip(axes, point, strict=True))
            element = tuple(f.offset + sum(at[a] * f.terms.get(a, 0) for a in at) for f in forms)
            if reached_by.setdefault(element, at[axis]) != at[axis]:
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
