"""Stops a call that will not end, and finds the loop that it is in."""

import _thread
import ast
import linecache
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from anytile import ir
from anytile.check.launch import CheckedLaunch
from anytile.errors import DeadlockError, Location
from anytile.interpreter import Interpreter, Watchdog
from anytile.interpreter.program import Arrays
from anytile.judge.child.launches import Launch, on_copies
from anytile.judge.child.loading import is_submitted, raised_at
from anytile.judge.messages import Fault, Patience, Reason, quoted

_WATCH_SECONDS = 0.1
_REPLAY_SECONDS = 1  # by the clock, as a loop that waits for memory mostly sleeps
_LOOPS = ("for", "while")


class Overdue(BaseException):
    """Raised in the submission, which an `except Exception` does not catch."""

    def __init__(self, seconds: float, in_kernel: bool) -> None:
        self.seconds, self.in_kernel = seconds, in_kernel


def _launch_under(frame: FrameType) -> FrameType | None:
    """The frame that runs a kernel, once that has been compiled."""
    frames = (x for x, _ in traceback.walk_stack(frame))
    return next((x for x in frames if x.f_code is CheckedLaunch.run.__code__), None)


def _is_spinning() -> bool:
    """Programs that only wait for memory sleep in the watchdog, and so use no processor time."""
    return any(x.f_code is Watchdog.check.__code__ for x in sys._current_frames().values())


@contextmanager
def watched(patience: Patience) -> Iterator[None]:
    """Interrupts the block with `Overdue`. Kernels poll for signals, so it stops those too."""
    ended, main, overdue = threading.Event(), threading.get_ident(), list[Overdue]()

    def watch() -> None:
        deadline, before = time.monotonic() + patience.seconds, time.process_time()
        latest, in_launch, in_python = None, 0.0, 0.0
        while not ended.wait(_WATCH_SECONDS):
            frame = sys._current_frames()[main]
            launch, spent = _launch_under(frame), time.process_time() - before
            in_launch = in_launch + spent if launch and launch is latest else 0
            in_launch += _WATCH_SECONDS if launch and _is_spinning() else 0
            in_python += spent if is_submitted(frame) else 0
            latest, before = launch, before + spent
            if max(in_launch, in_python) > patience.busy_seconds:
                overdue.append(Overdue(patience.busy_seconds, bool(launch)))
            elif time.monotonic() > deadline:
                overdue.append(Overdue(patience.seconds, bool(launch)))
            if overdue:
                return _thread.interrupt_main()

    def interrupt(*_: object) -> None:
        if not ended.is_set():
            raise overdue[0] if overdue else KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, interrupt)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        signal.signal(signal.SIGINT, usual)


def fault_of(overdue: Overdue, launches: list[Launch]) -> Fault:
    late = f"was still running after {overdue.seconds:g} s"
    if overdue.in_kernel and (loop := _loop_of(launches[-1])):
        hint = "hint: does each pass bring it nearer to its end?"
        return Fault(Reason.TIME, "\n".join([f"this loop {late}", *quoted(loop), hint]), loop)
    where = _while_around(raised_at(overdue))
    text = f"it {late}; is there an endless loop?"
    return Fault(Reason.TIME, "\n".join([text, *quoted(where)]), where)


def _while_around(where: Location | None) -> Location | None:
    """A launcher's loop is mostly interrupted in its body. Outside one, the place is kept."""
    if not where:
        return None
    nodes = ast.walk(ast.parse("".join(linecache.getlines(where.file))))
    loops = (x for x in nodes if isinstance(x, ast.While))
    lines = [x.lineno for x in loops if x.lineno <= where.line <= (x.end_lineno or 0)]
    return Location(where.file, max(lines)) if lines else where


def _loop_of(launch: Launch) -> Location | None:
    """Native code cannot say where it is, so the launch is interpreted for a moment."""
    finder, (arguments, _copies) = _LoopFinder(launch.summary.function), on_copies(launch)
    with suppress(TimeoutError, DeadlockError):
        finder.launch(launch.summary.function, launch.grid, arguments)
    # An endless loop may hold a long one, or lie in one. A `for` does end, so it is blamed last.
    running = +finder.passes
    loop = max(running, key=lambda op: (op.name == "while", running[op]), default=None)
    return loop.location if loop else None


class _LoopFinder(Interpreter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.passes = Counter[ir.Op]()  # of the loops that have not ended
        self._loops = {op.regions[0]: op for op in function.body.walk() if op.name in _LOOPS}
        self._deadline = time.monotonic() + _REPLAY_SECONDS

    def block(self, block: ir.Block, arguments: Arrays = ()) -> Arrays:
        if loop := self._loops.get(block):
            self.passes[loop] += 1
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return super().block(block, arguments)

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        results = super().execute(op, operands)
        del self.passes[op]
        return results
