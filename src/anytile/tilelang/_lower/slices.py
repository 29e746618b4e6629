"""Unrolls a long serial loop that reads an operand of `T.gemm` once, a slice in each iteration.

`for k in T.serial(64): for i in T.Parallel(n): total[i] += x[i, k]` then adds in the same order,
and the fragment `x` stays out of scratch memory, where its load could not be pipelined.
"""

from __future__ import annotations

import math
from collections.abc import Container, Set

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Axis, Expr, expr
from anytile.tilelang._lower.placement import is_tile, runs_of, scratch_storages
from anytile.tilelang._lower.substitution import can_substitute, substituted
from anytile.tilelang._lower.variance import Variance

_MOST_SLICES = 64
_MOST_STATEMENTS = 8  # in an iteration


def with_slices_unrolled(launch: tree.Launch, in_scratch: Set[Storage]) -> tree.Launch:
    """Only if that makes a tile of such a fragment."""
    dots = tree.operations(launch.body, "dot")
    operands = {leaf for x in dots for operand in x.args[:2] for leaf in operand.leaves}
    fragments = {x for x in in_scratch if x in operands and x.locality == 2 and not x.is_private}
    if not fragments:
        return launch

    def unrolled(body: tree.Body) -> tree.Body:
        result: tree.Body = []
        for s in (tree.with_bodies(statement, unrolled) for statement in body):
            if isinstance(s, tree.Loop) and _reads_slices(s, fragments):
                copies = (substituted(s.body, s.axis, expr(i)) for i in range(s.axis.size))
                result += [statement for each in copies for statement in each]
            else:
                result.append(s)
        return result

    trial = tree.with_bodies(launch, unrolled)
    return trial if fragments - scratch_storages(trial, Variance(trial)) else launch


def _reads_slices(loop: tree.Loop, fragments: Container[Storage]) -> bool:
    if not loop.runs_in_full or loop.axis.size > _MOST_SLICES or len(loop.body) != 1:
        return False
    (lanes,), written = loop.body, tree.written(loop.body)
    if not (isinstance(lanes, tree.Lanes) and lanes.kind == "parallel"):
        return False
    loads = tree.operations(lanes.body, "load")
    moving = {x for x in loads if any(loop.axis in y.leaves for y in tree.unfolded(*x.args))}
    storages = {x.attrs["buffer"].data for x in moving}
    return (
        bool(moving)
        and all(x in fragments and x not in written for x in storages)
        and all(_is_slice(x, loop.axis, {*lanes.axes}) for x in moving)
        and len([*tree.walk(lanes.body)]) <= _MOST_STATEMENTS
        and can_substitute(loop.body)
    )


def _is_slice(element: Expr, step: Axis, lanes: Set[Axis]) -> bool:
    """Whether the steps and the lanes come to each element once, and each step to a box."""
    buffer, axes = element.attrs["buffer"], {step, *lanes}
    if not is_tile(buffer) or math.prod(buffer.shape) != math.prod(x.size for x in axes):
        return False
    if any(axis.size.bit_count() > 1 for axis in lanes):  # or no layout would suit all the slices
        return False
    runs = runs_of(element, (), axes)
    return runs is not None and all(run.is_whole and step not in run.axes[1:] for run in runs)
