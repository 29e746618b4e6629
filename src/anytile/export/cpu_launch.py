"""Builds the code that runs a kernel on a CPU's threads. It follows `cpu/launch.py`."""

from collections.abc import Iterable, Sequence
from functools import partial

from anytile import cpu, ir, llvm, system
from anytile.compiler import Artifact
from anytile.cpu import job as jobs
from anytile.cpu import linker, pool
from anytile.cpu.launch import CHUNKS_PER_THREAD, WORK_PER_THREAD, in_pages
from anytile.errors import CompileError
from anytile.export.dispatch import ArrayArgument, Word
from anytile.export.module import Module, address_of, call
from anytile.export.status import Status

V = ir.Value

_PAGE = 4096
# The library's state: the process whose threads the pool has, that pool, how many threads there
# are with the caller, a workspace that no call is using, and whether AMX is permitted.
_OWNER, _POOL, _THREADS, _SPARE, _AMX, _STATE_BYTES = 0, 8, 16, 24, 32, 40
# On the stack: a log of reads that is full, a log for assertions, a thread's handle, and a CPU set.
_READ_LOG, _LOG, _HANDLE, _CPUS, STACK_BYTES = 0, 64, 128, 256, 384
_LOG_BYTES, _LOG_FAILURE = 64, 8
_MOST_THREADS = 1024
# The routines call it under a name of ours, which in Python the loader resolves.
_MEMMOVE = f"""
declare ptr @memmove(i64, i64, i64)
define void @{llvm.symbol_name("memmove")}(i64 %to, i64 %from, i64 %size) nounwind {{
  tail call ptr @memmove(i64 %to, i64 %from, i64 %size)
  ret void
}}
"""


def _clear(address: V, size: int) -> None:
    ir.for_(0, ir.as_i64(size), 8, (), lambda at, _: ir.write(address, at, ir.as_i64(0)))


class CpuLauncher:
    stack_bytes = STACK_BYTES

    def __init__(self, module: Module) -> None:
        self._module, self._state = module, module.data(_STATE_BYTES)
        self._kernels: dict[cpu.Binary, str] = {}
        self._routines = {"anytile_poll"}
        module.define("anytile_poll", [ir.I64], lambda job: None)  # C has no handlers to run
        module.link(pool.INVOKE + _MEMMOVE)
        self._link(pool.ROUTINES)
        self._work = module.referenced("anytile_work")
        self._variable = module.data(b"OMP_NUM_THREADS\0")
        module.define("anytile_threads", [ir.I64], self._threads)
        module.define("anytile_workspace", [ir.I64], self._workspace)

    def _link(self, routines: Iterable[str]) -> None:
        for name in routines:
            if name not in self._routines:
                self._routines.add(name)
                function = linker.routine(name)
                self._module.link(llvm.build_text(self._module.machine, [function]))
                self._link(linker.routines_of(function))

    def add(self, artifact: Artifact[cpu.Binary]) -> None:
        code, layout = (binary := artifact.binary).code, binary.layout
        if layout.waits.sites:
            raise CompileError(
                "a kernel that may wait for another program cannot be exported for a CPU",
                layout.waits.sites[0],
                "there its programs take turns, which Python arranges",
            )
        if binary not in self._kernels:
            symbol = self._kernels[binary] = self._module.referenced(self._module.fresh("kernel"))
            self._module.link(code.text.replace(f"@{llvm.symbol_name(code.name)}(", f"@{symbol}("))
            self._link(code.routines)

    def zero(self, array: ArrayArgument) -> V:
        ir.call("explicit_bzero", array.address, array.size)  # `memset` is a reserved name
        return Status.OK.constant

    def start(
        self, artifact: Artifact[cpu.Binary], room: V, grid: Sequence[V], words: Sequence[Word]
    ) -> V:
        def run() -> list[V]:
            return [self._run(artifact, room, grid, words)]

        may_run = self._request_amx() if artifact.binary.layout.uses_amx else ir.TRUE
        return ir.if_(may_run, run, lambda: [Status.NO_AMX.constant])[0]

    def _request_amx(self) -> V:
        granted = address_of(self._state) + _AMX

        def request() -> list[V]:
            is_granted = ir.equal(call("syscall", ir.I64, *system.AMX_REQUEST), 0)
            ir.update("or", granted, ir.as_i64(is_granted))
            return [is_granted]

        is_known = ir.not_equal(ir.read(granted, 0, ir.I64, volatile=True), 0)
        return ir.if_(is_known, lambda: [ir.TRUE], request)[0]

    def _run(
        self, artifact: Artifact[cpu.Binary], room: V, grid: Sequence[V], words: Sequence[Word]
    ) -> V:
        layout, kernel = artifact.binary.layout, address_of(self._kernels[artifact.binary])
        dtypes = [x.dtype for x in layout.parameters]
        job_bytes, arena_bytes = in_pages(layout.job_bytes), in_pages(layout.arena_bytes)
        programs = ir.quotient(grid[0] + (layout.batch - 1), layout.batch) * grid[1] * grid[2]
        programs = ir.select(programs < layout.parts, programs * layout.parts, programs)

        def threads() -> list[V]:
            worthwhile = ir.cast(
                ir.cast(programs, ir.F64) * (layout.work / WORK_PER_THREAD), ir.I64
            )
            most = ir.minimum(call("anytile_threads", ir.I64, room), programs)
            return [ir.clamp(worthwhile, 1, most)]

        is_shared = programs > 2 * WORK_PER_THREAD // layout.work
        (count,) = ir.if_(is_shared, threads, lambda: [ir.as_i64(1)])
        chunks = ir.minimum(
            ir.quotient(programs - 1, count * layout.in_a_row) + 1, CHUNKS_PER_THREAD
        )
        shares = ir.select(count > 1, count * chunks, 1)
        block = call("anytile_workspace", ir.I64, count * arena_bytes + (_PAGE + job_bytes))
        job, log = block + _PAGE, ArrayArgument(room + _LOG, ir.as_i64(_LOG_BYTES), True)
        fields: dict[int, ir.Operand] = {
            **{8 * i: x for i, x in enumerate(jobs.ABSOLUTE_RECORD)},
            **{jobs.GRID + 8 * i: x for i, x in enumerate(grid)},
            jobs.CHUNK: ir.quotient(programs + shares - 1, shares),
            jobs.ARENAS: job_bytes,
            jobs.ARENA_PITCH: arena_bytes,
            jobs.READ_LOG: room + _READ_LOG,
        }

        def run() -> list[V]:
            _clear(job, jobs.ARGUMENTS)
            _clear(log.address, _LOG_BYTES)
            ir.write(room, _READ_LOG, ir.as_i64(jobs.MOST_LOGGED_READS))
            for offset, value in fields.items():
                ir.write(job, offset, ir.as_i64(value))
            given = [*words, log] if artifact.reports else words
            for offset, word in zip(jobs.argument_offsets(dtypes), given, strict=True):
                _write_argument(job + offset, word)
            state = address_of(self._state)

            def share() -> None:
                ir.call("anytile_share", ir.read(state, _POOL, ir.I64), kernel, job, count - 1)

            ir.if_(count > 1, share, partial(ir.call, "anytile_invoke", kernel, job))
            status = Status.OK.constant
            for failure, address in [
                (Status.OUT_OF_BOUNDS_READ, job + jobs.OUT_OF_BOUNDS_READ),
                (Status.OUT_OF_BOUNDS_WRITE, job + jobs.OUT_OF_BOUNDS_WRITE),
                (Status.ASSERTION_FAILED, log.address + _LOG_FAILURE),
            ]:
                is_set = ir.not_equal(ir.read(address, 0, ir.I64, volatile=True), 0)
                status = failure.where(is_set, status)
            ir.call("free", ir.update("exchange", state + _SPARE, block))
            return [status]

        return ir.if_(ir.not_equal(block, 0), run, lambda: [Status.OUT_OF_MEMORY.constant])[0]

    def _workspace(self, size: V) -> V:
        """At least `size` bytes, or null. The first word has their number."""
        spare = ir.update("exchange", address_of(self._state) + _SPARE, ir.as_i64(0))

        def allocate() -> list[V]:
            ir.call("free", spare)
            block = call("aligned_alloc", ir.I64, _PAGE, size)
            ir.if_(ir.not_equal(block, 0), lambda: ir.write(block, 0, size))
            return [block]

        held = ir.if_(ir.equal(spare, 0), lambda: [spare], lambda: [ir.read(spare, 0, ir.I64)])[0]
        return ir.if_(held < size, allocate, lambda: [spare])[0]

    def _threads(self, room: V) -> V:
        """Starts the pool in each process, as a fork has no threads. Meanwhile others get 1."""
        state, process = address_of(self._state), ir.as_i64(call("getpid", ir.I32))
        owner = ir.update("or", state + _OWNER, ir.as_i64(0))

        def start() -> None:
            memory = call("calloc", ir.I64, 1, pool.POOL_BYTES)
            count = ir.select(ir.equal(memory, 0), 1, self._wanted_threads(room))

            def spawn(*_: object) -> None:
                call("pthread_create", ir.I32, room + _HANDLE, 0, address_of(self._work), memory)

            ir.for_(1, count, 1, (), spawn)
            ir.write(state, _POOL, memory)
            ir.write(state, _THREADS, count)
            ir.update("exchange", state + _OWNER, process)

        def claim() -> None:
            ir.if_(ir.equal(ir.update("cas", state + _OWNER, -process, owner), owner), start)

        ir.if_(ir.not_equal(ir.absolute(owner), process), claim)
        is_ready = ir.equal(ir.update("or", state + _OWNER, ir.as_i64(0)), process)
        return ir.select(is_ready, ir.read(state, _THREADS, ir.I64, volatile=True), 1)

    def _wanted_threads(self, room: V) -> V:
        text, size = call("getenv", ir.I64, address_of(self._variable)), STACK_BYTES - _CPUS
        (asked,) = ir.if_(ir.equal(text, 0), lambda: [text], lambda: [call("atol", ir.I64, text)])
        _clear(room + _CPUS, size)
        call("sched_getaffinity", ir.I32, 0, size, room + _CPUS)
        sets = (ir.read(room, _CPUS + at, ir.I64, volatile=True) for at in range(0, size, 8))
        cores = sum((ir.elementwise("popcount", x) for x in sets), ir.as_i64(0))
        return ir.clamp(ir.select(asked > 0, asked, cores), 1, _MOST_THREADS)


def _write_argument(address: V, word: Word) -> None:
    if isinstance(word, ArrayArgument):
        end, writable = word.address + ir.as_i64(word.size), ir.as_i64(word.is_written)
        for field, value in enumerate(jobs.Record(word.address, word.address, end, writable)):
            ir.write(address, 8 * field, value)
    else:
        ir.write(address, 0, word if word.dtype.is_float else ir.as_i64(word))
