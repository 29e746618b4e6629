"""The phases of a barrier, with what each one tells those who wait for it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from anytile import ir
from anytile.errors import Location


class Agent(NamedTuple):
    """A role of a block, or one of its queues. A TMA load has its mbarrier in place of a role."""

    owner: Hashable
    queue: ir.Queue | None = None


Clock = dict[Agent, int]  # the time up to which each one's accesses are known to be over


def join(clock: Clock, other: Clock) -> None:
    for agent, time in other.items():
        if clock.get(agent, 0) < time:
            clock[agent] = time


def covers(clock: Clock, other: Clock) -> bool:
    return all(clock.get(agent, 0) >= time for agent, time in other.items())


class Step(NamedTuple):
    """An arrival, or the end of a wait."""

    agent: Agent
    time: int
    location: Location | None

    def is_known_to(self, clock: Clock) -> bool:
        return clock.get(self.agent, 0) >= self.time


@dataclass
class Phase:
    clock: Clock
    arrivals: list[Step] = field(default_factory=list)
    waits: list[Step] = field(default_factory=list)  # those that it has ended


class Barrier:
    """`phases[n]` is the one whose end makes `n` of them over. The last is under way."""

    def __init__(self, group: ir.Barriers, index: int) -> None:
        self.group, self.label, self.expected = group, group.label(index), group.arrivals[index]
        self.arrived = self.bytes = 0
        self.phases = [Phase({}), Phase({})]

    @property
    def over(self) -> int:
        return len(self.phases) - 2

    def settle(self) -> bool:
        """Says whether a phase has ended."""
        if self.bytes or not 0 < self.expected <= self.arrived:
            return False
        count, self.arrived = divmod(self.arrived, self.expected)
        self.phases += [Phase(dict(self.phases[-1].clock)) for _ in range(count)]
        return True
