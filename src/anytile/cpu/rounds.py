"""Finishes a launch in which a program has waited, by resuming its workers in rounds.

A round gives each worker a turn, on the launch's threads. When a round gets nowhere, the programs
may be waiting for one that has not started, so more workers are added.
"""

import time
import zlib
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from anytile.cpu import job as jobs
from anytile.cpu import threads
from anytile.cpu.waits import IDLE_SPIN, POINT, ROUND_FUEL, WaitLayout
from anytile.interpreter import MOST_RESIDENT, Region, Watchdog

Words = NDArray[np.int64]

_GROWTH = 4
_STALL_SECONDS = 0.05  # workers are added this often if no program ends, though its polls change
_LEAST_FUEL = 4 * IDLE_SPIN  # of a turn, which should outweigh the cost of resuming


class Rounds:
    """`fields` is the job's words, and `arenas` has a row of words for each worker so far."""

    def __init__(self, fields: memoryview, arenas: Words, layout: WaitLayout, programs: int):
        self._fields = fields
        self._layout = layout
        self._programs = programs
        self._blocks: list[Words] = []  # an arena holds addresses in itself, so it cannot move
        self._addresses: Words = np.zeros(0, np.int64)
        self._add(arenas)

    def _add(self, arenas: Words) -> None:
        self._blocks.append(arenas)
        addresses = arenas.ctypes.data + np.arange(len(arenas)) * arenas[0].nbytes
        self._addresses = np.concatenate([self._addresses, addresses])

    def _add_workers(self, count: int) -> None:
        memory, _ = threads.aligned_bytes(count * self._blocks[0][0].nbytes)
        arenas = memory.view(np.int64).reshape(count, -1)
        arenas[:, POINT // 8] = 0
        self._add(arenas)

    def _headers(self) -> Words:
        """A row for each worker: its suspension point, and what its polls last read."""
        words = slice(POINT // 8, POINT // 8 + 1 + self._layout.polls)
        return np.concatenate([arenas[:, words] for arenas in self._blocks])

    def _started(self) -> int:
        return min(self._fields[jobs.NEXT_PROGRAM // 8], self._programs)

    def _state(self) -> Hashable:
        words = self._layout.state_bytes // 8
        return self._started(), sum(zlib.crc32(x[:words]) for rows in self._blocks for x in rows)

    def run(self, resume: Callable[[int], None], quota: int, arrays: Sequence[Region]) -> None:
        """`resume(count)` runs a round of `count` workers, which starts about `quota` programs."""
        fields, watchdog = self._fields, Watchdog(arrays)
        direction = 1
        finished, polled, advanced_at = 0, b"", time.monotonic()
        while not (fields[jobs.STOPPED // 8] or fields[jobs.HALTED // 8]):
            headers, started = self._headers(), self._started()
            points, unstarted = headers[:, 0], self._programs - started
            is_waiting = points != 0
            finished_before, finished = finished, started - int(is_waiting.sum())
            polled_before, polled = polled, headers.tobytes()
            room = min(unstarted, MOST_RESIDENT - len(points))
            if finished == self._programs:
                return
            if finished > finished_before:
                advanced_at = time.monotonic()
            elif not room:
                site = self._layout.sites[points[is_waiting.argmax()] - 1]
                watchdog.check(self._state, site, unstarted)
            elif polled == polled_before or time.monotonic() - advanced_at > _STALL_SECONDS:
                self._add_workers(min(room, (_GROWTH - 1) * len(points)))
                advanced_at = time.monotonic()
            # Each round turns back, so that a chain of waits in either order takes few.
            direction = -direction
            table = (self._addresses if unstarted else self._addresses[is_waiting])[
                ::direction
            ].copy()
            fields[jobs.ARENA_TABLE // 8], fields[jobs.WORKERS // 8] = table.ctypes.data, len(table)
            fields[jobs.SPIN_FUEL // 8] = max(ROUND_FUEL // len(table), _LEAST_FUEL)
            fields[jobs.END_OF_ROUND // 8], fields[jobs.NEXT_ARENA // 8] = started + quota, 0
            resume(len(table))
