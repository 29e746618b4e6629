"""Gives a view storage of its own, where it only borrows the memory of another buffer.

Kernels do that to save shared memory, as in `T.view(keys, shape, "float32")`. Apart, each can be an
SSA tile. It is safe if no view ever reads what was written through another.
"""

from __future__ import annotations

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._lower.placement import filling, is_tile
from anytile.tilelang._lower.substitution import can_substitute, with_buffers
from anytile.tilelang._lower.temporaries import like
from anytile.tilelang._lower.variance import Variance

Writers = frozenset[Buffer]  # the views through which a storage's contents may have come


def separated(launch: tree.Launch) -> tree.Launch:
    used = dict.fromkeys(x.attrs["buffer"] for x in tree.operations(launch.body, "load"))
    views = [x for x in used if x.data.locality == 1 and not is_tile(x)]
    if not views or launch.safe_values or not can_substitute(launch.body):
        return launch
    variance, own = Variance(launch), dict[Buffer, Buffer]()
    for storage in dict.fromkeys(view.data for view in views):
        borrowers = [view for view in views if view.data is storage]
        if all(
            x._is_dense and is_tile(storage.root) and is_tile(like(x, x.shape)) for x in borrowers
        ):
            uses = _Uses(storage, variance)
            uses.after(launch.body, frozenset())
            own |= {x: like(x, x.shape) for x in borrowers if uses.are_apart}
    return tree.with_bodies(launch, lambda body: with_buffers(body, own)) if own else launch


class _Uses:
    def __init__(self, storage: Storage, variance: Variance) -> None:
        self.storage, self.variance, self.are_apart = storage, variance, True

    def _view(self, buffer: Buffer) -> Buffer:
        """Those that only give the first buffer another shape count as that one."""
        return self.storage.root if is_tile(buffer) else buffer

    def after(self, body: tree.Body, writers: Writers) -> Writers:
        for statement in body:
            store = filling(statement, self.storage, self.variance)
            if store and not self.variance.scopes[statement].mask:
                writers = frozenset([self._view(store.target.attrs["buffer"])])
            elif isinstance(statement, tree.Allocate) and statement.storage is self.storage:
                writers = frozenset()
            else:
                writers = self._after_one(statement, writers)
        return writers

    def _after_one(self, statement: tree.Statement, writers: Writers) -> Writers:
        loads = (x for x in tree.nodes(*statement.expressions()) if x.op == "load")
        buffers = (x.attrs["buffer"] for x in loads)
        views = {self._view(x) for x in buffers if x.data is self.storage}
        if self.storage in tree.written_by(statement):
            writers |= views
        # The sides of a branch that lanes take apart run in turn, as a loop's iterations do.
        repeats = not isinstance(statement, tree.If) or self.variance.axes[statement]
        while True:
            reached = writers.union(*(self.after(body, writers) for body in statement.bodies()))
            if reached == writers or not repeats:
                break
            writers = reached
        self.are_apart &= not views or len(views | writers) == 1
        return reached
