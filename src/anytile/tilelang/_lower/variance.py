"""Finds the axes along which each binding, private buffer and mask may vary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeGuard

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage, vector_axis
from anytile.tilelang._language.expr import EVERY_LANE, Axis, Expr, Leaf

AxisSet = frozenset[Axis]


@dataclass(frozen=True)
class Scope:
    """Where a statement stands."""

    lanes: AxisSet  # those that run it
    mask: AxisSet  # those along which some may not
    allocations: Mapping[Storage, tree.Allocate]


def is_vector(leaf: object) -> TypeGuard[Axis]:
    return isinstance(leaf, Axis) and leaf is vector_axis(leaf.size)


class Variance:
    def __init__(self, launch: tree.Launch) -> None:
        self.threads = frozenset(axis for axis in launch.threads if axis.size > 1)
        self.scopes: dict[tree.Statement, Scope] = {}
        # By variable or axis, by allocation, and for the lanes that stay in a loop, by that loop.
        self.axes: defaultdict[Leaf | tree.Statement, AxisSet] = defaultdict(frozenset)
        self.axes.update({axis: frozenset([axis]) for axis in self.threads})
        self._has_changed = True
        while self._has_changed:
            self._has_changed = False
            self._visit(launch.body, Scope(self.threads, frozenset(), {}))

    def of(self, x: Expr, statement: tree.Statement) -> AxisSet:
        scope = self.scopes[statement]
        return frozenset(axis for leaf in x.leaves for axis in self._of_leaf(leaf, scope))

    def _of_leaf(self, leaf: Leaf, scope: Scope) -> Iterator[Axis]:
        if leaf is EVERY_LANE:
            yield from scope.lanes
        elif is_vector(leaf):
            yield leaf
        else:
            allocation = scope.allocations.get(leaf) if isinstance(leaf, Storage) else None
            yield from self.axes.get(allocation or leaf, ())

    def _widen(self, key: Leaf | tree.Statement, axes: AxisSet) -> None:
        if not axes <= self.axes[key]:
            self.axes[key] |= axes
            self._has_changed = True

    def _visit(self, body: tree.Body, scope: Scope) -> None:
        for statement in body:
            if isinstance(statement, tree.Allocate):
                allocations = {**scope.allocations, statement.storage: statement}
                scope = replace(scope, allocations=allocations)
            self.scopes[statement] = scope
            axes = frozenset().union(*(self.of(x, statement) for x in statement.expressions()))
            inner = scope
            for storage in tree.written_by(statement):
                if storage.is_private:
                    allocation = scope.allocations[storage]
                    self._widen(allocation, (axes | scope.mask) & self.scopes[allocation].lanes)
            match statement:
                case tree.Let():
                    self._widen(statement.name, axes)
                case tree.If() | tree.Loop():
                    inner = replace(scope, mask=scope.mask | axes)
                    self._widen(statement, inner.mask)
                case tree.Lanes():
                    own = frozenset(axis for axis in statement.axes if axis.size > 1)
                    self.axes.update({axis: frozenset([axis]) for axis in own})
                    inner = replace(scope, lanes=scope.lanes | own)
                    if statement.kind != "each":
                        inner = Scope(own, frozenset(), scope.allocations)
            for nested in statement.bodies():
                self._visit(nested, inner)
