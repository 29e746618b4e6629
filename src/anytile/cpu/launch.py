"""Starts a compiled kernel."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from anytile import ir
from anytile.cpu import interrupts, threads
from anytile.cpu import job as jobs
from anytile.cpu.kernel import Layout
from anytile.cpu.linker import Code, Linker
from anytile.cpu.out_of_bounds import Reporter
from anytile.errors import LaunchError

MAX_COOPERATIVE_PROGRAMS = 1024
_WORK_PER_THREAD = 1 << 15  # less is done sooner than another thread can join in
_CHUNKS_PER_THREAD = 32
_OUT_OF_BOUNDS_WRITE, _OUT_OF_BOUNDS_READ = (
    jobs.OUT_OF_BOUNDS_WRITE // 8,
    jobs.OUT_OF_BOUNDS_READ // 8,
)
_STOPPED, _IN_PYTHON = jobs.STOPPED // 8, jobs.IN_PYTHON // 8


@dataclass(frozen=True)
class Binary:
    code: Code
    layout: Layout
    cooperative: bool


class _Workspace(threading.local):
    """A calling thread's job and, after it, the arenas of all the threads that it launches on."""

    def __init__(self) -> None:
        self.block = self.grow(0)

    def grow(self, size: int) -> tuple[int, memoryview, memoryview, int]:
        memory, address = threads.aligned_bytes(size)
        self.block = size, memory.data, memory.data.cast("q"), address
        return self.block


_workspace = _Workspace()


def _in_pages(size: int) -> int:
    return -(-size // 4096) * 4096


class Executable:
    def __init__(self, binary: Binary, linker: Linker, reports_out_of_bounds: bool) -> None:
        self._reports_out_of_bounds = reports_out_of_bounds
        self._binary = binary
        self._linker = linker
        library = linker.load(binary.code)
        weakref.finalize(self, library.release)
        self._address = library[binary.code.name]
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._address)
        self._dtypes = [parameter.dtype for parameter in binary.layout.parameters]
        job = jobs.layout(self._dtypes)
        self._pack = job.pack
        self._job_bytes = _in_pages(job.size)
        self._arena_bytes = _in_pages(binary.layout.arena_bytes)
        self._least_shared = 0 if binary.cooperative else 2 * _WORK_PER_THREAD // binary.layout.work
        self._batch = binary.layout.batch
        self._reporter = Reporter(binary.layout)
        self._read_log = self._reporter.log_address

    def bind(self, x: int, y: int, z: int, *words: ir.Number) -> Callable[[int], None]:
        programs = -(-x // self._batch) * y * z
        fixed = self._job_bytes, self._arena_bytes, self._address, threading.main_thread().ident
        packed = self._pack(
            *jobs.ABSOLUTE_RECORD, x, y, z, programs, *fixed, self._read_log, *words
        )
        return partial(self._start, packed, programs)

    def _start(self, packed: bytes, programs: int, stream: int) -> None:
        count, chunk = (1, 0) if programs <= self._least_shared else self._division(programs)
        size, memory, fields, job = _workspace.block
        # A signal handler that launches must leave the interrupted job alone.
        if size < (needed := self._job_bytes + count * self._arena_bytes) or fields[_IN_PYTHON]:
            size, memory, fields, job = _workspace.grow(needed)
        memory[: len(packed)] = packed
        if count == 1:
            self._call(job)
        else:
            fields[jobs.CHUNK // 8] = chunk
            self._share(job, fields, count)
        if fields[_STOPPED]:
            interrupts.raise_kept(fields)
        if (
            fields[_OUT_OF_BOUNDS_WRITE] or fields[_OUT_OF_BOUNDS_READ]
        ) and self._reports_out_of_bounds:
            self._reporter.report(fields)

    def _share(self, job: int, fields: memoryview, count: int) -> None:
        if self._binary.cooperative:
            threads.run_together(self._call, job, count, partial(fields.__setitem__, _STOPPED, 1))
        else:
            threads.run_shared(
                self._linker, self._linker.address_of("anytile_take_part"), job, count
            )

    def _division(self, programs: int) -> tuple[int, int]:
        """How many threads to use, and how many programs each claims at a time."""
        if not self._binary.cooperative:
            worthwhile = programs * self._binary.layout.work // _WORK_PER_THREAD
            count = max(1, min(threads.thread_count(), programs, worthwhile))
            return count, -(-programs // (count * _CHUNKS_PER_THREAD))
        if programs > MAX_COOPERATIVE_PROGRAMS:
            limit = f"{MAX_COOPERATIVE_PROGRAMS:,} programs on the CPU"
            raise LaunchError(f"a cooperative launch can have {limit}, not {programs:,}")
        return programs, 1
