"""The two ends of an interpreted launch: reading its words, and reporting what went wrong."""

import warnings
from collections.abc import Iterable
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


def report_out_of_bounds(accesses: Iterable[ir.Op]) -> None:
    """Warns of each line's reads, and raises for the first write."""
    for name, location in dict.fromkeys((op.name, op.location) for op in accesses):
        if name not in ("load", "thread_load"):
            raise OutOfBoundsError("this writes outside its array", location)
        warnings.warn(f"{location}: this reads outside its array", OutOfBoundsWarning, 3)
