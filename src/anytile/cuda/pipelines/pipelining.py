"""Software pipelining. In: tile IR. Out: block IR, whose loops read their tiles from channels.

Every `dot` becomes a `dot_start` with the types that its instructions take. In a loop, the loads
that lead to an operand fill a channel, some iterations ahead. An iteration then goes:

    wait for this iteration's stage
    start a dot, or half of one
    start to fill a later iteration's stage, which every warp has released
    wait for each dot where it is first used; if it is only accumulated, in the next iteration

Where one dot leads to another, as in attention, the second may be put off for an iteration. It
then runs beside the arithmetic between the two.
"""

from collections.abc import Sequence
from dataclasses import replace

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.mma.units import operand_types
from anytile.cuda.operations import Channel
from anytile.cuda.pipelines.channels import advance
from anytile.cuda.pipelines.schedule import CONTROL, Overlap, Schedule, Scheduler, carried_param
from anytile.cuda.pipelines.tma import is_whole
from anytile.cuda.plan import Plan
from anytile.gpu.block_ir import Part, SharedBuffer, unpermuted
from anytile.gpu.thread_ir import Among
from anytile.gpu.tiles.loops import trip_count


def pipeline_loops(function: ir.Function, plan: Plan, arch: Arch) -> ir.Function:
    if not any(op.name == "dot" for op in function.body.walk()):
        return function
    return passes.remove_dead_code(_Pipelining(function, plan, arch).run())


class _Pipelining(ir.Rewriter):
    def __init__(self, function: ir.Function, plan: Plan, arch: Arch) -> None:
        super().__init__(function)
        self.plan, self.scheduler = plan, Scheduler(function, plan.mapping, arch, plan.loader)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "dot":
            result = self.start(op, operands)
            result = _wait(result) if self.scheduler.is_async(op) else result
            return [ir.cast(result, op.result.dtype)]
        if schedule := self.scheduler.schedule(op, self.plan):
            return _Loop(self, op, schedule).build()
        return super().rewrite(op, operands)

    def start(self, dot: ir.Op, operands: ir.Values, part: Part = Part.WHOLE) -> ir.Value:
        unit = self.scheduler.unit(dot)
        operands = list(map(ir.cast, operands, operand_types(dot, unit)))
        return ir.emit("dot_start", operands, [operands[2].type], unit=unit, part=part).result


def _wait(accumulator: ir.Value, pending: int = 0) -> ir.Value:
    return ir.emit("dot_wait", [accumulator], [accumulator.type], pending=pending).result


def _channel_for(schedule: Schedule) -> Channel:
    sources = schedule.candidate.sources
    buffers = [SharedBuffer(op.result.type, x.axis, schedule.stages) for op, x in sources.items()]
    maps = [x.tensor_map for x in sources.values() if x.tensor_map]
    return Channel(buffers, schedule.prefetch, maps if schedule.candidate.uses_tma else ())


class _Loop:
    """It carries the channel's iteration, what the original does, the state of the addresses
    ahead, and then the A operands of the dots that were put off."""

    def __init__(self, rewriter: _Pipelining, loop: ir.Op, schedule: Schedule) -> None:
        self.rewriter, self.schedule, (self.body,) = rewriter, schedule, loop.regions
        self.sources = list(schedule.candidate.sources)
        self.start, stop, self.step, *self.initial = rewriter.operands(loop)
        self.trips = trip_count(self.start, stop, self.step)
        self.channel = ir.emit("channel", (), [(_channel_for(schedule), ())]).result
        # Of the iteration that is being built:
        self.number: ir.Value = ir.constant(0, self.trips.dtype)
        self.iteration: ir.Value = ir.constant(0, ir.U32)  # as the channel counts
        self.state: ir.Values = ()
        self.running: dict[ir.Value, ir.Value] = {}

    def build(self) -> ir.Values:
        def prologue(iteration: ir.Value, state: ir.Values) -> ir.Values:
            number = ir.cast(iteration, self.trips.dtype)
            return self._fill(number, number < self.trips, iteration, state)

        schedule, initial = self.schedule, self.initial
        ir.emit("channel_open", [self.channel])
        state: ir.Values = [initial[i] for i in schedule.state]
        state = ir.for_(self.iteration, schedule.prefetch, 1, state, prologue)
        carried = [self.iteration, *initial, *state]
        if overlap := schedule.overlap:
            results = ir.if_(
                self.trips > 0, lambda: self._overlapped(overlap, carried), lambda: initial
            )
        else:
            final = ir.for_(0, self.trips, 1, carried, self._iterate)[1:]
            running = {dot.result for dot in schedule.accumulated}
            pairs = zip(self.body.results, final, strict=False)
            results = [_wait(new) if old in running else new for old, new in pairs]
        ir.emit("channel_close", [self.channel])
        return results

    def _index_of(self, number: ir.Value) -> ir.Value:
        return self.start + ir.cast(number, self.start.dtype) * self.step

    def _later(self, distance: int) -> ir.Value:
        return advance(self.iteration, distance, self.schedule.stages)

    def _fill(
        self, number: ir.Value, exists: ir.Value, iteration: ir.Value, state: ir.Values
    ) -> ir.Values:
        """Starts the loads of an iteration, and gives the state for the one after it."""
        rewriter, schedule, body = self.rewriter, self.schedule, self.body

        def copy(op: ir.Op, live: ir.Value = ir.TRUE) -> ir.Value:
            ir.set_location(op.location)
            operands = rewriter.operands(op)
            if op.name == "load":
                access, data = ir.Access.split(operands)
                operands = [*replace(access, mask=access.mask & live).operands, *data]
            return rewriter.rewrite(op, operands)[0]

        def fill() -> None:
            ir.emit("channel_fill", [self.channel, iteration, *map(copy, self.sources)])

        outer = rewriter.values
        rewriter.values = values = {**outer, body.params[0]: self._index_of(number)}
        values.update(zip((body.params[1 + i] for i in schedule.state), state, strict=True))
        # Outside the branch, the loads of indices can be prefetched in their turn.
        values.update(
            (op.result, copy(op, exists)) for op in schedule.addressing if op not in self.sources
        )
        ir.if_(exists, fill)
        ir.emit("channel_commit", [self.channel])
        following, rewriter.values = [rewriter[body.results[i]] for i in schedule.state], outer
        return following

    def _fill_ahead(self) -> None:
        ahead = self.schedule.prefetch
        exists = self.trips - self.number > ahead
        self.state = self._fill(self.number + ahead, exists, self._later(ahead), self.state)

    def _read(self, load: ir.Op, iteration: ir.Value, whole: ir.Value) -> ir.Value:
        operands, buffer = [self.channel, iteration, whole], self.sources.index(load)
        return ir.emit("channel_read", operands, [load.result.type], buffer=buffer).result

    def _release(self, distance: int, exists: ir.Value, refills: bool) -> None:
        iteration = self._later(distance) if distance else self.iteration
        ir.emit("channel_release", [self.channel, iteration, exists], refills=refills)

    def _begin(self, number: ir.Value, carried: ir.Values) -> ir.Values:
        """Opens an iteration, and gives the operands that were put off until it."""
        self.number, (self.iteration, *values) = number, carried
        params = zip(self.body.params, [self._index_of(number), *values], strict=False)
        self.rewriter.values.update(params)
        rest, count = values[len(self.initial) :], len(self.schedule.state)
        self.state = rest[:count]
        ir.emit("channel_wait", [self.channel, self.iteration])
        return rest[count:]

    def _end(self) -> ir.Values:
        return [self._later(1), *(self.rewriter[x] for x in self.body.results), *self.state]

    def _run(self, ops: Sequence[ir.Op]) -> None:
        rewriter, values, schedule = self.rewriter, self.rewriter.values, self.schedule
        for op in ops:
            ir.set_location(op.location)
            self._settle(None if op.name in CONTROL else op.operands)
            operands = rewriter.operands(op)
            if op in self.sources:
                whole = is_whole(ir.Access.split(operands)[0])
                values[op.result] = self._read(op, self.iteration, whole)
            elif op in schedule.accumulated:
                start = self._run_on if op is schedule.cover else rewriter.start
                values[op.result] = start(op, operands)
            elif op.name == "dot" and rewriter.scheduler.is_async(op):
                self.running[op.result] = rewriter.start(op, operands)
                if op is schedule.cover:
                    self._fill_ahead()
            else:
                values.update(zip(op.results, rewriter.rewrite(op, operands), strict=True))

    def _settle(self, wanted: ir.Values | None = None) -> None:
        """Waits for the running dots, which end in order, up to the last that is wanted."""
        running = self.running
        places = (i + 1 for i, x in enumerate(running) if wanted is None or x in wanted)
        count = max(places, default=0)
        pending = len(running) - count
        for x in list(running)[:count]:
            self.rewriter.values[x] = ir.cast(_wait(running.pop(x), pending), x.dtype)

    def _iterate(self, number: ir.Value, carried: ir.Values) -> ir.Values:
        self._begin(number, carried)
        if not self.schedule.cover:
            self._fill_ahead()
        self._run(self.schedule.candidate.ops)
        self._settle()
        if not self.schedule.accumulated:
            self._release(0, ir.TRUE, refills=False)
        return self._end()

    def _run_on(self, dot: ir.Op, operands: ir.Values) -> ir.Value:
        """Starts this iteration's last dot, and leaves all its dots running."""
        start, has_spare = self.rewriter.start, self.schedule.stages > self.schedule.prefetch + 1
        if has_spare:
            # A warp is held up until its last step starts, so only loads that come before that
            # step have a dot to hide behind.
            accumulator = start(dot, operands, Part.FIRST_HALF)
            self._fill_ahead()
            ir.set_location(dot.location)
            accumulator = start(dot, [*operands[:2], accumulator], Part.SECOND_HALF)
        else:
            accumulator = start(dot, operands)
        accumulator = _wait(accumulator, pending=len(self.schedule.accumulated))
        self._release(-1, self.number > 0, refills=not has_spare)
        if not has_spare:
            self._fill_ahead()
        return accumulator

    def _overlapped(self, overlap: Overlap, carried: ir.Values) -> ir.Values:
        """The first iteration has no dot left over, and the last one's follow the loop."""
        rewriter, body = self.rewriter, self.body

        def start_deferred(dot: ir.Op, a: ir.Value, accumulator: ir.Value) -> ir.Value:
            ir.set_location(dot.location)
            source, moved = unpermuted(dot.operands[1])
            assert source.op
            tile = self._read(source.op, self._later(-1), ir.TRUE)  # it has been waited for
            b = ir.broadcast_in_dim(tile, dot.operands[1].shape, moved)
            return rewriter.start(dot, [a, b, accumulator])

        def iterate(number: ir.Value, carried: ir.Values) -> ir.Values:
            deferred = self._begin(number, carried)
            self._run(overlap.before)
            for dot, a in zip(overlap.deferred, deferred, strict=False):
                param = carried_param(body, dot)
                self.running[param] = start_deferred(dot, a, rewriter[param])
            self._run(overlap.beside)
            if deferred:
                # This wait is long over, but the assembler hoists the dots' wait past everything
                # except a branch.
                ir.emit("channel_wait", [self.channel, self.iteration])
                self._settle()
                self._release(-1, ir.TRUE, refills=True)
            self._run(overlap.after)
            self._settle()
            self._fill_ahead()
            ir.emit("thread_barrier", among=Among.WARP)  # or the next iteration counts as divergent
            rewriter.values.update((x.result, rewriter[x.operands[2]]) for x in overlap.deferred)
            return [*self._end(), *(rewriter[dot.operands[0]] for dot in overlap.deferred)]

        first = iterate(self.number, carried)
        self.iteration, *results = ir.for_(1, self.trips, 1, first, iterate)
        for dot, a in zip(overlap.deferred, results[-len(overlap.deferred) :], strict=True):
            position = body.results.index(dot.result)
            results[position] = _wait(start_deferred(dot, a, results[position]))
        return results[: len(self.initial)]
