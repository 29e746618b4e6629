"""Private. The target-neutral rewrites, in their order."""

from typing import NamedTuple

from anytile import ir
from anytile.passes.assumptions import Assumptions
from anytile.passes.dead_code import remove_dead_code
from anytile.passes.divisors import Divisors, divisors
from anytile.passes.reports import Reports, lower_reports


class Hints(NamedTuple):
    """What a launch says about how to run. Only `cooperative` has meaning."""

    num_warps: int | None = None
    num_stages: int | None = None
    cooperative: bool = False  # all programs must run at once


class Prepared(NamedTuple):
    function: ir.Function
    assumptions: Assumptions
    reports: Reports


def prepare(function: ir.Function, sizes: tuple[int, ...], guards_views: bool) -> Prepared:
    """Readies a traced function for a target, for launches like the one with `sizes`."""
    function, reports = lower_reports(remove_dead_code(function))
    return Prepared(ir.verify(function), Assumptions(), reports)
