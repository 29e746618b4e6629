"""Makes a launch's dry run on the CPU, and reads its notes."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anytile import cpu, ir, passes
from anytile.cpu.launch import Executable
from anytile.errors import AnytileError
from anytile.gpu.linear_layout import log2
from anytile.interpreter import Region, arguments_in
from anytile.profiler.copies import Copies, Copy
from anytile.profiler.drawing import Geometry, Task
from anytile.profiler.instrument import COUNTER_ROWS, DEAD, Notes, instrument
from anytile.profiler.pictures import BY_GROUP, SHARED, Canvas, Groups, Layout, Picture, packed
from anytile.profiler.survey import Site, Survey
from anytile.runtime import HOST, Device, Variant, backend_of
from anytile.runtime.context import Sizes

_MOST_COPIED_BYTES = 1 << 30
_MOST_DRAWN_LANES = 4_000_000_000  # each takes some nanoseconds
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
    gap: str = ""  # why it has no pictures


class QuietBackend(cpu.Backend):
    """It leaves an out-of-bounds access for the real launch to report."""

    def __init__(self) -> None:
        usual = backend_of(Device.of(HOST))
        assert isinstance(usual, cpu.Backend)
        self.target, self.linker = usual.target, usual.linker

    def load(self, binary: cpu.Binary) -> Executable:
        return Executable(binary, self.linker, reports_out_of_bounds=False)


class DryRunner:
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

        def run(task: Task) -> None:
            words = copies.refresh(launch.copy_from_gpu or ctypes.memmove)
            try:
                bind = self._variant.binder_for(launch.sizes)
                bind(*launch.sizes[:3], *words, *sheet.region(task))(0)
            except AnytileError as error:
                raise Uncountable(error.message) from None

        run(Task.COUNT)
        totals, sites = sheet.totals(), self._survey.sites
        addresses = {site.op: sheet.addresses(site) for site in sites}
        if not self._draws:
            return Counts(totals, addresses, [])
        if sum(totals[self._survey.blocks[x.op]] * x.lanes for x in sites) > _MOST_DRAWN_LANES:
            gap = f"it is not drawn, as its accesses have over {_MOST_DRAWN_LANES:,} lanes in all"
            return Counts(totals, addresses, [], gap)
        run(Task.DRAW)
        if any(x.has_writers for x in sheet.drawings.values()):
            run(Task.FIND_RACES)
        return Counts(totals, addresses, sheet.pictures())


class _Drawing:
    """The memory of one array's picture."""

    def __init__(self, layout: Layout, groups: Groups, is_written: bool) -> None:
        self.layout, self.canvas, self.groups = layout, Canvas.of(layout), groups
        planes = len(BY_GROUP) * groups.total + len(SHARED)
        self._planes = np.zeros((planes, self.canvas.cells), np.uint8)
        self.has_writers = is_written and self.canvas.span <= _MOST_WRITERS
        self._writers = np.zeros(self.canvas.span if self.has_writers else 0, np.int32)

    def geometry(self, task: Task) -> list[int]:
        canvas, groups = self.canvas, self.groups
        fields = canvas._asdict() | {
            "element_shift": log2(self.layout.element_size),
            "column_shift": log2(canvas.cell_width),
            "row_shift": log2(canvas.cell_height),
            "group_width": groups.width,
            "group_height": groups.height,
            "group_columns": groups.columns,
            "groups": groups.total,
            "layers": self._planes.ctypes.data,
            "writers": self._writers.ctypes.data if self.has_writers else 0,
            "task": task,
        }
        return [fields[name] for name in Geometry._fields]

    def layers(self) -> dict[str, bytes]:
        ends = np.cumsum([self.groups.total] * len(BY_GROUP) + [1] * (len(SHARED) - 1))
        layers = zip((*BY_GROUP, *SHARED), np.split(self._planes, ends), strict=True)
        return {name: packed(cells) for name, cells in layers if cells.any()}


class _Sheet:
    """The notes of one launch."""

    def __init__(self, survey: Survey, notes: Notes, launch: Launch, draws: bool) -> None:
        self._survey, self._notes, self._launch = survey, notes, launch
        self._words, groups = np.zeros(notes.size // 8, np.int64), Groups.of(launch.sizes[:3])
        reached = {x for site in survey.sites for x in site.arrays if draws}
        written = {x for site in survey.sites for x in site.arrays if site.op.name != "load"}
        self.drawings = {
            array: _Drawing(layout, groups, array in written)
            for array, layout in launch.layouts.items()
            if array in reached
        }

    def region(self, task: Task) -> Region:
        for array, drawing in self.drawings.items():
            first, end = Notes.geometry(array) // 8, Notes.geometry(array + 1) // 8
            self._words[first:end] = drawing.geometry(task)
        address = self._words.ctypes.data
        return Region(address, address, address + self._words.nbytes)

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
        grid, is_synchronised = self._launch.sizes[:3], self._survey.is_synchronised
        names = [x.name for x in self._survey.function.parameters]
        return [
            Picture(names[array], x.layout, x.canvas, grid, x.groups, layers, is_synchronised)
            for array, x in self.drawings.items()
            if (layers := x.layers())
        ]
