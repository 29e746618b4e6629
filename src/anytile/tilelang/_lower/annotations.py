"""Tells the checker which thread makes each access, and which lanes the kernel really asks for.

A statement has threads only where the kernel's author chose them: outside `T.Parallel` and the tile
operations. Within those, the original picks a layout and puts barriers round shared memory itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Size, Storage
from anytile.tilelang._language.expr import Axis, Expr, expr
from anytile.tilelang._language.linear import linear
from anytile.tilelang._lower.tile import Axes, Tile, lift, ordered, shape_of


def _is_shared(storage: Storage) -> bool:
    return storage.locality == 1


def _is_laid_out(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Lanes) and (statement.kind != "each" or statement.is_dealt)


def _written_by_threads(body: tree.Body) -> Iterator[Storage]:
    for statement in body:
        if not _is_laid_out(statement):
            yield from (x for x in tree.written_by(statement) if x.locality < 2)
            for inner in statement.bodies():
                yield from _written_by_threads(inner)


def _crossed(loop: tree.Lanes) -> set[Storage]:
    """What one iteration may write and another touch, as the loop has two indices for it."""
    elements: defaultdict[Storage, set[Expr]] = defaultdict(set)
    for x in tree.nodes(*(x for s in tree.walk(loop.body) for x in s.expressions())):
        if x.op == "load":
            elements[x.attrs["buffer"].data].add(x)
    written = tree.written(loop.body) if loop.kind == "parallel" else ()
    return {x for x in written if x.locality < 2 and len(elements[x]) > 1}


def _numbers(axes: Axes) -> Tile:
    """Each lane's place in row-major order."""
    shape, total = shape_of(axes), ir.constant(0, ir.I32)
    steps = ir.dense_strides(shape, 1)
    return Tile.of(sum((ir.coordinates(shape, k) * x for k, x in enumerate(steps)), total), axes)


class Annotator:
    """It does nothing unless the function is checked."""

    def __init__(self, launch: tree.Launch) -> None:
        self.is_on = ir.is_checked()
        body = launch.body if self.is_on else []
        threads = tuple(axis for axis in launch.threads if axis.size > 1)
        self._attributed = set(_written_by_threads(body) if threads else ())
        self._runners = lift(lambda x: x + 1, _numbers(threads)) if self._attributed else None
        self._separates = False
        self._loops = {s: _crossed(s) for s in tree.walk(body) if isinstance(s, tree.Lanes)}
        self.in_memory = self._attributed.union(*self._loops.values())  # so as to have addresses
        self._watched: Container[Storage] = ()
        self._blocks = 1

    def enter_role(self, first_thread: int, watched: Container[Storage], blocks: int) -> None:
        """`watched` are fragments that asynchronous products use. `blocks` make up the program."""
        self._runners = self._runners and lift(lambda x: x + first_thread, self._runners)
        self._watched, self._blocks = watched, blocks

    @contextmanager
    def inside(self, loop: tree.Lanes) -> Iterator[None]:
        if not (self.is_on and _is_laid_out(loop)):
            yield
            return
        outer = self._attributed, self._runners, self._separates
        self._separates = any(_is_shared(x.data) for x in tree.buffers(loop.body))
        self._attributed = self._loops[loop]
        if is_fenced := self._separates or bool(self._attributed):
            ir.rendezvous("block")
        if self._attributed:
            count = ir.SEVERAL_THREADS - ir.FIRST_ITERATION
            numbers = _numbers(ordered(loop.axes))
            self._runners = lift(lambda x: ir.remainder(x, count) + ir.FIRST_ITERATION, numbers)
        yield
        if is_fenced:
            ir.rendezvous("block")
        self._attributed, self._runners, self._separates = outer

    def end_statement(self) -> None:
        if self._separates and self._attributed:
            ir.rendezvous("block")

    def annotated(
        self,
        element: Expr,
        live: Tile,
        evaluate: Callable[[Expr], Tile],
        access: ir.Access,
        axes: Sequence[Axis],
    ) -> ir.Access:
        """`live` are the lanes that ask for `element`. A load may well read it for others too."""
        if not self.is_on:
            return access
        buffer, threads = element.attrs["buffer"], None
        if buffer.data in self._attributed and self._runners:
            threads = ir.cast(_sole(self._runners, live, axes).to(axes), ir.I16)
        pairs = zip(element.args, buffer.shape, strict=True)
        indices = [evaluate(index) for index, size in pairs if _may_wrap(index, size)]
        return ir.attributed(
            access,
            live.any_within(axes).to(axes),
            threads,
            buffer=_described(buffer, buffer.data in self._watched, self._blocks),
            indices=[x.to(axes) for x in indices if set(x.axes) <= set(axes)],
        )


def _sole(runners: Tile, live: Tile, axes: Sequence[Axis]) -> Tile:
    """For each lane along `axes`, which of the live `runners` asks for it."""
    others = {*live.axes, *runners.axes}.difference(axes)

    def extreme(name: str, idle: int) -> Tile:
        return lift(lambda on, x: ir.select(on, x, idle), live, runners).reduced(name, others)

    ends = extreme("min", ir.SEVERAL_THREADS), extreme("max", 0)
    return lift(lambda a, b: ir.select(ir.equal(a, b), a, ir.SEVERAL_THREADS), *ends)


def _may_wrap(index: Expr, size: Size) -> bool:
    """The original widens the indices of an axis that is too long for 32 bits."""
    low, high = linear(index).bounds
    return expr(size).bounds[1] <= ir.I32.highest < max(high, -low)


def _described(buffer: Buffer, is_watched: bool, blocks: int) -> ir.LocalBuffer | None:
    """Only for one on chip whose accesses need watching."""
    storage, root = buffer.data, buffer.data.root
    if storage.is_global or not (_is_shared(storage) or is_watched or buffer._may_be_out_of_bounds):
        return None
    shape = tuple(map(int, root.shape)) if all(isinstance(n, int) for n in root.shape) else ()
    shape = (blocks, *shape) if blocks > 1 and shape and _is_shared(storage) else shape
    return ir.LocalBuffer(buffer.name, shape, root.dtype.bytes, _is_shared(storage))


def new_contents(zeros: ir.Value, storage: Storage) -> ir.Value:
    """A variable starts as zero in the original too. Half a byte has no shadow of its own."""
    is_defined = storage.scope == "local.var" or storage.root.dtype.bits < 8
    return zeros if is_defined else ir.undefined(zeros, "buffer", storage.name)
