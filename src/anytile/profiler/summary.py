"""Turns what was recorded into a profile."""

import linecache
import math
import reprlib
from collections import Counter

import numpy as np

from anytile import cpu, cuda
from anytile.cpu.frame import CACHE_LINE
from anytile.cpu.threads import thread_count
from anytile.errors import AnytileError
from anytile.explain.listing import definition_of
from anytile.explain.targets import target_that_ran
from anytile.gpu.layouts.coalescing import SECTOR_BYTES
from anytile.profiler import peaks, sampler
from anytile.profiler.advice import advise, estimated_cost
from anytile.profiler.counting import Counts
from anytile.profiler.gpu_code import GpuCode, gpu_code
from anytile.profiler.pictures import SHARED
from anytile.profiler.recorder import Recorder, Series, Watched
from anytile.profiler.results import Access, Kernel, Line, Place, Profile
from anytile.profiler.survey import Site, Unit, place_of
from anytile.runtime.collector import uncollected

_LEAST_SAMPLES = 20


@uncollected()
def summarise(recorder: Recorder, target: cuda.Target | None = None) -> Profile:
    """With a `target`, it is of the code for that GPU, which is timed only if it ran."""
    kernels = [summary_of(x, target) for x in recorder.watched.values()]
    kernels.sort(key=_weight, reverse=True)
    return Profile(kernels, advise(kernels))


def summary_of(watched: Watched, target: cuda.Target | None = None) -> Kernel:
    return _Summary(watched, target).kernel


def heaviest(watched: Watched) -> Series:
    """The size of launch that a kernel's figures are for."""

    def weight(x: Series) -> tuple[bool, float, int]:
        return bool(x.counts), x.calls * (x.usual_seconds or 0), x.calls * math.prod(x.sizes[:3])

    return max(watched.series.values(), key=weight)


class _Summary:
    def __init__(self, watched: Watched, asked: cuda.Target | None) -> None:
        self._watched, self._lines, variant = watched, dict[Place, Line](), watched.variant
        self._moved, gaps = Counter[bool](), []  # the bytes, by whether they are written
        try:
            watched.finish()
        except AnytileError as error:
            gaps.append(error.message)
        self._series = series = heaviest(watched)
        every = [*watched.series.values(), watched.others]
        ran_on = target_that_ran(variant.target)
        is_card = watched.gpu and asked and asked.arch.capability == watched.gpu.card.capability
        target = ran_on if is_card or not asked else asked
        is_timed = target is ran_on and (watched.gpu or not isinstance(target, cuda.Target))
        definition, grid = definition_of(variant.function), series.sizes[:3]
        self.kernel = kernel = Kernel(
            variant.function.name,
            definition.file if definition else "",
            definition.first if definition else 0,
            [text.rstrip() for _, text in definition.lines()] if definition else [],
            {name: reprlib.repr(x) for name, x in variant.constants},
            str(target),
            calls=sum(x.calls for x in every),
            seconds=(sum(x.seconds for x in every) or None) if is_timed else None,
            grid=grid[: 3 if grid[2] != 1 else 2 if grid[1] != 1 else 1],
            blocks=math.prod(grid),
            processors=thread_count(),
            seconds_per_call=series.usual_seconds if is_timed else None,
            gaps=gaps + series.gaps,
        )
        self._code = self._compile(target) if isinstance(target, cuda.Target) else None
        if not isinstance(target, cuda.Target):
            self._add_samples()
            binary = variant.artifact_for(series.sizes).binary if variant.executable else None
            if isinstance(binary, cpu.Binary):  # threads share the parts of a split reduction
                kernel.blocks *= binary.layout.parts
        if series.counts:
            self._add_accesses(series.counts)
            self._add_speeds(self._add_arithmetic(series.counts))
        self._add_pictures()
        kernel.lines = sorted(self._lines.values(), key=_cost, reverse=True)

    def _line(self, place: Place) -> Line:
        if place not in self._lines:
            self._lines[place] = Line(*place, linecache.getline(*place).strip())
            self._lines[place].time_share = 0.0 if self.kernel.samples else None
        return self._lines[place]

    def _compile(self, target: cuda.Target) -> GpuCode | None:
        kernel = self.kernel
        kernel.processors = target.arch.multiprocessors
        try:
            code = gpu_code(self._watched.variant, self._series.sizes, target)
        except AnytileError as error:
            kernel.gaps.append(f"it does not compile for {target}: {error.message}")
            return None
        kernel.occupancy = code.occupancy
        kernel.blocks *= code.parts * code.mapping.blocks
        return code

    def _add_samples(self) -> None:
        """Each size of launch counts by its time, however many samples it has."""
        seconds, count = Counter[Place](), 0
        for series in self._watched.series.values():
            sampled = (x.samples_by_line() for x in (series.live, series.replayed) if x)
            samples = sum(sampled, Counter[Place]())
            count += samples.total()
            for place, found in samples.items():
                weight = max(series.calls, 1) * (series.usual_seconds or 1e-9)
                seconds[place] += found / samples.total() * weight  # type: ignore[assignment]
        if count < _LEAST_SAMPLES:
            reason = (
                "it ran too briefly; launch it more often"
                if sampler.IS_SUPPORTED
                else "that needs Linux"
            )
            self.kernel.gaps.append(f"its lines were not timed, as {reason}")
            return
        self.kernel.samples = count
        for place, own in seconds.items():
            self._line(place).time_share = own / seconds.total()

    def _use(self, site: Site, counts: Counts) -> float | None:
        """The programs of one block count together, as a warp may have threads of several."""
        granule, together = CACHE_LINE, 1
        if self._code:
            granule, together = SECTOR_BYTES, self._code.mapping.programs
        samples, used, touched = counts.addresses[site.op], 0, 0
        for first in range(0, len(samples), together)[:8]:
            addresses = np.unique(np.concatenate(samples[first : first + together]))
            used += len(addresses) * site.element_size
            touched += len(np.unique(addresses // granule)) * granule
        return used / touched if touched else None

    def _add_accesses(self, counts: Counts) -> None:
        survey, by_array = self._watched.survey, Counter[tuple[int | None, bool]]()
        for site in survey.sites:
            lanes = {x: counts.totals[site.op, x] for x in site.arrays}
            for array, live in lanes.items():
                by_array[array, False] += live * site.element_size * (site.op.name != "store")
                by_array[array, True] += live * site.element_size * (site.op.name != "load")
            if (place := place_of(site.op.location)) and sum(lanes.values()):
                self._add_access(self._line(place), site, sum(lanes.values()), counts)
        layouts = self._series.layouts
        self.kernel.bytes_accessed = by_array.total()
        for (array, writes), size in by_array.items():
            self._moved[writes] += size if array is None else min(size, layouts[array].bytes)
        self.kernel.bytes = self._moved.total()

    def _add_access(self, line: Line, site: Site, live: int, counts: Counts) -> None:
        survey, use = self._watched.survey, self._use(site, counts)
        names = (survey.function.parameters[x].name for x in site.arrays if x is not None)
        size, passes = live * site.element_size, counts.totals[survey.blocks[site.op]]
        facts = site.lanes, site.in_loop, size, live / (passes * site.lanes), use
        line.accesses.append(Access(site.op.name, " or ".join(names) or "a raw pointer", *facts))
        line.bytes += size
        if self._code:
            line.access_width = self._code.widths.get((line.file, line.line))
            wasted = round(size * (1 / use - 1) / SECTOR_BYTES) if use else 0
            line.sectors_wasted = (line.sectors_wasted or 0) + wasted

    def _add_arithmetic(self, counts: Counts) -> Counter[Unit]:
        by_unit = Counter[Unit]()
        for block, work in self._watched.survey.work.items():
            for (place, unit, slow_kind), each in work.items():
                if not (count := each * counts.totals[block]):
                    continue
                if unit:
                    by_unit[unit] += count
                if place and unit:
                    self._line(place).operations += count
                if place and slow_kind:
                    slow = self._line(place).slow_operations
                    slow[slow_kind] = slow.get(slow_kind, 0) + count
        self.kernel.operations = by_unit.total()
        return by_unit

    def _add_speeds(self, by_unit: Counter[Unit]) -> None:
        kernel, gpu = self.kernel, self._watched.gpu
        if not (seconds := kernel.seconds_per_call):
            return
        try:  # a kernel that beats the measurement shows that the machine is at least that fast
            if speed := (kernel.bytes or 0) / seconds:
                peak = max(peaks.memory_speed(gpu, self._moved[False], self._moved[True]), speed)
                kernel.peak_bytes_per_second, kernel.memory_share = peak, speed / peak
            if speed := by_unit.total() / seconds:
                peak = max(peaks.arithmetic_speed(gpu, by_unit.most_common(1)[0][0]), speed)
                kernel.peak_operations_per_second, kernel.arithmetic_share = peak, speed / peak
        except AnytileError as error:
            kernel.gaps.append(f"this machine's speed was not measured: {error.message}")

    def _add_pictures(self) -> None:
        """Those of a launch that went wrong, if one did."""

        def faults(series: Series) -> int:
            pictures = series.counts.pictures if series.counts else []
            return len({name for x in pictures for name in x.layers if name in SHARED})

        series = max([self._series, *self._watched.series.values()], key=faults)
        self.kernel.pictures = series.counts.pictures if series.counts else []


def _weight(kernel: Kernel) -> tuple[float, int]:
    seconds = kernel.seconds or kernel.calls * (kernel.seconds_per_call or 0)
    return seconds, kernel.calls * (kernel.bytes or 0)


def _cost(line: Line) -> tuple[float, ...]:
    return line.time_share or 0, estimated_cost(line)
