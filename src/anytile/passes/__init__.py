"""Private. The target-neutral rewrites, in their order."""

from collections.abc import Hashable
from typing import NamedTuple

from anytile import ir
from anytile.passes.accumulators import fuse_accumulators
from anytile.passes.analysis.contiguity import AxisInfo
from anytile.passes.analysis.index import IndexAnalysis
from anytile.passes.analysis.uses import use_counts
from anytile.passes.batching import batch_programs, can_batch, varying_values
from anytile.passes.bounds import drop_settled_bounds
from anytile.passes.carried import simplify_carried
from anytile.passes.contraction import contract
from anytile.passes.dead_code import remove_dead_code
from anytile.passes.guards import Proven, Prover, resolve_guards
from anytile.passes.jump_threading import thread_jumps
from anytile.passes.reports import Reports, lower_reports, writes_log
from anytile.passes.views import raise_views
from anytile.passes.whole_tiles import WholeTiles


class Hints(NamedTuple):
    """What a launch says about how to run. Only `cooperative` can change what it does."""

    num_warps: int | None = None
    num_stages: int | None = None
    cooperative: bool = False  # all programs must run at once
    launch_kind: Hashable = None  # what the target finds to set the launch's sizes apart
    overrides: Hashable = None  # of the target's own choices


def prepare(function: ir.Function) -> tuple[ir.Function, Reports]:
    """The rewrites that hold for every launch. `function` is left as it is."""
    function = remove_dead_code(thread_jumps(remove_dead_code(simplify_carried(function))))
    function, reports = lower_reports(fuse_accumulators(function))
    function = drop_settled_bounds(remove_dead_code(raise_views(function)))
    return function, reports


def finish(function: ir.Function, proven: Proven, tests_guards: bool) -> ir.Function:
    """Readies a prepared function for a target, given what a `Prover` found for the launch."""
    return ir.verify(remove_dead_code(resolve_guards(function, proven, tests_guards)))
