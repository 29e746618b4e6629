"""Shows what a kernel printed, and raises what it asserted, from the log that it wrote."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from anytile import passes
from anytile.errors import KernelAssertionError


class _Logs(threading.local):
    def __init__(self) -> None:
        self.by_target: dict[Any, Any] = {}


_logs = _Logs()


def bind_reporting(
    target: Any, reports: passes.Reports, bind: Any, *words: Any
) -> Callable[[int], None]:
    return lambda stream: _launch(target, reports, bind, stream, *words)


def bind_without_log(
    no_log: tuple[int, ...], bind: Callable[..., Callable[[int], None]], *words: float
) -> Callable[[int], None]:
    """For a launch that has proved every assertion, and so need not wait for the kernel."""
    return bind(*words, *no_log)


def _launch(target: Any, reports: passes.Reports, bind: Any, stream: int, *words: Any) -> None:
    if target not in _logs.by_target:
        _logs.by_target[target] = target.shared_buffer(passes.Reports.LOG_BYTES)
    log, address = _logs.by_target[target]
    reports.reset(log)
    on_host = address, address, address + len(log), True
    try:
        bind(*words, *on_host[: target.array_words])(stream)
    finally:
        target.synchronize(stream)
        sys.stdout.write("".join(reports.printed(log)))
        sys.stdout.flush()
    if failure := reports.failure(log):
        op, program = failure
        raise KernelAssertionError(f"{op.attrs['message']} (in program {program})", op.location)
