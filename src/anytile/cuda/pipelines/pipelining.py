"""Software pipelining. In: tile IR. Out: block IR, whose loops read their tiles from channels.

Every `dot` becomes a `dot_start` with the types that its instructions take. In a loop, the loads
that lead to an operand fill a channel, some iterations ahead. An iteration then goes:

    wait for this iteration's stage
    start a dot, or half of one
    start to fill a later iteration's stage, which every warp has released
    wait for each dot where it is first used; if it is only accumulated, in the next iteration

If the stages are staggered, the loads that are used first have a channel of their own. Each channel
is waited for where it is first read, and refilled where it has last been read.

Where one dot leads to another, as in attention, the second may be put off for an iteration. It
then runs beside the arithmetic between the two.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.mma.units import is_tf32x3, operand_types
from anytile.cuda.operations import Channel
from anytile.cuda.pipelines.channels import advance
from anytile.cuda.pipelines.schedule import (
    CONTROL,
    Overlap,
    Schedule,
    Scheduler,
    carried_param,
    is_exponential,
)
from anytile.cuda.pipelines.tma import is_whole
from anytile.cuda.plan import Plan
from anytile.gpu.block_ir import Part, SharedBuffer, unpermuted
from anytile.gpu.thread_ir import Among


def pipeline_loops(function: ir.Function, plan: Plan, arch: Arch) -> ir.Function:
    if not any(op.name == "dot" for op in function.body.walk()):
        return function
    return passes.remove_dead_code(_Pipelining(function, plan, arch).run())


class _Pipelining(ir.Rewriter):
    def __init__(self, function: ir.Function, plan: Plan, arch: Arch) -> None:
        super().__init__(function)
        self.scheduler = Scheduler(function, plan.mapping, arch, plan.loader)
        schedules = (
            (loop, self.scheduler.schedule(loop, plan)) for loop in self.scheduler.candidates
        )
        self.schedules = {loop: x for loop, x in schedules if x}
        # The channels that stay open, the iteration that they have come to, and what carries that.
        self.channels: ir.Values = ()
        self.iteration: ir.Value = ir.constant(0, ir.U32)
        self.is_persistent = plan.persistent_blocks > 0
        self.holders = self._sharing_channels() if plan.persistent else set()

    def _sharing_channels(self) -> set[ir.Op]:
        """The pipelined loops and the operations around them, if the same channels serve all."""
        channels = [self.channels_for(x) for x in self.schedules.values()]
        kinds = {
            tuple((*map(str, x.buffers), x.prefetch, x.feeds_wgmma, *x.tensor_maps) for x in xs)
            for xs in channels
        }
        tests = (op.regions[0] for op in self.function.body.walk() if op.name == "while")
        if (
            len(kinds) != 1
            or not all(x.tensor_maps for x in channels[0])
            or any(op in self.schedules for loop in self.schedules for op in loop.nested())
            or any(op in self.schedules for test in tests for op in test.walk())
        ):
            return set()
        return {
            op for op in self.function.body.walk() if self.schedules.keys() & {op, *op.nested()}
        }

    def channels_for(self, schedule: Schedule) -> list[Channel]:
        feeds_wgmma = any(map(self.scheduler.is_async, _dots_in(schedule.candidate.loop)))
        return [
            Channel(
                [
                    SharedBuffer(op.result.type, x.axis, schedule.stages)
                    for op, x in sources.items()
                ],
                schedule.prefetch,
                [x.tensor_map for x in sources.values() if x.tensor_map and uses_tma],
                feeds_wgmma,
            )
            for sources, uses_tma, *_ in schedule.groups
        ]

    def _open(self, schedule: Schedule) -> ir.Values:
        channels = [ir.emit("channel", (), [(x, ())]).result for x in self.channels_for(schedule)]
        _for_each("channel_open", channels)
        return channels

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "dot":
            result = self.start(op, operands)
            result = _wait(result) if self.scheduler.is_async(op) else result
            return [ir.cast(result, op.result.dtype)]
        if op in self.holders:
            return self._with_open_channels(op, operands)
        if schedule := self.schedules.get(op):
            channels = self._open(schedule)
            _, *results = _Loop(self, schedule, channels).build(ir.constant(0, ir.U32))
            _for_each("channel_close", channels)
            return results
        return super().rewrite(op, operands)

    def _with_open_channels(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        def enter(region: ir.Block, index: ir.Values, carried: ir.Values) -> ir.Values:
            self.iteration, *values = carried
            results = self.inline(region, [*index, *values])
            return [self.iteration, *results]

        self.channels = self.channels or self._open(next(iter(self.schedules.values())))
        iteration, first, last = self.iteration, op.regions[0], op.regions[-1]
        if op in self.schedules:
            results = _Loop(self, self.schedules[op], self.channels).build(iteration, goes_on=True)
        elif op.name == "if":
            sides = (partial(enter, x, (), [iteration]) for x in op.regions)
            results = ir.if_(operands[0], *sides)
        elif op.name == "for":
            (start, stop, step), initial = operands[:3], [iteration, *operands[3:]]
            results = ir.for_(start, stop, step, initial, lambda i, xs: enter(first, [i], xs))
        else:
            initial = [iteration, *operands]
            results = ir.while_(
                initial, lambda xs: enter(first, (), xs)[1], partial(enter, last, ())
            )
        self.iteration = results[0]
        if op is [x for x in self.function.body.ops if x in self.holders][-1]:
            _for_each("channel_close", self.channels)
        return results[1:]

    def start(self, dot: ir.Op, operands: ir.Values, part: Part = Part.WHOLE) -> ir.Value:
        unit = self.scheduler.unit(dot)
        operands = list(map(ir.cast, operands, operand_types(dot, unit)))
        attrs = {"unit": unit, "part": part, "tf32x3": is_tf32x3(dot)}
        return ir.emit("dot_start", operands, [operands[2].type], (), **attrs).result


def _wait(accumulator: ir.Value, pending: int = 0) -> ir.Value:
    return ir.emit("dot_wait", [accumulator], [accumulator.type], pending=pending).result


def _for_each(name: str, channels: ir.Values) -> None:
    for channel in channels:
        ir.emit(name, [channel])


def _dots_in(loop: ir.Op) -> list[ir.Op]:
    return [op for op in loop.nested() if op.name == "dot"]


class _Loop:
    """It carries the channels' iteration, what the original does, the state of each group's
    addresses ahead, and then the A operands of the dots that were put off."""

    def __init__(self, rewriter: _Pipelining, schedule: Schedule, channels: ir.Values) -> None:
        self.rewriter, self.schedule, self.channels = rewriter, schedule, channels
        loop, self.groups = (
            schedule.candidate.loop,
            dict(zip(channels, schedule.groups, strict=True)),
        )
        (self.body,), self.is_staggered = loop.regions, schedule.prefetch == schedule.stages
        self.start, stop, self.step, *self.initial = rewriter.operands(loop)
        self.trips = ir.trip_count(self.start, stop, self.step)
        # Of the iteration that is being built:
        self.number: ir.Value = ir.constant(0, self.trips.dtype)
        self.iteration: ir.Value = ir.constant(0, ir.U32)  # as the channels count
        self.states = {
            x: [self.initial[i] for i in group.state] for x, group in self.groups.items()
        }
        self.running: dict[ir.Value, ir.Value] = {}
        self.unread: dict[ir.Value, set[ir.Op]] = {}  # of each channel that is yet to be refilled
        self.landed: set[ir.Value] = set()
        self.is_worth_a_branch = False  # slow arithmetic has been put beside the running dots

    def build(self, first: ir.Value, goes_on: bool = False) -> ir.Values:
        """Gives the next iteration, and the loop's results. If it `goes_on`, all is released."""

        def prologue(count: ir.Value, states: ir.Values) -> ir.Values:
            self._take_states(states)
            number, iteration = (
                ir.cast(count, self.trips.dtype),
                advance(first, count, schedule.stages),
            )
            for channel in self.channels:
                self._fill(channel, number, number < self.trips, iteration)
            return self._all_states()

        def skip() -> ir.Values:
            ir.emit("thread_barrier", among=Among.WARP)  # or these would be made before the branch
            return [first, *initial]

        schedule, initial = self.schedule, self.initial
        states = ir.for_(ir.constant(0, ir.U32), schedule.prefetch, 1, self._all_states(), prologue)
        carried = [first, *initial, *states]
        if overlap := schedule.overlap:
            run = partial(self._overlapped, overlap, carried)
            self.iteration, *results = ir.if_(self.trips > 0, run, skip)
        elif goes_on and self._starts_from_zeros():
            # The first `wgmma` then overwrites its accumulator, which need not be cleared.
            self.iteration, *results = ir.if_(
                self.trips > 0,
                lambda: self._plain(1, self._iterate(self.number, carried)),
                skip,
            )
        else:
            self.iteration, *results = self._plain(0, carried)
        if goes_on and (overlap or schedule.accumulated):
            self._release(self.channels, -1, self.trips > 0, refills=False)
        return [self.iteration, *results]

    def _starts_from_zeros(self) -> bool:
        dots, is_repeated = self.schedule.accumulated, self.rewriter.is_persistent
        pairs = zip(self.body.results, self.initial, strict=True)
        return is_repeated and any(x.op in dots and ir.equals(first, 0) for x, first in pairs)

    def _plain(self, start: int, carried: ir.Values) -> ir.Values:
        iteration, *final = ir.for_(start, self.trips, 1, carried, self._iterate)
        running = {dot.result for dot in self.schedule.accumulated}
        pairs = zip(self.body.results, final, strict=False)
        return [iteration, *(_wait(new) if old in running else new for old, new in pairs)]

    def _all_states(self) -> ir.Values:
        return [x for state in self.states.values() for x in state]

    def _take_states(self, values: ir.Values) -> ir.Values:
        """Gives those that are left over."""
        rest = iter(values)
        self.states = {x: [*islice(rest, len(state))] for x, state in self.states.items()}
        return list(rest)

    def _index_of(self, number: ir.Value) -> ir.Value:
        return self.start + ir.cast(number, self.start.dtype) * self.step

    def _later(self, distance: int) -> ir.Value:
        return (
            advance(self.iteration, distance, self.schedule.stages) if distance else self.iteration
        )

    def _fill(
        self, channel: ir.Value, number: ir.Value, exists: ir.Value, iteration: ir.Value
    ) -> None:
        """Starts the loads of an iteration, and moves the state on to the one after it."""
        rewriter, group, body = self.rewriter, self.groups[channel], self.body

        def copy(op: ir.Op, live: ir.Value = ir.TRUE) -> ir.Value:
            ir.set_location(op.location)
            operands = rewriter.operands(op)
            if op.name == "load":
                access, data = ir.Access.split(operands)
                operands = [*replace(access, mask=access.mask & live).operands, *data]
            return rewriter.rewrite(op, operands)[0]

        def fill() -> None:
            ir.emit("channel_fill", [channel, iteration, *map(copy, group.sources)])

        outer = rewriter.values
        rewriter.values = values = {**outer, body.params[0]: self._index_of(number)}
        values.update(
            zip((body.params[1 + i] for i in group.state), self.states[channel], strict=True)
        )
        for op in group.addressing:  # outside the branch, where indices can be prefetched
            if op not in group.sources:
                values[op.result] = copy(op, exists)
        ir.if_(exists, fill)
        ir.emit("channel_commit", [channel])
        self.states[channel] = [rewriter[body.results[i]] for i in group.state]
        rewriter.values = outer

    def _fill_ahead(self, channels: ir.Values = ()) -> None:
        ahead = self.schedule.prefetch
        for channel in channels or self.channels:
            exists = (self.trips - self.number > ahead) & (not self.schedule.is_loaded_at_once)
            self._fill(channel, self.number + ahead, exists, self._later(ahead))
            del self.unread[channel]

    def _await(self, channel: ir.Value) -> None:
        """Channels commit their copies in their own order, in every iteration."""
        copied = [x for x, group in self.groups.items() if not group.uses_tma]
        later = [x for x in self.channels[self.channels.index(channel) + 1 :] if x in copied]
        refilled = [x for x in copied if x not in self.unread]
        pending = (self.schedule.prefetch - 1) * len(copied) + len(later) + len(refilled)
        ir.emit("channel_wait", [channel, self.iteration], pending=pending)
        self.landed.add(channel)

    def _channel_of(self, load: ir.Op) -> ir.Value:
        return next(x for x, group in self.groups.items() if load in group.sources)

    def _read(self, load: ir.Op, iteration: ir.Value, whole: ir.Value) -> ir.Value:
        channel = self._channel_of(load)
        buffer, types = list(self.groups[channel].sources).index(load), [load.result.type]
        return ir.emit("channel_read", [channel, iteration, whole], types, buffer=buffer).result

    def _release(self, channels: ir.Values, distance: int, exists: ir.Value, refills: bool) -> None:
        for channel in channels:
            ir.emit("channel_release", [channel, self._later(distance), exists], refills=refills)

    def _refill_what_is_read(self) -> None:
        for channel, readers in list(self.unread.items()) if self.is_staggered else ():
            dots = (op for op in self.groups[channel].readers if op.name == "dot")
            if readers or any(op.result in self.running for op in dots):
                return
            self._release([channel], 0, ir.TRUE, refills=not self.schedule.is_loaded_at_once)
            self._fill_ahead([channel])

    def _begin(self, number: ir.Value, carried: ir.Values) -> ir.Values:
        """Opens an iteration, and gives the operands that were put off until it."""
        self.number, (self.iteration, *values) = number, carried
        params = zip(self.body.params, [self._index_of(number), *values], strict=False)
        self.rewriter.values.update(params)
        self.unread, self.landed = {x: {*group.readers} for x, group in self.groups.items()}, set()
        for channel in () if self.is_staggered else self.channels:
            self._await(channel)
        return self._take_states(values[len(self.initial) :])

    def _end(self) -> ir.Values:
        return [self._later(1), *(self.rewriter[x] for x in self.body.results), *self._all_states()]

    def _run(self, ops: Sequence[ir.Op]) -> None:
        rewriter, values, schedule = self.rewriter, self.rewriter.values, self.schedule
        for op in ops:
            self._settle(None if op.name in CONTROL else op.operands)
            ir.set_location(op.location)
            operands = rewriter.operands(op)
            if op in schedule.candidate.sources:
                if self._channel_of(op) not in self.landed:
                    self._await(self._channel_of(op))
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
            if is_exponential(op):
                self.is_worth_a_branch = bool(self.running)
            for readers in self.unread.values():
                readers.discard(op)

    def _hold_back_waits(self) -> None:
        """The assembler hoists a wait for dots past everything except a branch.

        So an mbarrier is waited for again, though that wait is long over.
        """
        if self.schedule.candidate.uses_tma and not (self.is_staggered or self.schedule.overlap):
            self._await(self.channels[0])

    def _settle(self, wanted: ir.Values | None = None) -> None:
        """Waits for the running dots, which end in order, up to the last that is wanted."""
        running = self.running
        places = (i + 1 for i, x in enumerate(running) if wanted is None or x in wanted)
        count = max(places, default=0)
        pending = len(running) - count
        if count and self.is_worth_a_branch:
            self._hold_back_waits()
        self.is_worth_a_branch &= not count
        for x in list(running)[:count]:
            self.rewriter.values[x] = ir.cast(_wait(running.pop(x), pending), x.dtype)
        self._refill_what_is_read()

    def _iterate(self, number: ir.Value, carried: ir.Values) -> ir.Values:
        self._begin(number, carried)
        if not (self.schedule.cover or self.is_staggered):
            self._fill_ahead()
        self._run(self.schedule.candidate.ops)
        self._settle()
        if not (self.schedule.accumulated or self.is_staggered):
            self._release(self.channels, 0, ir.TRUE, refills=False)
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
        self._release(self.channels, -1, self.number > 0, refills=not has_spare)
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
                self._await(self.channels[0])
                self._settle()
                self._release(self.channels, -1, ir.TRUE, refills=True)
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
        return [self.iteration, *results[: len(self.initial)]]
