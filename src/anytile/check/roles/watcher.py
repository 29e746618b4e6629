"""Hands each event of a checked launch to its program, and gathers the findings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from anytile import ir
from anytile.check.findings import Finding, Findings
from anytile.check.instrument import Instrumented
from anytile.check.messages import Rival
from anytile.check.role_events import GLOBAL_ACCESS, PROGRAM_ENDS, RoleEvent, occurrence_at
from anytile.check.roles.buffers import Use
from anytile.check.roles.global_memory import GlobalAccess, History
from anytile.check.roles.program import Access, Program
from anytile.check.state import Header, Order, Role
from anytile.check.survey import Survey
from anytile.passes.roles.deadlocks import RolesDeadlockError


class RoleWatcher:
    """`place` gives a program's place in the grid, from its number."""

    def __init__(
        self, survey: Survey, instrumented: Instrumented, place: Callable[[int], tuple[int, ...]]
    ) -> None:
        self._survey, self._instrumented, self._place = survey, instrumented, place
        self._events: Sequence[RoleEvent] = instrumented.role_events
        self._programs: dict[int, Program] = {}
        self._histories: dict[int, History] = {}
        self._accesses: dict[int, Access] = {}
        self.findings = Findings()

    def follow(self, state: Header) -> None:
        at, number = occurrence_at(state.other, self._events), state.program
        if at.event.name == PROGRAM_ENDS:
            del self._programs[number], self._histories[number]
            return
        if number not in self._programs:
            roles = ir.roles_of(self._survey.function)
            assert roles
            report = partial(self._report, number)
            self._programs[number] = Program(roles, self._events, self._describe, report)
            self._histories[number] = History()
        (program := self._programs[number]).follow(at)
        if at.event.name == GLOBAL_ACCESS:
            agent, time, clock = program.accessor()
            site = self._instrumented.sites[at.event.attrs["site"] - 1]
            self._histories[number].begin(GlobalAccess(agent, time, site), clock, state)

    def synchronise(self, state: Header, role: Role) -> None:
        """The running role makes an atomic operation that orders."""
        if role & Role.ACQUIRES:
            self._programs[state.program].acquire()
        if role & Role.RELEASES:
            self._programs[state.program].release()

    def order(self, state: Header) -> tuple[Order, int]:
        return self._histories[state.program].order(state.other)

    def rival(self, state: Header, segment: int) -> Rival | None:
        """Who races with the current access in that segment, unless it is the role's own thread."""
        if segment < state.own_since:
            program = self._programs[state.program]
            for agent, _, site in self._histories[state.program].unordered(segment):
                return Rival(program.who(agent), site, program.hint(agent))
        return None

    def _describe(self, event: RoleEvent) -> Access:
        if (number := event.attrs["site"]) not in self._accesses:
            site = self._instrumented.sites[number - 1]
            array = self._survey.arrays[site.array]
            assert array.buffer and array.base.op
            writes = Use.UPDATE if site.role & Role.ATOMIC else Use.WRITE
            watched = (x for x in self._instrumented.sites if x.array == site.array)
            self._accesses[number] = Access(
                writes if site.role & Role.WRITES else Use.READ,
                site.size,
                array.buffer,
                array.base.op.attrs["bytes"],
                math.gcd(*(x.size for x in watched)),
            )
        return self._accesses[number]

    def _report(self, program: int, finding: Finding) -> None:
        kernel = self._survey.function.name
        self.findings.add(replace(finding, kernel=kernel, program=self._place(program)))

    def note_deadlock(self, error: RolesDeadlockError, program: int) -> None:
        for x in error.blocked:
            finding = Finding("deadlock", x.text, x.location, error.hint)
            finding = replace(finding, related=x.cause_location, related_message=x.cause)
            self._report(program, finding)
