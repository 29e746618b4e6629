"""Readies matrix products, and feeds those in a loop from rings of tiles in shared memory.

Every `dot` gets the types that its instructions take, and a `finish_dot`. In a loop, the loads that
lead to a factor become copies into a ring, started some iterations ahead. An iteration then goes:

    wait for this iteration's copies
    start a product, or half of one
    start the copies for a later iteration, into a slot that every warp is done with
    finish each product where it is first used; if it is only accumulated, in the next iteration

Where one product leads to another, as in attention, the second may be put off for an iteration. It
then runs beside the arithmetic between the two.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.mma.units import operand_types, unit_of
from anytile.cuda.pipelines.schedule import (
    CONTROL,
    Overlap,
    Resources,
    Schedule,
    Scheduler,
    carried_param,
    unpermuted,
)
from anytile.gpu.tiles.loops import trip_count

Values = Sequence[ir.Value]


class Pipelined(NamedTuple):
    function: ir.Function
    ring_bytes: int = 0  # the most that the rings of one loop take
    is_alone: bool = False  # some loop leaves no room for another block on the multiprocessor


def pipeline_products(function: ir.Function, resources: Resources) -> Pipelined:
    if not any(op.name == "dot" for op in function.body.walk()):
        return Pipelined(function)
    rewriter = _Pipelining(function, resources)
    result = passes.remove_dead_code(rewriter.run())
    ends = (op for op in result.body.walk() if op.name == "release_rings")
    most = max((sum(map(_ring_bytes, op.operands)) for op in ends), default=0)
    return Pipelined(result, most, rewriter.is_alone)


def _ring_bytes(ring: ir.Value) -> int:
    assert ring.op
    dtype, shape = ring.op.attrs["tile"]
    return ring.op.attrs["slots"] * dtype.size * math.prod(shape)


class _Pipelining(ir.Rewriter):
    def __init__(self, function: ir.Function, resources: Resources) -> None:
        super().__init__(function)
        self.resources, self.scheduler = resources, Scheduler(function, resources)
        self.is_alone = False

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op.name == "dot":
            return [ir.cast(_finish(self.start(op)), op.result.dtype)]
        if op.name == "for" and (plan := self.scheduler.schedule(op)):
            self.is_alone |= plan.is_alone
            return _Loop(self, op, plan).build()
        return super().rewrite(op, operands)

    def start(self, dot: ir.Op) -> ir.Value:
        types = operand_types(dot, unit_of(dot, self.resources.mapping, self.resources.sm))
        a, b, sums = map(ir.cast, self.operands(dot), types)
        return ir.dot(a, b, sums, **dot.attrs)


class _Loop:
    """It carries the turn, what the original does, the state of the addresses ahead, and then the
    first factors of the products that were put off."""

    def __init__(self, rewriter: _Pipelining, loop: ir.Op, plan: Schedule) -> None:
        self.rewriter, self.plan, (self.body,) = rewriter, plan, loop.regions
        self.start, stop, self.step, *self.initial = rewriter.operands(loop)
        self.trips = trip_count(self.start, stop, self.step)
        mapping, fences = rewriter.resources.mapping, rewriter.resources.sm == 90
        self.feed = plan.feed(mapping, plan.sources, plan.ahead, plan.slots, fences)
        # Of the iteration that is being built:
        self.number: ir.Value = ir.constant(0, self.trips.dtype)
        self.turn: ir.Value = ir.constant(0, ir.U32)
        self.state: Values = ()
        self.running: dict[ir.Value, ir.Value] = {}

    def build(self) -> Values:
        def prime(turn: ir.Value, state: Values) -> Values:
            number = ir.cast(turn, self.trips.dtype)
            return self._fetch(number, number < self.trips, turn, state)

        plan, initial = self.plan, self.initial
        state = ir.for_(self.turn, plan.ahead, 1, [initial[i] for i in plan.state], prime)
        carried = [self.turn, *initial, *state]
        if overlap := plan.overlap:
            results = ir.if_(
                self.trips > 0, lambda: self._overlapped(overlap, carried), lambda: initial
            )
        else:
            final = ir.for_(0, self.trips, 1, carried, self._iteration)[1:]
            running = {dot.result for dot in plan.accumulated}
            pairs = zip(self.body.results, final, strict=False)
            results = [_finish(new) if old in running else new for old, new in pairs]
        self.feed.close()
        return results

    def _index_of(self, number: ir.Value) -> ir.Value:
        return self.start + ir.cast(number, self.start.dtype) * self.step

    def _fetch(self, number: ir.Value, exists: ir.Value, turn: ir.Value, state: Values) -> Values:
        """Starts the copies of an iteration, and gives the state for the one after it."""
        rewriter, plan, body = self.rewriter, self.plan, self.body

        def copy() -> Values:
            outer = rewriter.values
            rewriter.values = values = {**outer, body.params[0]: self._index_of(number)}
            values.update(zip((body.params[1 + i] for i in plan.state), state, strict=True))
            for op in (op for op in plan.feeding if op not in plan.sources):
                ir.set_location(op.location)
                (values[op.result],) = rewriter.rewrite(op, rewriter.operands(op))
            self.feed.copy({op: rewriter.operands(op) for op in plan.sources}, turn)
            following, rewriter.values = [rewriter[body.results[i]] for i in plan.state], outer
            return following

        state = ir.if_(exists, copy, lambda: state)
        self.feed.commit()
        return state

    def _fetch_ahead(self) -> None:
        ahead = self.plan.ahead
        exists, turn = self.trips - self.number > ahead, self.feed.later(self.turn, ahead)
        self.state = self._fetch(self.number + ahead, exists, turn, self.state)

    def _begin(self, number: ir.Value, carried: Values) -> Values:
        """Opens an iteration, and gives the factors that were put off until it."""
        self.number, (self.turn, *values) = number, carried
        params = zip(self.body.params, [self._index_of(number), *values], strict=False)
        self.rewriter.values.update(params)
        rest, count = values[len(self.initial) :], len(self.plan.state)
        self.state = rest[:count]
        self.feed.wait(self.turn)
        return rest[count:]

    def _end(self) -> Values:
        results = (self.rewriter[x] for x in self.body.results)
        return [self.feed.later(self.turn, 1), *results, *self.state]

    def _run(self, ops: Sequence[ir.Op]) -> None:
        rewriter, values = self.rewriter, self.rewriter.values
        for op in ops:
            ir.set_location(op.location)
            self._settle(None if op.name in CONTROL else op.operands)
            if op in self.plan.sources:
                values[op.result] = self.feed.tile(op, rewriter.operands(op), self.turn)
            elif op in self.plan.accumulated:
                sums = rewriter.start(op)
                values[op.result] = self._run_on(sums) if op is self.plan.cover else sums
            elif op.name == "dot" and rewriter.resources.runs_apart(op):
                self.running[op.result] = rewriter.start(op)
                if op is self.plan.cover:
                    self._fetch_ahead()
            else:
                results = rewriter.rewrite(op, rewriter.operands(op))
                values.update(zip(op.results, results, strict=True))

    def _settle(self, wanted: Values | None = None) -> None:
        """Finishes the running products, which end in order, up to the last that is wanted."""
        running = self.running
        places = (i + 1 for i, x in enumerate(running) if wanted is None or x in wanted)
        count = max(places, default=0)
        pending = len(running) - count
        for x in list(running)[:count]:
            self.rewriter.values[x] = ir.cast(_finish(running.pop(x), pending), x.dtype)

    def _iteration(self, number: ir.Value, carried: Values) -> Values:
        self._begin(number, carried)
        if not self.plan.cover:
            self._fetch_ahead()
        self._run(self.plan.body)
        self._settle()
        if not self.plan.accumulated:
            self.feed.free(self.turn, ir.TRUE, is_awaited=False)
        return self._end()

    def _run_on(self, sums: ir.Value) -> ir.Value:
        """Leaves this iteration's products running, of which `sums` is the last."""
        has_spare = self.plan.slots > self.plan.ahead + 1
        if has_spare:
            # A warp is held up until its last step starts, so only copies that come before that
            # step have a product to hide behind.
            self._fetch_ahead()
            sums = ir.emit("resume_dot", [sums], [sums.type]).result
        sums = _finish(sums, pending=len(self.plan.accumulated))
        self.feed.free(self.feed.later(self.turn, -1), self.number > 0, is_awaited=not has_spare)
        if not has_spare:
            self._fetch_ahead()
        return sums

    def _overlapped(self, overlap: Overlap, carried: Values) -> Values:
        """The first iteration has no product left over, and the last one's follow the loop."""
        rewriter, feed, body = self.rewriter, self.feed, self.body

        def start(dot: ir.Op, factor: ir.Value, sums: ir.Value, turn: ir.Value) -> ir.Value:
            ir.set_location(dot.location)
            source, moved = unpermuted(dot.operands[1])
            assert source.op
            tile = feed.held(source.op, feed.later(turn, -1))
            return ir.dot(
                factor, ir.broadcast_in_dim(tile, dot.operands[1].shape, moved), sums, **dot.attrs
            )

        def iteration(number: ir.Value, carried: Values) -> Values:
            factors = self._begin(number, carried)
            self._run(overlap.before)
            for dot, factor in zip(overlap.deferred, factors, strict=False):
                param = carried_param(body, dot)
                self.running[param] = start(dot, factor, rewriter[param], self.turn)
            self._run(overlap.beside)
            if factors:
                # This wait is long over, but the assembler hoists the products' wait past
                # everything except a branch.
                feed.wait(self.turn)
                self._settle()
                feed.free(feed.later(self.turn, -1), ir.TRUE, is_awaited=True)
            self._run(overlap.after)
            self._settle()
            self._fetch_ahead()
            ir.emit("synchronize", among="warp")  # or the next turn would count as divergent
            rewriter.values.update((x.result, rewriter[x.operands[2]]) for x in overlap.deferred)
            return [*self._end(), *(rewriter[dot.operands[0]] for dot in overlap.deferred)]

        turn, *results = ir.for_(1, self.trips, 1, iteration(self.number, carried), iteration)
        for dot, factor in zip(overlap.deferred, results[-len(overlap.deferred) :], strict=True):
            position = body.results.index(dot.result)
            results[position] = _finish(start(dot, factor, results[position], turn))
        return results[: len(self.initial)]


def _finish(sums: ir.Value, pending: int = 0) -> ir.Value:
    return ir.emit("finish_dot", [sums], [sums.type], pending=pending).result
