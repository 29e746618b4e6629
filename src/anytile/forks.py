"""Private. Makes `fork` wait for the work that a child could neither finish nor do again.

A child has only the thread that forked it. If another was importing a module or running LLVM,
their locks stay held for ever, and the child hangs at its first launch.
"""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from anytile import system

_changed = threading.Condition()
_working: list[int] = []  # a thread, once for each `delayed` that it is inside
_forking: list[int] = []


@contextmanager
def delayed() -> Iterator[None]:
    """Other threads' forks wait until this ends. Put every import at run time inside it.

    Threads may be inside at once. None may wait there for another thread, or trace the user's code,
    which might wait for the thread that forks.
    """
    thread = threading.get_ident()
    try:
        with _changed:
            # A waiting fork goes first, as threads that compile in turn could put it off for ever.
            _changed.wait_for(lambda: thread in _working or not _forking)
            _working.append(thread)
        yield
    finally:
        with _changed:
            if thread in _working:  # Ctrl-C may have come before it was added
                _working.remove(thread)
            _changed.notify_all()


@delayed()
def imported(name: str) -> ModuleType:
    return importlib.import_module(name)


def _before_fork() -> None:
    thread = threading.get_ident()
    _changed.acquire()
    _forking.append(thread)
    _changed.wait_for(lambda: set(_working) <= set(_forking))


def _after_fork_in_parent() -> None:
    _forking.remove(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _after_fork_in_child() -> None:
    _forking.clear()
    _working[:] = [thread for thread in _working if thread == threading.get_ident()]
    _changed.release()


system.around_fork(_before_fork, _after_fork_in_parent, _after_fork_in_child)
