"""Keeps what a tuner has measured in the disk cache, for each kernel, key and device.

A stale timing costs only speed: the configuration that is chosen is compiled as any launch is.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anytile import forks
from anytile.runtime import cache, context
from anytile.runtime.arrays import HOST
from anytile.runtime.backends import Device, backend_of
from anytile.runtime.timing import Timing

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Failure(NamedTuple):
    kind: type[Exception]
    message: str


Outcome = Timing | Failure | None  # None for a configuration that the budget left out


class SavedTimings:
    """`subject` is the kernel and its key. It counts by its `repr`, as each configuration does."""

    def __init__(self, subject: object, configs: Sequence[object], device: int) -> None:
        self._names = [_name(x) for x in configs]
        how = context.current
        is_usual = how.mode is context.Mode.NATIVE and how.overrides is None
        is_told_apart = len(set(self._names)) == len(configs)
        is_kept = is_usual and is_told_apart
        self._key = f"timings {_name(subject)} {_description(device)}" if is_kept else None

    def _record(self) -> dict[str, Outcome]:
        record = self._key and cache.read(self._key)
        return record if isinstance(record, dict) else {}

    def read(self) -> dict[int, Outcome]:
        """By the configurations' numbers."""
        record = {} if os.environ.get("ANYTILE_RETUNE") == "1" else self._record()
        return {i: record[name] for i, name in enumerate(self._names) if name in record}

    def write(self, outcomes: Mapping[int, Outcome]) -> None:
        """It takes no lock, as ranks that tune may wait for each other. A race loses times."""
        if self._key and outcomes:
            new = {self._names[i]: _portable(x) for i, x in outcomes.items()}
            cache.write(self._key, self._record() | new)


def _name(value: object) -> str:
    return _ADDRESS.sub("", repr(value))


def _portable(outcome: Outcome) -> Outcome:
    """A failure's class becomes the nearest that any process has under its name."""
    if not isinstance(outcome, Failure):
        return outcome
    ours = (x for x in outcome.kind.__mro__ if x.__module__.startswith(("anytile.", "builtins")))
    kind = next(x for x in ours if getattr(sys.modules[x.__module__], x.__name__, None) is x)
    return outcome._replace(kind=kind)


def _description(device: int) -> str:
    backend = backend_of(Device.of(device))
    with forks.delayed():
        if device == HOST:
            from anytile.cpu.threads import thread_count

            return f"{backend.target.identity} {thread_count()}"
        from anytile.cuda.driver.api import name_of

        return f"{backend.target.identity} {name_of(device)}"
