"""Times calls that launch kernels, in milliseconds."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from anytile.runtime.backends import wait_for_gpus

_CACHE_BYTES = 256 << 20  # more than any GPU's L2
_MOST_FILLS = 8  # a call that waits for the GPU would always ask for more
_MOST_CALLS = 10_000

Call = Callable[[], object]

SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}


class Timing(NamedTuple):
    samples: Sequence[float]  # in milliseconds
    on_gpu: bool

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def _on_host(call: Call, count: int, before: Call) -> list[float]:
    times = []
    for _ in range(count):
        before()
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _waiting(call: Call, count: int, before: Call) -> list[float]:
    """For a GPU without PyTorch. A call may use any stream, so each waits for them all."""

    def finish(work: Call) -> None:
        work()
        wait_for_gpus()

    return _on_host(partial(finish, call), count, partial(finish, before))


def _by_events(call: Call, count: int, before: Call, hides_host: bool) -> list[float]:
    """Between events on PyTorch's current stream, each call starting with a cold cache.

    If the GPU comes to the first event before the host has launched, the wait counts too. That is
    noise as large as a short kernel, so `hides_host` gives the GPU more to do beforehand.
    """
    torch = sys.modules["torch"]
    filler = torch.empty(_CACHE_BYTES // 4, dtype=torch.int32, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    fills = 1
    for start, end in events:
        before()
        for _ in range(fills):
            filler.zero_()
        start.record()
        call()
        end.record()
        if hides_host and fills < _MOST_FILLS and start.query():
            fills *= 2
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def time_calls(
    call: Call,
    on_gpu: bool,
    warm_for: float,
    time_for: float,
    before: Call = lambda: None,
    patience: float = math.inf,
    hopeless: float = math.inf,
    hides_host: bool = False,
) -> list[float]:
    """`before` runs untimed ahead of each call.

    The first call may compile, and is not counted. If it outlasts `patience`, it is the only one.
    Timing ends early if the next few calls all outlast `hopeless`. With `hides_host`, a GPU's times
    leave out the Python of a launch.
    """
    measure: Callable[[Call, int, Call], list[float]] = _on_host
    if on_gpu:
        torch = sys.modules.get("torch")
        has_events = torch and torch.version.cuda
        measure = partial(_by_events, hides_host=hides_host) if has_events else _waiting
    if (first := measure(call, 1, before))[0] > patience:
        return first
    start = time.perf_counter()
    probes = measure(call, 5 if on_gpu else 1, before)
    each = 1e3 * (time.perf_counter() - start) / len(probes)
    if each > time_for:
        return probes
    # A second look, as the first calls may have met a cold cache or a slow clock.
    if min(probes) > hopeless and min(again := measure(call, len(probes), before)) > hopeless:
        return again
    skipped, kept = (min(int(span / each), _MOST_CALLS) for span in (warm_for, time_for))
    return measure(call, skipped + kept, before)[skipped:]


def quantiles_of(times: Sequence[float], quantiles: Sequence[float]) -> float | list[float]:
    found: list[float] = np.quantile(times, quantiles).tolist()
    return found[0] if len(found) == 1 else found
