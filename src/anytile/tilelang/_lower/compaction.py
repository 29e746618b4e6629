"""Turns `for k in ...: if wanted(k): multiply` into a loop over a list of the wanted `k`.

All the conditions are evaluated at once. What is left has no branch, so a target can load the
tiles of the next wanted iteration ahead, however many are skipped on the way.
"""

from __future__ import annotations

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.dtypes import INT32
from anytile.tilelang._language.expr import RUNNING, Axis, Expr, Var, cast, ceildiv, expr
from anytile.tilelang._language.reductions import combined
from anytile.tilelang._lower.substitution import can_substitute, substituted
from anytile.tilelang._lower.variance import Variance

_LEAST_ITERATIONS = 4
_LONGEST_LIST = 512


def compacted(body: tree.Body, variance: Variance, arrays_overlap: bool) -> tree.Body:
    result: tree.Body = []
    for statement in body:
        twin = tree.with_bodies(statement, lambda x: compacted(x, variance, arrays_overlap))
        if isinstance(statement, tree.Loop) and _is_filtered(statement, variance, arrays_overlap):
            assert isinstance(twin, tree.Loop) and twin.count is not None
            result += _over_lists(twin, twin.count)
        else:
            result.append(twin)
    return result


def _is_filtered(loop: tree.Loop, variance: Variance, arrays_overlap: bool) -> bool:
    """Whether its body is one branch around a product, which all lanes take alike."""
    lets, branch = loop.body[:-1], loop.body[-1] if loop.body else None
    if (
        loop.condition is not None
        or loop.count is None
        or loop.count.dtype is not INT32
        or loop.axis.size < _LEAST_ITERATIONS
        or not isinstance(branch, tree.If)
        or branch.otherwise
        or not all(isinstance(statement, tree.Let) for statement in lets)
        or variance.scopes[loop].lanes != variance.threads
        or variance.axes[branch]
    ):
        return False
    read, written = tree.leaves(lets) | branch.condition.leaves, tree.written(loop.body)
    # Another block may change what the conditions read while this one waits for it.
    may_wait = tree.operations(branch.then, "watch", "atomic")
    return (
        bool(tree.operations(branch.then, "dot"))
        and not may_wait
        and not any(variance.of(x, s) for s in lets for x in s.expressions())
        and read.isdisjoint({RUNNING, *written})
        and not (arrays_overlap and any(storage.is_global for storage in written))
        and can_substitute(loop.body)
    )


def _over_lists(loop: tree.Loop, count: Expr) -> tree.Body:
    """A long loop is taken a list at a time."""
    if loop.axis.size <= _LONGEST_LIST:
        return _over_a_list(loop, count, expr(0), loop.axis.size)
    part = Axis(-(-loop.axis.size // _LONGEST_LIST))
    body = _over_a_list(loop, count, part.index() * _LONGEST_LIST, _LONGEST_LIST)
    return [
        tree.Loop(part, expr(ceildiv(count, _LONGEST_LIST)), None, body, location=loop.location)
    ]


def _over_a_list(loop: tree.Loop, count: Expr, first: Expr, length: int) -> tree.Body:
    *lets, branch = loop.body
    assert isinstance(branch, tree.If)
    at, lane, step = loop.location, Axis(length), Axis(length)
    wanted = Buffer(length, INT32, Storage("shared"))
    total = Buffer(1, INT32, Storage("local.fragment"))
    holds, place = Var("holds", INT32, (0, 1)), Var("place", INT32, (0, length))
    found, index = Var("found", INT32, (0, length)), Var("index", INT32, (0, loop.axis.size - 1))

    # A copy binds names of its own, so the condition leaves it through a buffer.
    taken = Buffer(length, INT32, Storage("local.fragment"))
    own = taken._load([lane.index()])
    mark = tree.Store(
        own, cast(branch.condition & (lane.index() < count - first), INT32), location=at
    )
    listing: tree.Body = [
        *substituted([*lets, mark], loop.axis, first + lane.index()),
        tree.Let(holds, own, location=at),
        tree.Let(place, combined("scan", "add", holds, lane, reverse=False), location=at),
        tree.If(
            holds > 0,
            [tree.Store(wanted._load([place - 1]), first + lane.index(), location=at)],
            location=at,
        ),
        tree.Update(total._load([0]), holds, "add", location=at),
    ]
    body = substituted([*_needed(lets, branch.then), *branch.then], loop.axis, index)
    body.insert(0, tree.Let(index, wanted._load([step.index()]), location=at))
    return [
        *(tree.Allocate(x.data, location=at) for x in (wanted, total, taken)),
        tree.Lanes((lane,), "parallel", listing, location=at),
        tree.Let(found, total._load([0]), location=at),
        tree.Loop(step, found, None, body, location=at),
    ]


def _needed(lets: tree.Body, users: tree.Body) -> tree.Body:
    kept: tree.Body = []
    for let in reversed(lets):
        if isinstance(let, tree.Let) and let.name in tree.leaves([*kept, *users]):
            kept.insert(0, let)
    return kept
