"""Splits an axis of a parallel loop in two, where an index divides it by a constant.

`peak[j // 8]` then names the outer axis alone, so `peak` can be an SSA tile.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Axis, Expr, Leaf
from anytile.tilelang._language.linear import linear
from anytile.tilelang._lower.placement import scratch_storages
from anytile.tilelang._lower.substitution import Substitution, can_substitute
from anytile.tilelang._lower.variance import Variance


def with_axes_split(launch: tree.Launch) -> tree.Launch:
    """Only for the buffers that it keeps out of scratch memory."""
    if not tree.operations(launch.body, "idiv", "rem"):
        return launch
    wanted = {x for x in scratch_storages(launch, Variance(launch)) if not x.is_global}
    while wanted:
        trial = replace(launch, body=_split_loops(launch.body, wanted))
        if not (stuck := wanted & scratch_storages(trial, Variance(trial))):
            return trial
        wanted -= stuck
    return launch


def _split_loops(body: tree.Body, storages: Container[Storage]) -> tree.Body:
    result: tree.Body = []
    for statement in body:
        twin = tree.with_bodies(statement, lambda inner: _split_loops(inner, storages))
        while isinstance(twin, tree.Lanes) and (cut := next(_cuts(twin, storages), None)):
            twin = _split(twin, *cut)
        result.append(twin)
    return result


def _cuts(loop: tree.Lanes, storages: Container[Storage]) -> Iterator[tuple[Axis, int]]:
    """An axis, and the size that its inner part should have."""
    elements = (x for x in tree.operations(loop.body, "load") if x.attrs["buffer"].data in storages)
    for x in tree.unfolded(*(index for element in elements for index in element.args)):
        terms = linear(x.args[0]).terms if _divides(x) else {}
        for axis in filter(terms.__contains__, loop.axes):
            size, rest = divmod(int(x.args[1]), terms[axis])
            is_even = not rest and 1 < size < axis.size and axis.size % size == 0
            # A scan or a product names its axes, which have to stay whole.
            if (
                is_even
                and can_substitute(loop.body)
                and not tree.operations(loop.body, "scan", "dot")
            ):
                yield axis, size


def _divides(x: Expr) -> bool:
    return x.op in ("idiv", "rem") and x.dtype._is_integer and x.args[1].is_constant


def _split(loop: tree.Lanes, axis: Axis, size: int) -> tree.Lanes:
    following = min((x.rank for x in loop.axes if x.rank > axis.rank), default=axis.rank + 1)
    middle = (axis.rank + min(following, int(axis.rank) + 1)) / 2
    outer, inner = Axis(axis.size // size, axis.rank), Axis(size, middle)
    names: dict[Leaf, Expr] = {x: x.index() for x in loop.axes}  # so that all are folded again
    names[axis] = outer.index() * size + inner.index()
    axes = tuple(part for x in loop.axes for part in ((outer, inner) if x is axis else (x,)))
    return replace(loop, axes=axes, body=_Dividing(names, {}).body(loop.body))


class _Dividing(Substitution):
    """Folds `(8 * a + b) // 8` and `(8 * a + b) % 8`, where `b` is below 8."""

    def rebuilt(self, x: Expr) -> Expr:
        new = super().rebuilt(x)
        if _divides(new) and new.is_pure and (divisor := int(new.args[1])) > 0:
            whole, rest = (form := linear(new.args[0])).divided(divisor)
            is_natural = form.bounds[0] >= 0 and form.bounds[1] <= new.dtype._carrier.highest
            if is_natural and rest.bounds[0] >= 0 and rest.bounds[1] < divisor:
                return (whole if new.op == "idiv" else rest).as_type(new.dtype)
        return new
