"""Runs functions in other processes, so that a crash or a hang costs only the call that met it."""

import faulthandler
import multiprocessing
import os
import queue
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

CORES = os.cpu_count() or 1
_LOG_CHARACTERS = 3000

# Each process is forked from one that has imported PyTorch, but has not started CUDA.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "sympy", "benchmarks.libraries.measuring"])


class Failure(Exception):
    """Its text is the traceback, or the last words of a process that died."""

    @property
    def summary(self) -> str:
        lines = str(self).strip().splitlines()
        named = [x for x in lines if x.partition(":")[0].endswith(("Error", "Exception"))]
        return (named or lines)[-1][:200]


def _serve(parent: Connection, log: str, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    faulthandler.enable(2)
    faulthandler.register(signal.SIGALRM, 2, chain=True)
    with suppress(EOFError):
        while True:
            function, arguments, seconds = parent.recv()
            faulthandler.dump_traceback_later(seconds, file=2, exit=True)
            try:
                parent.send(function(*arguments))
            except Exception:
                parent.send(Failure(traceback.format_exc()))
            faulthandler.cancel_dump_traceback_later()


class Worker:
    """One process, which keeps its state between calls. After a failure, a new one starts."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._running: tuple[BaseProcess, Connection, Path] | None = None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        process, child, log = self._running = self._running or self._start()
        try:
            child.send((function, arguments, self._seconds))
            result = child.recv()
        except (EOFError, ConnectionError):
            process.join()
            last_words = log.read_text(errors="replace")[-_LOG_CHARACTERS:]
            result = Failure(f"{last_words}\nthe process ended with status {process.exitcode}")
        if isinstance(result, Failure):
            self.stop()  # A fault on the GPU spoils every later call of its process.
            raise result
        return result

    def _start(self) -> tuple[BaseProcess, Connection, Path]:
        ours, theirs = _CONTEXT.Pipe()
        with theirs, tempfile.NamedTemporaryFile(suffix=".log", delete=False) as log:
            process = _CONTEXT.Process(target=_serve, args=(theirs, log.name, dict(os.environ)))
            process.start()
        return process, ours, Path(log.name)

    def stop(self) -> None:
        if self._running:
            (process, child, log), self._running = self._running, None
            process.kill()
            process.join()
            child.close()
            log.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Pool(ExitStack):
    """A worker for each core."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._idle = queue.LifoQueue[Worker]()
        for _ in range(CORES):
            self._idle.put(self.enter_context(Worker(seconds)))
        self._threads = ThreadPoolExecutor(CORES)
        self.callback(self._threads.shutdown, cancel_futures=True)

    def map(
        self, function: Callable[..., T], jobs: Sequence[Sequence[object]]
    ) -> Iterator[T | Failure]:
        def run(arguments: Sequence[object]) -> T | Failure:
            worker = self._idle.get()
            try:
                return worker.call(function, *arguments)
            except Failure as failure:
                return failure
            finally:
                self._idle.put(worker)

        return self._threads.map(run, jobs)
