"""An analysis: which threads may reach each statement, as far as their indices alone decide it."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.dtypes import BOOL
from anytile.tilelang._language.expr import Expr, Leaf, Var, computed
from anytile.tilelang._language.linear import same

Threads = NDArray[np.bool_]  # a set of them
PerThread = NDArray[np.generic]


def is_scalar_variable(storage: Storage) -> bool:
    return storage.is_private and all(same(size, 1) for size in storage.root.shape)


class Reach:
    """`reach[statement]` is a set of threads. A variable is followed until a loop changes it."""

    def __init__(self, launch: tree.Launch) -> None:
        sizes = [axis.size for axis in launch.threads]
        self.count = math.prod(sizes)
        self._threads: dict[tree.Statement, Threads] = {}
        self.sides: dict[tree.If, tuple[Threads, Threads]] = {}  # those that may take each
        self._names: dict[Leaf, PerThread | None] = dict(
            zip(launch.threads, np.unravel_index(np.arange(self.count), sizes), strict=True)
        )
        self._pure: dict[Expr, PerThread | None] = {}
        self._visit(launch.body, np.ones(self.count, bool), is_sure=True)

    def __getitem__(self, statement: tree.Statement) -> Threads:
        return self._threads[statement]

    def value(self, x: Expr) -> PerThread | None:
        """Of an integer that only the thread's index decides."""
        if x.is_pure and x in self._pure:
            return self._pure[x]
        found = None if x.dtype._is_float else self._evaluate(x)
        found = None if found is None else np.broadcast_to(found, self.count)
        if x.is_pure:
            self._pure[x] = found
        return found

    def _evaluate(self, x: Expr) -> PerThread | None:
        if x.is_constant:
            return np.array(x.value, x.dtype._carrier.numpy)
        if isinstance(x, Var) or x.op == "index":
            return self._names.get(x if isinstance(x, Var) else x.attrs["axis"])
        if x.op == "load":
            buffer = x.attrs["buffer"]
            return self._names.get(buffer.data) if buffer is buffer.data.root else None
        if x.op not in ir.ELEMENTWISE or any(self._names.get(leaf) is None for leaf in x.leaves):
            return None
        args = [arg for arg in map(self.value, x.args) if arg is not None]
        return computed(x, args) if len(args) == len(x.args) else None

    def _may_be(self, x: Expr, depth: int = 32) -> tuple[Threads, Threads]:
        """The threads in which a condition may hold, and those in which it may fail."""
        if (value := self.value(x)) is not None:
            return value != 0, value == 0
        if depth and isinstance(x, Var) and x.definition is not None and x.definition.is_pure:
            return self._may_be(x.definition, depth - 1)
        if depth and x.op in ("and", "or", "not") and x.dtype is BOOL:
            (a, not_a), (b, not_b) = (self._may_be(x.args[i], depth // 2) for i in (0, -1))
            by_name = {"and": (a & b, not_a | not_b), "or": (a | b, not_a & not_b)}
            return by_name.get(x.op, (not_a, a))
        return np.ones(self.count, bool), np.ones(self.count, bool)

    def _visit(self, body: tree.Body, threads: Threads, is_sure: bool) -> None:
        """If it `is_sure`, all of `threads` run `body`, once."""
        for statement in body:
            self._threads[statement] = threads
            if isinstance(statement, tree.If):
                then, otherwise = self.sides[statement] = self._may_be(statement.condition)
                is_decided = is_sure and not (threads & then & otherwise).any()
                self._visit(statement.then, threads & then, is_decided)
                self._visit(statement.otherwise, threads & otherwise, is_decided)
            elif statement.bodies():
                self._names.update(dict.fromkeys(tree.written([statement])))
                self._visit(statement.bodies()[0], threads, is_sure=False)
            else:
                self._note(statement, threads, is_sure)

    def _note(self, statement: tree.Statement, threads: Threads, is_sure: bool) -> None:
        if isinstance(statement, tree.Let):
            self._names[statement.name] = self.value(statement.value)
        elif isinstance(statement, tree.Allocate) and is_scalar_variable(statement.storage):
            kind = statement.storage.root.dtype._carrier
            self._names[statement.storage] = np.zeros(self.count, kind.numpy)
        for storage in tree.written_by(statement):
            old, new = self._names.get(storage), None
            if is_sure and type(statement) is tree.Store and old is not None:
                is_root = statement.target.attrs["buffer"] is storage.root
                new = self.value(statement.value) if is_root else None
            self._names[storage] = (
                None if old is None or new is None else np.where(threads, new, old)
            )
