"""Makes Triton's autotuner and anytile's try the same few configurations, and time them alike."""

import importlib
import math
import random
from typing import Protocol

import torch

from benchmarks.case import Call

MOST_CONFIGS = 5
_RUNS = 4
_BUSY_CYCLES = 300_000  # The GPU spins for this long while the host queues the timed launch.


class Autotuner(Protocol):
    cache: dict[object, object]
    cache_results: bool
    do_bench: object


def least_time(launch: Call) -> float:
    launch()
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_RUNS)]
    for start, end in pairs:
        torch.cuda._sleep(_BUSY_CYCLES)
        start.record()
        launch()
        end.record()
    torch.cuda.synchronize()
    return min(start.elapsed_time(end) for start, end in pairs)


class Tuners:
    """Takes over every autotuner that is made from now on. They time nothing before `retune`.

    Given `only`, each compiles just that one of its configurations, or the next that it can.
    """

    def __init__(self, only: int | None = None) -> None:
        self._all: list[Autotuner] = []
        self._is_timing = self._has_run = False
        kind = importlib.import_module("triton.runtime.autotuner").Autotuner
        init, prune, bench = kind.__init__, kind.prune_configs, kind._bench

        def taken_over(tuner: Autotuner, *args: object, **kwargs: object) -> None:
            init(tuner, *args, **kwargs)
            tuner.do_bench, tuner.cache_results = self._time, False
            self._all.append(tuner)

        def few(tuner: Autotuner, kwargs: object) -> list[object]:
            configs, self._has_run = list(prune(tuner, kwargs)), False
            if len(configs) > MOST_CONFIGS:
                configs = random.Random(0).sample(configs, MOST_CONFIGS)
            first = (only or 0) % len(configs)
            return configs[first:] + configs[:first]

        def unless_done(tuner: Autotuner, *args: object, **kwargs: object) -> list[float]:
            is_done = only is not None and self._has_run
            return [math.inf] * 3 if is_done else bench(tuner, *args, **kwargs)

        kind.__init__, kind.prune_configs, kind._bench = taken_over, few, unless_done

    def _time(self, launch: Call, **_: object) -> list[float]:
        if self._is_timing:
            return [least_time(launch)] * 3
        launch()
        self._has_run = True
        return [0.0] * 3

    def retune(self) -> None:
        self._is_timing = True
        for tuner in self._all:
            if isinstance(tuner.cache, dict):
                tuner.cache.clear()
