"""Says who waits for what, once no warp role of a program can go on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.errors import DeadlockError, Location
from anytile.passes.roles.barriers import Field, first_cells

_HINT = "check each wait's parity, each barrier's count, and that every path makes its arrivals"


class Site(NamedTuple):
    """A wait or an arrival."""

    role: int
    barriers: ir.Barriers
    location: Location | None


class Blocked(NamedTuple):
    """One role's wait, and the line that says most about why it never ends."""

    text: str
    location: Location | None
    cause: str
    cause_location: Location | None


class RolesDeadlockError(DeadlockError):
    blocked: Sequence[Blocked]


@dataclass(frozen=True)
class Deadlock:
    """What a `raise` calls. Each turn has the number of its wait from 1, or 0 if it has ended."""

    roles: tuple[ir.WarpRole, ...]
    blocks: int
    groups: tuple[ir.Barriers, ...]
    waits: tuple[Site, ...]
    arrivals: tuple[Site, ...]

    def __call__(
        self, program: Sequence[int], arrays: Sequence[NDArray[np.generic]]
    ) -> DeadlockError:
        points, cells, counters = (x.tolist() for x in arrays)
        stuck = {turn: self.waits[point - 1] for turn, point in enumerate(points) if point}
        blocked = []
        for turn, site in stuck.items():
            words = counters[cells[turn] * len(Field) :][: len(Field)]
            blocked.append(self._blocked(turn, site, cells[turn], words, stuck))
        lines = [f"deadlock: every unfinished warp role of program {tuple(program)} waits"]
        lines += [f"  at {x.location}, {x.text}" for x in blocked]
        error = RolesDeadlockError("\n".join(lines), blocked[0].location, _HINT)
        error.blocked = blocked
        return error

    def _who(self, turn: int) -> str:
        block, role = divmod(turn, len(self.roles))
        return f"{self.roles[role]}{f' of block {block}' if self.blocks > 1 else ''}"

    def _blocked(
        self, turn: int, site: Site, cell: int, words: Sequence[int], stuck: dict[int, Site]
    ) -> Blocked:
        group, (expected, arrived, due, phase) = site.barriers, words
        index = (cell - first_cells(self.groups, self.blocks)[group]) % len(group.arrivals)
        label = group.label(index)
        text = f"{self._who(turn)} wait for phase {phase} of {label}, "
        text += f"which has had {arrived} of its {expected} arrivals"
        text += f", and expects {due} more bytes" if due else ""
        senders = [x for x in self.arrivals if x.barriers[:2] == group[:2] and x != site]
        for other in (x for x in senders if x.barriers != group):
            cause = f"this gives it a count of {other.barriers.arrivals[0]} instead"
            return Blocked(text, site.location, cause, other.location)
        if arrived and group.kind is ir.BarrierKind.MBARRIER:
            cause = f"its count of {expected} is set here"
            return Blocked(text, site.location, cause, group.location)
        for peer, wait in stuck.items():
            if peer != turn and any(x.role == wait.role for x in senders):
                cause = f"{self._who(peer)}, which arrive at it, wait here"
                return Blocked(text, site.location, cause, wait.location)
        for sender in senders:
            cause = f"{self.roles[sender.role]} arrive at it here, but never again"
            return Blocked(text, site.location, cause, sender.location)
        return Blocked(text, site.location, "nothing else arrives at it", group.location)
