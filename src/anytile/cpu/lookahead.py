"""Prefetches the row that a later program will read, where an array of indices says which.

An embedding's rows lie anywhere, and a program is too long for the processor to overlap many of
their misses by itself.
"""

from collections.abc import Callable, Sequence

from anytile import ir
from anytile.cpu.accesses import is_view
from anytile.cpu.frame import CACHE_LINE, Frame

_PROGRAMS_AHEAD = 12
_MOST_LINES = 8  # the hardware follows a longer row
_MOST_OPERATIONS = 32  # that are done twice


def indexed_rows(function: ir.Function) -> dict[ir.Op, list[ir.Op]]:
    """The loads of such rows, each with the operations from the program's id to its start."""
    if any(op.name in ("for", "while") for op in function.body.walk()):
        return {}  # the row would be gone again, or is little of the work
    paths: dict[ir.Value, dict[ir.Op, None]] = {}
    unknown: set[ir.Value] = set()  # these may differ between programs, and cannot be repeated
    rows = {}
    for op in function.body.walk():
        if op.name == "load" and is_view(op) and len(op.result.shape) == 1:
            access = ir.Access.split(op.operands)[0]
            path = paths.get(access.start, {})
            if not ir.is_scratch(access.base) and any(x.name == "load" for x in path):
                rows[op] = list(path)
        path = {step: None for x in op.operands for step in paths.get(x, ())}
        is_first_id = op.name == "program_id" and op.attrs["axis"] == 0
        if not unknown.isdisjoint(op.operands) or op.regions:
            unknown.update(op.results)
        elif (path or is_first_id) and len(path) < _MOST_OPERATIONS and _can_repeat(function, op):
            paths[op.result] = path | {op: None}
        elif path:
            unknown.update(op.results)
    return rows


def _can_repeat(function: ir.Function, op: ir.Op) -> bool:
    if op.name == "load":  # only an argument's bounds make it safe to read at any offset
        is_plain = not op.attrs["volatile"] and not ir.is_strong(op)
        return is_plain and not op.result.shape and bool(function.parameter_of(op.operands[0]))
    is_scalar = not any(x.shape or x.dtype is ir.MEMORY for x in op.results)
    return is_scalar and op.name in (*ir.ELEMENTWISE, "program_id")


def prefetch_ahead(
    frame: Frame, load: ir.Op, path: Sequence[ir.Op], own: Callable[[ir.Value], ir.Value]
) -> None:
    """`own` gives this program's value of a scalar."""
    ahead: dict[ir.Value, ir.Value] = {}
    for op in path:
        operands = [ahead.get(x) or own(x) for x in op.operands]
        if op.name == "program_id":
            ahead[op.result] = own(op.result) + _PROGRAMS_AHEAD
        elif op.name == "load":
            ahead[op.result] = _peek(frame, ir.Access.split(operands)[0], op.result.dtype)
        else:
            ahead[op.result] = ir.elementwise(op.name, *operands, **op.attrs)
    access = ir.Access.split(load.operands)[0]
    address = frame.record(own(access.base)).address + ahead[access.start]
    for line in range(0, load.result.count * load.result.dtype.size, CACHE_LINE)[:_MOST_LINES]:
        ir.emit("prefetch", [address, ir.as_i64(line)])


def _peek(frame: Frame, access: ir.Access, dtype: ir.DType) -> ir.Value:
    """Zero outside the array, which is no fault of the program's."""
    record, offset = frame.record(access.base), access.start + access.offsets
    return ir.if_(
        access.mask & record.holds(offset, dtype.size, writes=False),
        lambda: [ir.read(record.address, offset, dtype)],
        lambda: [ir.constant(0, dtype)],
    )[0]
