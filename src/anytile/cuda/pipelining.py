"""Readies matrix products, and feeds those in a loop from rings of tiles in shared memory.

Every `dot` gets the types that its instructions take, and a `finish_dot`. In a loop, the loads that
lead to a factor become copies into a ring, started some iterations ahead. An iteration then goes:

    wait for this iteration's copies
    start a product, or half of one
    start the copies for a later iteration, into a slot that every warp is done with
    finish each product where it is first used; if it is only accumulated, in the next iteration
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anytile import ir, passes
from anytile.cuda.accesses import frozen_arrays
from anytile.cuda.coalescing import footprints_of
from anytile.cuda.feeds import BoxFeed, CopyFeed, Source, tensor_map_for
from anytile.cuda.loops import may_load_early, needed_by, trip_count
from anytile.cuda.products import Unit, operand_types, unit_of
from anytile.cuda.runs import Runs
from anytile.cuda.team import Team
from anytile.ir.layout import axis_bits

Values = Sequence[ir.Value]

_MOST_SUMS = 192  # in a thread's registers at once
_SMALL_BYTES = 2048
_CONTROL = ("for", "while", "if")
_LEAST_BYTES = 512  # of a tile that is worth a ring
_TRANSPARENT = (*ir.ELEMENTWISE, "arrange", "reshape")
_REPEATABLE = (*_TRANSPARENT, "iota", "address", "program_id", "num_programs", "load")


@dataclass(frozen=True)
class Resources:
    team: Team
    sm: int
    stages: int  # about how many slots a ring should have
    available: int  # bytes, for the rings of one loop
    has_tensor_maps: bool


@dataclass
class _Schedule:
    sources: dict[ir.Op, Source]  # the loads that become copies
    feeding: list[ir.Op]  # those, and all that their addresses need, in order
    state: list[int]  # which carried values the addresses need
    body: list[ir.Op]  # the loop's operations, in their new order
    cover: ir.Op | None  # the product that runs while copies are started
    accumulated: int | None  # which carried value that gives, if it may run on into the next turn
    feed: type[CopyFeed]
    ahead: int
    slots: int


def pipeline_products(function: ir.Function, resources: Resources) -> ir.Function:
    if not any(op.name == "dot" for op in function.body.walk()):
        return function
    return passes.remove_dead_code(_Pipelining(function, resources).run())


def ring_bytes(function: ir.Function) -> int:
    """The most that the rings of one loop take."""

    def size(ring: ir.Value) -> int:
        assert ring.op
        dtype, shape = ring.op.attrs["tile"]
        return ring.op.attrs["slots"] * dtype.size * math.prod(shape)

    ends = (op for op in function.body.walk() if op.name == "release_rings")
    return max((sum(map(size, op.operands)) for op in ends), default=0)


def _address_slice(loop: ir.Op, loads: Sequence[ir.Op]) -> tuple[list[ir.Op], list[int]]:
    """The operations and carried values that the loads need, in this or any later iteration."""
    (body,) = loop.regions
    state: list[int] = []
    while True:
        updates = [body.results[i] for i in state]
        needed = needed_by([*loads, *(x.op for x in updates if x.op)], body.ops)
        used = {*updates, *(x for op in needed for x in op.operands)}
        wanted = [i for i, x in enumerate(body.params[1:]) if x in used]
        if wanted == state:
            return [op for op in body.ops if op in needed], state
        state = wanted


def _unpermuted(factor: ir.Value) -> tuple[ir.Value, list[int | None]]:
    """What a factor is a permutation of, and the factor's axis for each of that tile's."""
    op = factor.defined_by("arrange")
    if op and op.operands[0].count == factor.count:
        return op.operands[0], op.attrs["axes"]
    return factor, [*range(len(factor.shape))]


def _is_carried_as_it_is(x: ir.Value, body: ir.Block) -> bool:
    """Such a tile would be read from its slot after that has been freed."""
    for result in body.results:
        while result is not x and (op := result.defined_by("arrange", "reshape")):
            result = op.operands[0]
        if result is x:
            return True
    return False


class _Pipelining(ir.Rewriter):
    def __init__(self, function: ir.Function, resources: Resources) -> None:
        super().__init__(function)
        self.resources = resources
        self.footprints = footprints_of(function, Runs(function), resources.sm)
        self.team, self.sm = resources.team, resources.sm
        self.mappable = frozen_arrays(function) if resources.has_tensor_maps else set()

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op.name == "dot":
            return [ir.cast(_finish(self._start(op, operands)), op.result.dtype)]
        if op.name == "for" and (schedule := self._schedule(op)):
            return self._pipeline(op, operands, schedule)
        return super().rewrite(op, operands)

    def _start(self, op: ir.Op, operands: Values) -> ir.Value:
        types = operand_types(op, unit_of(op, self.team, self.sm))
        a, b, sums = map(ir.cast, operands, types)
        return ir.dot(a, b, sums, **op.attrs)

    def _runs_apart(self, dot: ir.Op) -> bool:
        return unit_of(dot, self.team, self.sm) is Unit.WGMMA

    def _settle(self, running: dict[ir.Value, ir.Value], wanted: Values) -> None:
        """Finishes the running products, which end in order, up to the last that is wanted."""
        count = max((i + 1 for i, x in enumerate(running) if x in wanted), default=0)
        pending = len(running) - count
        for result in list(running)[:count]:
            self.values[result] = ir.cast(_finish(running.pop(result), pending), result.dtype)

    def _reordered(self, ops: Sequence[ir.Op], movable: Sequence[ir.Op]) -> list[ir.Op]:
        """Small loads go first, then the products that wait for nothing, to run beside the rest."""
        loads = needed_by([op for op in movable if _bytes(op) < _SMALL_BYTES], ops)
        dots = [op for op in ops if op.name == "dot"]
        ready: set[ir.Op] = set()
        if sum(op.result.count for op in dots) <= _MOST_SUMS * self.team.threads:
            for dot in filter(self._runs_apart, dots):
                inputs = needed_by([dot], ops) - {dot}
                if all(
                    op in movable if op.name == "load" else op.name in _REPEATABLE for op in inputs
                ):
                    ready |= {dot, *inputs}
        return sorted(ops, key=lambda op: (op not in loads, op not in loads and op not in ready))

    def _schedule(self, loop: ir.Op) -> _Schedule | None:
        ops = loop.regions[0].ops
        dots = [op for op in ops if op.name == "dot"]
        reached = {x for op in dots for x in op.operands[:2]}
        for op in reversed(ops):
            if op.name in _TRANSPARENT and op.result in reached:
                reached.update(op.operands)
        movable = [op for op in ops if op.name == "load" and self._can_go_early(loop, op)]
        loads = [op for op in movable if op.result in reached and _bytes(op) >= _LEAST_BYTES]
        loads = [op for op in loads if not _is_carried_as_it_is(op.result, loop.regions[0])]
        addressing = {x for op in _address_slice(loop, loads)[0] for x in op.operands}
        sources = {op: self._source_of(op) for op in loads if op.result not in addressing}
        size, available = sum(map(_bytes, sources)), self.resources.available
        if not sources or (slots := min(self.resources.stages, available // size)) < 2:
            return None
        accumulated, ahead = self._accumulated(loop, dots, sources), slots - 1
        # With a spare slot, copies need not wait for the product before. It is taken unless it
        # would crowd out another block.
        tiles = available // size
        if accumulated is not None and tiles // (slots + 1) == tiles // slots:
            slots += 1
        has_boxes = all(x.tensor_map for x in sources.values())
        ops = self._reordered(ops, movable)
        # Warps that meet only at gates drift apart, so a slot is free only late in the next turn.
        cover = [op for op in ops if op.name == "dot"][-1 if has_boxes else 0]
        return _Schedule(
            sources,
            *_address_slice(loop, list(sources)),
            ops,
            cover if self._runs_apart(cover) else None,
            accumulated,
            BoxFeed if has_boxes else CopyFeed,
            ahead,
            slots,
        )

    def _can_go_early(self, loop: ir.Op, load: ir.Op) -> bool:
        feeding = _address_slice(loop, [load])[0]
        return (
            load.result.dtype is not ir.BOOL
            and all(op.name in _REPEATABLE for op in feeding)
            and may_load_early(self.function, loop, [op for op in feeding if op.name == "load"])
        )

    def _source_of(self, load: ir.Op) -> Source:
        shape, footprint = load.result.shape, self.footprints[load]
        axis = next(i for i in range(len(shape)) if footprint.order[0] in axis_bits(shape, i))
        is_mappable = load.operands[0] in self.mappable
        return Source(
            axis, tensor_map_for(self.function, load, axis, footprint) if is_mappable else None
        )

    def _accumulated(
        self, loop: ir.Op, dots: Sequence[ir.Op], sources: Mapping[ir.Op, Source]
    ) -> int | None:
        (body,), dot = loop.regions, dots[0]
        uses = passes.use_counts(body)
        if (
            sum(op.name == "dot" for op in body.walk()) > 1
            or not self._runs_apart(dot)
            or [x.dtype for x in dot.operands] != operand_types(dot, Unit.WGMMA)
            or dot.result not in body.results
            or body.params[1 + body.results.index(dot.result)] is not dot.operands[2]
            or (uses[dot.result], uses[dot.operands[2]]) != (1, 1)
        ):
            return None
        for side, factor in enumerate(dot.operands[:2]):
            source, moved = _unpermuted(factor)
            if source.op is None or source.op not in sources:
                return None
            if (
                factor.dtype.size != 2
                and moved[sources[source.op].axis] != len(factor.shape) - 1 - side
            ):
                return None  # it has to be transposed on its way
        return body.results.index(dot.result)

    def _pipeline(self, loop: ir.Op, operands: Values, plan: _Schedule) -> Values:
        (body,), (start, stop, step, *initial) = loop.regions, operands
        trips = trip_count(start, stop, step)
        feed = plan.feed(self.team, plan.sources, plan.ahead, plan.slots, fences=self.sm == 90)

        def index_of(number: ir.Value) -> ir.Value:
            return start + ir.cast(number, start.dtype) * step

        def fetch(number: ir.Value, exists: ir.Value, turn: ir.Value, state: Values) -> Values:
            def copy() -> Values:
                outer, self.values = self.values, dict(self.values)
                self.values[body.params[0]] = index_of(number)
                self.values.update(
                    zip((body.params[1 + i] for i in plan.state), state, strict=True)
                )
                for op in (op for op in plan.feeding if op not in plan.sources):
                    ir.set_location(op.location)
                    (self.values[op.result],) = self.rewrite(op, self.operands(op))
                feed.copy({op: self.operands(op) for op in plan.sources}, turn)
                following, self.values = [self[body.results[i]] for i in plan.state], outer
                return following

            state = ir.if_(exists, copy, lambda: state)
            feed.commit()
            return state

        def iteration(number: ir.Value, carried: Values) -> Values:
            turn, state = carried[0], list(carried[1 + len(initial) :])
            self.values.update(zip(body.params, [index_of(number), *carried[1:]], strict=False))

            def fetch_ahead() -> None:
                exists = trips - number > plan.ahead
                state[:] = fetch(number + plan.ahead, exists, feed.later(turn, plan.ahead), state)

            def run_on(sums: ir.Value) -> ir.Value:
                has_spare = plan.slots > plan.ahead + 1
                if has_spare:
                    # A warp is held up until its last step starts, so only copies that come
                    # before that step have a product to hide behind.
                    fetch_ahead()
                    sums = ir.emit("resume_dot", [sums], [sums.type]).result
                sums = _finish(sums, pending=1)
                feed.free(feed.later(turn, -1), number > 0, is_awaited=not has_spare)
                if not has_spare:
                    fetch_ahead()
                return sums

            feed.wait(turn)
            if not plan.cover:
                fetch_ahead()
            running: dict[ir.Value, ir.Value] = {}
            for op in plan.body:
                ir.set_location(op.location)
                self._settle(running, list(running) if op.name in _CONTROL else op.operands)
                if op in plan.sources:
                    self.values[op.result] = feed.tile(op, self.operands(op), turn)
                elif op is plan.cover and plan.accumulated is not None:
                    self.values[op.result] = run_on(self._start(op, self.operands(op)))
                elif op.name == "dot" and self._runs_apart(op):
                    running[op.result] = self._start(op, self.operands(op))
                    if op is plan.cover:
                        fetch_ahead()
                else:
                    results = self.rewrite(op, self.operands(op))
                    self.values.update(zip(op.results, results, strict=True))
            self._settle(running, list(running))
            if plan.accumulated is None:
                feed.free(turn, ir.TRUE, is_awaited=False)
            return [feed.later(turn, 1), *(self[x] for x in body.results), *state]

        def prime(turn: ir.Value, state: Values) -> Values:
            number = ir.cast(turn, trips.dtype)
            return fetch(number, number < trips, turn, state)

        first = ir.constant(0, ir.U32)
        state = ir.for_(first, plan.ahead, 1, [initial[i] for i in plan.state], prime)
        results = list(ir.for_(0, trips, 1, [first, *initial, *state], iteration)[1:])
        if plan.accumulated is not None:
            results[plan.accumulated] = _finish(results[plan.accumulated])
        feed.close()
        return results[: len(initial)]


def _bytes(load: ir.Op) -> int:
    return load.result.count * load.result.dtype.size


def _finish(sums: ir.Value, pending: int = 0) -> ir.Value:
    return ir.emit("finish_dot", [sums], [sums.type], pending=pending).result
