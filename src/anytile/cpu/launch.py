"""Starts a compiled kernel."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from anytile import ir
from anytile.cpu import interrupts, threads
from anytile.cpu import job as jobs
from anytile.cpu.kernel import Layout
from anytile.cpu.linker import Code, Linker
from anytile.cpu.out_of_bounds import Reporter
from anytile.cpu.rounds import Rounds
from anytile.interpreter import Region

WORK_PER_THREAD = 1 << 15  # less is done sooner than another thread can join in
CHUNKS_PER_THREAD = 32
_LEAST_CHUNKS = 2  # for each thread, or a slow one would keep the others waiting
_WORK_PER_ROUND = 1 << 22  # for each thread, while some program waits
_OUT_OF_BOUNDS_WRITE, _OUT_OF_BOUNDS_READ = (
    jobs.OUT_OF_BOUNDS_WRITE // 8,
    jobs.OUT_OF_BOUNDS_READ // 8,
)
_UNFINISHED, _IN_PYTHON = jobs.UNFINISHED // 8, jobs.IN_PYTHON // 8
_CHUNK, _SEATS = jobs.CHUNK // 8, jobs.SEATS // 8
# It takes a reference to a job, which ctypes passes soonest if no type is declared for it.
_Entry = ctypes.CFUNCTYPE(None)
_Team = tuple[int, int, int, ctypes.c_void_p]  # its threads, chunk, workspace's bytes and entry


@dataclass(frozen=True)
class Binary:
    code: Code
    layout: Layout


class _Workspace(threading.local):
    """A calling thread's job and, after it, the arenas of all the threads that it launches on."""

    def __init__(self) -> None:
        self.block = self.grow(0)

    def grow(self, size: int) -> tuple[int, memoryview, memoryview, int, object]:
        memory, address = threads.aligned_bytes(size)
        reference = ctypes.byref(ctypes.c_char.from_address(address))
        self.block = size, memory.data, memory.data.cast("q"), address, reference
        return self.block


_workspace = _Workspace()


def in_pages(size: int) -> int:
    return -(-size // 4096) * 4096


class Executable:
    def __init__(self, binary: Binary, linker: Linker, reports_out_of_bounds: bool) -> None:
        self._reports_out_of_bounds = reports_out_of_bounds
        self.layout, self.linker = binary.layout, linker
        library = linker.load(binary.code)
        weakref.finalize(self, library.release)
        self._address = library[binary.code.name]
        self._call = _Entry(self._address)
        self._dtypes = [parameter.dtype for parameter in binary.layout.parameters]
        job = jobs.layout(self._dtypes)
        self._pack = partial(job.pack, *jobs.ABSOLUTE_RECORD)
        self._packed_part = slice(job.size)
        self._job_bytes = in_pages(binary.layout.job_bytes)
        self._arena_bytes = in_pages(binary.layout.arena_bytes)
        self._one_thread_bytes = self._job_bytes + self._arena_bytes
        self._least_shared = 2 * WORK_PER_THREAD // binary.layout.work
        self._batch, self._parts = binary.layout.batch, binary.layout.parts
        self._reporter = Reporter(binary.layout)
        self._read_log = self._reporter.log_address

    def programs_of(self, x: int, y: int, z: int) -> int:
        """As threads claim them: a batch is one, and so is each part that is shared out."""
        programs = -(-x // self._batch) * y * z
        return programs * self._parts if programs < self._parts else programs

    def packed(self, x: int, y: int, z: int, *words: ir.Number) -> bytes:
        """A job for one thread."""
        fixed = self._job_bytes, self._arena_bytes, self._address, threading.main_thread().ident
        return self._pack(x, y, z, self.programs_of(x, y, z), *fixed, self._read_log, *words)

    def may_share(self, programs: int) -> bool:
        return programs > self._least_shared

    def workspace_bytes(self, count: int) -> int:
        return self._job_bytes + count * self._arena_bytes

    def entry(self, count: int) -> int:
        """The address of what each of `count` threads calls."""
        return self.linker.address_of("anytile_take_part") if count > 1 else self._address

    def bind(
        self, x: int, y: int, z: int, *words: ir.Number, on_one_thread: bool = False
    ) -> Callable[[int], None]:
        programs, packed = self.programs_of(x, y, z), self.packed(x, y, z, *words)
        is_shared = programs > self._least_shared and not on_one_thread
        teams: dict[int, _Team] = {}  # by the threads available, which may change between starts

        def start(stream: int) -> None:
            count, needed = 1, self._one_thread_bytes
            if is_shared:
                if (available := threads.thread_count()) not in teams:
                    teams[available] = self._team(programs)
                count, chunk, needed, entry = teams[available]
            size, memory, fields, job, reference = _workspace.block
            # A signal handler that launches must leave the interrupted job alone.
            if size < needed or fields[_IN_PYTHON]:
                size, memory, fields, job, reference = _workspace.grow(needed)
            memory[self._packed_part] = packed
            if count == 1:
                self._call(reference)
            else:
                fields[_CHUNK], fields[_SEATS] = chunk, count
                threads.run_shared(self.linker, entry, reference, count, available)
            if fields[_UNFINISHED] or fields[_OUT_OF_BOUNDS_WRITE] or fields[_OUT_OF_BOUNDS_READ]:
                self.conclude(job, fields, programs, count)

        return start

    def conclude(self, job: int, fields: memoryview, programs: int, count: int) -> None:
        """Does what the threads have left: to resume, to raise or to warn."""
        if fields[_UNFINISHED]:
            self._finish(job, fields, programs, count)
        went_outside = fields[_OUT_OF_BOUNDS_WRITE] or fields[_OUT_OF_BOUNDS_READ]
        if went_outside and self._reports_out_of_bounds:
            self._reporter.report(fields)

    def _team(self, programs: int) -> _Team:
        count, chunk = self.division(programs)
        return count, chunk, self.workspace_bytes(count), ctypes.c_void_p(self.entry(count))

    def division(self, programs: int) -> tuple[int, int]:
        """How many threads to use, and how many programs each claims at a time."""
        worthwhile = programs * self.layout.work // WORK_PER_THREAD
        count = max(1, min(threads.thread_count(), programs, worthwhile))
        chunks = -(-programs // (count * self.layout.in_a_row))
        chunks = min(max(chunks, _LEAST_CHUNKS), CHUNKS_PER_THREAD)
        return count, -(-programs // (count * chunks)) if count > 1 else programs

    def _finish(self, job: int, fields: memoryview, programs: int, count: int) -> None:
        """Resumes the suspended workers, unless or until a signal's handler raises."""
        if not fields[jobs.STOPPED // 8]:
            # Handlers run between the rounds too, and may launch.
            block, _ = _workspace.block, _workspace.grow(0)
            self._run_rounds(job, fields, programs, count)
            _workspace.block = block
        if fields[jobs.STOPPED // 8]:
            interrupts.raise_kept(fields)

    def _run_rounds(self, job: int, fields: memoryview, programs: int, count: int) -> None:
        layout, routine = self.layout, self.linker.address_of("anytile_resume_workers")
        fields[jobs.KERNEL // 8], fields[jobs.RESUMED_KERNEL // 8] = routine, self._address
        call = _Entry(routine)
        entry, reference = ctypes.c_void_p(self.entry(count)), ctypes.c_void_p(job)

        def resume(workers: int) -> None:
            if min(count, workers) == 1:
                call(reference)
            else:
                fields[_SEATS] = count
                threads.run_shared(self.linker, entry, reference, count, threads.thread_count())

        shape = fields[jobs.NEXT_ARENA // 8], self._arena_bytes // 8
        arenas = np.ndarray(shape, np.int64, fields, self._job_bytes)
        offsets = zip(jobs.argument_offsets(self._dtypes), self._dtypes, strict=True)
        records = [fields[x // 8 : x // 8 + 3] for x, dtype in offsets if dtype is ir.MEMORY]
        arrays = [Region(address, low, high) for address, low, high in records]
        quota = count * _WORK_PER_ROUND // layout.work + count
        Rounds(fields, arenas, layout.waits, programs).run(resume, quota, arrays)
