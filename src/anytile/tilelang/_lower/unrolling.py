"""Unrolls serial loops where that makes an index or a condition constant.

A buffer that a short loop walks through can then be an SSA tile, and a shuffle has a known source.
A branch on `k % 2` is gone once each iteration does the work of two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Axis, Expr, apply, cast, expr
from anytile.tilelang._lower.pieces import SHORT_ARRAY, piece_widths, with_arrays_cut
from anytile.tilelang._lower.placement import is_tile, scratch_storages
from anytile.tilelang._lower.slices import with_slices_unrolled
from anytile.tilelang._lower.substitution import can_substitute, periodic, substituted
from anytile.tilelang._lower.variance import Variance
from anytile.tilelang._lower.widening import widened

_MOST_COPIES = 16
_MOST_STATEMENTS = 512  # in what a loop becomes
_LONG_LOOPS = 4  # times as much, to keep a thread's own array in registers
_MOST_LOADS = 32  # iterations of a nest
_PLAIN = tree.Allocate, tree.Let, tree.Store, tree.If, tree.Loop, tree.Lanes
_COSTLY = ("idiv", "rem", "shl", "shr")
_LONGEST_PERIOD = 4
_LEAST_PIPELINED_BYTES = 1024
_MOST_LOADED_BYTES = 64 << 10  # in an iteration, so that a pipeline still has room for three


def unroll(launch: tree.Launch, arrays_overlap: bool) -> tree.Launch:
    """Gives a changed copy."""
    launch = tree.with_bodies(launch, lambda body: _unrolled(_by_periods(body), _costly_operands))
    launch = _for_buffers(launch, arrays_overlap)
    launch = tree.with_bodies(launch, partial(_with_loads_together, in_role=bool(launch.in_memory)))
    return with_arrays_cut(launch)


def _for_buffers(launch: tree.Launch, arrays_overlap: bool) -> tree.Launch:
    in_scratch = {x for x in scratch_storages(launch, Variance(launch)) if not x.is_global}
    result, rescued = _out_of_scratch(launch, in_scratch)
    if private := {x for x in in_scratch - rescued if x.is_private and is_tile(x.root)}:
        # Loops that are too long to unroll may be widened, once their counts are constant.
        trial = tree.with_bodies(
            launch, partial(_unrolled, find=partial(_counts, storages=private))
        )
        longest = max(int(math.prod(x.root.shape)) for x in private)
        trial = widened(tree.with_bodies(trial, _with_exact_axes), arrays_overlap, longest)
        trial, more = _out_of_scratch(trial, in_scratch)
        if more > rescued:
            result, rescued = trial, more
    if private := {x for x in in_scratch - rescued if x.is_private and is_tile(x.root)}:
        # What is left carries values through long loops, which the original's compiler unrolls.
        trial, more = _out_of_scratch(result, private, _LONG_LOOPS)
        long = {x for x in more if math.prod(x.root.shape) > SHORT_ARRAY}
        if long <= piece_widths(trial.body).keys():
            result = trial
    return with_slices_unrolled(result, in_scratch - rescued)


def unroll_asynchronous(launch: tree.Launch) -> tree.Launch:
    """Unrolls the short loops that start copies or products, so that their places are constants.

    One that also waits is a pipeline, and is unrolled only if it asks to be.
    """

    def unrolled(body: tree.Body) -> tree.Body:
        result: tree.Body = []
        for statement in body:
            twin = tree.with_bodies(statement, unrolled)
            if isinstance(twin, tree.Loop) and (count := _copies_of(twin)):
                kinds = {type(s) for s in tree.walk(twin.body)}
                waits = kinds & {tree.Wait, tree.Drain, tree.Barrier}
                if tree.Async in kinds and (twin.asks_to_unroll or not waits):
                    copies = (substituted(twin.body, twin.axis, expr(i)) for i in range(count))
                    result += [s for each in copies for s in _with_exact_axes(each)]
                    continue
            result.append(twin)
        return result

    starts_work = any(isinstance(s, tree.Async) for s in tree.walk(launch.body))
    return tree.with_bodies(launch, unrolled) if starts_work else launch


def _copies_of(loop: tree.Loop) -> int:
    """Its count, if it is short enough to unroll."""
    if loop.condition is not None or loop.count is None or not loop.count.is_constant:
        return 0
    count = int(loop.count)
    is_short = count <= min(_MOST_COPIES, loop.axis.size)
    is_small = is_short and count * _size(loop.body) <= _MOST_STATEMENTS
    return max(count, 0) if is_small and can_substitute(loop.body) else 0


def _out_of_scratch(
    launch: tree.Launch, wanted: set[Storage], scale: int = 1
) -> tuple[tree.Launch, set[Storage]]:
    """Unrolls for those storages that then are tiles, and says which they are."""
    while wanted:
        trial = tree.with_bodies(
            launch, partial(_unrolled, find=partial(_indices, storages=wanted), scale=scale)
        )
        if not (stuck := wanted & scratch_storages(trial, Variance(trial))):
            return trial, wanted
        wanted = wanted - stuck
    return launch, wanted


def _with_exact_axes(body: tree.Body) -> tree.Body:
    """The copies of an unrolled loop's inner loop share an axis, as long as the longest.

    One can be widened only with an axis of its own.
    """
    copies = [tree.with_bodies(statement, _with_exact_axes) for statement in body]
    for position, loop in enumerate(copies):
        if not (isinstance(loop, tree.Loop) and loop.condition is None and loop.count is not None):
            continue
        if loop.count.is_constant and int(loop.count) > 0 and can_substitute(loop.body):
            axis = Axis(int(loop.count), loop.axis.rank)
            inner = substituted(loop.body, loop.axis, axis.index(loop.count.dtype))
            copies[position] = replace(loop, axis=axis, body=inner)
    return copies


def _is_shared_out(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Lanes) and statement.kind != "each"


def _size(body: tree.Body) -> int:
    return sum(1 for _ in tree.walk(body))


def _unrolled(
    body: tree.Body, find: Callable[[tree.Body], Iterator[Expr]], scale: int = 1
) -> tree.Body:
    """Unrolls each short loop whose index is in the expressions that `find` gives for its body.

    `scale` multiplies the limits, for loops that have no parallel loops inside.
    """
    result: tree.Body = []
    for statement in body:
        twin = tree.with_bodies(statement, lambda inner: _unrolled(inner, find, scale))
        times = 1 if scale == 1 or any(map(_is_shared_out, tree.walk([twin]))) else scale
        if (
            isinstance(twin, tree.Loop)
            and twin.condition is None
            and twin.count is not None
            and twin.count.is_constant
            and (count := int(twin.count)) <= min(times * _MOST_COPIES, twin.axis.size)
            and count * _size(twin.body) <= times * _MOST_STATEMENTS
            and any(twin.axis in x.leaves for x in tree.unfolded(*find(twin.body)))
            and not _is_pipelined(twin.body)
            and can_substitute(twin.body)
        ):
            # The count of an inner loop may have become constant.
            copies = (substituted(twin.body, twin.axis, expr(i)) for i in range(count))
            result += [s for each in copies for s in _unrolled(each, find, scale)]
        else:
            result.append(twin)
    return result


def _with_loads_together(body: tree.Body, in_role: bool, is_parallel: bool = False) -> tree.Body:
    """Unrolls small loops of a lane's own, so that their loads from arrays can start at once.

    A GPU's compiler does that for itself, but not for a nest, such as a pooling's window, nor in a
    role, nor past a store to shared memory.
    """
    result: tree.Body = []
    for s in body:
        inner = list(tree.walk([s]))
        loops = [x for x in inner if isinstance(x, tree.Loop)]
        if isinstance(s, tree.Loop) and 0 < math.prod(map(_copies_of, loops)) <= _MOST_LOADS:
            is_staged = s.asks_to_unroll and any(x.locality == 1 for x in tree.written([s]))
            is_own = all(isinstance(x, _PLAIN) and not _is_shared_out(x) for x in inner)
            if is_own and (len(loops) > 1 if is_parallel else in_role or is_staged):
                arrays = {x.data for x in tree.buffers([s]) if x.data.is_global}
                result += _unrolled([s], partial(_indices, storages=arrays))
                continue
        inside = is_parallel or _is_shared_out(s)
        change = partial(_with_loads_together, in_role=in_role, is_parallel=inside)
        result.append(tree.with_bodies(s, change))
    return result


def _is_pipelined(body: tree.Body) -> bool:
    """A target loads the tiles of products ahead only in a loop."""
    return _loaded_bytes(body) >= _LEAST_PIPELINED_BYTES and bool(tree.operations(body, "dot"))


def _indices(body: tree.Body, storages: Container[Storage]) -> Iterator[Expr]:
    return (
        i
        for x in tree.operations(body, "load")
        if x.attrs["buffer"].data in storages
        for i in x.args
    )


def _counts(body: tree.Body, storages: Container[Storage]) -> Iterator[Expr]:
    """Of the loops that use the storages."""
    for loop in tree.walk(body):
        if isinstance(loop, tree.Loop) and loop.count is not None:
            yield from (loop.count for x in tree.buffers(loop.body) if x.data in storages)


def _costly_operands(body: tree.Body) -> Iterator[Expr]:
    """The sources of shuffles, and the divisors and shifts in indices on chip.

    The rounds of an FFT, a scan or a tree of sums have those.
    """
    on_chip = {x.data for x in tree.buffers(body) if not x.data.is_global}
    steps = (x for x in tree.unfolded(*_indices(body, on_chip)) if x.op in _COSTLY)
    return (x.args[1] for x in (*tree.operations(body, "shuffle"), *steps))


def _by_periods(body: tree.Body) -> tree.Body:
    result: tree.Body = []
    for statement in body:
        twin = tree.with_bodies(statement, _by_periods)
        if (
            isinstance(twin, tree.Loop)
            and twin.condition is None
            and twin.count is not None
            and twin.count.is_pure
            and 1 < (period := _period(twin)) <= min(_LONGEST_PERIOD, twin.axis.size // 2)
            and period * _size(twin.body) <= _MOST_STATEMENTS
            and period * _loaded_bytes(twin.body) <= _MOST_LOADED_BYTES
            and can_substitute(twin.body)
        ):
            result += _in_rounds(twin, twin.count, period)
        else:
            result.append(twin)
    return result


def _period(loop: tree.Loop) -> int:
    """After how many iterations the remainders repeat that pick a branch or a part of a buffer."""
    on_chip = {x.data for x in tree.buffers(loop.body) if not x.data.is_global}
    conditions = (s.condition for s in loop.body if isinstance(s, tree.If))
    forms = filter(None, map(periodic, tree.unfolded(*conditions, *_indices(loop.body, on_chip))))
    return math.lcm(
        *(n // math.gcd(n, x.terms[loop.axis]) for x, n in forms if [*x.terms] == [loop.axis])
    )


def _loaded_bytes(body: tree.Body) -> int:
    """Of the tiles that are filled from arrays."""
    return sum(
        math.prod(axis.size for axis in lanes.axes) * store.target.dtype.bytes
        for lanes in tree.walk(body)
        if isinstance(lanes, tree.Lanes)
        for store in tree.walk(lanes.body)
        if isinstance(store, tree.Store)
        if any(isinstance(x, Storage) and x.is_global for x in store.value.leaves)
    )


def _in_rounds(loop: tree.Loop, count: Expr, period: int) -> tree.Body:
    """A loop of whole periods, and then a branch for each iteration that may be left."""
    at, axis, kind = loop.location, Axis(loop.axis.size // period), count.dtype

    def iteration(round_: Expr, step: int) -> tree.Body:
        return substituted(loop.body, loop.axis, round_ * cast(period, kind) + cast(step, kind))

    count = apply("max", count, cast(0, kind))
    rounds = count // cast(period, kind)
    body = [s for step in range(period) for s in iteration(axis.index(kind), step)]
    result: tree.Body = [tree.Loop(axis, rounds, None, body, location=at)]
    for step in range(period - 1):
        is_left = count % cast(period, kind) > step
        if not is_left.is_constant or is_left.value:
            result.append(tree.If(is_left, iteration(rounds, step), location=at))
    return result
