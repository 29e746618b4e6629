"""Sorts launches into the few kinds that are worth compiling for."""

import math
from collections.abc import Sequence
from enum import Flag, auto
from functools import lru_cache

from anytile import ir, passes
from anytile.gpu.registers import overflows_registers
from anytile.gpu.tiles.ordering import order_of, window_axis
from anytile.gpu.tiles.partitioning import has_aligned_stores
from anytile.gpu.tiles.persistence import can_persist
from anytile.passes.analysis.divisibility import Divisibility, alignment_of
from anytile.passes.analysis.intervals import Interval

_THIN_PROGRAMS = 16  # for each multiprocessor, at the most
_MOST_BLOCKS_ON_AN_SM = 32
_SMALL_TILE = 2048  # a larger one has enough threads in any grid
_REMEMBERED_KINDS = 256
_BLOCK_STARTS = 3  # about so many iterations of a loop of dots take as long as starting two blocks


class LaunchKind(Flag):
    """What sets a launch apart. Only kernels with dots get any but the first three."""

    ONE_WAVE = auto()  # all its programs could be resident at once
    THIN = auto()  # the grid fills the GPU only if each program has many threads
    SPARSE = auto()  # it has at most four programs for each multiprocessor
    TWO_PER_SM = auto()  # or two
    ONE_PER_SM = auto()  # or one
    HALF_IDLE = auto()  # and at least half of them have none
    MOSTLY_IDLE = auto()  # or three quarters
    WILD_STRIDES = auto()  # some integer argument is negative, or 2^32 or more
    ALIGNED_STORES = auto()  # as `has_aligned_stores` says
    EVEN_PAIRS = auto()  # programs differ in length, but a long and a short one each fill the waves


_MOST_PROGRAMS = {  # for each multiprocessor
    LaunchKind.SPARSE: 4,
    LaunchKind.TWO_PER_SM: 2,
    LaunchKind.ONE_PER_SM: 1,
    LaunchKind.HALF_IDLE: 1 / 2,
    LaunchKind.MOSTLY_IDLE: 1 / 4,
}


def kind_of(hints: passes.Hints) -> LaunchKind:
    return hints.launch_kind if isinstance(hints.launch_kind, LaunchKind) else LaunchKind(0)


def most_programs_per_sm(hints: passes.Hints, parts: int = 1) -> int:
    limits = (math.ceil(parts * most) for x, most in _MOST_PROGRAMS.items() if x in kind_of(hints))
    return min(limits, default=_MOST_BLOCKS_ON_AN_SM)


def launch_kind(
    function: ir.Function, ranges: Sequence[Interval], multiprocessors: int
) -> LaunchKind | None:
    """`ranges` are those of the grid's sizes, and then of the integer arguments."""
    programs = math.prod(most for _, most in ranges[:3]) / multiprocessors
    kind = LaunchKind(sum(x.value for x, most in _MOST_PROGRAMS.items() if programs <= most))
    if programs <= _THIN_PROGRAMS:
        kind |= LaunchKind.THIN
    if programs <= _MOST_BLOCKS_ON_AN_SM:
        kind |= LaunchKind.ONE_WAVE
    if any(least < 0 or most >> 32 for least, most in ranges[3:]):
        kind |= LaunchKind.WILD_STRIDES
    if programs > 2 and (axis := _paired_axis(function)) is not None:
        pair, waves = ranges[axis][1] + 1, programs / 2  # iterations, if the tiles are square
        if math.ceil(waves) * pair < waves * (pair + _BLOCK_STARTS):
            kind |= LaunchKind.EVEN_PAIRS
    return _kind_for(function, kind, tuple(map(alignment_of, ranges[3:])))


@lru_cache(_REMEMBERED_KINDS)
def _paired_axis(function: ir.Function) -> int | None:
    if not (any(op.name == "dot" for op in function.body.walk()) and can_persist(function)):
        return None
    return order.axis if (order := order_of(function)) else window_axis(function)


@lru_cache(_REMEMBERED_KINDS)  # as a size may change at every launch
def _kind_for(
    function: ir.Function, kind: LaunchKind, alignments: tuple[int, ...]
) -> LaunchKind | None:
    """As much of `kind` as matters to `function`, and what only its code can tell."""
    ops = list(function.body.walk())
    has_dots = any(op.name == "dot" for op in ops)
    if not loads_in_loop(ops):
        is_small = not has_dots and 1 < largest_tile(ops) <= _SMALL_TILE
        return LaunchKind.SPARSE if is_small and LaunchKind.SPARSE in kind else None
    if not has_dots:
        if LaunchKind.SPARSE in kind:
            return LaunchKind.SPARSE
        if combines_each_load(ops) and not stores_combined_rows(ops):
            return kind & LaunchKind.THIN or None
        return kind & LaunchKind.ONE_WAVE or None
    may_be_halved = LaunchKind.HALF_IDLE in kind or overflows_registers(function)
    if may_be_halved and has_aligned_stores(function, Divisibility(function, alignments)):
        kind |= LaunchKind.ALIGNED_STORES
    return kind & ~(LaunchKind.THIN | LaunchKind.ONE_WAVE) or None


def largest_tile(ops: list[ir.Op]) -> int:
    return max((x.count for op in ops for x in (*op.operands, *op.results)), default=1)


def stores_combined_rows(ops: list[ir.Op]) -> bool:
    """Whether a loop finishes rows of its own in each iteration, as a norm's backward pass does."""
    loops = ({op.name for op in x.nested()} for x in ops if x.name == "for")
    return any("reduce" in names and not names.isdisjoint({"store", "atomic"}) for names in loops)


def loads_in_loop(ops: list[ir.Op]) -> bool:
    loops = (op.regions[-1] for op in ops if op.name in ("for", "while"))
    return any(op.name == "load" and op.result.shape for body in loops for op in body.walk())


def combines_each_load(ops: list[ir.Op]) -> bool:
    """A reduction after a loop is paid for once, and so does not count."""
    streams = [op.regions[-1] for op in ops if op.name in ("for", "while") and loads_in_loop([op])]
    inner = [op for body in streams for op in body.walk()]
    return any(op.name in ("reduce", "scan") for op in inner or ops)
