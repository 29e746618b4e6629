"""Says what orders the accesses of one program's roles to global memory.

`check/races.py` keeps the shadow memory, and asks about the segments that it finds there. Each
access starts a segment. A cell holds only one, so a *merged* segment stands for several accesses
that nothing orders, such as two roles' reads.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from anytile.check.instrument import Site
from anytile.check.roles.phases import Agent, Clock
from anytile.check.state import Header, Order

_MERGES = 64  # segments that are set aside before each access


class GlobalAccess(NamedTuple):
    agent: Agent
    time: int  # for a queue's work, when it was started
    site: Site


class History:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._accesses: list[GlobalAccess] = []
        self._merged: dict[int, Sequence[GlobalAccess]] = {}
        self._spare = iter(range(0))
        self._clock: Clock = {}

    def begin(self, access: GlobalAccess, clock: Clock, state: Header) -> None:
        """The access that comes next, and what its role knows."""
        start = state.segment + 1 + _MERGES
        if start >= state.first_segment + state.segments:
            state.own_since = state.first_segment  # with no segments left, roles are not told apart
            return
        self._spare, self._clock = iter(range(state.segment + 1, start)), clock
        state.segment = state.own_since = start
        self._starts.append(start)
        self._accesses.append(access)

    def _is_own(self, other: GlobalAccess) -> bool:
        agent, time, _ = self._accesses[-1]
        return other.agent == agent and (not agent.queue or other.time == time)

    def _accesses_of(self, segment: int) -> Sequence[GlobalAccess]:
        return self._merged.get(segment) or [
            self._accesses[bisect_right(self._starts, segment) - 1]
        ]

    def unordered(self, segment: int) -> list[GlobalAccess]:
        """Those of the segment's accesses that may come after the current one."""
        others = (x for x in self._accesses_of(segment) if not self._is_own(x))
        return [x for x in others if self._clock.get(x.agent, 0) < x.time]

    def order(self, segment: int) -> tuple[Order, int]:
        """With an unordered segment, gives one that stands for the current access too, or zero."""
        if not (others := self.unordered(segment)):
            is_own = segment not in self._merged and self._is_own(*self._accesses_of(segment))
            return Order.SAME_ROLE if is_own else Order.BEFORE, 0
        own = self._accesses[-1]
        merged = next(self._spare, 0) if others[0].site.role == own.site.role else 0
        if merged:
            self._merged[merged] = [*(x for x in others if x.agent != own.agent), own]
        return Order.NONE, merged
