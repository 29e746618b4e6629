"""In: a function with warp roles. Out: one in which they take turns, in tile IR's own operations.

In each round every role runs in order, until it ends or must wait. So the result is the same on
every run, and a round in which no wait ends is a deadlock. Asynchronous work is done where it
starts.

A role is a coroutine without a stack. Its waits are numbered, and one scalar, `at`, says that it
runs (0), is on its way back to wait n (n), or has stopped there (-n). The code between its waits
is skipped unless it runs, so each value that outlives such a part is kept in scratch.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from anytile import ir
from anytile.passes.analysis.flow import carried
from anytile.passes.dead_code import remove_dead_code
from anytile.passes.roles.barriers import Counters, Field, Words
from anytile.passes.roles.deadlocks import Deadlock, Site

_ENDED = -1
_DEEPEST_RECOMPUTATION = 24


def take_turns(function: ir.Function) -> ir.Function:
    if not any(op.name == "warp_roles" for op in function.body.walk()):
        return function
    return ir.verify(remove_dead_code(_Turns(function).run()))


class _Turns(ir.Rewriter):
    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name != "warp_roles":
            return super().rewrite(op, operands)
        _Schedule(self, op).build()
        return ()


class _Schedule:
    """A *turn* is one role of one block."""

    def __init__(self, outer: ir.Rewriter, op: ir.Op) -> None:
        self.outer, self.op = outer, op
        self.roles: tuple[ir.WarpRole, ...] = op.attrs["roles"]
        self.blocks: int = op.attrs["blocks"]
        self.groups = ir.barriers_in(op.nested())
        waits = self._sites("barrier_wait")
        self.numbers = {wait: number for number, wait in enumerate(waits, 1)}
        self.deadlock = Deadlock(
            self.roles,
            self.blocks,
            tuple(self.groups),
            tuple(waits.values()),
            tuple(self._sites("barrier_arrive").values()),
        )
        turns = self.blocks * len(self.roles)
        self.counters = Counters(self.groups, self.blocks)
        # For each turn: where it stopped, at which barrier, and for how many phases it waits.
        self.points, self.cells, self.goals = Words(turns), Words(turns), Words(turns)
        self.has_moved = Words(1)

    def _sites(self, name: str) -> dict[ir.Op, Site]:
        return {
            op: Site(role, op.attrs["barriers"], op.location)
            for role, region in enumerate(self.op.regions)
            for op in region.walk()
            if op.name == name
        }

    def build(self) -> None:
        turns = [_Turn(self, number) for number in range(self.points.count)]
        # Loads come first, so that the checker sees them beside a read that fails to wait.
        turns.sort(key=lambda turn: not any(map(_starts_load, turn.body.walk())))

        def one_round(_: ir.Values) -> ir.Values:
            self.has_moved[0] = 0
            for turn in turns:
                turn.take()
            return [ir.not_equal(self.has_moved[0], 0)]

        def report() -> None:
            tiles = [ir.maximum(points, 0), self.cells.whole(), self.counters.words.whole()]
            ir.emit("raise", tiles, error=self.deadlock)

        ir.while_([ir.TRUE], lambda has_moved: has_moved[0], one_round)
        points = self.points.whole()
        ir.if_(ir.reduce_all("or", points > 0), report)


def _starts_load(op: ir.Op) -> bool:
    return op.name == "async_begin" and op.attrs["queue"] in (ir.Queue.CP_ASYNC, ir.Queue.TMA_LOAD)


class _Turn(ir.Rewriter):
    def __init__(self, schedule: _Schedule, number: int) -> None:
        super().__init__(schedule.outer.function)
        self.schedule, self.number, self.counters = schedule, number, schedule.counters
        self.block, role = divmod(number, len(schedule.roles))
        self.role, self.body = schedule.roles[role], schedule.op.regions[role]
        self.values = dict(schedule.outer.values)
        self.points: dict[ir.Op, list[int]] = {}  # the waits at or inside each operation
        self._find_points(self.body)
        for op in self.body.walk():
            if op.name == "scratch":
                self.values[op.result] = ir.scratch(op.attrs["bytes"])
        self.cheap = _cheap_tiles(self.body)
        self.slots: dict[ir.Value, ir.Value] = {}
        self._find_slots(self.body)
        self.arrived_in = Words(max(len(schedule.groups), 1))  # each array's phase at its arrival

    def _find_points(self, block: ir.Block) -> list[int]:
        for op in block.ops:
            own = [self.schedule.numbers[op]] if op.name == "barrier_wait" else []
            if points := own + [x for region in op.regions for x in self._find_points(region)]:
                self.points[op] = points
        return [x for op in block.ops for x in self.points.get(op, ())]

    def _parts(self, block: ir.Block) -> Iterator[list[ir.Op]]:
        """An operation that may wait is a part of its own."""
        runs = itertools.groupby(block.ops, lambda op: op if op in self.points else None)
        return (list(run) for _, run in runs)

    def _find_slots(self, block: ir.Block) -> None:
        for part in self._parts(block):
            if (first := part[0]) not in self.points:
                inner = [*part, *(x for op in part for x in op.nested())]
                made = {x for op in inner for x in op.results}
                made.update(x for op in inner for region in op.regions for x in region.params)
                used = (x for op in inner for x in _used_by(op))
                self._keep([x for x in used if x not in made])
                continue
            self._keep([*first.results, *first.regions[0].params] if first.regions else ())
            if first.name in ("for", "while"):
                for region in first.regions:
                    pairs = zip(carried(first, region.params), first.results, strict=True)
                    self.slots.update((param, self.slots[result]) for param, result in pairs)
            self._keep(first.operands)
            for region in first.regions:
                self._find_slots(region)
        self._keep(block.results)

    def _keep(self, values: ir.Values) -> None:
        for x in values:
            if isinstance(x, ir.Constant) or x in self.values or x in self.slots:
                continue
            if x.op and (x in self.cheap or x.op.name == "broadcast_in_dim"):
                self._keep(x.op.operands)
            else:
                self.slots[x] = ir.scratch(x.count * x.dtype.size)

    def __getitem__(self, value: ir.Value) -> ir.Value:
        """One from another part is loaded, or else computed again."""
        if isinstance(value, ir.Constant) or value in self.values:
            return super().__getitem__(value)
        if value in self.slots:
            return ir.load(ir.Access.dense(self.slots[value], *value.type), value.dtype)
        assert value.op
        return self.rewrite(value.op, self.operands(value.op))[0]

    def _save(self, olds: ir.Values, values: ir.Values) -> None:
        for old, value in zip(olds, values, strict=True):
            ir.store(ir.Access.dense(self.slots[old], *old.type), value)

    def take(self) -> None:
        schedule, point = self.schedule, self.schedule.points[self.number]

        def resume() -> None:
            schedule.has_moved[0] |= ir.cast(ir.equal(point, 0), ir.I32)
            has_ended = ir.equal(at := self._block(self.body, point), 0)
            schedule.points[self.number] = ir.select(has_ended, _ENDED, -at)
            ir.if_(has_ended, partial(self.counters.leave, self.role, self.block))

        ir.if_(ir.not_equal(point, _ENDED), resume)

    def _block(self, block: ir.Block, at: ir.Value) -> ir.Value:
        for part in self._parts(block):
            ir.set_location(part[0].location)
            if points := self.points.get(part[0]):
                is_due = ir.equal(at, 0) | ((at >= points[0]) & (at <= points[-1]))
                (at,) = ir.if_(is_due, partial(self._holder, part[0], at), partial(list, [at]))
            else:
                ir.if_(ir.equal(at, 0), partial(self._part, part))
        return at

    def _part(self, ops: Sequence[ir.Op]) -> None:
        outer, self.values = self.values, dict(self.values)
        part = ir.Block()
        part.ops = list(ops)
        self.inline(part)
        kept = [x for op in ops for x in op.results if x in self.slots]
        self._save(kept, [self[x] for x in kept])
        self.values = outer

    def _holder(self, op: ir.Op, at: ir.Value) -> ir.Values:
        if op.name == "barrier_wait":
            return [self._wait(op, at)]
        if op.name == "if":
            sides = (partial(self._side, op, region, at) for region in op.regions)
            return ir.if_(self[op.operands[0]], *sides)
        return self._loop(op, at)

    def _side(self, op: ir.Op, region: ir.Block, at: ir.Value) -> ir.Values:
        at = self._block(region, at)
        ir.if_(ir.equal(at, 0), lambda: self._save(op.results, [self[x] for x in region.results]))
        return [at]

    def _loop(self, op: ir.Op, at: ir.Value) -> ir.Values:
        first, last = op.regions[0], op.regions[-1]
        is_counted = op.name == "for"
        initial = [*op.operands[:1], *op.operands[3:]] if is_counted else op.operands

        def goes_on() -> ir.Value:
            if is_counted:
                return ir.range_is_entered(*(self[x] for x in (first.params[0], *op.operands[1:3])))
            self._block(first, ir.constant(0, ir.I32))
            return self[first.results[0]]

        def test(state: ir.Values) -> ir.Value:
            return ir.if_(ir.equal(state[0], 0), lambda: [goes_on()], lambda: [state[0] > 0])[0]

        def advance() -> None:
            index = [self[first.params[0]] + self[op.operands[2]]] if is_counted else []
            self._save(first.params, [*index, *(self[x] for x in last.results)])

        def iterate(state: ir.Values) -> ir.Values:
            ir.if_(ir.equal(at := self._block(last, state[0]), 0), advance)
            return [at]

        ir.if_(ir.equal(at, 0), lambda: self._save(first.params, [self[x] for x in initial]))
        return ir.while_([at], test, iterate)

    def _wait(self, op: ir.Op, at: ir.Value) -> ir.Value:
        """It ends with the phase that it found under way, however many more follow."""
        schedule, number, group = self.schedule, self.number, op.attrs["barriers"]

        def begin() -> None:
            index, block, is_odd = self.operands(op)
            schedule.cells[number] = cell = self._cell(group, index, block)
            if group.kind is ir.BarrierKind.MBARRIER:
                phase = self.counters.get(cell, Field.PHASE)
                must_wait = ir.equal(phase & 1, ir.cast(is_odd, ir.I32))
                schedule.goals[number] = phase + ir.cast(must_wait, ir.I32)
            else:
                schedule.goals[number] = self.arrived_in[schedule.groups.index(group)] + 1

        ir.if_(ir.equal(at, 0), begin)
        is_over = self.counters.get(schedule.cells[number], Field.PHASE) >= schedule.goals[number]
        schedule.has_moved[0] |= ir.cast(is_over, ir.I32)
        return ir.select(is_over, ir.constant(0, ir.I32), -schedule.numbers[op])

    def _cell(self, group: ir.Barriers, index: ir.Value, block: ir.Value) -> ir.Value:
        for value, size, message in (
            (index, len(group.arrivals), f"this index is outside the mbarriers `{group.name}`"),
            (block, self.schedule.blocks, "the cluster has no block of this rank"),
        ):
            if (is_inside := (value >= 0) & (value < size)) is not ir.TRUE:
                ir.emit("assert", [is_inside], message=message)
        return self.counters.cell(group, index, block)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        group, counters = op.attrs.get("barriers"), self.counters
        if op.name == "scratch":
            return [self.values[op.result]]
        if op.name == "block_rank":
            return [ir.constant(self.block, ir.I32)]
        if op.name == "block_offset":
            return [ir.as_i64(operands[0]) * op.attrs["bytes"]]
        if op.name not in ir.ROLE_OPERATIONS:
            return super().rewrite(op, operands)
        if not group:
            return ()
        cell = self._cell(group, *operands[:2])
        if op.name == "barrier_arrive":
            if group.kind is not ir.BarrierKind.MBARRIER:
                position = self.schedule.groups.index(group)
                self.arrived_in[position] = counters.get(cell, Field.PHASE)
            counters.add(cell, Field.ARRIVED, operands[2])
        elif op.name == "barrier_expect":
            counters.add(cell, Field.BYTES, operands[2])
        elif op.attrs["bytes"]:  # no other role runs before the copy is over
            counters.add(cell, Field.BYTES, -op.attrs["bytes"])
        return ()


def _used_by(op: ir.Op) -> ir.Values:
    return [*op.operands, *(x for region in op.regions for x in region.results)]


def _cheap_tiles(block: ir.Block) -> set[ir.Value]:
    """Those made from indices and scalars. Computed again, they still show what is a view."""
    depths: dict[ir.Value, int] = {}
    for op in block.walk():
        if op.name in ir.ELEMENTWISE or op.name in ("iota", "broadcast_in_dim", "reshape"):
            tiles = [x for x in op.operands if x.shape and not isinstance(x, ir.Constant)]
            depth = 1 + max((depths.get(x, _DEEPEST_RECOMPUTATION) for x in tiles), default=0)
            if op.result.shape and depth <= _DEEPEST_RECOMPUTATION:
                depths[op.result] = depth
    return set(depths)
