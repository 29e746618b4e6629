"""Shadow memory for a buffer that roles and queues share: each agent's last access to each cell."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile.check.role_events import Occurrence
from anytile.check.roles.phases import Agent, Clock

EVENT_BITS = 20  # a stamp has an event's number, and above that a time

Cells = NDArray[np.int64]


class Use(Enum):
    READ = "reads"
    WRITE = "writes"
    UPDATE = "atomically updates"

    def conflicts_with(self, other: "Use") -> bool:
        return self is not other or self is Use.WRITE


class Conflict(NamedTuple):
    agent: Agent
    use: Use
    time: int
    event: int
    offset: int
    is_first_write: bool  # nothing had written that cell


class Footprint:
    """The cells of one access: a strided view if it can be, or else a list."""

    def __init__(self, access: Occurrence, size: int, cell: int, count: int) -> None:
        shape = access.event.shape
        start, *scalars = access.operands
        strides, lows, highs = (scalars[k * len(shape) :][: len(shape)] for k in range(3))
        sizes = [max(high - low, 0) for low, high in zip(lows, highs, strict=True)]
        start += sum(low * stride for low, stride in zip(lows, strides, strict=True))
        self.first, self.shape = start // cell, (*sizes, size // cell)
        self.steps = (*(stride // cell for stride in strides), 1)
        last = self.first + sum(x * (n - 1) for x, n in zip(self.steps, self.shape, strict=True))
        self.is_empty = 0 in self.shape
        self.listed: Cells | None = None
        if access.event.has_tiles or self.first < 0 or min(self.steps) < 0 or last >= count:
            cells = self.first + np.tensordot(self.steps, np.indices(self.shape), 1)
            if access.event.has_tiles:
                inside = tuple(map(slice, lows, highs))
                offsets, mask = (x[inside] for x in access.tiles())
                cells = (cells + (offsets // cell)[..., None])[mask]
            self.listed = cells[(cells >= 0) & (cells < count)]
            self.is_empty = not self.listed.size

    def read(self, plane: Cells) -> Cells:
        if self.listed is not None:
            return plane[self.listed]
        strides = [step * plane.itemsize for step in self.steps]
        return np.ndarray(self.shape, plane.dtype, plane, self.first * plane.itemsize, strides)

    def write(self, plane: Cells, stamp: int) -> None:
        if self.listed is None:
            self.read(plane)[...] = stamp
        else:
            plane[self.listed] = stamp


class Shadow:
    """A cell is as large as the buffer's smallest access."""

    def __init__(self, size: int, cell: int) -> None:
        self.cell, self.count = cell, size // cell
        self._planes: dict[tuple[Agent, Use], Cells] = {}
        self._latest: dict[tuple[Agent, Use], int] = {}

    def conflicts(self, footprint: Footprint, use: Use, clock: Clock) -> Iterator[Conflict]:
        """The accesses to the same cells that `clock` does not know to be over."""
        for (agent, other), plane in self._planes.items():
            known = clock.get(agent, 0) + 1 << EVENT_BITS
            if not use.conflicts_with(other) or self._latest[agent, other] < known:
                continue
            stamps = footprint.read(plane)
            if (stamp := int(stamps.max())) >= known:
                cell = int(footprint.read(np.arange(self.count)).flat[stamps.argmax()])
                writers = (x for (_, kind), x in self._planes.items() if kind is not Use.READ)
                is_first = not any(x[cell] for x in writers)
                time, event = divmod(stamp, 1 << EVENT_BITS)
                yield Conflict(agent, other, time, event, cell * self.cell, is_first)

    def note(self, footprint: Footprint, use: Use, agent: Agent, stamp: int) -> None:
        if (agent, use) not in self._planes:
            self._planes[agent, use] = np.zeros(self.count, np.int64)
        footprint.write(self._planes[agent, use], stamp)
        self._latest[agent, use] = stamp
