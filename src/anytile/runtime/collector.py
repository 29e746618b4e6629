"""Pauses the cycle collector while the compiler runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from anytile import system


@contextmanager
def uncollected() -> Iterator[None]:
    """It would age short-lived IR, and then scan every object."""
    if not gc.isenabled():
        yield
        return
    _paused.add(pause := object())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _paused.discard(pause)


def _resume_collection() -> None:
    """For a child, which lacks the thread that would have done it."""
    if _paused:
        _paused.clear()
        gc.enable()


_paused: set[object] = set()
system.after_fork(_resume_collection)
