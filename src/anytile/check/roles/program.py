"""Follows the events of one program's warp roles, with vector clocks, and reports their faults.

A finding does not depend on the order in which the roles happened to take turns. It says that
nothing in the kernel orders two things which must be ordered.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.check.findings import Finding
from anytile.check.role_events import ENDS, GLOBAL_ACCESS, PASSES, STARTS, Occurrence, RoleEvent
from anytile.check.roles.buffers import EVENT_BITS, Conflict, Footprint, Shadow, Use
from anytile.check.roles.phases import Agent, Barrier, Clock, Step, covers, join
from anytile.errors import Location

_WAITS = {
    ir.Queue.CP_ASYNC: "`T.ptx_wait_group`, or the wait for its mbarrier",
    ir.Queue.TMA_LOAD: "the wait for its mbarrier",
    ir.Queue.TMA_STORE: "`T.tma_store_wait`",
    ir.Queue.WGMMA: "`T.wait_wgmma`",
}
_NAMES = {
    ir.Queue.CP_ASYNC: "a `cp.async` copy",
    ir.Queue.TMA_LOAD: "a TMA load",
    ir.Queue.TMA_STORE: "a TMA store",
    ir.Queue.WGMMA: "an asynchronous product",
}
_ORDER_ROLES = "order the two with an mbarrier: arrive after the first, and wait before the other"
_ORDER_BLOCKS = "put `T.cluster_sync()` between them, or order them with a cluster's mbarrier"
_CHECK_PARITY = "check the wait's parity, and that the other side waits for this one"
_CHECK_COUNT = "the count must be the number of threads that arrive in each phase"


class Access(NamedTuple):
    """What a `watch` stands for."""

    use: Use
    size: int
    buffer: ir.LocalBuffer
    bytes: int
    cell: int


class Turn(NamedTuple):
    block: int
    role: ir.WarpRole


@dataclass
class _Role:
    agent: Agent
    clock: Clock = field(default_factory=dict)
    groups: defaultdict[ir.Queue, list[int]] = field(default_factory=lambda: defaultdict(list))
    work: tuple[Agent, int] | None = None  # the queue that makes its accesses, and since when
    arrived_in: dict[Barrier, int] = field(default_factory=dict)
    awaited: tuple[Barrier, int] | None = None
    last_event: str = STARTS


class Program(ir.Dispatcher[None]):
    def __init__(
        self,
        roles: ir.Op,
        events: Sequence[RoleEvent],
        describe: Callable[[RoleEvent], Access],
        report: Callable[[Finding], None],
    ) -> None:
        self._events, self._describe, self._report = events, describe, report
        self._warps, self._blocks = roles.attrs["roles"], roles.attrs["blocks"]
        self._groups = ir.barriers_in(roles.nested())
        self._roles: dict[tuple[int, int], _Role] = {}
        self._barriers: dict[tuple[ir.Barriers, int, int], Barrier] = {}
        self._shadows: dict[Hashable, Shadow] = {}
        self._released: Clock = {}  # by atomic operations, at any address
        self._time = 0

    def follow(self, at: Occurrence) -> None:
        key = at.block, at.event.role
        if at.event.name == STARTS:
            self._roles[key] = _Role(Agent(Turn(at.block, self._warps[at.event.role])))
            return
        role = self._running = self._roles[key]
        self._time += 1
        # Arrivals in a row tell the same, so the order of the blocks they reach does not matter.
        if not role.last_event == at.event.name == "barrier_arrive":
            role.clock[role.agent] = self._time
        role.last_event = at.event.name
        self.rules[at.event.name](self, role, at)

    def who(self, agent: Agent) -> str:
        if agent.queue:
            return _NAMES[agent.queue]
        assert isinstance(agent.owner, Turn)
        if self._blocks > 1 and len(self._warps) == 1:
            return f"block {agent.owner.block} of the cluster"
        block = f" of block {agent.owner.block}" if self._blocks > 1 else ""
        return f"the role of {agent.owner.role}{block}"

    def hint(self, other: Agent) -> str:
        """How the running role can wait for `other`."""
        if other.queue:
            return f"{self.who(other)} is over only after {_WAITS[other.queue]}"
        own = self._running.agent.owner
        assert isinstance(own, Turn) and isinstance(other.owner, Turn)
        return _ORDER_ROLES if own.block == other.owner.block else _ORDER_BLOCKS

    # Barriers

    def _barrier(self, group: ir.Barriers, index: int, block: int) -> Barrier:
        """An index outside stops the program next, so any barrier will do for it."""
        block = 0 if group.kind is ir.BarrierKind.CLUSTER else block
        key = group, index % len(group.arrivals), block
        if key not in self._barriers:
            self._barriers[key] = Barrier(*key[:2])
        return self._barriers[key]

    def _barrier_of(self, at: Occurrence) -> Barrier:
        return self._barrier(at.event.attrs["barriers"], at.operands[0], at.operands[1])

    @ir.rule("barrier_arrive")
    def _arrive(self, role: _Role, at: Occurrence) -> None:
        barrier, count, location = self._barrier_of(at), at.operands[2], at.event.location
        *_, before, phase = barrier.phases
        if count > barrier.expected - barrier.arrived:
            message = f"{count} threads arrive here at {barrier.label}, whose phase needs only "
            self._miscounted(barrier, f"{message}{barrier.expected - barrier.arrived}", location)
        elif early := next((x for x in before.arrivals if not x.is_known_to(role.clock)), None):
            message = f"this arrival at {barrier.label} may count towards the phase before, in "
            self._miscounted(barrier, f"{message}place of {self.who(early.agent)}", location)
        join(phase.clock, role.clock)
        if at.event.attrs["after_copies"]:
            phase.clock[Agent(role.agent.owner, ir.Queue.CP_ASYNC)] = self._time
        phase.arrivals.append(Step(role.agent, role.clock[role.agent], location))
        role.arrived_in[barrier] = barrier.over + 1
        barrier.arrived += count
        self._settle(barrier)

    def _miscounted(self, barrier: Barrier, message: str, location: Location | None) -> None:
        cause = f"its count of {barrier.expected} is set here"
        self._report(
            Finding(
                "race",
                message,
                location,
                _CHECK_COUNT,
                rule="count",
                related=barrier.group.location,
                related_message=cause,
            )
        )

    @ir.rule("barrier_expect")
    def _expect(self, role: _Role, at: Occurrence) -> None:
        (barrier := self._barrier_of(at)).bytes += at.operands[2]
        self._settle(barrier)

    def _settle(self, barrier: Barrier) -> None:
        over = barrier.over
        if barrier.settle():
            for wait in barrier.phases[over].waits:
                self._check_is_in_time(barrier, wait, over)

    def _check_is_in_time(self, barrier: Barrier, wait: Step, goal: int) -> None:
        """Once the next phase is over too, a wait for this parity would go on waiting."""
        following = barrier.phases[goal + 1]
        if not wait.is_known_to(following.clock):
            awaited = f"phase {goal - 1}" if goal else "the initial parity"
            message = (
                f"this waits for {awaited} of {barrier.label}, but phase {goal} may end first, "
                "and then the wait never does"
            )
            related = following.arrivals[-1].location if following.arrivals else None
            cause = f"nothing holds back this arrival, which ends phase {goal}"
            self._report(
                Finding(
                    "deadlock",
                    message,
                    wait.location,
                    _CHECK_PARITY,
                    rule="phase",
                    related=related,
                    related_message=cause,
                )
            )

    @ir.rule("barrier_wait")
    def _wait(self, role: _Role, at: Occurrence) -> None:
        barrier = self._barrier_of(at)
        if barrier.group.kind is not ir.BarrierKind.MBARRIER:
            role.awaited = barrier, role.arrived_in.get(barrier, 1)
            return
        goal = barrier.over + (1 if barrier.over % 2 == at.operands[2] else 0)
        role.awaited = barrier, goal
        if goal > 1 and not covers(role.clock, (skipped := barrier.phases[goal - 1]).clock):
            message = (
                f"this waits for phase {goal - 1} of {barrier.label} by its parity, but may end "
                f"at once, as phase {goal - 2} need not be over"
            )
            related = skipped.arrivals[-1].location if skipped.arrivals else None
            cause = f"nothing has waited for this arrival, which ends phase {goal - 2}"
            self._report(
                Finding(
                    "race",
                    message,
                    at.event.location,
                    _CHECK_PARITY,
                    rule="phase",
                    related=related,
                    related_message=cause,
                )
            )

    @ir.rule(PASSES)
    def _pass(self, role: _Role, at: Occurrence) -> None:
        assert role.awaited
        barrier, goal = role.awaited
        join(role.clock, barrier.phases[goal].clock)
        if barrier.group.kind is ir.BarrierKind.MBARRIER:
            wait = Step(role.agent, self._time, at.event.location)
            barrier.phases[goal].waits.append(wait)
            if barrier.over > goal:
                self._check_is_in_time(barrier, wait, goal)

    @ir.rule(ENDS)
    def _end(self, role: _Role, at: Occurrence) -> None:
        for group in self._groups:
            if group.counts_exits:
                barrier = self._barrier(group, 0, at.block)
                join(barrier.phases[-1].clock, role.clock)
                barrier.expected -= self._warps[at.event.role].threads
                self._settle(barrier)

    # Queues

    @ir.rule("async_begin")
    def _begin(self, role: _Role, at: Occurrence) -> None:
        queue = at.event.attrs["queue"]
        owner = self._barrier_of(at) if queue is ir.Queue.TMA_LOAD else role.agent.owner
        role.work = Agent(owner, queue), self._time
        if isinstance(owner, Barrier):
            owner.bytes -= at.event.attrs["bytes"]

    @ir.rule("async_end")
    def _started(self, role: _Role, at: Occurrence) -> None:
        assert role.work
        (agent, _), role.work = role.work, None
        if isinstance(agent.owner, Barrier):
            agent.owner.phases[-1].clock[agent] = self._time
            self._settle(agent.owner)

    @ir.rule("async_commit")
    def _commit(self, role: _Role, at: Occurrence) -> None:
        role.groups[at.event.attrs["queue"]].append(self._time)

    @ir.rule("async_wait")
    def _drain(self, role: _Role, at: Occurrence) -> None:
        queue, pending = at.event.attrs["queue"], at.event.attrs["pending"]
        if len(groups := role.groups[queue]) > pending:
            join(role.clock, {Agent(role.agent.owner, queue): groups[-pending - 1]})

    # Accesses

    def accessor(self) -> tuple[Agent, int, Clock]:
        """Who makes the running role's next access, since when, and what the role knows."""
        role = self._running
        agent, began = role.work if role.work and role.work[0].queue else (role.agent, self._time)
        return agent, began, role.clock

    def acquire(self) -> None:
        join(self._running.clock, self._released)

    def release(self) -> None:
        join(self._released, self._running.clock)

    @ir.rule(GLOBAL_ACCESS)
    def _global_access(self, role: _Role, at: Occurrence) -> None:
        """It only takes time here. `global_memory` has the rest."""

    @ir.rule("watch")
    def _access(self, role: _Role, at: Occurrence) -> None:
        access = self._describe(at.event)
        key = at.event.attrs["array"], None if access.buffer.is_shared else role.agent
        if key not in self._shadows:
            self._shadows[key] = Shadow(access.bytes, access.cell)
        shadow, (agent, began, clock) = self._shadows[key], self.accessor()
        footprint = Footprint(at, access.size, shadow.cell, shadow.count)
        if footprint.is_empty:
            return
        if agent.queue is ir.Queue.WGMMA:  # these run in order
            clock = {**clock, agent: self._time}
        for conflict in shadow.conflicts(footprint, access.use, clock):
            other = self._events[conflict.event]
            is_one_statement = other.location == at.event.location and conflict.use is access.use
            is_one_copy = conflict.agent == agent and conflict.time >= began
            # Roles that all run `flag[0] = 1` do not race.
            if not (is_one_copy or (is_one_statement and not agent.queue)):
                self._race(agent, access, at.event.location, conflict, other.location)
        shadow.note(footprint, access.use, agent, self._time << EVENT_BITS | at.number)

    def _race(
        self,
        agent: Agent,
        access: Access,
        location: Location | None,
        conflict: Conflict,
        other_location: Location | None,
    ) -> None:
        sides = [(agent, access.use, location), (conflict.agent, conflict.use, other_location)]
        if conflict.is_first_write:  # the read is the one that came too soon
            sides.reverse()
        (_, use, location), (other, other_use, related) = sides
        buffer, position = access.buffer, conflict.offset // access.buffer.element_size
        is_shaped = position < math.prod(buffer.shape) and buffer.shape
        index = (
            tuple(map(int, np.unravel_index(position, buffer.shape))) if is_shaped else (position,)
        )
        element, who = f"`{buffer.name}[{', '.join(map(str, index))}]`", self.who(other)
        if use is Use.READ:
            rule = "missing-wait"
            message = f"this reads {element}, which {who} {other_use.value}, with no wait between"
        else:
            rule = "early-reuse"
            message = f"this {use.value} {element} while {who} may still be using it"
        self._report(
            Finding(
                "race",
                message,
                location,
                self.hint(other),
                argument=buffer.name,
                index=index,
                related=related,
                related_message=f"{who} {other_use.value} it here",
                rule=rule,
            )
        )
