"""A variant that is checked: the CPU target compiles its instrumented function in its place."""

from collections.abc import Sequence
from functools import cache, partial

from anytile import check, cpu, forks, ir, passes
from anytile.caching import cached_property
from anytile.check import journal, routines, tuning, unwritten
from anytile.check.extents import Argument
from anytile.check.instrument import Checks, Instrumented, instrument
from anytile.check.launch import CheckedLaunch
from anytile.check.lowering import as_worker
from anytile.check.survey import Survey
from anytile.check.wrapping import may_wrap
from anytile.cpu.launch import Executable
from anytile.cpu.mapping import Mapping
from anytile.interpreter import Region, arguments_in
from anytile.passes.analysis.intervals import Interval
from anytile.runtime.arrays import as_array, is_tensor
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Binder, Sizes, Start
from anytile.runtime.variant import Variant

cpu.ROUTINES.update(routines.ROUTINES)

Grid = tuple[int, int, int]


class _WorkerTarget(cpu.Target):
    """The CPU target, for instrumented functions. What it compiles runs one worker."""

    @property
    def identity(self) -> str:
        return f"{super().identity} checked"

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> Mapping:
        return Mapping()

    def compile(self, function: ir.Function, hints: passes.Hints) -> cpu.Binary:
        return super().compile(as_worker(function), hints)


class _WorkerBackend(cpu.Backend):
    def __init__(self, usual: cpu.Backend) -> None:
        self.target, self.linker = _WorkerTarget(usual.target.machine), usual.linker

    def load(self, binary: cpu.Binary) -> Executable:
        return Executable(binary, self.linker, reports_out_of_bounds=False)


_worker_backend = cache(_WorkerBackend)


class CheckedVariant(Variant):
    """Its binders take the arrays' layouts too, and are for `launch` alone."""

    is_checked = True

    @cached_property
    def _survey(self) -> Survey:
        needs_barriers = False
        if profile := check.profile():
            with forks.delayed():
                from anytile.check import portability

            needs_barriers = portability.profile_named(profile).needs_barriers
        return Survey(self.function, needs_barriers)

    @cached_property
    def _instrumented(self) -> dict[Checks, tuple[Instrumented, Variant]]:
        return {}

    def _make_binder(self, sizes: Sizes) -> Binder:
        if profile := check.profile():
            with forks.delayed():
                from anytile.check import portability

            for finding in portability.check_launch(profile, self.function, sizes):
                check.record(finding)
        tested = may_wrap(self.function, self._survey.candidates, sizes)
        if not all(sizes[:3]):  # nothing will run, but errors should show
            self._worker(Checks(tested, frozenset()), sizes)
        return partial(self._prepare, tested, sizes)

    def _worker(self, checks: Checks, sizes: Sizes) -> tuple[Instrumented, Binder]:
        if checks not in self._instrumented:
            instrumented = instrument(self._survey, checks)
            assert isinstance(self.backend, cpu.Backend)
            inner = Variant(instrumented.function, _worker_backend(self.backend), passes.Hints())
            self._instrumented[checks] = instrumented, inner
        instrumented, inner = self._instrumented[checks]
        bind = inner.binders.get(sizes) or inner.binder_for(sizes)
        self.artifact = self.artifact if checks.is_repeat else inner.artifact
        return instrumented, bind

    def _prepare(
        self,
        tested: frozenset[ir.Op],
        sizes: Sizes,
        grid: Grid,
        arrays: dict[int, Argument],
        allocations: dict[int, unwritten.Allocation],
        *words: int,
    ) -> Start:
        def run(checks: Checks) -> bool:
            def work(state: int, size: int) -> None:
                bind(1, 1, 1, *words, state, state, state + size, True)(0)

            instrumented, bind = self._worker(checks, sizes)
            return CheckedLaunch(self._survey, instrumented, grid, arrays, allocations).run(work)

        @uncollected()  # The clocks are many small objects, and in no cycle.
        def start(stream: int) -> None:
            if run(checks := Checks(tested, frozenset(allocations))):
                run(checks._replace(is_repeat=True))

        return start

    def launch(self, bind: Binder, grid: Grid, arrays: Sequence[object], *words: int) -> None:
        survey, arguments = self._survey, arguments_in(self.function, words)
        journal.record_launch(self.function, grid, arguments)
        regions = [x for x in arguments if isinstance(x, Region)]
        described = dict(
            enumerate(map(_argument, regions, arrays), 1)
        )  # as the survey numbers them
        allocations = {}
        for number, region in enumerate(regions, 1):
            if survey.arrays[number].region.is_read and (
                allocation := unwritten.allocation_in(region.low, region.high - region.low)
            ):
                allocations[number] = allocation
        with tuning.noting(survey, described, arrays):
            bind(grid, described, allocations, *words)(0)
        for number, region in enumerate(regions, 1):
            if survey.arrays[number].region.is_written:
                unwritten.note_launch(region.low, self.function.name)


def _argument(region: Region, value: object) -> Argument:
    if is_tensor(value):  # its type may be one that the IR lacks
        geometry = tuple(value.shape), value.stride(), value.element_size()
    else:
        array = as_array(value)
        geometry = array.shape, array.strides, array.dtype.size
    return Argument(region.address, region.writable, *geometry)
