"""Makes a native Python function that repeats one launch, with other PyTorch tensors.

Between the kernels of a model, Python's own code and data leave the cache, and each of its steps
then takes microseconds. This function tests its arguments, fills in the job and runs the kernel
with none of them. One routine serves every kernel, and a *recipe* of words says what it is to do.
"""

import ctypes
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from operator import and_, or_
from typing import NamedTuple

from anytile import ir, system
from anytile.cpu import job as jobs
from anytile.cpu import threads
from anytile.cpu.launch import Executable
from anytile.cpu.linker import Linker

V = ir.Value

_PYTHON = (
    *("PyDict_GetItem", "PyObject_RichCompareBool", "PyObject_Vectorcall", "Py_IncRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread"),
)
_OPENMP = "GOMP_parallel", "omp_get_max_threads"
# PyTorch's stable C interface has a function for each of these.
_FACTS = "data_ptr", "storage_offset", "storage_size", "dtype", "device_type"
_GETTERS = tuple(f"aoti_torch_get_{fact}" for fact in _FACTS)
_FASTCALL_WITH_KEYWORDS, _EQUAL = 0x82, 2
# Where CPython keeps an object's type, a tuple's length and items, and the data of bytes.
_TYPE, _LENGTH = object.__basicsize__ - 8, object.__basicsize__
_ITEMS, _DATA = tuple.__basicsize__, bytes.__basicsize__ - 1
# A workspace has a page for these, and then a job and its arenas.
_IS_BUSY, _ANSWERS, _LOG, LOG_BYTES, _JOB = 0, 64, 128, 64, 4096
_TROUBLES = jobs.UNFINISHED, jobs.HALTED, jobs.OUT_OF_BOUNDS_WRITE, jobs.OUT_OF_BOUNDS_READ

# A recipe starts with these words. The last five locate tables, which start with their sizes.
_FIELDS = (
    *(
        "arguments",
        "keyword",
        "fallback",
        "conclude",
        "none",
        "tensor",
        "parameter",
        "workspace",
        "kernel",
    ),
    *("torch_threads", "threads", "watches", "constants", "tensors", "pairs", "job"),
)


class Call(NamedTuple):
    """A call that has led to a launch. So will any that differs in no more than its tensors."""

    args: Sequence[object]
    keyword: str  # the one keyword argument, whose value does not matter
    watched: Sequence[tuple[Mapping[str, object], str, object]]  # what variables must hold
    fallback: Callable[..., object]  # what takes any other call


class TensorArgument(NamedTuple):
    position: int  # in the call
    parameter: int  # of the kernel
    alignment: int
    itemsize: int


class Pair(NamedTuple):
    """Two parameters that must have one address, or else storages that do not overlap."""

    first: int
    second: int
    are_twins: bool


def _call(symbol: str, result: ir.DType, *arguments: ir.Operand) -> V:
    return ir.emit("call", [*map(ir.as_i64, arguments)], [(result, ())], symbol=symbol).result


def _word(address: V, offset: ir.Operand = 0) -> V:
    return ir.read(address, offset, ir.I64)


def _both(holds: V, *tests: Callable[[], V]) -> V:
    """Each test is made only if all before it hold."""
    for test in tests:
        (holds,) = ir.if_(holds, lambda test=test: [test()], lambda: [ir.FALSE])  # type: ignore[misc]
    return holds


class _Routine:
    def __init__(self, recipe: V, args: V) -> None:
        self.recipe, self.args = recipe, args
        self.fields = {name: _word(recipe, 8 * i) for i, name in enumerate(_FIELDS)}
        self.workspace = self.fields["workspace"]
        self.job = self.workspace + _JOB

    def _rows(self, name: str) -> tuple[V, V]:
        table = self.recipe + self.fields[name]
        return table + 8, table + _word(table)

    def _all(self, name: str, width: int, test: Callable[..., V]) -> V:
        def row(at: V, holds: ir.Values) -> ir.Values:
            return [_both(holds[0], lambda: test(*(_word(at, 8 * i) for i in range(width))))]

        return ir.for_(*self._rows(name), 8 * width, [ir.TRUE], row)[0]

    def _is_unchanged(self, variables: V, name: V, value: V) -> V:
        return ir.equal(_call("PyDict_GetItem", ir.I64, variables, name), value)

    def _is_same(self, position: V, kind: V, value: V) -> V:
        given = _word(self.args, 8 * position)
        return _both(
            ir.equal(_word(given, _TYPE), kind),
            lambda: ir.equal(_call("PyObject_RichCompareBool", ir.I32, given, value, _EQUAL), 1),
        )

    def _takes_tensor(
        self, position: V, handle: V, record: V, alignment: V, itemsize: V, like: V
    ) -> V:
        given, answers = _word(self.args, 8 * position), self.workspace + _ANSWERS

        def read() -> V:
            places = [answers + offset for offset in (0, 8, 16, 24, 28)]
            calls = zip(_GETTERS, places, strict=True)
            failures = reduce(or_, [_call(name, ir.I32, given + handle, at) for name, at in calls])
            address, offset, size, codes = (_word(x) for x in places[:4])
            low = address - offset * itemsize
            for i, value in enumerate((address, low, low + size)):
                ir.write(self.job + record, 8 * i, value)
            is_aligned = ir.not_equal(low, 0) & ir.equal(address & alignment - 1, 0)
            return ir.equal(failures, 0) & ir.equal(codes, like) & is_aligned

        kind = _word(given, _TYPE)
        is_plain = ir.equal(kind, self.fields["tensor"]) | ir.equal(kind, self.fields["parameter"])
        return _both(is_plain, read)

    def _lie_so(self, first: V, second: V, are_twins: V) -> V:
        a, b = (jobs.Record.read(self.job, x) for x in (first, second))
        are_apart = (a.high <= b.low) | (b.high <= a.low)
        return ir.select(ir.equal(are_twins, 0), are_apart, ir.equal(a.address, b.address))

    def _has_its_threads(self) -> V:
        expected = ir.cast(self.fields["torch_threads"], ir.I32)
        is_same = partial(ir.equal, expected)
        return ~_both(expected > 0, lambda: ~is_same(_call("omp_get_max_threads", ir.I32)))

    def prepare(self) -> V:
        """Fills in the job, and says whether the call suits it."""
        start, end = self._rows("job")
        ir.for_(0, end - start, 8, (), lambda at, _: ir.write(self.job, at, _word(start, at)))
        return _both(
            self._all("watches", 3, self._is_unchanged),
            partial(self._all, "constants", 3, self._is_same),
            partial(self._all, "tensors", 6, self._takes_tensor),
            partial(self._all, "pairs", 3, self._lie_so),
            self._has_its_threads,
        )

    def run(self) -> ir.Values:
        kernel, count, none = (self.fields[x] for x in ("kernel", "threads", "none"))
        state = _call("PyEval_SaveThread", ir.I64)
        ir.if_(
            count > 1,
            partial(ir.call, "GOMP_parallel", kernel, self.job, count, 0),
            partial(ir.call, "anytile_invoke", kernel, self.job),
        )
        ir.call("PyEval_RestoreThread", state)
        return ir.if_(
            reduce(and_, [ir.equal(_word(self.job, x), 0) for x in _TROUBLES]),
            lambda: ir.call("Py_IncRef", none) or [none],  # type: ignore[func-returns-value]
            lambda: [_call("PyObject_Vectorcall", ir.I64, self.fields["conclude"], 0, 0, 0)],
        )


def _repeat(kept: V, args: V, count: V, keywords: V) -> V:
    """`kept` is a tuple of the recipe and of all that it names."""
    routine = _Routine(_word(kept, _ITEMS) + _DATA, args)
    fields, lock = routine.fields, routine.workspace + _IS_BUSY

    def attempt() -> ir.Values:
        is_done = routine.prepare()
        (result,) = ir.if_(is_done, routine.run, lambda: [ir.as_i64(0)])
        ir.update("exchange", lock, ir.as_i64(0))
        return is_done, result

    is_ours = _both(
        ir.equal(count, fields["arguments"]) & ir.not_equal(keywords, 0),
        lambda: ir.equal(_word(keywords, _LENGTH), 1),
        lambda: ir.equal(_word(keywords, _ITEMS), fields["keyword"]),
        lambda: ir.equal(ir.update("exchange", lock, ir.as_i64(1)), 0),
    )
    is_done, result = ir.if_(is_ours, attempt, lambda: [ir.FALSE, ir.as_i64(0)])
    passed_on = partial(_call, "PyObject_Vectorcall", ir.I64, fields["fallback"])
    return ir.if_(is_done, lambda: [result], lambda: [passed_on(args, count, keywords)])[0]


def _define() -> ir.Function:
    function = ir.Function("anytile_repeat", [ir.Parameter(f"p{i}", ir.I64) for i in range(4)])
    with ir.building(function) as params:
        function.body.results = [_repeat(*params)]
    return function


@cache
def _imports() -> dict[str, int] | None:
    """None on a system where the libraries that PyTorch's extension needs cannot be searched."""
    torch = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    functions = {name: getattr(torch, name, None) for name in (*_GETTERS, *_OPENMP)}
    functions |= {name: getattr(ctypes.pythonapi, name) for name in _PYTHON}
    found = {x: ctypes.cast(f, ctypes.c_void_p).value or 0 for x, f in functions.items() if f}
    return found if len(found) == len(functions) else None


@cache
def _method(linker: Linker) -> int:
    """The address of a `PyMethodDef`, which is followed by its name."""
    routine = linker.load_for_good(f"repeat {_TYPE} {_ITEMS} {_DATA}", _define, _imports() or {})
    method = system.allocate_for_good(40)
    definition = struct.pack("3Q8x8s", method + 32, routine, _FASTCALL_WITH_KEYWORDS, b"launch")
    ctypes.memmove(method, definition, len(definition))
    return method


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _workspace(size: int) -> tuple[memoryview, int]:
    """Kernels of like sizes share one, and so find it in the cache."""
    memory, address = threads.aligned_bytes(_JOB + size)
    memory[:_JOB] = 0
    return memory.data, address


def _describe(tensor: object, imports: Mapping[str, int]) -> tuple[int, int] | None:
    """Where in its object a tensor's handle lies, and the codes of its type and its device."""
    words = [*(ctypes.c_uint64 * (type(tensor).__basicsize__ // 8)).from_address(id(tensor))]
    if (own := getattr(tensor, "_cdata", -1)) not in words:
        return None
    offset, codes = 8 * words.index(own), ctypes.c_int64()
    getter = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    for i, name in enumerate(_GETTERS[3:]):
        getter(imports[name])(id(tensor) + offset, ctypes.addressof(codes) + 4 * i)
    return offset, codes.value


def _recipe(words: Sequence[int], tables: Sequence[Sequence[Sequence[int]]]) -> bytes:
    head, rest = list(words), list[int]()
    for rows in tables:
        head.append(8 * (len(_FIELDS) + len(rest)))
        cells = [x for row in rows for x in row]
        rest += [8 * (1 + len(cells)), *cells]
    return struct.pack(f"{len(head) + len(rest)}q", *head, *rest)


def repeater(
    executable: Executable,
    call: Call,
    grid: Sequence[int],
    words: Sequence[float],
    tensors: Sequence[TensorArgument],
    pairs: Sequence[Pair],
    read_log: Callable[[memoryview], None] | None,
) -> Callable[..., object] | None:
    """`words` has one for each parameter but the log, which the kernel has if `read_log` is given.

    That is called after an assertion has failed.
    """
    if not (threads.borrows_openmp() and (imports := _imports())):
        return None
    programs = executable.programs_of(*grid)
    count, chunk = executable.division(programs)
    size = executable.workspace_bytes(count)
    memory, workspace = _workspace(1 << (size - 1).bit_length())
    dtypes = [x.dtype for x in executable.layout.parameters]
    log = workspace + _LOG, workspace + _LOG, workspace + _LOG + LOG_BYTES, 1
    given = (log if x is ir.MEMORY else [y] for x, y in zip(dtypes, [*words, 0], strict=False))
    packed = executable.packed(*grid, *(x for each in given for x in each))
    job = memoryview(bytearray(packed)).cast("q")
    job[jobs.CHUNK // 8] = chunk

    def conclude() -> None:
        try:
            executable.conclude(workspace + _JOB, memory[_JOB:].cast("q"), programs, count)
        finally:
            written = bytes(memory[_LOG : _LOG + LOG_BYTES])
            memory[_LOG : _LOG + LOG_BYTES] = bytes(LOG_BYTES)
            if read_log:
                read_log(memoryview(written))

    records, rows = jobs.argument_offsets(dtypes), []
    for position, parameter, alignment, itemsize in tensors:
        if not (described := _describe(call.args[position], imports)):
            return None
        handle, codes = described
        rows.append((position, handle, records[parameter], alignment, itemsize, codes))
    positions = {x.position for x in tensors}
    constants = {i: x for i, x in enumerate(call.args) if i not in positions}
    watches = [*call.watched, (vars(threads), "process", threads.process)]
    kinds = sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter
    objects = sys.intern(call.keyword), call.fallback, conclude, None, *kinds
    entry = executable.entry(count)
    torch_threads = threads.thread_count() if executable.may_share(programs) else 0
    tables = (
        [[*map(id, watch)] for watch in watches],
        [(i, id(type(x)), id(x)) for i, x in constants.items()],
        rows,
        [(records[a], records[b], are_twins) for a, b, are_twins in pairs],
        [job],
    )
    head = len(call.args), *map(id, objects), workspace, entry, torch_threads, count
    kept = _recipe(head, tables), objects, watches, constants
    return _new_function(_method(executable.linker), kept, None)
