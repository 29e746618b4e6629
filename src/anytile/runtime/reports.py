"""Shows what a kernel printed, and raises what it asserted, from the log that it wrote."""

import sys
import threading
from functools import partial

import numpy as np
from numpy.typing import NDArray

from anytile import passes
from anytile.compiler import Artifact
from anytile.errors import KernelAssertionError
from anytile.runtime.backends import Backend, Binary, Streams
from anytile.runtime.context import Binder, Start


class _Logs(threading.local):
    def __init__(self) -> None:
        self.by_backend: dict[object, tuple[NDArray[np.uint8], int]] = {}


_logs = _Logs()


def with_reports(bind: Binder, artifact: Artifact[Binary], backend: Backend[Binary]) -> Binder:
    """Gives the binder that passes the log too, if the code takes one."""
    if not artifact.reports:
        return bind
    no_log = (0,) * backend.array_words
    if not artifact.writes_log:  # every assertion is proven, so the launch need not wait
        return lambda *words: bind(*words, *no_log)
    only_asserts = not any(report.render for report in artifact.reports)
    streams = backend if only_asserts and isinstance(backend, Streams) else None

    def start(words: tuple[float, ...], stream: int) -> None:
        if streams and streams.is_capturing(stream):
            # Nobody is there to read a graph's log, so a failure stops the GPU with a fault.
            bind(*words, *no_log)(stream)
        else:
            _launch(backend, artifact.reports, partial(bind, *words), stream)

    def bind_with_log(*words: float) -> Start:
        return partial(start, words)

    return bind_with_log


def _launch(backend: Backend[Binary], reports: passes.Reports, bind: Binder, stream: int) -> None:
    if backend not in _logs.by_backend:
        _logs.by_backend[backend] = backend.shared_buffer(passes.Reports.LOG_BYTES)
    log, address = _logs.by_backend[backend]
    reports.reset(log)
    on_host = address, address, address + len(log), True
    try:
        bind(*on_host[: backend.array_words])(stream)
    finally:
        backend.synchronize(stream)
        sys.stdout.write("".join(reports.printed(log)))
        sys.stdout.flush()
    if failure := reports.failure(log):
        report, program = failure
        raise KernelAssertionError(f"{report.message} (in program {program})", report.location)
