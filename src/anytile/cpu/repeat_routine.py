"""The routine behind `repeats`: it tests a call's arguments, fills in the job and runs the kernel.

It has the signature of a Python function that is written in C.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import and_, or_
from typing import Generic, NamedTuple, TypeVar

from anytile import ir
from anytile.cpu import job as jobs

V = ir.Value
Word = TypeVar("Word")

PYTHON = (
    *("PyDict_GetItem", "PyObject_RichCompareBool", "PyObject_Vectorcall", "Py_IncRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread"),
)
OPENMP = "GOMP_parallel", "omp_get_max_threads"
# PyTorch's stable C interface has a function for each of these.
_FACTS = "data_ptr", "storage_offset", "storage_size", "dtype", "device_type"
GETTERS = tuple(f"aoti_torch_get_{fact}" for fact in _FACTS)
_EQUAL = 2  # Py_EQ
# Where CPython keeps an object's type, a tuple's length and items, and the data of bytes.
_TYPE, _LENGTH = object.__basicsize__ - 8, object.__basicsize__
_ITEMS, _DATA = tuple.__basicsize__, bytes.__basicsize__ - 1
# A workspace has a page for these, and then a job and its arenas.
_IS_BUSY, _ANSWERS, LOG, LOG_BYTES, JOB = 0, 64, 128, 64, 4096
_TROUBLES = jobs.UNFINISHED, jobs.HALTED, jobs.OUT_OF_BOUNDS_WRITE, jobs.OUT_OF_BOUNDS_READ

LAYOUT = _TYPE, _ITEMS, _DATA


class Recipe(NamedTuple, Generic[Word]):
    """The words that start one. The last five locate tables, each of which starts with its size."""

    arguments: Word  # how many are positional
    keyword: Word  # this and the next five are Python objects
    fallback: Word
    conclude: Word
    none: Word
    tensor_type: Word
    parameter_type: Word
    workspace: Word
    kernel: Word
    torch_threads: Word  # the setting that `threads` follows from, or 0 if it follows from none
    threads: Word
    watches: Word
    constants: Word
    tensors: Word
    pairs: Word
    job: Word


def _call(symbol: str, result: ir.DType, *arguments: ir.Operand) -> V:
    return ir.emit("call", [*map(ir.as_i64, arguments)], [(result, ())], symbol=symbol).result


def _word(address: V, offset: ir.Operand = 0) -> V:
    return ir.read(address, offset, ir.I64)


def _and_then(holds: V, test: Callable[[], V]) -> V:
    return ir.if_(holds, lambda: [test()], lambda: [ir.FALSE])[0]


def _both(holds: V, *tests: Callable[[], V]) -> V:
    """Each test is made only if all before it hold."""
    return reduce(_and_then, tests, holds)


class _Routine:
    def __init__(self, recipe: V, args: V) -> None:
        self.recipe, self.args = recipe, args
        self.fields = Recipe(*(_word(recipe, 8 * i) for i in range(len(Recipe._fields))))
        self.workspace = self.fields.workspace
        self.job = self.workspace + JOB

    def _rows(self, offset: V) -> tuple[V, V]:
        table = self.recipe + offset
        return table + 8, table + _word(table)

    def _all(self, table: V, width: int, test: Callable[..., V]) -> V:
        def row(at: V, holds: ir.Values) -> ir.Values:
            return [_both(holds[0], lambda: test(*(_word(at, 8 * i) for i in range(width))))]

        return ir.for_(*self._rows(table), 8 * width, [ir.TRUE], row)[0]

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
            calls = zip(GETTERS, places, strict=True)
            failures = reduce(or_, [_call(name, ir.I32, given + handle, at) for name, at in calls])
            address, offset, size, codes = (_word(x) for x in places[:4])
            low = address - offset * itemsize
            for i, value in enumerate((address, low, low + size)):
                ir.write(self.job + record, 8 * i, value)
            is_aligned = ir.not_equal(low, 0) & ir.equal(address & alignment - 1, 0)
            return ir.equal(failures, 0) & ir.equal(codes, like) & is_aligned

        kind = _word(given, _TYPE)
        is_plain = ir.equal(kind, self.fields.tensor_type) | ir.equal(
            kind, self.fields.parameter_type
        )
        return _both(is_plain, read)

    def _lie_so(self, first: V, second: V, are_twins: V) -> V:
        a, b = (jobs.Record.read(self.job, x) for x in (first, second))
        are_apart = (a.high <= b.low) | (b.high <= a.low)
        return ir.select(ir.equal(are_twins, 0), are_apart, ir.equal(a.address, b.address))

    def _has_its_threads(self) -> V:
        expected = ir.cast(self.fields.torch_threads, ir.I32)
        return ir.equal(expected, 0) | ir.equal(expected, _call("omp_get_max_threads", ir.I32))

    def prepare(self) -> V:
        """Fills in the job, and says whether the call suits it."""
        start, end = self._rows(self.fields.job)
        ir.for_(0, end - start, 8, (), lambda at, _: ir.write(self.job, at, _word(start, at)))
        return _both(
            self._all(self.fields.watches, 3, self._is_unchanged),
            partial(self._all, self.fields.constants, 3, self._is_same),
            partial(self._all, self.fields.tensors, 6, self._takes_tensor),
            partial(self._all, self.fields.pairs, 3, self._lie_so),
            self._has_its_threads,
        )

    def run(self) -> ir.Values:
        kernel, count = self.fields.kernel, self.fields.threads
        state = _call("PyEval_SaveThread", ir.I64)
        ir.if_(
            count > 1,
            partial(ir.call, "GOMP_parallel", kernel, self.job, self.fields.torch_threads, 0),
            partial(ir.call, "anytile_invoke", kernel, self.job),
        )
        ir.call("PyEval_RestoreThread", state)

        def none() -> ir.Values:
            ir.call("Py_IncRef", self.fields.none)
            return [self.fields.none]

        return ir.if_(
            reduce(and_, [ir.equal(_word(self.job, x), 0) for x in _TROUBLES]),
            none,
            lambda: [_call("PyObject_Vectorcall", ir.I64, self.fields.conclude, 0, 0, 0)],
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
        ir.equal(count, fields.arguments) & ir.not_equal(keywords, 0),
        lambda: ir.equal(_word(keywords, _LENGTH), 1),
        lambda: ir.equal(_word(keywords, _ITEMS), fields.keyword),
        lambda: ir.equal(ir.update("exchange", lock, ir.as_i64(1)), 0),
    )
    is_done, result = ir.if_(is_ours, attempt, lambda: [ir.FALSE, ir.as_i64(0)])
    passed_on = partial(_call, "PyObject_Vectorcall", ir.I64, fields.fallback)
    return ir.if_(is_done, lambda: [result], lambda: [passed_on(args, count, keywords)])[0]


def define() -> ir.Function:
    function = ir.Function("anytile_repeat", [ir.Parameter(f"p{i}", ir.I64) for i in range(4)])
    with ir.building(function) as params:
        function.body.results = [_repeat(*params)]
    return function
