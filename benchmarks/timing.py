"""Times calls, by the host's clock or by a GPU's."""

import math
import statistics
import time
from collections.abc import Callable

import torch

from benchmarks.case import Call

_ROUNDS = 7
_ROUNDS_IN_TURNS = 15  # the host is noisier than a GPU
_GPU_BATCH = 10
_HOST_BATCH_SECONDS = 0.02
_REST_SECONDS = 0.2  # enough for idle threads to stop spinning, and a card to regain its clock

Batch = Callable[[], float]


def host_seconds(call: Call, device: str, count: int = 1) -> float:
    """The mean time of a call by the host's clock, once the device has caught up."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def by_clock(call: Call, device: str) -> Batch:
    count = math.ceil(_HOST_BATCH_SECONDS / host_seconds(call, device))
    return lambda: host_seconds(call, device, count)


def by_clock_after_a_rest(call: Call, device: str) -> Batch:
    """For calls on different thread pools: one that still spins would take the other's cores."""
    timed = by_clock(call, device)

    def batch() -> float:
        time.sleep(_REST_SECONDS)
        call()
        return timed()

    return batch


def medians(
    calls: dict[str, Call], device: str, batch_of: Callable[[Call, str], Batch] = by_clock
) -> dict[str, float]:
    """The calls take turns, so that a noisy machine slows them all alike."""
    for call in calls.values():
        call()
    batches = [batch_of(call, device) for call in calls.values()]
    rounds = [[batch() for batch in batches] for _ in range(_ROUNDS_IN_TURNS)]
    return dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def gpu_median(call: Call, after_a_rest: bool) -> float:
    """By CUDA events, and alone: a card that one call's dots have heated slows the next call."""

    def batch() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # The GPU is busy with this one while the timed launches are queued.
        start.record()
        for _ in range(_GPU_BATCH):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / _GPU_BATCH

    host_seconds(call, "cuda")
    if after_a_rest:
        time.sleep(_REST_SECONDS)
    return statistics.median(batch() for _ in range(_ROUNDS))
