"""What goes into a compilation beside the function, and what comes out. Both are data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from anytile import ir, passes
from anytile.compiler.target import Binary
from anytile.passes.analysis.intervals import Interval


class Assumptions(NamedTuple):
    """What holds of every launch that the code is for."""

    parameters: tuple[ir.Parameter, ...]  # types, alignment and aliasing
    ranges: tuple[Interval, ...]  # of the grid's three sizes, and then of the integer arguments

    @staticmethod
    def of_launch(function: ir.Function, sizes: Sequence[int]) -> "Assumptions":
        return Assumptions(function.parameters, tuple(zip(sizes, sizes, strict=True)))

    @staticmethod
    def of_types(function: ir.Function) -> "Assumptions":
        """For any grid, and any integers that the parameters can hold."""
        integers = [x.dtype for x in function.parameters if x.dtype.is_integer]
        ranges = [(0, ir.I32.highest)] * 3 + [(x.lowest, x.highest) for x in integers]
        return Assumptions(function.parameters, tuple(ranges))


@dataclass(frozen=True)
class Artifact(Generic[Binary]):
    binary: Binary
    assumptions: Assumptions  # the code is wrong for a launch that breaks them
    # The prints and assertions. With any, the code takes one more array, which is their log.
    reports: passes.Reports
    writes_log: bool  # it may not, if the assumptions prove every assertion
    key: str = ""  # by which a cache has the binary, if one does
