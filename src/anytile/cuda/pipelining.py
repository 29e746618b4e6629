"""Readies matrix products, and feeds those in a loop from rings of tiles in shared memory.

Every `dot` gets the types that its instructions take, and a `finish_dot`. In a loop, the loads that
lead to a factor become copies into a ring, started some iterations ahead. An iteration then goes:

    wait for this iteration's copies, and pass a barrier
    start the first product
    start the copies for a later iteration, into the slot that the barrier showed to be free
    finish the product; or, if it is only accumulated, the one of the iteration before
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anytile import ir
from anytile.cuda.accumulators import use_counts
from anytile.cuda.coalescing import Footprint
from anytile.cuda.loops import may_load_early, needed_by, trip_count
from anytile.cuda.products import Unit, operand_types, unit_of
from anytile.cuda.team import Team
from anytile.ir.layout import axis_bits

Values = Sequence[ir.Value]

_LEAST_BYTES = 512  # of a tile that is worth a ring
_TRANSPARENT = (*ir.ELEMENTWISE, "arrange", "reshape")
_REPEATABLE = (*_TRANSPARENT, "iota", "address", "program_id", "num_programs", "load")


@dataclass
class _Schedule:
    axes: dict[ir.Op, int]  # the loads that become copies, each with its contiguous axis
    feeding: list[ir.Op]  # those, and all that their addresses need, in order
    state: list[int]  # which carried values the addresses need
    first_dot: ir.Op
    accumulated: (
        int | None
    )  # which carried value it gives, if it may run on into the next iteration
    ahead: int
    slots: int


def pipeline_products(
    function: ir.Function,
    team: Team,
    sm: int,
    footprints: Mapping[ir.Op, Footprint],
    stages: int,
    available: int,
) -> ir.Function:
    """A ring has about `stages` slots, as far as a loop's rings fit in `available` bytes."""
    if not any(op.name == "dot" for op in function.body.walk()):
        return function
    return _Pipelining(function, team, sm, footprints, stages, available).run()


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


def _source(factor: ir.Value) -> tuple[ir.Value, list[int | None]]:
    """What a factor is a permutation of, and the factor's axis for each of that tile's."""
    op = factor.defined_by("arrange")
    if op and op.operands[0].count == factor.count:
        return op.operands[0], op.attrs["axes"]
    return factor, [*range(len(factor.shape))]


class _Pipelining(ir.Rewriter):
    def __init__(
        self,
        function: ir.Function,
        team: Team,
        sm: int,
        footprints: Mapping[ir.Op, Footprint],
        stages: int,
        available: int,
    ) -> None:
        super().__init__(function)
        self.team, self.sm, self.footprints = team, sm, footprints
        self.stages, self.available = stages, available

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

    def _schedule(self, loop: ir.Op) -> _Schedule | None:
        ops = loop.regions[0].ops
        dots = [op for op in ops if op.name == "dot"]
        reached = {x for op in dots for x in op.operands[:2]}
        for op in reversed(ops):
            if op.name in _TRANSPARENT and op.result in reached:
                reached.update(op.operands)
        candidates = [op for op in ops if op.name == "load" and op.result in reached]
        loads = [op for op in candidates if self._can_be_copied(loop, op, candidates)]
        size = sum(op.result.count * op.result.dtype.size for op in loads)
        slots = min(self.stages, self.available // max(size, 1))
        if not loads or slots < 2:
            return None
        axes = {op: self._contiguous_axis(op) for op in loads}
        accumulated, ahead = self._accumulated(loop, dots, axes), slots - 1
        # A spare slot saves a barrier. It is taken unless it would crowd out another block.
        if accumulated is not None and self.available // (size * (slots + 1)) == self.available // (
            size * slots
        ):
            slots += 1
        return _Schedule(axes, *_address_slice(loop, loads), dots[0], accumulated, ahead, slots)

    def _can_be_copied(self, loop: ir.Op, load: ir.Op, rivals: Sequence[ir.Op]) -> bool:
        feeding = _address_slice(loop, [load])[0]
        return (
            load.result.count * load.result.dtype.size >= _LEAST_BYTES
            and load.result.dtype is not ir.BOOL
            and all(op.name in _REPEATABLE and (op is load or op not in rivals) for op in feeding)
            and not any(load.result in op.operands for op in feeding)
            and load.result not in loop.regions[0].results
            and may_load_early(self.function, loop, [op for op in feeding if op.name == "load"])
        )

    def _contiguous_axis(self, load: ir.Op) -> int:
        shape, nearest = load.result.shape, self.footprints[load].order[0]
        return next(axis for axis in range(len(shape)) if nearest in axis_bits(shape, axis))

    def _accumulated(
        self, loop: ir.Op, dots: Sequence[ir.Op], axes: Mapping[ir.Op, int]
    ) -> int | None:
        (body,), dot = loop.regions, dots[0]
        uses = use_counts(body)
        if (
            sum(op.name == "dot" for op in body.walk()) > 1
            or unit_of(dot, self.team, self.sm) is not Unit.WGMMA
            or [x.dtype for x in dot.operands] != operand_types(dot, Unit.WGMMA)
            or dot.result not in body.results
            or body.params[1 + body.results.index(dot.result)] is not dot.operands[2]
            or (uses[dot.result], uses[dot.operands[2]]) != (1, 1)
        ):
            return None
        for side, factor in enumerate(dot.operands[:2]):
            source, moved = _source(factor)
            if source.op is None or source.op not in axes:
                return None
            if factor.dtype.size != 2 and moved[axes[source.op]] != len(factor.shape) - 1 - side:
                return None  # it has to be transposed on its way
        return body.results.index(dot.result)

    def _pipeline(self, loop: ir.Op, operands: Values, plan: _Schedule) -> Values:
        (body,), (start, stop, step, *initial) = loop.regions, operands
        trips = trip_count(start, stop, step)
        rings = {op: _ring(op.result, axis, plan.slots) for op, axis in plan.axes.items()}
        is_late = unit_of(plan.first_dot, self.team, self.sm) is Unit.WGMMA

        def index_of(number: ir.Value) -> ir.Value:
            return start + ir.cast(number, start.dtype) * step

        def fetch(number: ir.Value, exists: ir.Value, slot: ir.Value, state: Values) -> Values:
            def copy() -> Values:
                outer, self.values = self.values, dict(self.values)
                self.values[body.params[0]] = index_of(number)
                self.values.update(
                    zip((body.params[1 + i] for i in plan.state), state, strict=True)
                )
                for op in plan.feeding:
                    ir.set_location(op.location)
                    if op in rings:
                        ir.emit("copy_to_ring", [*self.operands(op), rings[op], slot])
                    else:
                        (self.values[op.result],) = self.rewrite(op, self.operands(op))
                following, self.values = [self[body.results[i]] for i in plan.state], outer
                return following

            state = ir.if_(exists, copy, lambda: state)
            ir.emit("commit_copies")
            return state

        def iteration(number: ir.Value, carried: Values) -> Values:
            slot, state = carried[0], carried[1 + len(initial) :]
            self.values.update(zip(body.params, [index_of(number), *carried[1:]], strict=False))

            def fetch_ahead() -> Values:
                free = _next_slot(slot, plan.ahead, plan.slots)
                return fetch(number + plan.ahead, trips - number > plan.ahead, free, state)

            ir.emit("wait_copies", pending=plan.ahead - 1)
            if self.sm == 90:
                ir.emit("proxy_fence")
            ir.emit("synchronize", among=self.team.reach)
            state = state if is_late else fetch_ahead()
            for op in body.ops:
                ir.set_location(op.location)
                results: Values
                if op in rings:
                    results = ir.emit("ring_tile", [rings[op], slot], [op.result.type]).results
                elif op is plan.first_dot and is_late:
                    sums = self._start(op, self.operands(op))
                    if plan.accumulated is not None and plan.slots < plan.ahead + 2:
                        sums = _finish(sums, 1)
                        ir.emit("synchronize", among=self.team.reach)
                        state = fetch_ahead()
                    else:
                        state = fetch_ahead()
                        sums = _finish(sums, int(plan.accumulated is not None))
                    results = [ir.cast(sums, op.result.dtype)]
                else:
                    results = self.rewrite(op, self.operands(op))
                self.values.update(zip(op.results, results, strict=True))
            return [_next_slot(slot, 1, plan.slots), *(self[x] for x in body.results), *state]

        def prime(slot: ir.Value, state: Values) -> Values:
            number = ir.cast(slot, trips.dtype)
            return fetch(number, number < trips, slot, state)

        first = ir.constant(0, ir.U32)
        state = ir.for_(first, plan.ahead, 1, [initial[i] for i in plan.state], prime)
        results = list(ir.for_(0, trips, 1, [first, *initial, *state], iteration)[1:])
        if plan.accumulated is not None:
            results[plan.accumulated] = _finish(results[plan.accumulated])
        ir.emit("release_rings", list(rings.values()))
        return results[: len(initial)]


def _ring(like: ir.Value, axis: int, slots: int) -> ir.Value:
    return ir.emit("ring", (), [(ir.U32, ())], tile=like.type, axis=axis, slots=slots).result


def _next_slot(slot: ir.Value, distance: int, slots: int) -> ir.Value:
    return ir.select(slot < slots - distance, slot + distance, slot - (slots - distance))


def _finish(sums: ir.Value, pending: int = 0) -> ir.Value:
    return ir.emit("finish_dot", [sums], [sums.type], pending=pending).result
