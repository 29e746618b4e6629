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


def with_reports(
    bind: Binder,
    artifact: Artifact[Binary],
    backend: Backend[Binary],
    waits_for_asserts: bool = True,
) -> Binder:
    """Gives the binder that passes the log too, if the code takes one."""
    if not artifact.reports:
        return bind
    no_log = (0,) * backend.array_words
    only_asserts = not any(report.render for report in artifact.reports)
    streams = backend if only_asserts and isinstance(backend, Streams) else None
    # With no log, an assertion that fails stops the GPU with a fault.
    if not artifact.writes_log or (streams and not waits_for_asserts):
        return lambda *words: bind(*words, *no_log)

    def start(words: tuple[float, ...], stream: int) -> None:
        if streams and streams.is_capturing(stream):  # nobody is there to read a graph's log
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
    raise_failure(reports, log)


def raise_failure(reports: passes.Reports, log: NDArray[np.uint8]) -> None:
    if failure := reports.failure(log):
        report, program = failure
        if report.error:  # the log may have been too full for its tiles
            raise reports.raised(log) or KernelAssertionError("this failed", report.location)
        raise KernelAssertionError(f"{report.message} (in program {program})", report.location)
