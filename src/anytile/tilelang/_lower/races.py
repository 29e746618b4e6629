"""Refuses a parallel loop whose iterations accumulate into one element."""

from __future__ import annotations

from collections.abc import Iterator

from anytile.errors import CompileError
from anytile.tilelang import _tree as tree
from anytile.tilelang._expr import Axis, Expr, Var
from anytile.tilelang._lower.variance import Variance


def check_races(launch: tree.Launch) -> None:
    _check(launch.body, Variance(launch), frozenset(), frozenset())


def _check(
    body: tree.Body, variance: Variance, axes: frozenset[Axis], chosen: frozenset[Axis]
) -> None:
    """`axes` are those of the parallel loops. A guard like `j == 0` picks a lane of `chosen`."""
    for statement in body:
        inner_axes, inner_chosen = axes, chosen
        if isinstance(statement, tree.Lanes):
            inner_axes |= {axis for axis in statement.axes if axis.size > 1}
        elif isinstance(statement, tree.If) and axes:
            for x in _unfolded(statement.condition):
                if x.op in ("eq", "ne") or _picks_one(x):
                    for side in x.args:
                        if all(part.is_pure for part in _unfolded(side)):
                            inner_chosen |= variance.of(side, statement)
        elif type(statement) is tree.Store and not statement.storage.is_private:
            sharing = axes - chosen - variance.of(statement.target, statement)
            if sharing and _accumulates(statement, sharing, variance):
                raise CompileError(
                    f"a race: iterations of a T.Parallel loop accumulate into the same element of "
                    f"`{statement.storage.name}`",
                    statement.location,
                    "use T.reduce_sum or its kin, T.alloc_reducer, T.atomic_add or a T.serial loop",
                )
        for inner in statement.bodies():
            _check(inner, variance, inner_axes, inner_chosen)


def _picks_one(x: Expr) -> bool:
    """Whether it is like `j < 1`."""
    return x.op in ("lt", "le") and x.args[1].is_constant and x.args[1].value + (x.op == "le") == 1


def _unfolded(root: Expr) -> Iterator[Expr]:
    """The expressions in `root`, and in the definitions of its variables."""
    pending, seen = [root], set()
    while pending:
        for x in tree.nodes(pending.pop()):
            yield x
            if isinstance(x, Var) and x.definition is not None and x not in seen:
                seen.add(x)
                pending.append(x.definition)


def _accumulates(store: tree.Store, sharing: frozenset[Axis], variance: Variance) -> bool:
    if not any(x is store.target for x in _unfolded(store.value)):
        return False
    is_step = store.value.op in ("add", "sub") and store.value.args[0] is store.target
    return is_step or bool(sharing & variance.of(store.value, store))
