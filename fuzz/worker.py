"""A process that runs trials, so that a crash or a hang is a result like any other."""

import faulthandler
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

_TRIALS_IN_A_LIFE = 500  # bounds what the libraries under a worker can leak
_PATIENCE = 30  # how many times its processor time a trial may take by the clock
_SIGPROF = getattr(signal, "SIGPROF", 0)  # Windows has no such timer, so only the clock counts


class Failure(NamedTuple):
    """`kind` is "mismatch", "crash", "hang" or an exception's class and message."""

    way: str
    kind: str
    detail: object = ""


class _Begun(NamedTuple):
    way: str


def _serve(connection: Connection, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable()

    def begin(way: str) -> None:
        connection.send(_Begun(way))
        if _SIGPROF:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends native code too

    try:
        while True:
            trial, arguments = connection.recv()
            connection.send(trial(*arguments, begin))
    except (EOFError, BrokenPipeError):
        return


class Worker:
    """`seconds` is the processor time that each way of a trial may take."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._process: Any = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._seconds), daemon=True)
        self._process.start()
        theirs.close()
        self._trials = 0

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def run(self, trial: Callable[..., Any], *arguments: Any) -> Any:
        """Gives `trial(*arguments, begin)`, which calls `begin` with the name of each way."""
        if not self._process or self._trials >= _TRIALS_IN_A_LIFE:
            self.close()
            self._start()
        self._trials += 1
        self._connection.send((trial, arguments))
        way, failure = "generator", None
        try:
            while self._connection.poll(self._seconds * _PATIENCE):
                if not isinstance(message := self._connection.recv(), _Begun):
                    return message
                way = message.way
        except (EOFError, ConnectionError):
            self._process.join()
            if self._process.exitcode != -_SIGPROF:
                failure = Failure(way, "crash", f"the exit status was {self._process.exitcode}")
        self.close()
        return failure or Failure(way, "hang", f"it took over {self._seconds:g} s")
