"""Builds the IR of one launch. Every lane runs each statement before any runs the next.

A branch or a loop that all lanes take alike stays one; any other becomes a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.errors import CompileError, printable
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Expr, Leaf, Symbol, expr
from anytile.tilelang._language.reductions import identity
from anytile.tilelang._lower import registers
from anytile.tilelang._lower.annotations import new_contents
from anytile.tilelang._lower.blocks import block_indices, number_and_count
from anytile.tilelang._lower.memory import Place
from anytile.tilelang._lower.padding import padded_strides
from anytile.tilelang._lower.placement import (
    is_left_cleared,
    often_gathered,
    overwritten,
    rearranged_storages,
    runs_of,
    scratch_storages,
)
from anytile.tilelang._lower.tile import EVERYWHERE, Axes, Tile, both, lift, ordered, shape_of
from anytile.tilelang._lower.values import Values
from anytile.tilelang._lower.variance import Variance, is_vector

MAX_SCRATCH_BYTES = 1 << 26
_LINE_BYTES = 128


class Spills(NamedTuple):
    """An array for the scratch of local arrays and fragments, and perhaps of shared buffers."""

    base: ir.Value
    takes_shared: bool


class ScratchBytes(NamedTuple):
    """What one block needs."""

    spilled: int = 0
    shared: int = 0


def vectorize(
    launch: tree.Launch,
    variance: Variance,
    known: Mapping[Symbol, Tile],
    places: Mapping[Storage, Place],
    forces_scratch: bool,
    spills_to: Spills | None,
) -> ScratchBytes:
    """Appends to the function being built. `known` has the symbols, and `places` the arrays."""
    blocks = zip(launch.blocks, block_indices(launch), strict=True)
    values = Values(launch, dict[Leaf, Tile]([*known.items(), *blocks]), places)
    vectorizer = Vectorizer(launch, variance, values, forces_scratch, spills_to)
    vectorizer.run(launch.body)
    return ScratchBytes(vectorizer.spilled_bytes, vectorizer.shared_bytes)


class Vectorizer(ir.Dispatcher[None]):
    """A statement is run by the rule for its class."""

    def __init__(
        self,
        launch: tree.Launch,
        variance: Variance,
        values: Values,
        forces_scratch: bool,
        spills_to: Spills | None,
    ) -> None:
        self.variance, self.values = variance, values
        self.spills_to, self.spilled_bytes, self.shared_bytes = spills_to, 0, 0
        statements = list(tree.walk(launch.body))
        self.has_global_atomics = any(map(_is_global_atomic, statements))
        in_scratch = scratch_storages(launch, variance) | values.annotator.in_memory
        in_scratch |= often_gathered(launch, variance)
        if spills_to is not None:
            in_scratch |= rearranged_storages(launch)
        views = tree.buffers(launch.body)
        self.resized = {b.data for b in views if not 8 <= b.dtype.bits == b.data.root.dtype.bits}
        self.scratch: dict[tree.Allocate, tuple[Place, int]] = {}
        is_plain = spills_to is None and not ir.is_checked()
        self.padded = padded_strides(launch, variance, in_scratch) if is_plain else {}
        reserve = cache(self._reserve)  # the copies of an unrolled loop take turns with a buffer
        for s in statements:
            if isinstance(s, tree.Allocate) and (forces_scratch or s.storage in in_scratch):
                ir.set_location(s.location)
                self.scratch[s] = reserve(s.storage, ordered(variance.axes[s]))
        self.overwritten = set() if ir.is_checked() else set(overwritten(launch.body, variance))

    def _reserve(self, storage: Storage, owners: Axes) -> tuple[Place, int]:
        """Lanes' copies are interleaved where they can be, so that they read adjacent elements."""
        bits = self.values(expr(storage.root._bits)).value
        assert isinstance(bits, ir.Constant)
        copies = math.prod(shape_of(owners))
        each = max(-(-bits.value // 8), storage.root.dtype.bytes)
        if strides := self.padded.get(storage):
            each = int(storage.root.shape[0] * strides[0]) * storage.root.dtype.bytes
        if copies * each > MAX_SCRATCH_BYTES:
            message = f"`{storage.name}` is past the limit of {MAX_SCRATCH_BYTES:,} bytes a block"
            raise CompileError(message, ir.current_location())
        place = replace(self._memory(storage, copies * each), strides=strides)
        if storage in self.resized:
            return replace(place, owners=owners, owner_bits=8 * each), copies * each
        place = replace(place, owners=owners, owner_bits=storage.root.dtype.bits, spacing=copies)
        return place, copies * each

    def _memory(self, storage: Storage, size: int) -> Place:
        """In `spills_to`, each buffer has a part for every block."""
        is_shared = storage.locality < 2
        self.shared_bytes += size if is_shared else 0
        if self.spills_to is None or (is_shared and not self.spills_to.takes_shared):
            return Place(ir.scratch(size))
        before, part = self.spilled_bytes, -(-size // _LINE_BYTES) * _LINE_BYTES
        self.spilled_bytes += part
        number, blocks = number_and_count()
        return Place(self.spills_to.base, Tile(blocks * before + number * part))

    def run(self, body: Sequence[tree.Statement]) -> None:
        for statement in body:
            ir.set_location(statement.location)
            self.values.memo = {}
            try:
                self.rules[type(statement)](self, statement)
                self.values.annotator.end_statement()
            except ValueError as error:
                if isinstance(error, CompileError):
                    raise
                raise CompileError(str(error), statement.location) from error

    @ir.rule(tree.Allocate)
    def _run_allocate(self, allocation: tree.Allocate) -> None:
        values, storage = self.values, allocation.storage
        values.owners[storage] = owners = ordered(self.variance.axes[allocation])
        if allocation in self.scratch:
            place, size = self.scratch[allocation]
            values.places[storage] = place
            if allocation in self.overwritten:
                return
            word = ir.integer_type(8 * math.gcd(size, 4))
            access = ir.Access.dense(place.base, word, (size // word.size,), place.start.value)
            ir.store(access, new_contents(ir.constant(0, word), storage))
        else:
            values.tiles[storage] = new_contents(registers.zeros(storage.root, owners), storage)

    @ir.rule(tree.Let)
    def _run_let(self, let: tree.Let) -> None:
        self.values.known[let.name] = self.values(let.value)

    def _check_vectors(self, store: tree.Store) -> None:
        extra = self.variance.of(store.value, store) - self.variance.of(store.target, store)
        for axis in filter(is_vector, extra):
            raise ValueError(f"a vector of {axis.size} elements needs a slice of that length")

    @ir.rule(tree.Store)
    def _run_store(self, store: tree.Store) -> None:
        self._check_vectors(store)
        self.values.store(store.target, self.values(store.value), self.values.mask)

    @ir.rule(tree.Update)
    def _run_update(self, update: tree.Update) -> None:
        self._check_vectors(update)
        values, target, kind, storage = self.values, update.target, update.kind, update.storage
        value, mask = values(update.value), values.mask
        if kind == "exchange":
            if storage.is_global:
                values.update(target, kind, value, (), update.order)
            else:
                values.store(target, value, mask)
            return
        if storage in values.tiles:
            runs = runs_of(target, values.owners[storage], values) or ()
            own = {axis for run in runs for axis in run.axes}
        else:
            own = set(values.address(target).axes)
        lanes = {*value.axes, *mask.axes, *(() if update.is_shared_out else values.lanes)}
        if storage.is_private:
            lanes -= set(
                self.variance.scopes[self.variance.scopes[update].allocations[storage]].lanes
            )
        if sharing := lanes - own:  # these lanes meet at one element, so they combine first
            neutral = values(identity(kind, target.dtype))
            value = lift(ir.select, mask, value, neutral).reduced(kind, sharing)
        if storage in values.tiles:
            total = lift(partial(ir.elementwise, kind), values(target), value)
            values.store(target, total, mask)
        else:
            values.update(target, kind, value, (), update.order)

    def _carried(self, *statements: tree.Statement) -> list[Storage]:
        inner = [s for statement in statements for s in tree.walk([statement])]
        fresh = {s.storage for s in inner if isinstance(s, tree.Allocate)}
        return [x for x in tree.written(statements) if x in self.values.tiles and x not in fresh]

    def _from(
        self, storages: Sequence[Storage], tiles: ir.Values, action: Callable[[], None]
    ) -> list[ir.Value]:
        """Runs `action` with the storages holding `tiles`, and gives what they then hold."""
        values = self.values
        outer = values.tiles, values.owners, values.places
        values.tiles = values.tiles | dict(zip(storages, tiles, strict=True))
        values.owners, values.places = dict(values.owners), dict(values.places)
        action()
        after = [values.tiles[storage] for storage in storages]
        values.tiles, values.owners, values.places = outer
        return after

    def _branch(
        self,
        statement: tree.Statement,
        condition: ir.Value,
        then: Callable[[], None],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        storages, tiles = self._carried(statement), self.values.tiles
        before = [tiles[storage] for storage in storages]
        sides = (partial(self._from, storages, before, side) for side in (then, otherwise))
        tiles.update(zip(storages, ir.if_(condition, *sides), strict=True))

    @ir.rule(tree.If)
    def _run_if(self, branch: tree.If) -> None:
        values = self.values
        condition = values(branch.condition)
        if not condition.axes:
            sides = (partial(self.run, body) for body in branch.bodies())
            return self._branch(branch, condition.value, *sides)
        with values.where(both(values.mask, condition)):
            self.run(branch.then)
        if branch.otherwise:
            with values.where(both(values.mask, lift(lambda c: ~c, condition))):
                self.run(branch.otherwise)
        return None

    @ir.rule(tree.Lanes)
    def _run_lanes(self, lanes: tree.Lanes) -> None:
        with self.values.annotator.inside(lanes):
            self._run_side_by_side(lanes)

    def _run_side_by_side(self, lanes: tree.Lanes) -> None:
        values = self.values
        if lanes.kind == "each":
            with values.where(values.mask, ordered([*values.lanes, *lanes.axes])):
                return self.run(lanes.body)
        is_reached = values.mask.any_within(()).value
        with values.where(EVERYWHERE, ordered(lanes.axes)):
            return self._branch(lanes, is_reached, partial(self.run, lanes.body))

    @ir.rule(tree.Loop)
    def _run_loop(self, loop: tree.Loop) -> None:
        values = self.values
        storages = [x for x in self._carried(loop) if not self._starts_cleared(loop, x)]
        before = [values.tiles[storage] for storage in storages]
        count = None if loop.count is None else values(loop.count)
        if loop.condition is not None:
            after = self._while(loop, count, storages, before)
        else:
            assert count is not None
            most = count
            if count.axes:
                zero = Tile(ir.constant(0, count.value.dtype))
                most = lift(ir.select, values.mask, count, zero)
                most = most.reduced("max", most.axes)

            def iterate(index: ir.Value, carried: ir.Values) -> ir.Values:
                values.known[loop.axis], mask = Tile(index), values.mask
                if count.axes:
                    mask = both(mask, lift(lambda n: index < n, count))
                with values.where(mask):
                    return self._from(storages, carried, partial(self.run, loop.body))

            after = ir.for_(0, most.value, 1, before, iterate)
        values.tiles.update(zip(storages, after, strict=True))

    def _starts_cleared(self, loop: tree.Loop, storage: Storage) -> bool:
        """Whether every iteration finds it zero, so that the loop need not carry it."""
        tile = self.values.tiles[storage]
        is_zero = isinstance(tile, ir.Constant) and not ir.bits_of(tile)
        return is_zero and is_left_cleared(loop.body, storage, self.variance)

    def _while(
        self, loop: tree.Loop, count: Tile | None, storages: Sequence[Storage], before: ir.Values
    ) -> ir.Values:
        """It carries the index and the lanes that are still in the loop."""
        values, axes = self.values, ordered(self.variance.axes[loop])

        def staying(index: ir.Value) -> ir.Value:
            mask, values.memo = values.mask, {}
            if count is not None:
                mask = both(mask, lift(lambda n: index < n, count))
            with values.where(mask):
                assert loop.condition is not None
                return both(mask, values(loop.condition)).to(axes)

        def iterate(carried: ir.Values) -> ir.Values:
            index, live, *tiles = carried
            following: list[ir.Value] = []

            def body() -> None:
                self.run(loop.body)
                ir.set_location(loop.location)
                following.extend([index + 1, staying(index + 1)])

            values.known[loop.axis] = Tile(index)
            with values.where(Tile(live, axes) if axes else EVERYWHERE):
                tiles = self._from(storages, tiles, body)
            return [*following, *tiles]

        first = ir.constant(0, ir.I32 if count is None else count.value.dtype)
        initial = [first, staying(first), *before]
        return ir.while_(initial, lambda carried: ir.reduce_all("or", carried[1]), iterate)[2:]

    @ir.rule(tree.Barrier)
    def _run_barrier(self, barrier: tree.Barrier) -> None:
        # A block's own accesses are in order already. Only other blocks can tell the difference.
        if self.has_global_atomics:
            ir.emit("barrier")
        ir.rendezvous("block")

    @ir.rule(tree.Rendezvous)
    def _run_rendezvous(self, rendezvous: tree.Rendezvous) -> None:
        ir.rendezvous(rendezvous.scope)

    @ir.rule(tree.Assert)
    def _run_assert(self, check: tree.Assert) -> None:
        holds = lift(lambda live, x: ~live | x, self.values.mask, self.values(check.condition))
        ir.emit("assert", [holds.value], message=check.message)

    @ir.rule(tree.Breakpoint)
    def _run_breakpoint(self, point: tree.Breakpoint) -> None:
        tiles = [(self.values(value), own) for value, own in point.values]
        shown = [x.to([*ordered(set(x.axes).difference(own)), *own]) for x, own in tiles]

        def stop() -> None:
            ir.emit("breakpoint", shown, stop=point.stop)

        self._branch(point, self.values.mask.any_within(()).value, stop)

    @ir.rule(tree.Print)
    def _run_print(self, line: tree.Print) -> None:
        values = self.values
        tiles = [values.mask] if line.value is None else [values.mask, values(line.value)]
        axes = ordered([*values.lanes, *(axis for tile in tiles for axis in tile.axes)])
        kind = "" if line.value is None else line.value.dtype
        render = partial(_render, line.message, line.label, kind)
        ir.emit("print", [tile.to(axes) for tile in tiles], render=render)


def _is_global_atomic(statement: tree.Statement) -> bool:
    found: list[Expr] = [
        x for x in tree.nodes(*statement.expressions()) if x.op in ("atomic", "watch")
    ]
    targets = [x.args[0] for x in found]
    if isinstance(statement, tree.Update):
        targets.append(statement.target)
    return any(x.attrs["buffer"].data.is_global for x in targets)


def _render(
    message: str, label: str, kind: str, program: Sequence[int], arrays: Sequence[np.ndarray]
) -> str:
    live, *values = (np.ravel(array) for array in arrays)
    start = f"msg='{printable(message)}' BlockIdx={tuple(program)}, "
    start += f"buffer={label}, index=" if label else "lane="
    return "".join(
        f"{start}{lane}{''.join(f': dtype={kind} value={x[lane]}' for x in values)}\n"
        for lane in np.flatnonzero(live)
    )
