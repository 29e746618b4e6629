"""Compiles in other processes, so that a tuner's configurations use all the cores.

A worker is a new Python that imports only the compiler: a fork is not safe among threads, and
`multiprocessing` would run the program's main module again. If a worker fails in any way, the
launch compiles for itself.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, NamedTuple, cast

import anytile
from anytile import ir, passes, system
from anytile.compiler import Artifact, Assumptions, Compiler, Target
from anytile.errors import CompileError
from anytile.runtime import cache
from anytile.runtime.collector import uncollected

_MOST_WORKERS = 16  # tracing, which is not shared out, cannot keep more busy
_IDLE_SECONDS = 20  # and then a worker gives its memory back
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as x; x.serve()"

Outcome = Artifact[object] | CompileError | None


class Job(NamedTuple):
    function: bytes
    target: Target[object]
    hints: passes.Hints
    sizes: tuple[int, ...]


def worker_count() -> int:
    """ANYTILE_WORKERS, or one for each core that is this process's share."""
    if (asked := os.environ.get("ANYTILE_WORKERS", "").strip()).isdecimal():
        return int(asked)
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")  # as `torchrun` sets it
    cores = system.processor_count()
    cores //= max(int(ranks), 1) if ranks.isdecimal() else 1
    return min(cores, _MOST_WORKERS) if cores > 1 else 0


class _Pool:
    """Each worker has a thread here, which waits for it. Both start when there is work."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Future[Outcome]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._workers = self._unfinished = 0

    def submit(self, job: Job) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        with self._lock:
            if self._workers < min(self._unfinished + 1, worker_count()):
                with suppress(RuntimeError):  # the system has no more threads
                    threading.Thread(target=self._attend, name="anytile", daemon=True).start()
                    self._workers += 1
            if self._workers:
                self._unfinished += 1
                self._jobs.put((job, future))
            else:
                future.set_result(None)
        return future

    def _next(self) -> tuple[Job, Future[Outcome]] | None:
        while True:
            with suppress(Empty):
                return self._jobs.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if self._jobs.empty():
                    self._workers -= 1
                    return None

    def _attend(self) -> None:
        worker = _start_worker()
        while taken := self._next():
            job, future = taken
            if future.set_running_or_notify_cancel():
                future.set_result(_ask(worker, job) if worker else None)
            with self._lock:
                self._unfinished -= 1
        if worker:
            with suppress(OSError), worker:
                worker.kill()  # a fork of this process may be holding its pipe open


def _start_worker() -> subprocess.Popen[bytes] | None:
    # The program's own folder goes last, as its files may have the names of Python's modules.
    paths = [*sys.path[1:], *sys.path[:1], str(Path(anytile.__file__).parents[1])]
    command = [sys.executable, "-S", "-P", "-c", _PROGRAM, *map(str, paths)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=null, env=environment)
    except (OSError, TypeError):  # an embedded Python has no `sys.executable`
        return None


def _ask(worker: subprocess.Popen[bytes], job: Job) -> Outcome:
    try:
        _send((cache.compiler_identity(), job), cast(IO[bytes], worker.stdin))
        return cast(Outcome, pickle.load(cast(IO[bytes], worker.stdout)))
    except Exception:
        worker.kill()
        return None


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """A worker's whole life. It ends when its pipe is closed."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        identity, job = pickle.load(sys.stdin.buffer)
        with uncollected():
            _send(_compiled(job) if identity == cache.compiler_identity() else None, replies)


def _compiled(job: Job) -> Outcome:
    from anytile import cuda

    function = ir.deserialise(job.function)
    compiler = Compiler(function, job.target, job.hints, cache.remembered)
    try:
        artifact = compiler.compile(Assumptions.of_launch(function, job.sizes))
    except CompileError as error:
        return error
    if isinstance(target := cast(object, job.target), cuda.Target):
        # Or the driver would assemble each configuration in turn, as it is loaded.
        binary = target.assembled(cast(cuda.Binary, artifact.binary), cache.remembered)
        cache.write(artifact.key, binary)
        artifact = replace(artifact, binary=binary)
    return artifact


def submit(job: Job) -> Future[Outcome]:
    return _pool.submit(job)


def _forget_workers() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
system.after_fork(_forget_workers)
