"""The autotuner behind `triton.autotune`, cuTile's `exhaustive_search` and TileLang's `autotune`.

A search keeps its state in its own frame, so threads and nested searches need no lock. Its results
hold no argument, and no exception, whose traceback would lead back to the arguments.
"""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from anytile import forks
from anytile.errors import AnytileError, CompileError
from anytile.runtime import context
from anytile.runtime.arguments import PLAIN_TYPES
from anytile.runtime.arrays import is_array, shape_of
from anytile.runtime.context import uninspected
from anytile.runtime.snapshots import preserved
from anytile.runtime.timing import Call, time_calls

Config = TypeVar("Config")

# On a CPU, no further configuration is started after this long, compiling included.
HOST_BUDGET_SECONDS = 1.0
_GPU_MILLISECONDS, _HOST_MILLISECONDS = (10, 40), (1, 5)  # to warm up, and to time


class Timing(NamedTuple):
    samples: Sequence[float]  # in milliseconds
    on_gpu: bool

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Results(Generic[Config]):
    """Both lists are in the order of the configurations."""

    timings: list[tuple[Config, Timing]]
    failures: list[tuple[Config, type[Exception], str]]
    seconds: float

    @property
    def best(self) -> tuple[Config, Timing]:
        return min(self.timings, key=lambda pair: pair[1].median)


def time_launch(launch: Call, on_gpu: bool, written: Sequence[object] = ()) -> Timing:
    """Each run finds the arrays in `written` as they are now, and they are left so."""
    spans = _GPU_MILLISECONDS if on_gpu else _HOST_MILLISECONDS
    patience = math.inf if on_gpu else 1e3 * HOST_BUDGET_SECONDS
    with preserved(written) as restore:
        return Timing(time_calls(launch, on_gpu, *spans, restore, patience), on_gpu)


def _tolerated(is_exhaustive: bool) -> tuple[type[Exception], ...]:
    return (AnytileError, ValueError) if is_exhaustive else (CompileError,)


def time_configs(
    configs: Iterable[Config], time_of: Callable[[Config], Timing], is_exhaustive: bool = False
) -> Results[Config]:
    """Passes over those that do not compile. If none does, raises the error of the first.

    An exhaustive search has no budget. It passes over those that do not launch too, and may end
    with failures alone.
    """
    timings: list[tuple[Config, Timing]] = []
    failures: list[tuple[Config, type[Exception], str]] = []
    start, first_error = time.monotonic(), None
    try:
        for config in configs:
            is_budgeted = timings and not (is_exhaustive or timings[0][1].on_gpu)
            if is_budgeted and time.monotonic() - start > HOST_BUDGET_SECONDS:
                break
            try:
                with uninspected():
                    timings.append((config, time_of(config)))
            except _tolerated(is_exhaustive) as error:
                failures.append((config, type(error), str(error)))
                first_error = first_error or error
        if isinstance(first_error, CompileError) and not (timings or is_exhaustive):
            raise first_error._for_user()
    finally:
        del first_error  # it refers to this frame, and the cycle would keep the arguments alive
    return Results(timings, failures, time.monotonic() - start)


@contextmanager
def checked_trials(trials: Iterable[Call], is_exhaustive: bool = False) -> Iterator[None]:
    """Goes round a search. The checker tests whether the first trial that runs may be repeated.

    This is apart from timing, as a CPU may time nothing where a GPU would. An exhaustive search
    may be given copies, so it is at fault only if a later launch reads what it has left.
    """
    if context.current.mode is not context.Mode.CHECKER:
        yield
        return
    with forks.delayed():
        from anytile.check import tuning

    updates = []
    for trial in trials:
        with suppress(*_tolerated(is_exhaustive)), uninspected():
            updates = tuning.rehearse(trial)
            break
    yield
    (tuning.report_when_read if is_exhaustive else tuning.report)(updates)


def distinct(configs: Iterable[Config], meaning: Callable[[Config], Hashable]) -> list[Config]:
    """The first configuration of each meaning."""
    firsts: dict[Hashable, Config] = {}
    for config in configs:
        firsts.setdefault(meaning(config), config)
    return list(firsts.values())


def without_arrays(value: object) -> object:
    """An argument as part of the key of a choice, in which an array counts by its shape."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, tuple | list):
        return tuple(map(without_arrays, value))
    return shape_of(value) if is_array(value) else value
