"""Runs a launch's programs one at a time, and switches between them only where one waits.

They start in order, on the calling thread. A program that polls memory is set aside, with the
thread that it is on, and more threads are started only while no program finishes.

Where programs synchronise, the first and the last change places. In the plain order, a lock would
seem to order what program 0 does before it takes it, and what the last does after it lets go.
Program 0 is held back only until another waits, which may be for it.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from anytile.check.instrument import Site
from anytile.check.state import PROGRAM_FIELDS, Header
from anytile.interpreter import MOST_RESIDENT, Watchdog

_REMEMBERED_DIGESTS = 1 << 20
_FIRST_PATIENCE, _MOST_PATIENCE = 2, 64  # for how many iterations a loop that stores runs at once


class Schedule:
    """`work` runs programs until none is left to start."""

    def __init__(self, state: Header, work: Callable[[], None], sites: Sequence[Site]) -> None:
        self._state = state
        self._work = work
        self._sites = sites
        self._watchdog = Watchdog(())  # the digests cover what the programs read
        self._digests: set[int] = set()
        self._novelties = self._turns = 0
        self._waiting: deque[threading.Semaphore] = deque()
        self._threads: list[threading.Thread] = []
        self._allowed = 1
        self._finished = self._stalls = 0
        self._error: BaseException | None = None
        state.patience = _FIRST_PATIENCE

    def run(self) -> None:
        try:
            self._serve()
            for thread in self._threads:  # it grows until the last has ended
                thread.join()
        except BaseException as error:
            self.abort(error)
            for thread in self._threads:
                thread.join()
        if self._error:
            raise self._error

    def abort(self, error: BaseException) -> None:
        """Each program ends when it next polls, and no more start."""
        self._error = self._error or error
        self._state.is_aborted = True

    def _serve(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self.abort(error)
        if self._waiting:
            self._waiting.popleft().release()

    def _wants_another(self) -> bool:
        state, workers = self._state, len(self._waiting) + 1
        self._stalls = self._stalls + 1 if state.finished == self._finished else 0
        self._finished = state.finished
        if self._stalls >= workers:
            self._allowed, self._stalls = min(2 * workers, MOST_RESIDENT), 0
        return workers < self._allowed and state.started < state.programs

    def _watch_for_deadlock(self) -> None:
        state, workers = self._state, len(self._waiting) + 1
        digest, state.digest = hash((state.program, state.wait, state.digest)), 0
        if len(self._digests) > _REMEMBERED_DIGESTS:
            self._digests.clear()
        if digest not in self._digests:
            self._digests.add(digest)
            self._novelties += 1
        self._turns = (self._turns + 1) % workers
        unstarted = state.programs - state.started
        if not self._turns and (not unstarted or workers == MOST_RESIDENT):
            progress, wait = (state.finished, self._novelties), self._sites[state.wait - 1]
            self._watchdog.check(lambda: progress, wait.location, unstarted)

    def wait(self) -> None:
        """Lets the other programs run, and returns when it is this one's turn again."""
        state = self._state
        state.polls, state.patience = 0, min(state.patience + 1, _MOST_PATIENCE)
        state.turn_of_zero = min(state.turn_of_zero, state.started)
        self._watch_for_deadlock()
        wants_another = self._wants_another()
        if state.is_aborted or not (wants_another or self._waiting):
            return
        saved = [(name, getattr(state, name)) for name in PROGRAM_FIELDS.split()]
        self._waiting.append(turn := threading.Semaphore(0))
        try:
            if wants_another:
                thread = threading.Thread(target=self._serve, daemon=True)
                thread.start()
                self._threads.append(thread)
            else:
                self._waiting.popleft().release()
            turn.acquire()
        except RuntimeError:  # the system has no more threads
            self._waiting.remove(turn)
            raise
        except BaseException as error:
            self.abort(error)
            turn.acquire()
        for name, value in saved:
            setattr(state, name, value)
