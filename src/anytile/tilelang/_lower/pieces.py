"""Cuts a thread's array into pieces, if each access stays within one piece that is known.

A write to `total[12]` then leaves the other pieces alone, where it would have made a new tile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.expr import Axis, Expr
from anytile.tilelang._language.linear import linear
from anytile.tilelang._lower.placement import is_tile
from anytile.tilelang._lower.substitution import Substitution, can_substitute
from anytile.tilelang._lower.temporaries import like

SHORT_ARRAY = 16  # elements


def with_arrays_cut(launch: tree.Launch) -> tree.Launch:
    pieces = {
        storage: [like(storage.root, width) for _ in range(0, storage.root.shape[0], width)]
        for storage, width in piece_widths(launch.body).items()
    }
    return tree.with_bodies(launch, _Cutting(pieces).body) if pieces else launch


def piece_widths(body: tree.Body) -> dict[Storage, int]:
    """For the arrays that can be cut."""
    elements = defaultdict[Storage, list[Expr]](list)
    fills = {s.body[0] for s in tree.walk(body) if isinstance(s, tree.Lanes) and _is_fill(s)}
    for statement in (s for s in tree.walk(body) if s not in fills):
        for x in tree.nodes(*statement.expressions()):
            if x.op == "load" and x.attrs["buffer"].data.is_private:
                elements[x.attrs["buffer"].data].append(x)
    widths = {storage: _width(storage.root, found) for storage, found in elements.items()}
    cut = {storage: width for storage, width in widths.items() if width}
    return cut if cut and can_substitute(body) else {}


def _width(array: Buffer, elements: Sequence[Expr]) -> int:
    if len(array.shape) != 1 or not is_tile(array) or (size := int(array.shape[0])) < 2:
        return 0
    if any(x.attrs["buffer"] is not array for x in elements):
        return 0
    spans = [linear(x.args[0]).bounds for x in elements]
    if not all(0 <= low <= high < size for low, high in spans):
        return 0
    most = SHORT_ARRAY if size > SHORT_ARRAY else 1
    widths = (n for n in range(1, most + 1) if size % n == 0)
    return next((n for n in widths if all(low // n == high // n for low, high in spans)), 0)


def _is_fill(loop: tree.Lanes) -> bool:
    """Whether it only sets all of an array to a constant."""
    if len(loop.axes) != 1 or len(loop.body) != 1 or type(store := loop.body[0]) is not tree.Store:
        return False
    (axis,), array = loop.axes, store.storage.root
    is_whole = array.shape == (axis.size,) and store.target is array._load([axis.index()])
    return is_whole and store.value.is_constant


class _Cutting(Substitution):
    def __init__(self, pieces: Mapping[Storage, Sequence[Buffer]]) -> None:
        super().__init__({}, {})
        self.pieces, self.storages = pieces, set(pieces)

    def statement(self, statement: tree.Statement) -> tree.Body:
        at = statement.location
        if isinstance(statement, tree.Allocate) and statement.storage in self.pieces:
            return [tree.Allocate(x.data, location=at) for x in self.pieces[statement.storage]]
        if isinstance(statement, tree.Lanes) and _is_fill(statement):
            store = statement.body[0]
            if isinstance(store, tree.Store) and (pieces := self.pieces.get(store.storage)):
                axis = Axis(int(pieces[0].shape[0]), statement.axes[0].rank)
                targets = (x._load([axis.index()]) for x in pieces)
                stores: tree.Body = [tree.Store(x, store.value, location=at) for x in targets]
                return [replace(statement, axes=(axis,), body=stores)]
        return super().statement(statement)

    def rebuilt(self, x: Expr) -> Expr:
        if x.op != "load" or not (pieces := self.pieces.get(x.attrs["buffer"].data)):
            return super().rebuilt(x)
        width = int(pieces[0].shape[0])
        number = linear(x.args[0]).bounds[0] // width
        return pieces[number]._load([self(x.args[0]) - number * width])
