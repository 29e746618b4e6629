"""A variant that is checked: the CPU target compiles its instrumented function in its place."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from anytile import check, cpu, forks, ir, passes
from anytile.caching import cached_property
from anytile.check import journal, routines
from anytile.check.extents import Argument
from anytile.check.instrument import Instrumented, instrument
from anytile.check.launch import CheckedLaunch
from anytile.check.lowering import as_worker
from anytile.check.shadows import may_wrap
from anytile.check.survey import Survey
from anytile.cpu.launch import Executable
from anytile.cpu.mapping import Mapping
from anytile.interpreter import Region, arguments_in
from anytile.passes.analysis.intervals import Interval
from anytile.runtime.arrays import as_array, is_tensor
from anytile.runtime.context import Binder, Sizes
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
        return Survey(self.function)

    @cached_property
    def _by_wrapping(self) -> dict[frozenset[ir.Op], tuple[Instrumented, Variant]]:
        return {}

    def _make_binder(self, sizes: Sizes) -> Binder:
        if profile := check.profile():
            with forks.delayed():
                from anytile.check import portability

            for finding in portability.check_launch(profile, self.function, sizes):
                check.record(finding)
        tested = may_wrap(self.function, self._survey.candidates, sizes)
        if tested not in self._by_wrapping:
            instrumented = instrument(self._survey, tested)
            assert isinstance(self.backend, cpu.Backend)
            inner = Variant(instrumented.function, _worker_backend(self.backend), passes.Hints())
            self._by_wrapping[tested] = instrumented, inner
        instrumented, inner = self._by_wrapping[tested]
        bind = inner._make_binder(sizes)
        self.artifact = inner.artifact
        return partial(self._prepare, instrumented, bind)

    def _prepare(
        self,
        instrumented: Instrumented,
        bind: Binder,
        grid: Grid,
        arrays: Sequence[Argument],
        *words: int,
    ) -> Callable[[int], None]:
        def work(state: int, size: int) -> None:
            bind(1, 1, 1, *words, state, state, state + size, True)(0)

        launch = CheckedLaunch(self._survey, instrumented, grid, arrays)
        return lambda stream: launch.run(work)

    def launch(self, bind: Binder, grid: Grid, arrays: Sequence[object], *words: int) -> None:
        arguments = arguments_in(self.function, words)
        journal.record_launch(self.function, grid, arguments)
        regions = [x for x in arguments if isinstance(x, Region)]
        bind(grid, list(map(_argument, regions, arrays)), *words)(0)


def _argument(region: Region, value: object) -> Argument:
    if is_tensor(value):  # its type may be one that the IR lacks
        geometry = tuple(value.shape), value.stride(), value.element_size()
    else:
        array = as_array(value)
        geometry = array.shape, array.strides, array.dtype.size
    return Argument(region.address, region.writable, *geometry)
