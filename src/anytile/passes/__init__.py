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
from anytile.passes.equalities import narrow_equalities
from anytile.passes.guards import Proven, Prover, resolve_guards, signed_divisions
from anytile.passes.jump_threading import thread_jumps
from anytile.passes.repetition import compact_carried
from anytile.passes.reports import Reports, lower_reports, writes_log
from anytile.passes.roles.turns import take_turns
from anytile.passes.splitting import short_divisions, split_axes
from anytile.passes.stripping import strip_annotations
from anytile.passes.trimming import LiveLanes
from anytile.passes.views import raise_views
from anytile.passes.whole_tiles import WholeTiles


class Hints(NamedTuple):
    """What a launch says about how to run. Only `cooperative` can change what it does."""

    num_warps: int | None = None
    num_stages: int | None = None
    cooperative: bool = False  # all programs must run at once
    launch_kind: Hashable = None  # what the target finds to set the launch's sizes apart
    overrides: Hashable = None  # of the target's own choices


def sign_prover(function: ir.Function) -> Prover:
    """For the divisions of a traced function whose signs decide whether an axis is split."""
    return Prover(function, claims=signed_divisions(function) if short_divisions(function) else ())


def prepare(function: ir.Function, signs: Proven = frozenset()) -> tuple[ir.Function, Reports]:
    """The rewrites that hold for every launch with these signs. `function` is left as it is."""
    if signs:
        function = resolve_guards(function, signs, tests_others=True)
    function = remove_dead_code(thread_jumps(remove_dead_code(simplify_carried(function))))
    function, reports = lower_reports(fuse_accumulators(function))
    function = raise_views(split_axes(narrow_equalities(function)))
    return compact_carried(drop_settled_bounds(remove_dead_code(function))), reports


def finish(function: ir.Function, proven: Proven, tests_guards: bool) -> ir.Function:
    """Readies a prepared function for a target, given what a `Prover` found for the launch."""
    return ir.verify(remove_dead_code(resolve_guards(function, proven, tests_guards)))
