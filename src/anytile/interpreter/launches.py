"""The two ends of an interpreted launch: reading its words, and reporting what went wrong."""

import warnings
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from anytile import ir
from anytile.errors import OutOfBoundsError, OutOfBoundsWarning
from anytile.interpreter.memory import Region


def arguments_in(function: ir.Function, words: Iterable[Any]) -> list[Any]:
    """A launch's words on the host, with those of each array gathered into a `Region`."""
    pending = iter(words)
    return [
        Region(*[next(pending) for _ in Region._fields])
        if parameter.dtype is ir.MEMORY
        else next(pending)
        for parameter in function.parameters
    ]


def report_out_of_bounds(
    accesses: Iterable[ir.Op], names: Mapping[ir.Op, set[str]] = MappingProxyType({})
) -> None:
    """Warns of each read, and raises for the first write. `names` are the arrays, where known."""
    ops = dict.fromkeys(accesses)
    arrays = {op: " and ".join(f"`{x}`" for x in sorted(names.get(op, ()))) for op in ops}
    reads = [op for op in ops if op.name in ("load", "thread_load")]
    try:
        for location, array in dict.fromkeys((op.location, arrays[op]) for op in reads):
            message = f"{location}: this reads outside {array or 'its array'}"
            warnings.warn(message, OutOfBoundsWarning, 3)
    finally:  # a filter may have made a warning an error, and a write matters more
        for op in (op for op in ops if op not in reads):
            raise OutOfBoundsError(f"this writes outside {arrays[op] or 'its array'}", op.location)
