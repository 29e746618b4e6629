"""Shortens a parallel loop whose whole body stands under `if i < 16`, so that it needs no mask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anytile.tilelang._language import tree
from anytile.tilelang._language.expr import EVERY_LANE, Axis, Expr, Var
from anytile.tilelang._lower.substitution import can_substitute, substituted


def narrowed(body: tree.Body) -> tree.Body:
    copies = (tree.with_bodies(statement, narrowed) for statement in body)
    return [
        _narrowed(s) if isinstance(s, tree.Lanes) and s.kind == "parallel" else s for s in copies
    ]


def _narrowed(loop: tree.Lanes) -> tree.Lanes:
    lets, branch = loop.body[:-1], loop.body[-1] if loop.body else None
    if (
        not isinstance(branch, tree.If)
        or branch.otherwise
        or not all(isinstance(statement, tree.Let) for statement in lets)
        or EVERY_LANE in tree.leaves(lets) | branch.condition.leaves  # an atomic
        or not can_substitute(loop.body)
    ):
        return loop
    for axis, size in _limits(branch.condition):
        if axis in loop.axes and 0 < size < axis.size:
            short = Axis(size, axis.rank)
            axes = tuple(short if x is axis else x for x in loop.axes)
            loop = replace(loop, axes=axes, body=substituted(loop.body, axis, short.index()))
    return loop


def _limits(condition: Expr) -> Iterator[tuple[Axis, int]]:
    """The constants that it needs indices to be below."""
    if isinstance(condition, Var) and condition.definition is not None:
        yield from _limits(condition.definition)
    elif condition.op == "and":
        for side in condition.args:
            yield from _limits(side)
    elif condition.op == "lt" and condition.args[0].op == "index" and condition.args[1].is_constant:
        yield condition.args[0].attrs["axis"], int(condition.args[1])
