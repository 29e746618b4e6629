"""The autotuner behind `triton.autotune`, cuTile's `exhaustive_search` and TileLang's `autotune`.

A search keeps its state in its own frame, so threads and nested searches need no lock. Its results
hold no argument, and no exception, whose traceback would lead back to the arguments.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar

from anytile import forks
from anytile.errors import AnytileError, CompileError, SharedMemoryError
from anytile.runtime import context
from anytile.runtime.arguments import PLAIN_TYPES
from anytile.runtime.arrays import HOST, device_of, is_array, shape_of
from anytile.runtime.backends import common_device
from anytile.runtime.collector import uncollected
from anytile.runtime.context import uninspected
from anytile.runtime.progress import Report, progress
from anytile.runtime.rehearsals import Launch
from anytile.runtime.saved_timings import Failure, Outcome, SavedTimings
from anytile.runtime.snapshots import preserved
from anytile.runtime.timing import Call, Timing, time_calls
from anytile.runtime.workers import worker_count

Config = TypeVar("Config")

# On a CPU, no further configuration is started after this long, compiling included.
HOST_BUDGET_SECONDS = 1.0
_GPU_MILLISECONDS, _HOST_MILLISECONDS = (10, 40), (1, 5)  # to warm up, and to time
_GPU_MARGIN, _HOST_MARGIN = 1.15, 2.0  # a few runs that are so much slower than the best settle it
_REPAYING_LAUNCHES = 1000  # a CPU's search of a quick kernel may cost as much as so many
_WORTH_WORKERS_MILLISECONDS = 1.0  # a CPU's kernel that is quicker would not repay their start

# In milliseconds. It reaches `time_launch` through methods that libraries override.
_best_so_far = ContextVar("best_so_far", default=math.inf)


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
    hopeless = _best_so_far.get() * (_GPU_MARGIN if on_gpu else _HOST_MARGIN)
    with preserved(written) as restore:
        times = time_calls(launch, on_gpu, *spans, restore, patience, hopeless, hides_host=True)
    return Timing(times, on_gpu)


def _tolerated(is_exhaustive: bool) -> tuple[type[Exception], ...]:
    return (AnytileError, ValueError) if is_exhaustive else (CompileError,)


@dataclass
class Search(Generic[Config]):
    """Passes over configurations that do not compile. If none does, raises the error of the first.

    An exhaustive search has no budget. It passes over those that do not launch too, and may end
    with failures alone.
    """

    name: str
    configs: Sequence[Config]
    device: int
    time_of: Callable[[Config], Timing]
    # Gives a configuration's launches without running them, so that they compile side by side.
    rehearse: Callable[[Config], Sequence[Launch]] | None = None
    saved: SavedTimings | None = None
    # Tries a winner that was timed by another process. By default, it is only compiled.
    confirm: Callable[[Config], object] | None = None
    is_exhaustive: bool = False

    def run(self, reuses: bool = True) -> Results[Config]:
        start = time.monotonic()
        with uninspected():
            known = self.saved.read() if self.saved and reuses else {}
            outcomes = known | (new := self._time_others(known))
            best = _fastest(outcomes)
            if known and (best is None or (best in known and not self._still_works(best))):
                outcomes = new = self._time_others({})
        if self.saved and _fastest(outcomes) is not None:
            self.saved.write(new)
        pairs = [(self.configs[number], outcomes[number]) for number in sorted(outcomes)]
        return Results(
            [(config, x) for config, x in pairs if isinstance(x, Timing)],
            [(config, *x) for config, x in pairs if isinstance(x, Failure)],
            time.monotonic() - start,
        )

    def _still_works(self, number: int) -> bool:
        """An argument that is not in the key may have changed."""
        config = self.configs[number]
        try:
            if self.rehearse and not self.confirm:
                for launch in self.rehearse(config):
                    launch.work()
            else:
                (self.confirm or self.time_of)(config)
        except _tolerated(self.is_exhaustive):
            return False
        return True

    def _time_others(self, known: Mapping[int, Outcome]) -> dict[int, Outcome]:
        numbers = [i for i in range(len(self.configs)) if i not in known]
        outcomes: dict[int, Outcome] = dict.fromkeys(numbers)
        best = min((x.median for x in known.values() if isinstance(x, Timing)), default=math.inf)
        by_work: dict[Hashable, Timing] = {}
        budget, first_error = _Budget(), None
        try:
            with progress(self.name) as report, _Ahead(self, report) as ahead:
                for at, number in enumerate(numbers):
                    if not (self.is_exhaustive or self.device != HOST):
                        if by_work and number not in ahead.launches and budget.is_spent(best):
                            break
                        if by_work and best > _WORTH_WORKERS_MILLISECONDS:
                            ahead.start(numbers[at : at + worker_count()])
                    elif at == 0:
                        ahead.start(numbers)
                    token = _best_so_far.set(best)
                    try:
                        if (work := ahead.work_of(number)) not in by_work:
                            by_work[work] = self.time_of(self.configs[number])
                        outcomes[number], best = by_work[work], min(best, by_work[work].median)
                    except _tolerated(self.is_exhaustive) as error:
                        outcomes[number] = Failure(type(error), str(error))
                        first_error = first_error or error
                    finally:
                        _best_so_far.reset(token)
                    report("timing", at + 1, len(numbers))
            is_lost = not (by_work or known or self.is_exhaustive)
            if isinstance(first_error, CompileError) and is_lost:
                raise first_error._for_user()
        finally:
            del first_error  # it refers to this frame, and the cycle would keep the arguments alive
        return outcomes


def _fastest(outcomes: Mapping[int, Outcome]) -> int | None:
    timed = [(x.median, number) for number, x in outcomes.items() if isinstance(x, Timing)]
    return min(timed)[1] if timed else None


class _Budget:
    """A CPU's. Compiling counts, and there is less of it for a kernel that has little to gain."""

    def __init__(self) -> None:
        self._start, self._work_start = time.monotonic(), time.thread_time()

    def is_spent(self, best_milliseconds: float) -> bool:
        worthwhile = max(HOST_BUDGET_SECONDS / 4, _REPAYING_LAUNCHES * best_milliseconds / 1e3)
        return (
            time.monotonic() - self._start >= HOST_BUDGET_SECONDS
            or time.thread_time() - self._work_start > worthwhile
        )


class _Ahead(ExitStack, Generic[Config]):
    """Traces configurations before their turn, and has the workers compile them."""

    def __init__(self, search: Search[Config], report: Report) -> None:
        super().__init__()
        self.launches: dict[int, Sequence[Launch]] = {}
        self._search, self._report = search, report

    def _rehearsed(self, number: int) -> Sequence[Launch]:
        search = self._search
        if number not in self.launches:
            self.launches[number] = ()
            if search.rehearse and context.current.mode is context.Mode.NATIVE:
                with suppress(*_tolerated(search.is_exhaustive)):  # timing meets the error again
                    self.launches[number] = search.rehearse(search.configs[number])
        return self.launches[number]

    @uncollected()
    def start(self, numbers: Sequence[int]) -> None:
        if len(numbers) < 2 or numbers[0] in self.launches:
            return
        jobs = []
        for done, number in enumerate(numbers, 1):
            for variant, sizes, _ in self._rehearsed(number):
                if job := variant.start_compiling(sizes):
                    self.callback(job.cancel)
                    jobs.append(job)
            self._report("tracing", done, len(numbers))
        # Busy workers would disturb the timings, and a GPU that idles between them slows its clock.
        for done, _job in enumerate(futures.as_completed(jobs), 1):
            self._report("compiling", done, len(jobs))

    @uncollected()
    def work_of(self, number: int) -> Hashable:
        """Configurations that give the same need one timing. It compiles, so that no time does."""
        if launches := self._rehearsed(number):
            with suppress(SharedMemoryError):  # each language has its own answer to that
                return tuple([x.work() for x in launches])
        return number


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


def summary_of(value: object) -> object:
    """The same for a choice that is saved, where an array's type counts too."""
    if isinstance(value, tuple | list):
        return [summary_of(x) for x in value]
    return (str(getattr(value, "dtype", "")), shape_of(value)) if is_array(value) else value


def device_among(values: Iterable[object]) -> int:
    return max((device_of(x) for x in values if is_array(x)), default=common_device([]))
