"""Makes a native Python function that repeats one launch, with other PyTorch tensors.

Between the kernels of a model, Python's own code and data leave the cache, and each of its steps
then takes microseconds. This function tests its arguments, fills in the job and runs the kernel
with none of them. One routine serves every kernel, and a *recipe* of words says what it is to do.
"""

import ctypes
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from anytile import ir, system
from anytile.cpu import job as jobs
from anytile.cpu import threads
from anytile.cpu.launch import Executable
from anytile.cpu.linker import Linker
from anytile.cpu.repeat_routine import (
    GETTERS,
    JOB,
    LAYOUT,
    LOG,
    LOG_BYTES,
    OPENMP,
    PYTHON,
    Recipe,
    define,
)

_FASTCALL_WITH_KEYWORDS = 0x82
_Maker = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_function = _Maker(("PyCFunction_NewEx", ctypes.pythonapi))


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


@cache
def _imports() -> dict[str, int] | None:
    """None on a system where the libraries that PyTorch's extension needs cannot be searched."""
    torch = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    functions = {name: getattr(torch, name, None) for name in (*GETTERS, *OPENMP)}
    functions |= {name: getattr(ctypes.pythonapi, name) for name in PYTHON}
    found = {x: ctypes.cast(f, ctypes.c_void_p).value or 0 for x, f in functions.items() if f}
    return found if len(found) == len(functions) else None


@cache
def _method(linker: Linker) -> int:
    """The address of a `PyMethodDef`, which is followed by its name."""
    routine = linker.load_for_good(f"repeat {LAYOUT}", define, _imports() or {})
    method = system.allocate_for_good(40)
    definition = struct.pack("3Q8x8s", method + 32, routine, _FASTCALL_WITH_KEYWORDS, b"launch")
    ctypes.memmove(method, definition, len(definition))
    return method


@cache
def _workspace(size: int) -> tuple[memoryview, int]:
    """Kernels of like sizes share one, and so find it in the cache."""
    memory, address = threads.aligned_bytes(JOB + size)
    memory[:JOB] = 0
    return memory.data, address


def _describe(tensor: object, imports: Mapping[str, int]) -> tuple[int, int] | None:
    """Where in its object a tensor's handle lies, and the codes of its type and its device."""
    words = [*(ctypes.c_uint64 * (type(tensor).__basicsize__ // 8)).from_address(id(tensor))]
    if (own := getattr(tensor, "_cdata", -1)) not in words:
        return None
    offset, codes = 8 * words.index(own), ctypes.c_int64()
    getter = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    for i, name in enumerate(GETTERS[3:]):
        getter(imports[name])(id(tensor) + offset, ctypes.addressof(codes) + 4 * i)
    return offset, codes.value


def _recipe(words: Sequence[int], tables: Sequence[Sequence[Sequence[int]]]) -> bytes:
    head, rest = list(words), list[int]()
    for rows in tables:
        head.append(8 * (len(Recipe._fields) + len(rest)))
        cells = [x for row in rows for x in row]
        rest += [8 * (1 + len(cells)), *cells]
    return struct.pack(f"{len(head) + len(rest)}q", *Recipe(*head), *rest)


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
    log = workspace + LOG, workspace + LOG, workspace + LOG + LOG_BYTES, 1
    given = (log if x is ir.MEMORY else [y] for x, y in zip(dtypes, [*words, 0], strict=False))
    packed = executable.packed(*grid, *(x for each in given for x in each))
    job = memoryview(bytearray(packed)).cast("q")
    job[jobs.CHUNK // 8], job[jobs.SEATS // 8] = chunk, count

    def conclude() -> None:
        try:
            executable.conclude(workspace + JOB, memory[JOB:].cast("q"), programs, count)
        finally:
            written = bytes(memory[LOG : LOG + LOG_BYTES])
            memory[LOG : LOG + LOG_BYTES] = bytes(LOG_BYTES)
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
