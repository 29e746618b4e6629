"""Watches a program's launches: it times each, and studies the first of each size.

A study is a dry run, which counts, and on a CPU a replay on copies, which gathers the samples that
a short launch is too brief for.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from time import perf_counter, thread_time

from anytile import cpu, cuda, ir
from anytile.caching import cached_property
from anytile.errors import AnytileError
from anytile.profiler import sampler
from anytile.profiler.copies import Copies
from anytile.profiler.counting import Counts, DryRunner, Launch, Uncountable
from anytile.profiler.events import EventTimer, copy_from_gpu
from anytile.profiler.line_tables import LinedKernel, Sampled
from anytile.profiler.pictures import Layout
from anytile.profiler.survey import Survey
from anytile.runtime import Variant, as_array, context
from anytile.runtime.arrays import is_tensor
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Binder, Sizes, Start

_STUDIED_SIZES = 8  # of one variant; after those, only a launch that is twice as large is studied
_KEPT_TIMES = 4096
_GPU_PERIOD = 32  # timing delays a GPU, so after so many launches only one in so many is timed
# A timer's interrupt costs tens of microseconds in a virtual machine, so it comes seldom.
_LIVE_PERIOD, _REPLAY_PERIOD = 2_000_000, 200_000  # in nanoseconds
_SECONDS_BETWEEN_TIMERS = 4e-3  # in kernels. Starting and stopping one is costly too
_WARM_REPLAYS, _REPLAY_SECONDS = 3, 0.12
_FEW_SAMPLES = 100
_MOST_REPLAYED_BYTES, _MOST_REPLAYED_OPERATIONS = 1 << 32, 1 << 35
_MOST_COPIED_BYTES = 1 << 29

_event_timer = cache(EventTimer)


class Series:
    """The launches of one variant that have the same sizes."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.layouts = sizes, dict[int, Layout]()
        self.counts: Counts | None = None
        self.gaps: list[str] = []
        self.live: Sampled | None = None
        self.replayed: Sampled | None = None
        self.is_studied = False
        self.numbers, self.untimed_calls = itertools.count(), 0
        self.times: list[float] = []  # the latest
        self.replay_times: list[float] = []
        self._earlier = 0, 0.0  # the count and the sum of the others

    def note(self, seconds: float) -> None:
        self.times.append(seconds)
        if len(self.times) > 2 * _KEPT_TIMES:
            count, total = self._earlier
            self._earlier = count + _KEPT_TIMES, total + sum(self.times[:_KEPT_TIMES])
            del self.times[:_KEPT_TIMES]

    @property
    def calls(self) -> int:
        return self._earlier[0] + len(self.times) + self.untimed_calls

    @property
    def seconds(self) -> float:
        """A launch that was not timed counts as the mean of the others."""
        timed = self.calls - self.untimed_calls
        return (self._earlier[1] + sum(self.times)) * self.calls / timed if timed else 0

    @property
    def usual_seconds(self) -> float | None:
        """The replays outvote a lone first launch, which meets cold caches and fresh pages."""
        choices = [x for x in (self.times, self.times + self.replay_times) if x]
        return min(map(statistics.median, choices), default=None)


def _layout(value: object) -> Layout:
    if is_tensor(value):  # its type may be one that the IR lacks
        return Layout(tuple(value.shape), value.stride(), value.element_size())
    array = as_array(value)
    return Layout(array.shape, array.strides, array.dtype.size)


class Watched:
    """One variant."""

    def __init__(self, variant: Variant, draws: bool, samples: bool) -> None:
        self.variant, self._draws = variant, draws
        self.series: dict[Sizes, Series] = {}
        self.others = Series(())  # the launches of the sizes that were not studied
        self.gpu = variant.backend if isinstance(variant.backend, cuda.Backend) else None
        self.is_native = isinstance(variant.backend, cpu.Backend) and not variant.is_checked
        self._samples = samples and sampler.IS_SUPPORTED and not self.gpu
        self._binders: dict[Sizes, Binder] = {}
        self._most_programs = self._most_replayed = 0

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.variant.function)

    @cached_property
    def _dry_runner(self) -> DryRunner:
        return DryRunner(self.survey, self._draws)

    @cached_property
    def _live(self) -> LinedKernel:
        return LinedKernel(self.variant.function, self.variant.hints, is_quiet=False)

    @cached_property
    def _replayed(self) -> LinedKernel:
        return LinedKernel(self.survey.function, self.variant.hints, is_quiet=True)

    def binder(
        self, sizes: Sizes, arrays: Sequence[object], words: Sequence[ir.Number], bind: Binder
    ) -> Binder:
        if known := self._binders.get(sizes):
            return known
        if sizes not in self.series:
            programs = math.prod(sizes[:3])
            if len(self.series) >= _STUDIED_SIZES and programs < 2 * self._most_programs:
                return self._timed(self.others, bind)
            self.series[sizes] = Series(sizes)
            self._most_programs = max(self._most_programs, programs)
        series, parameters = self.series[sizes], self.variant.function.parameters
        places = [i for i, x in enumerate(parameters) if x.dtype is ir.MEMORY]
        series.layouts = dict(zip(places, map(_layout, arrays), strict=True))
        copy = partial(copy_from_gpu, self.gpu) if self.gpu else None
        launch = Launch(sizes, words, series.layouts, copy)
        if not self.gpu:
            self._study(series, launch)
            if live := series.live:
                bind = self.variant.watched(sizes, lambda: live.bind)
            self._binders[sizes] = self._timed(series, bind)
            return self._binders[sizes]
        return partial(self._bind_on_gpu, series, launch, self._timed(series, bind))

    def _bind_on_gpu(self, series: Series, launch: Launch, bind: Binder, *words: float) -> Start:
        """The study waits for the stream, whose earlier work may write the arrays."""
        start, gpu = bind(*words), self.gpu

        def study_and_start(stream: int) -> None:
            if gpu and not series.is_studied and not gpu.is_capturing(stream):
                gpu.synchronize(stream)
                self._study(series, launch)
                self._binders[series.sizes] = bind
            start(stream)

        return study_and_start

    def _timed(self, series: Series, bind: Binder) -> Binder:
        gpu, note, live = self.gpu, series.note, series.live
        due = 0.0  # the seconds of launches until the next one that is sampled

        def untimed(start: Start, stream: int) -> None:
            series.untimed_calls += 1
            start(stream)

        def on_gpu(start: Start, stream: int) -> None:
            number = next(series.numbers)
            is_due = number < _GPU_PERIOD or not number % _GPU_PERIOD
            if not (gpu and is_due) or gpu.is_capturing(stream):
                return untimed(start, stream)
            _event_timer(gpu).time(start, stream, note)

        def on_cpu(start: Start, stream: int) -> None:
            nonlocal due
            timer = None
            if live and due <= 0:
                timer, due = sampler.timer(), _SECONDS_BETWEEN_TIMERS
                timer.start(live.histogram, _LIVE_PERIOD)
            try:
                before = perf_counter()
                start(stream)
                note(seconds := perf_counter() - before)
                due -= seconds
            finally:
                if timer:
                    timer.stop()

        run = on_gpu if gpu else on_cpu if self.is_native else untimed
        return lambda *words: partial(run, bind(*words))

    @uncollected()
    def _study(self, series: Series, launch: Launch) -> None:
        series.is_studied = True
        try:
            series.counts = self._dry_runner.count(launch)
            series.gaps += filter(None, [series.counts.gap])
        except Uncountable as error:
            series.gaps.append(f"its bytes and operations were not counted: {error}")
        if self._samples and self.is_native:
            series.live = self._live.sampled(launch.sizes)
        if self._samples and series.counts and self._is_worth_replaying(series.counts):
            with suppress(AnytileError):  # the real launch will raise it
                self._replay(series, launch)

    def _is_worth_replaying(self, counts: Counts) -> bool:
        """Not if the launch itself will be long enough, or one of about its size was replayed."""
        sites, totals = self.survey.sites, counts.totals
        moved = sum(totals[x.op, array] * x.element_size for x in sites for array in x.arrays)
        operations = sum(totals[block] * x.total() for block, x in self.survey.work.items())
        if moved > _MOST_REPLAYED_BYTES or operations > _MOST_REPLAYED_OPERATIONS:
            return False
        if moved < 2 * self._most_replayed:
            return False
        self._most_replayed = moved
        return True

    def _replay(self, series: Series, launch: Launch) -> None:
        survey, grid = self.survey, launch.sizes[:3]
        written = {x for y in survey.sites if y.op.name != "load" for x in survey.memories(y.op)}
        read = {x for y in survey.sites if y.op.name != "store" for x in survey.memories(y.op)}
        copies = Copies(survey.function, launch.words, written)
        if None in written or copies.bytes > _MOST_COPIED_BYTES:
            return
        series.replayed = replayed = self._replayed.sampled(launch.sizes)
        words, timer = (*grid, *copies.refresh()), sampler.timer()
        is_repeatable = None not in read and not read & written

        def run(start: Start, repeats: int = 1) -> float:
            if not is_repeatable:
                copies.refresh()
            before = perf_counter()
            for _ in range(repeats):
                start(0)
            return perf_counter() - before

        def sample(start: Start, repeats: int) -> None:
            # On a busy machine, a thread takes no samples while it waits for a processor.
            own_end, end = thread_time() + _REPLAY_SECONDS, perf_counter() + 5 * _REPLAY_SECONDS
            timer.start(replayed.histogram, _REPLAY_PERIOD)
            try:
                while thread_time() < own_end and perf_counter() < end:
                    run(start, repeats)
            finally:
                timer.stop()

        seconds = run(start := replayed.bind(*words))  # which may start the threads
        while len(series.replay_times) < _WARM_REPLAYS and seconds < _REPLAY_SECONDS / 10:
            series.replay_times.append(seconds := run(start))
        repeats = 1 + int(1e-3 / seconds) if is_repeatable else 1
        sample(start, repeats)
        if replayed.histogram.total < _FEW_SAMPLES:  # as when it mostly waited for other threads
            sample(replayed.bind_on_one_thread(*words), repeats)

    def finish(self) -> None:
        if self.gpu:
            _event_timer(self.gpu).collect()


class Recorder:
    """`patterns` name the kernels to watch. It `draws` their arrays, and `samples` their lines."""

    def __init__(self, patterns: Sequence[str], draws: bool, samples: bool) -> None:
        self._patterns, self._draws, self._samples = patterns or ["*"], draws, samples
        self.watched: dict[Variant, Watched] = {}
        self.names: dict[str, None] = {}  # of every kernel that was launched

    def inspect(
        self,
        variant: Variant,
        sizes: Sizes,
        arrays: Sequence[object],
        words: Sequence[ir.Number],
        bind: Binder,
    ) -> Binder:
        if not (watched := self.watched.get(variant)):
            self.names[name := variant.function.name] = None
            if not any(fnmatchcase(name, pattern) for pattern in self._patterns):
                return bind
            watched = self.watched[variant] = Watched(variant, self._draws, self._samples)
        return watched.binder(sizes, arrays, words, bind)


@contextmanager
def recording(
    patterns: Sequence[str] = (), draws: bool = False, samples: bool = True
) -> Iterator[Recorder]:
    """Records the launches of every thread, but for a tuner's trials."""
    recorder = Recorder(patterns, draws, samples)
    with context.inspecting(recorder.inspect):
        yield recorder
