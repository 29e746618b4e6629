"""Makes a launch's dry run on the CPU, and reads its notes."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anytile import cpu, ir, passes
from anytile.cpu.launch import Executable
from anytile.errors import AnytileError
from anytile.interpreter import Region, arguments_in
from anytile.profiler.copies import Copies, Copy
from anytile.profiler.instrument import COUNTER_ROWS, DEAD, Geometry, Notes, instrument
from anytile.profiler.pictures import BY_GROUP, SHARED, Canvas, Groups, Layout, Picture, packed
from anytile.profiler.survey import Site, Survey
from anytile.runtime import HOST, Device, Variant, backend_of
from anytile.runtime.context import Sizes

_MOST_COPIED_BYTES = 1 << 30
_MOST_WRITERS = 1 << 28  # a larger array is not searched for races


class Uncountable(Exception):
    """Its message says why a launch has no dry run."""


@dataclass(frozen=True)
class Launch:
    sizes: Sizes
    words: Sequence[ir.Number]
    layouts: Mapping[int, Layout]  # by parameter
    copy_from_gpu: Copy | None


@dataclass(frozen=True)
class Counts:
    totals: dict[Hashable, int]  # each block's passes, and the live lanes of each (access, array)
    # For each access, where its live lanes lie in the storage, in each of the first programs.
    addresses: dict[ir.Op, list[NDArray[np.int64]]]
    pictures: list[Picture]


class QuietBackend(cpu.Backend):
    """It leaves an out-of-bounds access for the real launch to report."""

    def __init__(self) -> None:
        usual = backend_of(Device.of(HOST))
        assert isinstance(usual, cpu.Backend)
        self.target, self.linker = usual.target, usual.linker

    def load(self, binary: cpu.Binary) -> Executable:
        return Executable(binary, self.linker, reports_out_of_bounds=False)


class Counter:
    """For the launches of one variant."""

    def __init__(self, survey: Survey, draws: bool) -> None:
        self._survey, self._notes, self._draws = survey, Notes(survey), draws
        self._dry_run = instrument(survey, self._notes, draws)
        self._variant = Variant(self._dry_run.function, QuietBackend(), passes.Hints())

    def count(self, launch: Launch) -> Counts:
        read, written = self._dry_run.read, self._dry_run.written
        needed = read | written if launch.copy_from_gpu else written
        copies = Copies(self._survey.function, launch.words, needed)
        if None in needed:
            raise Uncountable("its addresses depend on memory that it reaches by raw pointers")
        if copies.bytes > _MOST_COPIED_BYTES:
            raise Uncountable("its addresses depend on arrays that are too large to copy")
        sheet = _Sheet(self._survey, self._notes, launch, self._draws)

        def run() -> None:
            words = copies.refresh(launch.copy_from_gpu or ctypes.memmove)
            try:
                bind = self._variant.binder_for(launch.sizes)
                bind(*launch.sizes[:3], *words, *sheet.region)(0)
            except AnytileError as error:
                raise Uncountable(error.message) from None

        run()
        totals = sheet.totals()
        if sheet.has_writers:
            sheet.numbers[0] = 1
            run()
        addresses = {site.op: sheet.addresses(site) for site in self._survey.sites}
        return Counts(totals, addresses, sheet.pictures())


class _Sheet:
    """The notes of one launch."""

    def __init__(self, survey: Survey, notes: Notes, launch: Launch, draws: bool) -> None:
        self._survey, self._notes, self._launch = survey, notes, launch
        self._groups = groups = Groups.of(launch.sizes[:3])
        self._planes = len(BY_GROUP) * groups.total + len(SHARED)
        self._canvases: dict[int, tuple[Canvas, int]] = {}  # with where the layers are
        reached = {x for site in survey.sites for x in site.arrays if draws}
        stored = {x for site in survey.sites for x in site.arrays if site.op.name != "load"}
        size, geometries, self.has_writers = notes.size, {}, False
        for array, layout in launch.layouts.items():
            if array in reached:
                self._canvases[array] = canvas, layers = Canvas.of(layout), size
                size += -(-self._planes * canvas.cells // 8) * 8
                writers = size if array in stored and canvas.span <= _MOST_WRITERS else 0
                size += 8 * -(-canvas.span // 2) if writers else 0
                self.has_writers |= bool(writers)
                own = {"element_size": layout.element_size, "layers": layers, "writers": writers}
                geometries[array] = [(canvas._asdict() | own)[x] for x in Geometry._fields]
        self._bytes = np.zeros(size, np.uint8)
        self.numbers, self._words = self._bytes.view(np.float64), self._bytes.view(np.int64)
        self.numbers[1:5] = groups.width, groups.height, groups.columns, groups.total
        for array, geometry in geometries.items():
            self.numbers[notes.geometry(array) // 8 :][: len(geometry)] = geometry
        address = self._bytes.ctypes.data
        self.region = Region(address, address, address + size)

    def totals(self) -> dict[Hashable, int]:
        notes = self._notes
        rows = self._words[notes.first_counter // 8 :][: COUNTER_ROWS * notes.counters_in_row]
        sums = rows.reshape(COUNTER_ROWS, -1).sum(0).tolist()
        return {key: sums[i] for key, i in notes.counters.items()}

    def addresses(self, site: Site) -> list[NDArray[np.int64]]:
        start, programs = self._notes.samples[site.op]
        flags, offsets = np.split(self._words[start // 8 :], [programs])
        arguments, array = arguments_in(self._survey.function, self._launch.words), site.arrays[0]
        base = 0 if array is None else arguments[array].address - arguments[array].low
        rows = offsets[: programs * site.lanes].reshape(programs, -1)
        return [
            row[row != DEAD] + base if flag else row[:0].copy()
            for flag, row in zip(flags, rows, strict=True)
        ]

    def pictures(self) -> list[Picture]:
        found, launch, survey = [], self._launch, self._survey
        for array, (canvas, start) in self._canvases.items():
            planes = self._bytes[start:][: self._planes * canvas.cells].reshape(self._planes, -1)
            counts = [self._groups.total] * len(BY_GROUP) + [1] * (len(SHARED) - 1)
            layers = zip((*BY_GROUP, *SHARED), np.split(planes, np.cumsum(counts)), strict=True)
            if used := {name: packed(x) for name, x in layers if x.any()}:
                name, layout = survey.function.parameters[array].name, launch.layouts[array]
                rest = launch.sizes[:3], self._groups, used, survey.is_synchronised
                found.append(Picture(name, layout, canvas, *rest))
        return found
