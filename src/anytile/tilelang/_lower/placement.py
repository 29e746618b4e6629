"""Decides which buffers can be SSA tiles, and says how an access lies in one.

A buffer can if the compiler knows where each read falls, and each write is a regular slice that no
two lanes disagree about. Any other lives in scratch memory.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage, dense_strides
from anytile.tilelang._language.dtypes import BOOL
from anytile.tilelang._language.expr import Axis, Expr, Symbol, constant
from anytile.tilelang._language.linear import Atom, Linear, linear
from anytile.tilelang._lower.tile import Axes, ordered
from anytile.tilelang._lower.variance import Variance, is_vector

_MOST_GATHERS = 16


class Run(NamedTuple):
    """Along a dimension of `size`: `start + step * i`, where `i` counts `axes` row-major."""

    size: int
    start: int
    step: int
    axes: Axes

    @property
    def length(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def is_inside(self) -> bool:
        ends = self.start, self.start + self.step * (self.length - 1)
        return all(0 <= end < self.size for end in ends)

    @property
    def is_whole(self) -> bool:
        return (self.start, self.step, self.length) == (0, 1, self.size)


def _run(form: Linear, size: int, lanes: Container[Atom]) -> Run | None:
    axes = [a for a in form.terms if isinstance(a, Axis) and (a in lanes or is_vector(a))]
    if len(axes) < len(form.terms):
        return None
    axes.sort(key=lambda axis: -abs(form.terms[axis]))
    step = expected = form.terms[axes[-1]] if axes else 1
    for axis in reversed(axes):
        if form.terms[axis] != expected:
            return None
        expected *= axis.size
    return Run(size, form.offset, step, tuple(axes))


def _as_rows(form: Linear, size: int) -> list[tuple[Linear, int]]:
    """An index that leaves gaps, such as `8 * j + k + 4` with `k < 4`, as a row and a column."""
    for width in sorted(n for n in form.terms.values() if n > 1 and size % n == 0):
        row, column = form.divided(width)
        if column.bounds[0] >= 0 and column.bounds[1] < width and not _run(form, size, form.terms):
            return [*_as_rows(row, size // width), (column, width)]
    return [(form, size)]


def runs_of(element: Expr, owners: Axes, lanes: Container[Atom]) -> list[Run] | None:
    """How `element` lies in its buffer, of which each lane of `owners` has one; None if irregular.

    The runs' sizes are a shape that the buffer can be given.
    """
    shape = element.attrs["buffer"].shape
    forms = [linear(index) for index in element.args]
    candidates = [list(zip(forms, shape, strict=True))]
    if all(x.bounds[0] >= 0 and x.bounds[1] < n for x, n in zip(element.args, shape, strict=True)):
        parts = (
            form * int(stride) for form, stride in zip(forms, dense_strides(shape), strict=True)
        )
        flat = sum(parts, Linear({})).rejoined()
        candidates += [[(flat, math.prod(shape))], _as_rows(flat, math.prod(shape))]
    for dimensions in candidates:
        found = [_run(form, size, lanes) for form, size in dimensions]
        runs = [Run(axis.size, 0, 1, (axis,)) for axis in owners] + [run for run in found if run]
        axes = [axis for run in runs for axis in run.axes]
        if None not in found and len(set(axes)) == len(axes):
            return runs
    return None


def scratch_storages(launch: tree.Launch, variance: Variance) -> set[Storage]:
    scratch, moving = set(launch.in_memory), set[object]()
    for statement in tree.walk(launch.body):
        if isinstance(statement, tree.Allocate):
            if not is_tile(statement.storage.root):
                scratch.add(statement.storage)
        elif isinstance(statement, tree.Let):
            if not _is_known(statement.value, launch, moving):
                moving.add(statement.name)
        elif isinstance(statement, tree.Loop) and statement.axis.size > 1:
            moving.add(statement.axis)
        for x in tree.nodes(*statement.expressions()):
            if x.op == "atomic":
                scratch.add(x.args[0].attrs["buffer"].data)
            elif x.op == "load" and not (
                is_tile(x.attrs["buffer"]) and all(_is_known(i, launch, moving) for i in x.args)
            ):
                scratch.add(x.attrs["buffer"].data)
        if isinstance(statement, tree.Store):
            storage = statement.storage
            if not (storage.is_global or storage in scratch or _is_regular(statement, variance)):
                scratch.add(storage)
    return scratch


def often_gathered(launch: tree.Launch, variance: Variance) -> set[Storage]:
    """The shared buffers that threads pick from so often that memory serves better than a tile."""
    counts = Counter[Storage]()
    for statement in tree.walk(launch.body):
        lanes = variance.scopes[statement].lanes
        for x in tree.nodes(*statement.expressions()) if lanes & variance.threads else ():
            if x.op == "load" and x.attrs["buffer"].data.locality == 1:
                is_gather = is_tile(x.attrs["buffer"]) and runs_of(x, (), lanes) is None
                counts[x.attrs["buffer"].data] += is_gather
    return {storage for storage, count in counts.items() if count > _MOST_GATHERS}


def rearranged_storages(launch: tree.Launch) -> set[Storage]:
    """Those that are not always used whole. As tiles, a GPU may copy them to shared memory."""
    found = set()
    for x in tree.operations(launch.body, "load"):
        buffer, axes = x.attrs["buffer"], {a for index in x.args for a in linear(index).terms}
        runs = runs_of(x, (), axes) if is_tile(buffer) else None
        if not buffer.data.is_global and (runs is None or not all(run.is_whole for run in runs)):
            found.add(buffer.data)
    return found


def overwritten(body: tree.Body, variance: Variance) -> Iterator[tree.Allocate]:
    """The allocations whose zeros nothing can read, as their first use fills all of the buffer."""
    unused: dict[object, tree.Allocate] = {}
    for statement in body:
        if isinstance(statement, tree.Allocate):
            unused[statement.storage] = statement
        for storage in unused.keys() & tree.leaves([statement]):
            allocation = unused.pop(storage)
            store = filling(statement, allocation.storage, variance)
            if store and is_tile(store.target.attrs["buffer"]):
                yield allocation
        for inner in statement.bodies():
            yield from overwritten(inner, variance)


def is_left_cleared(body: tree.Body, storage: Storage, variance: Variance) -> bool:
    """Whether the last that `body` does to it is to set every bit to zero."""
    last = next(s for s in reversed(body) if storage in tree.written([s]))
    store = filling(last, storage, variance)
    if not store or not is_tile(store.target.attrs["buffer"]) or variance.scopes[last].mask:
        return False
    return store.value is constant(0, store.target.dtype)


def filling(loop: tree.Statement, storage: Storage, variance: Variance) -> tree.Store | None:
    """Its store, if all that `loop` does is to fill a whole view of `storage` from elsewhere."""
    if not (isinstance(loop, tree.Lanes) and loop.kind != "each" and loop.body):
        return None
    *lets, store = loop.body
    if type(store) is not tree.Store or store.storage is not storage or storage.is_private:
        return None
    if not all(isinstance(statement, tree.Let) for statement in lets):
        return None
    shape = store.target.attrs["buffer"].shape
    if storage in store.value.leaves | tree.leaves(lets) or not all(type(n) is int for n in shape):
        return None
    runs = runs_of(store.target, (), variance.scopes[store].lanes)
    return store if runs is not None and all(run.is_whole for run in runs) else None


def is_tile(buffer: Buffer) -> bool:
    """Whether it is its storage's elements, in another shape or another type of their size."""
    root = buffer.data.root
    is_static = all(isinstance(n, int) and n > 0 for n in (*buffer.shape, *root.shape))
    kinds = {buffer.dtype, root.dtype}
    is_alike = len(kinds) == 1 or (BOOL not in kinds and 8 <= buffer.dtype.bits == root.dtype.bits)
    return is_static and is_alike and not buffer._may_be_out_of_bounds


def _is_known(x: Expr, launch: tree.Launch, moving: Container[object]) -> bool:
    """Whether it depends on nothing but the lane."""
    return x.is_pure and not any(
        leaf in moving
        or isinstance(leaf, Symbol)
        or (isinstance(leaf, Axis) and leaf in launch.blocks)
        for leaf in x.leaves
    )


def _is_regular(store: tree.Store, variance: Variance) -> bool:
    scope = variance.scopes[store]
    owners = ordered(variance.axes[scope.allocations[store.storage]])
    runs: Sequence[Run] | None = runs_of(store.target, owners, scope.lanes)
    if runs is None:
        return False
    is_combined = isinstance(store, tree.Update) and store.kind != "exchange"
    return is_combined or variance.of(store.value, store) <= {a for run in runs for a in run.axes}
