"""What threads do together: barriers, shuffles, votes and reductions. A warp is 32 threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.atomics import atomic_add, atomic_load
from anytile.tilelang._language.buffers import Elements, Storage, element_of
from anytile.tilelang._language.builder import current, index_like
from anytile.tilelang._language.dtypes import BOOL, INT32, INT64, UINT32, UINT64, TypeName
from anytile.tilelang._language.expr import (
    RUNNING,
    Axis,
    Expr,
    Operand,
    Var,
    apply,
    cast,
    common,
    expr,
    node,
    plain,
    select,
    truth,
)
from anytile.tilelang._language.linear import linear
from anytile.tilelang._language.reductions import identity

_WARP = 32
_NAMED_BARRIERS = 16
_FULL = 0xFFFFFFFF


def flat_thread(launch: tree.Launch) -> Expr:
    z, y, x = launch.threads
    return (z.index() * y.size + y.index()) * x.size + x.index()


def names_threads(launch: tree.Launch, *roots: Expr) -> bool:
    """Whether they use a thread's index or its own memory, and so may differ between threads."""
    threads = set(launch.threads)
    return any(
        leaf in threads or (isinstance(leaf, Storage) and leaf.is_private)
        for x in tree.unfolded(*roots)
        for leaf in x.leaves
    )


def _thread_count(launch: tree.Launch) -> int:
    return math.prod(axis.size for axis in launch.threads)


def _running(launch: tree.Launch) -> Expr:
    return node("running", BOOL, (), [RUNNING, *launch.threads])


def _across(launch: tree.Launch, name: str, x: Expr, width: int, scans: bool = False) -> Expr:
    return node("across", x.dtype, [x], launch.threads, name=name, width=width, scans=scans)


def running_threads(launch: tree.Launch) -> tuple[Expr, Expr]:
    """Each running thread's rank among them, and their number."""
    ones, count = cast(_running(launch), INT32), _thread_count(launch)
    total = apply("max", _across(launch, "add", ones, count), 1)
    return _across(launch, "add", ones, count, scans=True) - 1, total


def _shuffle(value: Operand, width: int, source: Callable[[Expr], Expr]) -> Expr:
    """`source` maps a lane of a group of `width` to the lane that it reads, if there is one."""
    if width not in (1, 2, 4, 8, 16, 32):
        raise ValueError(f"a shuffle's width must be a power of two up to 32, not {width}")
    launch, value = current().kernel, expr(value)
    thread = flat_thread(launch)
    lane = thread % width
    wanted = cast(source(lane), INT32)
    origin = select((wanted >= 0) & (wanted < width), thread - lane + wanted, thread)
    return node("shuffle", value.dtype, [value, origin], launch.threads)


def shfl_sync(value: Operand, srcLane: Operand, width: int = _WARP, mask: Operand = _FULL) -> Expr:
    """`value` as lane `srcLane` of this group of `width` threads has it."""
    return _shuffle(value, width, lambda lane: expr(srcLane) % width)


def shfl_xor(value: Operand, delta: Operand, width: int = _WARP, mask: Operand = _FULL) -> Expr:
    """`value` from the lane whose index is this one's xor `delta`, unless in a later group."""
    lane = get_lane_idx()
    other = lane ^ cast(delta, INT32) & 31
    return _shuffle(value, _WARP, lambda own: select(other <= lane | width - 1, other, own))


def shfl_down(value: Operand, delta: Operand, width: int = _WARP, mask: Operand = _FULL) -> Expr:
    """`value` from `delta` lanes later in the group; past its end, the thread's own."""
    return _shuffle(value, width, lambda lane: lane + delta)


def shfl_up(value: Operand, delta: Operand, width: int = _WARP, mask: Operand = _FULL) -> Expr:
    """`value` from `delta` lanes earlier in the group; before its start, the thread's own."""
    return _shuffle(value, width, lambda lane: lane - delta)


def tvm_warp_shuffle(
    mask: Operand, value: Operand, warp_id: Operand, width: int, warp_size: int
) -> Expr:
    """`shfl_sync`, with TVM's parameters."""
    return shfl_sync(value, warp_id, width)


def tvm_warp_shuffle_down(
    mask: Operand, value: Operand, offset: Operand, width: int, warp_size: int
) -> Expr:
    """`shfl_down`, with TVM's parameters."""
    return shfl_down(value, offset, width)


def tvm_warp_shuffle_up(
    mask: Operand, value: Operand, offset: Operand, width: int, warp_size: int
) -> Expr:
    """`shfl_up`, with TVM's parameters."""
    return shfl_up(value, offset, width)


def _in_warp(name: str, value: Operand) -> Expr:
    """Reduces over the running threads of each warp."""
    launch, value = current().kernel, expr(value)
    count = _thread_count(launch)
    if count > _WARP and count % _WARP:
        raise ValueError(f"this needs whole warps, but the block has {count} threads")
    value = select(_running(launch), value, identity(name, value.dtype))
    return _across(launch, name, value, min(count, _WARP))


def _warp_reduction(name: str, summary: str) -> Callable[[Operand], Expr]:
    def warp_reduce(value: Operand) -> Expr:
        return _in_warp(name, value)

    warp_reduce.__doc__ = f"The {summary} of `value` over the thread's warp."
    return warp_reduce


warp_reduce_sum = _warp_reduction("add", "sum")
warp_reduce_max = _warp_reduction("max", "maximum")
warp_reduce_min = _warp_reduction("min", "minimum")
warp_reduce_bitand = _warp_reduction("and", "bitwise and")
warp_reduce_bitor = _warp_reduction("or", "bitwise or")


def ballot_sync(predicate: Operand, mask: Operand = _FULL) -> Expr:
    """A uint64 with a bit for each lane of the warp, in `mask`, where `predicate` holds."""
    bit = cast(truth(predicate), UINT32) << cast(get_lane_idx(), UINT32)
    return cast(_in_warp("or", bit) & cast(mask, UINT32), UINT64)


def ballot(predicate: Operand) -> Expr:
    """`ballot_sync` over the whole warp."""
    return ballot_sync(predicate)


def activemask() -> Expr:
    """A bit for each lane of the warp that is running."""
    return ballot_sync(True)


def any_sync(predicate: Operand, mask: Operand = _FULL) -> Expr:
    """1 if `predicate` holds in any lane of the warp that is in `mask`, else 0."""
    return cast(ballot_sync(predicate, mask) != 0, INT32)


def all_sync(predicate: Operand, mask: Operand = _FULL) -> Expr:
    """1 if `predicate` holds in every lane of the warp that is in `mask`, else 0."""
    return 1 - any_sync(~truth(predicate), mask)


def match_any_sync(value: Operand, mask: Operand = _FULL) -> Expr:
    """A bit for each lane of the warp whose `value` equals this one's."""
    value = current().let(expr(value))
    bits = (cast(shfl_sync(value, lane) == value, UINT32) << lane for lane in range(_WARP))
    return sum(bits, cast(0, UINT32)) & cast(ballot_sync(True, mask), UINT32)


def match_all_sync(value: Operand, mask: Operand = _FULL) -> Expr:
    """`mask` if all its lanes have the same `value`, else 0."""
    lanes = cast(ballot_sync(True, mask), UINT32)
    return select(match_any_sync(value, mask) == lanes, cast(mask, UINT32), 0)


def syncthreads_count(predicate: Operand) -> Expr:
    """The number of the block's threads in which `predicate` holds."""
    launch = current().kernel
    current().emit(tree.Rendezvous("block"))
    votes = cast(truth(predicate) & _running(launch), INT32)
    return _across(launch, "add", votes, _thread_count(launch))


def syncthreads_or(predicate: Operand) -> Expr:
    """1 if `predicate` holds in any thread of the block, else 0."""
    return cast(syncthreads_count(predicate) > 0, INT32)


def syncthreads_and(predicate: Operand) -> Expr:
    """1 if `predicate` holds in every thread of the block, else 0."""
    return 1 - syncthreads_or(~truth(predicate))


def get_lane_idx(warp_size: int | None = None) -> Expr:
    """The thread's index in its warp."""
    return flat_thread(current().kernel) % (warp_size or _WARP)


def get_warp_idx(warp_size: int | None = None) -> Expr:
    """The index of the thread's warp in its block."""
    return flat_thread(current().kernel) // (warp_size or _WARP)


def get_warp_group_idx(warp_size: int | None = None, warps_per_group: int | None = None) -> Expr:
    """The index of the thread's group of four warps."""
    return get_warp_idx(warp_size) // (warps_per_group or 4)


def shuffle_elect(thread_extent: int) -> Expr:
    """True in the first of every `thread_extent` threads; for 0, in the first of the block."""
    thread = flat_thread(current().kernel)
    return (thread % thread_extent if thread_extent else thread) == 0


def named_barrier(number: Operand, threads: object, waits: bool) -> tree.Barrier:
    value, count = cast(index_like(number), INT32), plain(threads)
    if value.is_constant and not 0 <= int(value) < _NAMED_BARRIERS:
        raise ValueError(f"a barrier's id is from 0 to {_NAMED_BARRIERS - 1}, not {int(value)}")
    if count is not None and not (isinstance(count, int) and count > 0):
        raise ValueError(f"a barrier's count of threads must be a positive constant, not {count}")
    return tree.Barrier(current().let(value), count, waits)


def sync_threads(barrier_id: Operand | None = None, arrive_count: int | None = None) -> None:
    """A barrier for the threads that come to it, or a named one for `arrive_count` threads.

    The threads of one warp role finish each statement together in any case.
    """
    if barrier_id is None or isinstance(barrier_id, str):  # `tvm_storage_sync` names a scope
        current().async_scopes = []
        current().emit(tree.Barrier())
    else:
        current().emit(named_barrier(barrier_id, arrive_count, waits=True))


def sync_warp(mask: Operand | None = None) -> None:
    """A barrier for each warp."""
    current().emit(tree.Rendezvous("warp"))


def sync_grid() -> None:
    """A barrier for the whole grid, all of whose blocks must fit on the device at once."""
    builder = current()
    launch = builder.kernel
    if builder.grid_barrier is None:
        launch.is_cooperative = True
        goal = builder.kernel_variable(INT64)
        builder.grid_barrier = builder.workspace(1, INT64, is_zeroed=True)._load([0]), goal
    arrivals, goal = builder.grid_barrier
    builder.store(goal, goal + math.prod(cast(size, INT64) for size in launch.grid))
    sync_threads()
    with builder.when(flat_thread(launch) == 0):
        atomic_add(arrivals, 1, "release")
    builder.emit(tree.Loop(Axis(1), None, atomic_load(arrivals, "acquire") < goal))
    sync_threads()


class comm_reducer:
    """An associative and commutative function of two values, for `tvm_thread_allreduce`."""

    def __init__(
        self, combiner: Callable[[Expr, Expr], Operand], identity: Sequence[Operand]
    ) -> None:
        if len(identity) != 1:
            raise ValueError("a reducer of several values at once is not supported")
        self._combine, self._identity = combiner, expr(identity[0])


@contextmanager
def attr(target: object, key: str, value: object) -> Iterator[None]:
    """Names the reducer of a "reduce_scope". Any other attribute is a hint."""
    builder = current()
    block, start = builder.block, len(builder.block)
    builder.reducers.append(target)
    yield
    builder.reducers.pop()
    if key == "async_scope":
        builder.async_scopes += [(block, statement) for statement in block[start:]]


def tvm_thread_allreduce(
    count: Operand,
    value: Operand,
    condition: Operand,
    destination: Elements,
    *threads: Expr,
    dtype: TypeName | None = None,
) -> None:
    """Reduces `value` along the given thread indices, and stores the result in every thread."""
    builder, target = current(), element_of(destination)
    reducer = next((x for x in reversed(builder.reducers) if isinstance(x, comm_reducer)), None)
    if reducer is None or target is None:
        raise CompileError("this needs an element to store to, and a T.attr with a T.comm_reducer")
    axes = tuple(axis for index in threads for axis in linear(index).terms)
    if not set(axes) <= set(builder.kernel.threads):
        raise ValueError("this can only reduce along indices from T.get_thread_binding")
    value = expr(value)
    value = common(value, 0.0)[0] if value.dtype._is_float else value  # so as to round once
    variables = Var("left", value.dtype), Var("right", value.dtype)
    combined = cast(reducer._combine(*variables), value.dtype)
    if not combined.leaves <= set(variables):
        raise ValueError("a reducer can only compute with its two arguments")
    is_counted = truth(condition) & _running(builder.kernel)
    value = select(is_counted, value, cast(reducer._identity, value.dtype))
    total = node("allreduce", value.dtype, [value], axes=axes, function=(variables, combined))
    builder.emit(tree.Rendezvous("block"))
    builder.store(target, total)
