"""Finds iterations of a parallel loop that update the same element, of which only one would count.

`s[i] += a[i, j]` is refused. `s[i // 4] += a[i]` is right in the original when a layout gives each
element to one thread, so it becomes an update that counts every iteration.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.expr import Axis, Expr, Var, computed, expr
from anytile.tilelang._language.linear import Atom, linear
from anytile.tilelang._language.moves import accumulation
from anytile.tilelang._lower.tile import ordered, shape_of
from anytile.tilelang._lower.variance import AxisSet, Variance

_ANY_SCALAR = 1_000_003  # stands for a size or an offset when indices are tried out


def resolve_races(launch: tree.Launch, refuses: bool) -> tree.Launch:
    """Gives a changed copy. Unless it `refuses`, every accumulation becomes an update."""
    launch = tree.copied(launch)
    _Resolver(Variance(launch), refuses).visit(launch.body, frozenset(), frozenset(), expr(True))
    return launch


class _Resolver:
    def __init__(self, variance: Variance, refuses: bool) -> None:
        self.variance, self.refuses = variance, refuses

    def visit(self, body: tree.Body, axes: AxisSet, chosen: AxisSet, guard: Expr) -> None:
        """`axes` are the parallel loops'. `guard` may pick one lane along `chosen`, as `j == 0`."""
        for position, statement in enumerate(body):
            if isinstance(statement, tree.Lanes):
                self.visit(statement.body, axes | set(ordered(statement.axes)), chosen, guard)
            elif isinstance(statement, tree.If) and axes:
                picked = chosen | set(self._picked(statement))
                self.visit(statement.then, axes, picked, guard & statement.condition)
                self.visit(statement.otherwise, axes, picked, guard & ~statement.condition)
            elif type(statement) is tree.Store and axes and not statement.storage.is_private:
                body[position] = self._resolved(statement, axes, chosen, guard)
            else:
                for inner in statement.bodies():
                    self.visit(inner, axes, chosen, guard)

    def _picked(self, branch: tree.If) -> Iterator[Axis]:
        for x in tree.unfolded(branch.condition):
            is_below_one = x.op in ("lt", "le") and x.args[1].bounds[1] == (
                1 if x.op == "lt" else 0
            )
            for side in x.args if x.op in ("eq", "ne") or is_below_one else ():
                if all(part.is_pure for part in tree.unfolded(side)):
                    yield from self.variance.of(side, branch)

    def _resolved(
        self, store: tree.Store, axes: AxisSet, chosen: AxisSet, guard: Expr
    ) -> tree.Statement:
        if not any(x is store.target for x in tree.unfolded(store.value)):
            return store
        named = self.variance.of(store.target, store) & axes
        picked = axes & chosen - named
        if picked and _passes_several(guard, picked, named):
            chosen = frozenset()
        missing, step = axes - chosen - named, accumulation(store.target, store.value)
        is_racy = missing & self.variance.of(store.value, store) or (
            missing and step and step[0] == "add"
        )
        if not (is_racy or self._collides(store, named)):
            return store
        if step and not (is_racy and self.refuses):
            kind, value = step
            return tree.Update(store.target, value, kind, location=store.location)
        is_guarded = named & self.variance.scopes[store].mask
        if not is_racy and (is_guarded or not self._collides(store, named, is_sure=True)):
            return store
        raise CompileError(
            "a race: iterations of a T.Parallel loop accumulate into the same element of "
            f"`{store.storage.name}`",
            store.location,
            "use T.reduce_sum or its kin, T.alloc_reducer, T.atomic_add or a T.serial loop",
        )

    def _collides(self, store: tree.Store, axes: AxisSet, is_sure: bool = False) -> bool:
        """Whether two lanes along `axes` name one element. Data may, in a buffer on chip."""
        indices = store.target.args
        varying = [self._varying(index, store, axes) for index in indices]
        if axes <= {atoms[0] for atoms in varying if len(atoms) == 1}:
            return False
        parts = (x for index in indices for x in tree.unfolded(index))
        if any(_is_data(x) and self.variance.of(x, store) & axes for x in parts):
            return not (is_sure or store.storage.is_global)
        known = _every_lane(axes)
        shape = shape_of(ordered(axes))
        tried = np.stack([np.broadcast_to(_tried(index, known), shape) for index in indices], -1)
        return len(np.unique(tried.reshape(-1, len(indices)), axis=0)) < math.prod(shape)

    def _varying(self, index: Expr, store: tree.Store, axes: AxisSet) -> list[Atom]:
        atoms = linear(index).terms
        return [
            a
            for a in atoms
            if self.variance.of(a.index() if isinstance(a, Axis) else a, store) & axes
        ]


def _every_lane(axes: AxisSet) -> dict[Atom, ArrayLike]:
    lanes = ordered(axes)
    return dict(zip(lanes, np.indices(shape_of(lanes)), strict=True))


def _passes_several(guard: Expr, along: AxisSet, others: AxisSet) -> bool:
    """Whether `guard` holds in two lanes that differ only `along` those axes, as `j != 0` does."""
    lanes = ordered(along | others)
    holds = np.broadcast_to(_tried(guard, _every_lane(along | others)), shape_of(lanes))
    return bool(holds.sum(tuple(map(lanes.index, along))).max() > 1)


def _is_data(x: Expr) -> bool:
    return x.op not in ir.ELEMENTWISE and x.op not in ("index", "var", "constant", "formula")


def _tried(x: Expr, known: dict[Atom, ArrayLike]) -> ArrayLike:
    """Its value in each lane, for some values of what does not vary."""
    if x not in known:
        if x.op == "index":
            value = known.get(x.attrs["axis"], 0)
        elif isinstance(x, Var) and x.definition is not None:
            value = _tried(x.definition, known)
        elif x.is_constant:
            value = x.value
        elif x.op == "var" or _is_data(x):
            value = min(_ANY_SCALAR, x.bounds[1])
        else:
            value = computed(x, [_tried(arg, known) for arg in x.args])
        known[x] = value
    return known[x]
