"""Decides that waiting programs will never go on, wherever they run on the host."""

import ctypes
import threading
import time
import zlib
from collections.abc import Callable, Hashable, Iterable

from anytile.errors import DeadlockError, Location
from anytile.interpreter.memory import Region

MOST_RESIDENT = 8192  # programs that have started and not finished; an H100 holds 4,224

# Seconds for which the host may still end a wait. That is likelier if Python has other threads.
GRACE, GRACE_BESIDE_THREADS = 3, 10
_SAMPLING_SECONDS = 0.05
_UNKNOWN_LENGTH = 1 << 48  # a bare pointer is given all of memory


def _checksum(regions: Iterable[Region]) -> int:
    spans = {(x.low, x.high - x.low) for x in regions if 0 < x.high - x.low < _UNKNOWN_LENGTH}
    return sum(zlib.crc32((ctypes.c_char * size).from_address(low)) for low, size in spans)


class Watchdog:
    """Programs are stuck if they, and the memory in `regions`, only return to earlier states."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self._regions = regions
        self._seen: set[Hashable] = set()
        self._last_change = time.monotonic()
        self._next_sample = self._last_change + _SAMPLING_SECONDS
        self._is_idle = False

    def check(self, state: Callable[[], Hashable], wait: Location | None, unstarted: int) -> None:
        """Call it whenever every resident program has had a turn, and no more can start."""
        if (now := time.monotonic()) < self._next_sample:
            if self._is_idle:
                time.sleep(0.001)
            return
        sample = state()
        if sample in self._seen:  # only then, as the arrays may be large
            sample = sample, _checksum(self._regions)
        self._is_idle = sample in self._seen
        self._seen.add(sample)
        self._next_sample = now + max(_SAMPLING_SECONDS, 4 * (time.monotonic() - now))
        grace = GRACE if threading.active_count() == 1 else GRACE_BESIDE_THREADS
        if not self._is_idle:
            self._last_change = now
        elif now - self._last_change > grace:
            raise _deadlock(wait, unstarted, grace)


def _deadlock(wait: Location | None, unstarted: int, seconds: float) -> DeadlockError:
    if unstarted:
        return DeadlockError(
            f"deadlock: every running program waits, and {unstarted:,} more cannot start, as the "
            f"limit is {MOST_RESIDENT:,} programs at once",
            wait,
            "programs that wait for each other must all fit on the device: use a smaller grid",
        )
    return DeadlockError(
        f"deadlock: every unfinished program waits, and memory has not changed for {seconds} s",
        wait,
        "check that some program writes what this loop waits for, and that flags start cleared",
    )
