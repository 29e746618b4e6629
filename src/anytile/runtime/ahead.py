"""Compiles a kernel before any launch of it, for a device that need not be in this machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from anytile import forks, ir, passes
from anytile.compiler import Artifact, Assumptions, Compiler, Resources, Target
from anytile.passes.analysis.intervals import Interval
from anytile.runtime.arguments import Overlaps
from anytile.runtime.backends import Device, SomeBackend, backend_of
from anytile.runtime.cache import remembered
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Sizes
from anytile.runtime.variant import Variant
from anytile.runtime.writes import Writes, writes_of

# A launch that fills a GPU, and in which no offset wraps.
_USUAL_GRID = (1, 4096), (1, 4), (1, 1)
_USUAL_INTEGER = 1, 4096
_UNNAMED_INTEGER = 0, 4096


class ExpectedLaunch(NamedTuple):
    """What a generator of kernels knows of a kernel's first launch. It may be mistaken."""

    grid: tuple[int, int, int]
    integers: Mapping[str, int]  # by name; one that is left out is taken to be small
    overlaps: Overlaps = None
    multiprocessors: int | None = None  # of a GPU


@dataclass(frozen=True)
class Precompiled:
    """The code for an expected launch, or else for those of usual sizes. It pickles."""

    target: Target[object]
    artifact: Artifact[object]
    expected: ExpectedLaunch | None
    writes: Writes

    def resources(self, gpu: Device | None) -> Resources:
        """`gpu` is one that can load the code, if there is any. It spares us an assembler."""
        return (backend_of(gpu) if gpu else self.target).measure(self.artifact.binary)

    @property
    def written_groups(self) -> set[int]:
        names, is_complete = self.writes
        arrays = (x for x in self.artifact.assumptions.parameters if x.dtype is ir.MEMORY)
        return {x.group for x in arrays if x.name in names or not is_complete}

    def suits(
        self, target: Target[object], parameters: tuple[ir.Parameter, ...], overlaps: Overlaps
    ) -> bool:
        """Whether it is right for arguments with these facts, given sizes in its ranges."""
        assumed = self.artifact.assumptions.parameters
        if not self.expected or target != self.target or len(parameters) != len(assumed):
            return False
        pairs = list(zip(parameters, assumed, strict=True))
        if any(x.dtype is not y.dtype or x.divisor < y.divisor for x, y in pairs):
            return False
        # Arrays that were compiled as one must be one.
        twins = [twin for _, twin in overlaps] if overlaps else range(len(parameters))
        if any(twins[i] != twins[j] for i, (_, j) in enumerate(self.expected.overlaps or ())):
            return False
        # Others may overlap unforeseen if none of them is written.
        arrays = [(x.group, y) for x, y in pairs if x.dtype is ir.MEMORY]
        written = self.written_groups
        writers = {(group, y.group) for group, y in arrays if y.group in written}
        return all(y.group == ours for at, ours in writers for group, y in arrays if group == at)


class PrecompiledVariant(Variant):
    """It is traced only once a launch's sizes fall outside the precompiled code's ranges."""

    def __init__(
        self,
        signature: ir.Function,
        trace: Callable[[], ir.Function],
        precompiled: Precompiled,
        backend: SomeBackend,
        hints: passes.Hints,
        waits_for_asserts: bool,
    ) -> None:
        super().__init__(signature, backend, hints, waits_for_asserts=waits_for_asserts)
        self._trace: Callable[[], ir.Function] | None = trace
        self._precompiled = precompiled
        self.written = precompiled.writes.arrays

    def artifact_for(self, sizes: Sizes) -> Artifact[object]:
        artifact = self._precompiled.artifact
        ranges = zip(sizes, artifact.assumptions.ranges, strict=True)
        if all(least <= x <= most for x, (least, most) in ranges):
            return artifact
        if trace := self._trace:
            self.function = trace()
            self._trace = None
        return super().artifact_for(sizes)


def _ranges(function: ir.Function, expected: ExpectedLaunch | None) -> tuple[Interval, ...]:
    grid = [(x, x) for x in expected.grid] if expected else _USUAL_GRID
    known = {name: (x, x) for name, x in expected.integers.items()} if expected else {}
    least, most = _UNNAMED_INTEGER if expected else _USUAL_INTEGER
    integers = (x for x in function.parameters if x.dtype.is_integer)
    return *grid, *(known.get(x.name, (least, min(most, x.dtype.highest))) for x in integers)


@uncollected()
def precompile(
    function: ir.Function,
    capability: int | None,
    hints: passes.Hints,
    expected: ExpectedLaunch | None = None,
) -> Precompiled:
    """`capability` is a GPU's, as 90 for sm_90, or None for this machine's CPU."""
    with forks.delayed():  # imported here, as LLVM takes long to load
        if capability is None:
            from anytile import cpu, llvm

            target = cast(Target[object], cpu.Target(llvm.host()))
        else:
            from anytile import cuda

            arch = cuda.arch_of(capability)
            if expected and expected.multiprocessors:
                arch = replace(arch, multiprocessors=expected.multiprocessors)
            target = cast(Target[object], gpu := cuda.Target(arch))
    assumptions = Assumptions(function.parameters, _ranges(function, expected))
    artifact = Compiler(function, target, hints, remembered).compile(assumptions)
    if capability is not None:  # or the driver would assemble each kernel in turn, as it is loaded
        binary = gpu.assembled(cast(cuda.Binary, artifact.binary), remembered)
        artifact = replace(artifact, binary=binary)
    return Precompiled(target, artifact, expected, writes_of(function))
