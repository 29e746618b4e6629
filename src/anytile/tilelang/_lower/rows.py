"""Makes a serial loop over the rows of a buffer one more axis of the parallel loops inside it.

`for i in T.serial(4): for j in T.Parallel(n): b[i, j] = a[i, j]` is then one step on whole tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from anytile.tilelang._language import tree
from anytile.tilelang._language.expr import EVERY_LANE, Axis
from anytile.tilelang._language.linear import linear
from anytile.tilelang._lower.placement import is_tile
from anytile.tilelang._lower.variance import Variance
from anytile.tilelang._lower.widening import is_independent

_PLAIN = (tree.Allocate, tree.Let, tree.Store, tree.If, tree.Loop, tree.Lanes)


def with_rows_merged(launch: tree.Launch, variance: Variance, arrays_overlap: bool) -> tree.Launch:
    def merged(body: tree.Body) -> tree.Body:
        result: tree.Body = []
        for s in body:
            if isinstance(s, tree.Loop) and _walks_rows(s, variance, arrays_overlap):
                result += _distributed(s.body, s.axis, [])
            else:
                result.append(s if isinstance(s, tree.Lanes) else tree.with_bodies(s, merged))
        return result

    return tree.with_bodies(launch, merged)


def _outer(body: tree.Body) -> Iterator[tree.Statement]:
    """The parallel loops, and what stands around them."""
    for statement in body:
        yield statement
        if not isinstance(statement, tree.Lanes):
            for inner in statement.bodies():
                yield from _outer(inner)


def _walks_rows(loop: tree.Loop, variance: Variance, arrays_overlap: bool) -> bool:
    written = tree.written(loop.body)
    if not loop.runs_in_full or loop.axis.size < 2 or EVERY_LANE in tree.leaves(loop.body):
        return False
    if any(type(s) not in _PLAIN for s in tree.walk(loop.body)):
        return False
    for statement in _outer(loop.body):
        if isinstance(statement, tree.Lanes):
            if statement.kind == "each" or not _fits_a_buffer(statement, loop.axis):
                return False
        elif not isinstance(statement, tree.Let | tree.If) or any(
            variance.of(x, statement) or not x.leaves.isdisjoint(written)
            for x in statement.expressions()
        ):
            return False
    is_plain = bool(written) and not tree.operations(loop.body, "dot")
    return is_plain and is_independent(loop, variance, arrays_overlap)


def _fits_a_buffer(lanes: tree.Lanes, rows: Axis) -> bool:
    """Whether it walks the rows of a buffer on chip, and its tiles would be no larger than that."""
    size = rows.size * math.prod(axis.size for axis in lanes.axes)
    return any(
        not (buffer := x.attrs["buffer"]).data.is_global
        and is_tile(buffer)
        and size <= math.prod(buffer.shape)
        and any(rows in linear(index).terms for index in x.args)
        for x in tree.operations(lanes.body, "load")
    )


def _distributed(body: tree.Body, rows: Axis, around: tree.Body) -> Iterator[tree.Statement]:
    """Each parallel loop, with the bindings and branches that stood `around` it now inside it."""
    for statement in body:
        if isinstance(statement, tree.Lanes):
            inner = statement.body
            for s in map(tree.copied, reversed(around)):
                inner = [replace(s, then=inner)] if isinstance(s, tree.If) else [s, *inner]
            yield replace(statement, axes=(rows, *statement.axes), body=inner)
        elif isinstance(statement, tree.If):
            tests = statement.condition, ~statement.condition
            for test, side in zip(tests, statement.bodies(), strict=True):
                guard = tree.If(test, location=statement.location)
                yield from _distributed(side, rows, [*around, guard])
        else:
            around = [*around, statement]
