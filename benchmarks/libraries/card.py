"""Shares one GPU among processes, so that nothing else runs on it while one of them is timed.

A process holds a shared lock for as long as it may start kernels, and lets go of it to import or to
compile. One that is timed holds the lock alone. The system frees the lock of one that crashes.
"""

import fcntl
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

import torch

_MOST_SECONDS_HELD = 60  # A kernel that hangs would stop every other case.
_MOST_SECONDS_READY = 10

_files: tuple[TextIO, TextIO] | None = None  # the gate and the lock
_held = fcntl.LOCK_UN


def join(folder: Path) -> None:
    """Until it calls this, a process takes no locks."""
    global _files
    _files = (folder / "gate").open("w"), (folder / "lock").open("w")


def _hold(how: int) -> None:
    global _held
    if not _files:
        return
    gate, lock = _files
    if _held != fcntl.LOCK_UN:
        try:
            torch.cuda.synchronize()
        finally:
            fcntl.flock(lock, _held := fcntl.LOCK_UN)
            signal.alarm(0)
    if how == fcntl.LOCK_SH:
        fcntl.flock(gate, fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
    if how != fcntl.LOCK_UN:
        fcntl.flock(lock, _held := how)
        signal.alarm(_MOST_SECONDS_HELD)


@contextmanager
def _holding(how: int) -> Iterator[None]:
    outer = _held
    _hold(how)
    try:
        yield
    finally:
        _hold(outer)


def shared() -> AbstractContextManager[None]:
    return _holding(fcntl.LOCK_SH)


def alone() -> AbstractContextManager[None]:
    return _holding(fcntl.LOCK_EX)


def released() -> AbstractContextManager[None]:
    """For long work that starts no kernel. A process that is being timed keeps the card."""
    return _holding(fcntl.LOCK_UN) if _held == fcntl.LOCK_SH else nullcontext()


class Turns:
    """The parent's part. Clearing the card stalls every process, so several are timed in a row."""

    def __init__(self, folder: Path, batch: int) -> None:
        self._gate, self._batch = folder / "gate", batch
        self._changed = threading.Condition()
        self._preparing = self._ready = 0
        self._shut: TextIO | None = None

    @contextmanager
    def preparing(self) -> Iterator[None]:
        with self._changed:
            self._preparing += 1
        try:
            yield
        finally:
            with self._changed:
                self._preparing -= 1
                self._changed.notify_all()

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Inside, no process can take the shared lock anew."""
        with self._changed:
            self._ready += 1
            self._changed.wait_for(
                lambda: self._shut or self._ready >= self._batch or not self._preparing,
                _MOST_SECONDS_READY,
            )
            if not self._shut:
                self._shut = self._gate.open("w")
                fcntl.flock(self._shut, fcntl.LOCK_EX)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._ready -= 1
                if not self._ready and self._shut:
                    self._shut.close()
                    self._shut = None
