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


def _by_events(call: Call, count: int, before: Call) -> list[float]:
    """Between events on PyTorch's current stream, each call starting with a cold cache."""
    torch = sys.modules["torch"]
    filler = torch.empty(_CACHE_BYTES // 4, dtype=torch.int32, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        before()
        filler.zero_()
        start.record()
        call()
        end.record()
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
) -> list[float]:
    """`before` runs untimed ahead of each call.

    The first call may compile, and is not counted. If it outlasts `patience`, it is the only one.
    Timing ends early if the next few calls all outlast `hopeless`.
    """
    measure = _on_host
    if on_gpu:
        torch = sys.modules.get("torch")
        measure = _by_events if torch and torch.version.cuda else _waiting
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
