"""Launches, loops and branches: the things that a kernel opens with `with` or `for`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import overload

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Shape, Storage, dense_strides, sizes_of
from anytile.tilelang._language.builder import Exit, current, index_like
from anytile.tilelang._language.dtypes import INT64, UINT32
from anytile.tilelang._language.equivalents import use_equivalents
from anytile.tilelang._language.expr import (
    Axis,
    Expr,
    Operand,
    Size,
    apply,
    cast,
    ceildiv,
    expr,
    plain,
    truth,
)
from anytile.tilelang._language.hints import check_hints
from anytile.tilelang._language.linear import difference, same
from anytile.tilelang._language.threads import names_threads

_MAX_THREADS = 1024
_MAX_CLUSTER = 16

# The statement that `break` leaves, if there can be one, and the loop's index or indices.
Opened = tuple[tree.Statement | None, object]


class Kernel:
    """`with Kernel(*blocks, threads=...)` runs its body once for each block of a grid."""

    def __init__(
        self,
        *blocks: Size,
        threads: Shape | None = None,
        prelude: str | None = None,
        cluster_dims: Shape | None = None,
        name: str | None = None,
        is_cpu: bool = False,
    ) -> None:
        self._builder = current()
        if prelude:
            raise CompileError("`prelude` is inline C, which is not supported")
        if len(blocks) > 3:
            raise ValueError(f"a grid has at most 3 axes, not {len(blocks)}")
        self._blocks = blocks or (1,)
        self._threads = 1 if is_cpu else 128 if threads is None else threads
        self._cluster = (*map(int, sizes_of(cluster_dims or 1)), 1, 1)[:3]
        if min(self._cluster) < 1 or math.prod(self._cluster) > _MAX_CLUSTER:
            raise ValueError(f"a cluster has 1 to {_MAX_CLUSTER} blocks, not {cluster_dims}")
        self._stack = ExitStack()

    def __enter__(self) -> Expr | list[Expr]:
        builder, threads = self._builder, self._threads
        if builder.launch:
            raise CompileError("a kernel cannot be launched from inside another")
        grid = tuple(map(index_like, self._blocks))
        if not all(size.is_host for size in grid):
            raise ValueError("a grid's sizes must be known before the kernel starts")
        for size in grid:
            if size.is_constant and not 0 <= int(size) < 1 << 31:
                raise ValueError(f"a grid's sizes are from 0 to 2**31 - 1, not {int(size)}")
        given = [plain(n) for n in (threads if isinstance(threads, Sequence) else [threads])]
        sizes = [n for n in given if isinstance(n, int) and n > 0]
        if not 1 <= len(sizes) == len(given) <= 3:
            raise ValueError(f"`threads` must be 1 to 3 positive constants, not {threads}")
        if math.prod(sizes) > _MAX_THREADS:
            raise ValueError(f"a block has at most {_MAX_THREADS} threads, not {math.prod(sizes)}")
        blocks = tuple(Axis(min(max(size.bounds[1], 1), 1 << 31)) for size in grid)
        axes = tuple(Axis(size) for size in [*sizes, 1, 1][2::-1])
        builder.launch = builder.emit(tree.Launch(grid, blocks, axes, cluster=self._cluster))
        self._stack.enter_context(builder.inside(builder.launch.body, *blocks, *axes))
        indices = get_block_bindings()
        return indices[0] if len(indices) == 1 else indices

    def __exit__(self, *error: object) -> None:
        self._stack.close()
        launch = self._builder.kernel
        _stretch_fragments(launch)
        _replicate_fragments(launch)
        if not any(error):  # only now is it known which fragments differ between threads
            use_equivalents(self._builder)
        self._builder.equivalents, self._builder.fragments = {}, {}
        launch.spans_blocks = launch.cluster_size > 1 and any(
            map(_is_remote, tree.walk(launch.body))
        )
        self._builder.launch = self._builder.generator = self._builder.grid_barrier = None


def _is_remote(statement: tree.Statement) -> bool:
    if isinstance(statement, tree.Arrive | tree.Async):
        return statement.block is not None
    return isinstance(statement, tree.ClusterBarrier)


def _replicate_fragments(launch: tree.Launch) -> None:
    """Each thread has its own copy of a fragment that no loop shares out or thread picks from."""
    statements = list(tree.walk(launch.body))
    stored = {s.storage for s in statements if isinstance(s, tree.Store)}
    fragments = {x for x in stored if x.scope == "local.fragment" and not x.reduction}
    fragments -= tree.leaves([s for s in statements if isinstance(s, tree.Lanes)])
    for x in tree.operations(launch.body, "load") if fragments else ():
        if x.attrs["buffer"].data in fragments and names_threads(launch, *x.args):
            fragments.remove(x.attrs["buffer"].data)
    # What is computed from such a copy differs between threads too.
    while found := {x for x in fragments if _differs_by_thread(x, launch)}:
        fragments -= found
        for storage in found:
            storage.scope = "local"


def _differs_by_thread(fragment: Storage, launch: tree.Launch) -> bool:
    """Whether threads store different values, or others use what only some of them store."""
    statements = list(tree.walk(launch.body))
    users = {s for s in statements if any(fragment in x.leaves for x in s.expressions())}
    stores = [s for s in users if isinstance(s, tree.Store) and s.storage is fragment]
    for statement in (s for s in statements if isinstance(s, tree.If | tree.Loop)):
        sides = (set(tree.walk(body)) for body in statement.bodies())
        is_partial = any(not side.isdisjoint(stores) and users - side for side in sides)
        if is_partial and names_threads(launch, *statement.expressions()):
            return True
    return any(names_threads(launch, s.value) for s in stores)


def _stretch_fragments(launch: tree.Launch) -> None:
    """A fragment is as long as a parallel loop that fills it, whatever it was declared as.

    The original gives it the loop's layout, and kernels rely on that. Operations on the whole
    fragment have been traced by now, so they keep its declared shape.
    """
    statements = list(tree.walk(launch.body))
    loops = [s for s in statements if isinstance(s, tree.Lanes) and s.kind == "parallel"]
    viewed = {x.data for x in tree.buffers(launch.body) if x is not x.data.root}
    for loop in loops:
        sizes: dict[object, int] = {axis: axis.size for axis in loop.axes}
        for store in loop.body:
            if isinstance(store, tree.Store) and store.storage.scope == "local.fragment":
                buffer = store.storage.root
                if buffer.data not in viewed and all(isinstance(n, int) for n in buffer.shape):
                    reaches = [sizes.get(index.attrs.get("axis"), 0) for index in store.target.args]
                    buffer.shape = tuple(map(max, buffer.shape, reaches))
                    buffer.strides = dense_strides(buffer.shape)


def get_block_bindings() -> list[Expr]:
    """The block's index along each axis of the grid."""
    kernel = current().kernel
    return [axis.index(size.dtype) for axis, size in zip(kernel.blocks, kernel.grid, strict=True)]


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index along one axis of the grid."""
    return [*get_block_bindings(), expr(0), expr(0)][dim]


def get_block_extents() -> list[Size]:
    """The grid's three sizes."""
    return [*map(plain, current().kernel.grid), 1, 1][:3]


def get_block_extent(dim: int = 0) -> Size:
    """One size of the grid."""
    return get_block_extents()[dim]


def get_thread_bindings() -> list[Expr]:
    """The thread's x, y and z in its block."""
    return [axis.index() for axis in reversed(current().kernel.threads)]


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index along one axis of its block."""
    return get_thread_bindings()[dim]


def get_thread_extents() -> list[int]:
    """The block's three sizes."""
    return [axis.size for axis in reversed(current().kernel.threads)]


def get_thread_extent(dim: int = 0) -> int:
    """One size of the block."""
    return get_thread_extents()[dim]


def thread_binding(
    start: Size, stop: Size | str | None = None, thread: str = "", annotations: object = None
) -> Expr:
    """The index that `thread` names, such as "threadIdx.x". As a loop, it runs once."""
    if isinstance(stop, str):
        return thread_binding(start, None, stop)
    start, stop = (0, start) if stop is None else (start, stop)
    kind, _, letter = thread.partition("Idx.")
    if kind not in ("thread", "block") or letter not in ("x", "y", "z"):
        raise ValueError(f"there is no index named {thread!r}")
    dim = "xyz".index(letter)
    extent = get_thread_extent(dim) if kind == "thread" else get_block_extent(dim)
    if not same(difference(stop, start), extent):
        raise ValueError(f"{thread} has extent {extent} in this kernel, not {stop - start}")
    return start + (get_thread_binding(dim) if kind == "thread" else get_block_binding(dim))


def _as_wide_as(index: Expr, *ends: Size) -> Expr:
    """A loop's index has 64 bits if an end of its range does, however few its iterations."""
    return cast(index, INT64) if any(index_like(x).dtype is INT64 for x in ends) else index


def _widened(end: Size) -> Size:
    is_large = isinstance(end, Expr) and end.dtype is UINT32 and end.bounds[1] >= 1 << 31
    return cast(end, INT64) if is_large else end


class DeviceLoop(ABC):
    @abstractmethod
    def _open(self) -> AbstractContextManager[Opened]: ...

    def __iter__(self) -> Iterator[int]:
        raise TypeError("this loop runs on the device: mark the function with @T.macro")


class serial(DeviceLoop):
    """A loop over a range, in order."""

    def __init__(
        self, start: Size, stop: Size | None = None, step: Size | None = None, **hints: object
    ) -> None:
        check_hints(hints)
        if stop is not None or step is not None:  # so few iterations may reach past 2**31
            start, stop = _widened(start), stop if stop is None else _widened(stop)
        self.start = 0 if stop is None else start
        self.stop = start if stop is None else stop
        self.step = 1 if step is None else plain(step)
        if same(self.step, 0):
            raise ValueError("a loop's step cannot be zero")

    @contextmanager
    def _open(self) -> Iterator[tuple[tree.Statement, Size]]:
        builder = current()
        start, step = (builder.let(index_like(x)) for x in (self.start, self.step))
        span = difference(index_like(self.stop), start)
        count = ceildiv(span, step)
        with builder.counting(count) as (loop, index):
            index = _as_wide_as(index, self.start, self.stop)
            yield loop, builder.bind(start + index * step, "index")


class unroll(serial):
    """A serial loop. Whether it is unrolled is the compiler's choice."""

    @contextmanager
    def _open(self) -> Iterator[tuple[tree.Statement, Size]]:
        with super()._open() as (loop, index):
            if isinstance(loop, tree.Loop):
                loop.asks_to_unroll = True
            yield loop, index


class Range(serial):
    """Python's `range`: a device loop in a `for`, and elsewhere a sequence."""

    def _numbers(self) -> range:
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers())

    def __len__(self) -> int:
        return len(self._numbers())

    def __getitem__(self, key: int | slice) -> int | range:
        return self._numbers()[key]


def Pipelined(
    start: Size, stop: Size | None = None, num_stages: int = 0, *order: object, **hints: object
) -> serial:
    """A serial loop. `num_stages` is a hint of how many iterations' loads to keep in flight."""
    if (launch := current().launch) and num_stages:
        launch.stages = max(launch.stages or 0, int(num_stages))
    check_hints(hints)
    return serial(start, stop)


class Parallel(DeviceLoop):
    """A loop whose iterations are independent, and are shared out among the block's threads."""

    def __init__(self, *extents: Size, **hints: object) -> None:
        check_hints(hints)
        self.extents, notes = extents, hints.get("annotations")
        # The kernel commits this loop's copies, and waits for them, as for `T.ptx_cp_async`.
        self._is_async = isinstance(notes, Mapping) and bool(
            notes.get("parallel_async_without_async_commit_wait")
        )

    @contextmanager
    def _open(self) -> Iterator[Opened]:
        builder = current()
        with ExitStack() as stack:
            if self._is_async:
                work = builder.emit(tree.Async(ir.Queue.CP_ASYNC))
                stack.enter_context(builder.inside(work.body))
            lanes = stack.enter_context(builder.lanes(self.extents, "parallel"))
            indices = list(map(_as_wide_as, lanes, self.extents))
            yield None, indices[0] if len(indices) == 1 else indices


class grid(DeviceLoop):
    """Nested serial loops."""

    def __init__(self, *extents: Size) -> None:
        self.extents = extents

    @contextmanager
    def _open(self) -> Iterator[Opened]:
        with ExitStack() as stack:
            loops = [stack.enter_context(current().counting(n)) for n in self.extents]
            indices = [index for _, index in loops]
            yield (loops[0][0], indices[0]) if len(loops) == 1 else (None, indices)


class Persistent(DeviceLoop):
    """Visits worker `index`'s share of the tiles of `domain`, a strip of columns at a time."""

    def __init__(
        self,
        domain: Sequence[Size],
        wave_size: Size,
        index: Size,
        group_size: Size = 8,
        num_stages: int = 0,
        **hints: object,
    ) -> None:
        check_hints(hints)
        self.domain, self.workers, self.worker, self.width = domain, wave_size, index, group_size

    @contextmanager
    def _open(self) -> Iterator[Opened]:
        builder, (*leading, columns) = current(), self.domain
        width = apply("max", apply("min", self.width, columns), 1)
        shape = [ceildiv(columns, width), *leading, width]
        with serial(self.worker, math.prod(shape), self.workers)._open() as (loop, tile):
            strip, *indices, within = index_to_coordinates(tile, shape)
            indices = [builder.bind(x, "index") for x in [*indices, strip * width + within]]
            inside = expr(indices[-1] < columns)
            with builder.when(inside):
                yield (loop if inside.is_constant else None), indices if leading else indices[0]


@overload
def index_to_coordinates(index: Expr, shape: Sequence[Size]) -> list[Expr]: ...
@overload
def index_to_coordinates(index: int, shape: Sequence[Size]) -> list[Size]: ...
def index_to_coordinates(index: Size, shape: Sequence[Size]) -> Sequence[Size]:
    """The coordinates of a row-major index."""
    return [index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


class If:
    """`with If(condition)` holds a `with Then()` and perhaps a `with Else()`."""

    def __init__(self, condition: Operand) -> None:
        self._condition = truth(condition)

    def __enter__(self) -> None:
        builder = current()
        builder.branches.append(builder.emit(tree.If(self._condition)))

    def __exit__(self, *error: object) -> None:
        current().branches.pop()


def _side(name: str) -> AbstractContextManager[None]:
    if not (builder := current()).branches:
        raise CompileError("this must be inside `with T.If(...)`")
    return builder.inside(getattr(builder.branches[-1], name))


def Then() -> AbstractContextManager[None]:
    """What runs where the condition of the `If` holds."""
    return _side("then")


def Else() -> AbstractContextManager[None]:
    """What runs where the condition of the `If` fails."""
    return _side("otherwise")


def While(condition: Operand) -> AbstractContextManager[None]:
    """`with While(condition)` is a `while` loop."""
    return current().inside(current().emit(tree.Loop(Axis(1), None, truth(condition))).body)


def loop_break() -> None:
    """`break`. In a macro with no loop around it, it leaves the caller's loop."""
    current().exits.append(Exit("loop_break"))


def thread_return() -> None:
    """Leaves the kernel, even from a macro."""
    current().exits.append(Exit("thread_return"))
