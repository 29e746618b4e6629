"""Compiles a kernel for the CPU with a table of the line that each instruction came from."""

import io
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from anytile import cpu, ir, llvm, passes
from anytile.compiler import Assumptions, Compiler
from anytile.cpu.kernel import Layout
from anytile.cpu.launch import Executable
from anytile.cpu.linker import build
from anytile.errors import Location
from anytile.profiler.counting import QuietBackend
from anytile.profiler.results import Place
from anytile.profiler.sampler import Histogram
from anytile.profiler.survey import place_of
from anytile.runtime.cache import remembered
from anytile.runtime.context import Binder, Sizes
from anytile.runtime.reports import with_reports


@dataclass(frozen=True)
class _Binary(cpu.Binary):
    locations: tuple[Location, ...]  # line `n` of its DWARF stands for number `n - 1` of these


class _Target(cpu.Target):
    @property
    def identity(self) -> str:
        return f"{super().identity} with lines"

    def emit(self, lowered: ir.Function, layout: Layout) -> _Binary:
        numbers: dict[Location, int] = {}
        info = llvm.LineInfo(lambda x: ("kernel", numbers.setdefault(x, len(numbers) + 1)))
        code = build(self.machine, lowered, info)
        return _Binary(code, layout, tuple(numbers))


class _Loaded(Executable):
    def __init__(self, binary: _Binary, backend: cpu.Backend, reports_out_of_bounds: bool) -> None:
        super().__init__(binary, backend.linker, reports_out_of_bounds)
        self._locations, self._object = binary.locations, ELFFile(io.BytesIO(binary.code.data))
        symbols = self._object.get_section_by_name(".symtab")
        (kernel,) = symbols.get_symbol_by_name(llvm.symbol_name(binary.code.name))
        self._text = self._address - kernel["st_value"]
        # A long kernel is cut into parts. The other functions call the C library for each lane.
        own = [kernel, *(x for x in symbols.iter_symbols() if x.name.startswith("part."))]
        self._spans = [range(x["st_value"], x["st_value"] + x["st_size"]) for x in own]

    def histogram(self) -> Histogram:
        return Histogram(self._text, self._spans)

    def samples_by_line(self, histogram: Histogram) -> Counter[Place]:
        """An instruction with no line of its own, such as a spill, counts for the one before."""
        dwarf = self._object.get_dwarf_info()
        program = dwarf.line_program_for_CU(next(dwarf.iter_CUs()))
        rows = sorted((x.state.address, x.state.line) for x in program.get_entries() if x.state)
        starts = [(at, place_of(self._locations[line - 1])) for at, line in rows if line]
        known = [(at, place) for at, place in starts if place]
        addresses, found = [at for at, _ in known], Counter[Place]()
        for at in np.flatnonzero(histogram.counts > 0) if known else ():
            row = max(int(np.searchsorted(addresses, at, "right")) - 1, 0)
            found[known[row][1]] += int(histogram.counts[at])
        return found


class Sampled(NamedTuple):
    """A launch's code, and the samples that were taken in it."""

    bind: Binder
    bind_on_one_thread: Binder
    code: _Loaded
    histogram: Histogram

    def samples_by_line(self) -> Counter[Place]:
        return self.code.samples_by_line(self.histogram) if self.histogram.total else Counter()


class LinedKernel:
    """The machine code is the same as without the table."""

    def __init__(self, function: ir.Function, hints: passes.Hints, is_quiet: bool) -> None:
        self._function, self._backend, self._is_quiet = function, QuietBackend(), is_quiet
        self._compiler = Compiler(
            function, _Target(self._backend.target.machine), hints, remembered
        )
        self._loaded: dict[int, _Loaded] = {}  # by the identity of a binary of the compiler's

    def sampled(self, sizes: Sizes) -> Sampled:
        artifact = self._compiler.compile(Assumptions.of_launch(self._function, sizes))
        if (key := id(binary := artifact.binary)) not in self._loaded:
            assert isinstance(binary, _Binary)
            self._loaded[key] = _Loaded(binary, self._backend, not self._is_quiet)
        code = self._loaded[key]
        binders = code.bind, partial(code.bind, on_one_thread=True)
        shared, alone = (with_reports(bind, artifact, self._backend) for bind in binders)
        return Sampled(shared, alone, code, code.histogram())
