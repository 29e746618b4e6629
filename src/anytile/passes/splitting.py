"""In: a flat axis that is indexed by `x % n` and `x // n`. Out: an outer axis and an inner one.

The inner axis is as long as `x % n` counts up and `x // n` stands still. So an access that was a
gather is a view along it, and what depends on only one of the two is computed once for the other.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from anytile import ir
from anytile.passes.analysis.divisibility import divisibility_of
from anytile.passes.analysis.index import IndexAnalysis
from anytile.passes.dead_code import remove_dead_code
from anytile.passes.views import indexing_operations

Axis = tuple[ir.Value, int]  # of a tile

_LEAST_INNER = 8
# In a period. With more, nearly every tile lies within one, and is a view as it is.
_MOST_TILES = 16
_MOST_SPLITS = 3
_NOT_LINEAR = ("idiv", "rem", "lt", "le")
# A reshape after a load would keep it from going straight to a dot, or to shared memory.
_NEED_PLAIN_LOADS = ("dot", "async_begin")


def short_divisions(function: ir.Function) -> list[ir.Op]:
    """The divisions in indices whose constant divisor may cut a tile into such pieces."""
    ops = list(function.body.walk())
    divisions = [op for op in ops if op.name in ("idiv", "rem") and _is_short(op)]
    if not divisions or any(op.name in _NEED_PLAIN_LOADS for op in ops):
        return []
    return [*filter(indexing_operations(function).__contains__, divisions)]


def _is_short(division: ir.Op) -> bool:
    divisor, size = division.operands[1], max(division.result.shape, default=1)
    if not (isinstance(divisor, ir.Constant) and divisor.dtype.is_integer):
        return False
    return _LEAST_INNER <= divisibility_of(divisor.value) < size > divisor.value // _MOST_TILES


def split_axes(function: ir.Function) -> ir.Function:
    """A signed division counts only if it has no negative operand in any launch."""
    for _ in range(_MOST_SPLITS):
        if not (splitter := next(_splitters(function), None)):
            break
        function = remove_dead_code(splitter.run())
    return function


def _splitters(function: ir.Function) -> Iterator["_Splitter"]:
    index, lengths = IndexAnalysis(function), dict[Axis, int]()
    for op in short_divisions(function):
        for axis, info in enumerate(index.axes[op.result]):
            if _LEAST_INNER <= info.contiguity < (size := op.result.shape[axis]):
                lengths |= {(op.result, axis): info.contiguity} if size.bit_count() == 1 else {}
    links = _links(function) if lengths else {}
    while lengths:
        found = _connected(next(iter(lengths)), links)
        inner, axes = min(lengths.pop(x) for x in found if x in lengths), dict(found)
        if len(axes) == len(found) and all(_keeps_bounds(*x, inner, index) for x in found):
            yield _Splitter(function, index, axes, inner)


def _links(function: ir.Function) -> dict[Axis, list[Axis]]:
    """The axes that operations match up, lane for lane. An iota may serve unrelated ones."""
    links: dict[Axis, list[Axis]] = defaultdict(list)

    def link(*axes: Axis) -> None:
        made = [x for x in axes if not (isinstance(x[0], ir.Constant) or x[0].defined_by("iota"))]
        for other in made[1:]:
            links[other].append(made[0])
            links[made[0]].append(other)

    for op in function.body.walk():
        if op.name == "broadcast_in_dim":
            for old, new in enumerate(op.attrs["axes"]):
                if new is not None:
                    link((op.operands[0], old), (op.result, new))
        elif op.name in ir.ELEMENTWISE or _is_gather(op):
            tiles = [x for x in (*op.operands, *op.results) if x.shape]
            for axis in range(len(tiles[0].shape) if tiles else 0):
                link(*((x, axis) for x in tiles))
    return links


def _is_gather(op: ir.Op) -> bool:
    if op.name not in ("load", "store", "atomic"):
        return False
    access = ir.Access.split(op.operands)[0]
    starts_at_zero = all(ir.equals(x, 0) for x in (*access.strides, *access.lows))
    return starts_at_zero and all(map(ir.equals, access.highs, access.shape))


def _connected(first: Axis, links: dict[Axis, list[Axis]]) -> list[Axis]:
    found, seen = [first], {first}
    for axis in found:
        new = [x for x in dict.fromkeys(links.get(axis, ())) if x not in seen]
        found += new
        seen.update(new)
    return found


def _keeps_bounds(x: ir.Value, axis: int, inner: int, index: IndexAnalysis) -> bool:
    """A mask that ends within the inner axis would no longer be a bound on any one axis."""
    op = x.defined_by("lt", "le")
    is_bound = op and {index.axes[y][axis].stride for y in op.operands} == {0, 1}
    return not is_bound or index.axes[x][axis].constancy >= inner


class _Splitter(ir.Rewriter):
    """Builds each tile of `axes` split, and reshapes it for any operation that is not."""

    def __init__(
        self, function: ir.Function, index: IndexAnalysis, axes: dict[ir.Value, int], inner: int
    ) -> None:
        super().__init__(function)
        self.index, self.axes, self.inner = index, axes, inner
        self.splits: dict[ir.Value, ir.Value] = {}
        self.firsts: dict[ir.Value, ir.Value] = {}  # of an index, each inner axis's first lane

    def _shape(self, x: ir.Value, axis: int) -> ir.Shape:
        return (*x.shape[:axis], x.shape[axis] // self.inner, self.inner, *x.shape[axis + 1 :])

    def _split(self, x: ir.Value, axis: int) -> ir.Value:
        if x.defined_by("iota"):
            return self._counting(x, axis, self._first(x, axis))
        return self.splits.get(x) or ir.reshape(self[x], self._shape(x, axis))

    def _has_first(self, x: ir.Value) -> bool:
        return x in self.firsts or ir.is_uniform(x) or bool(x.defined_by("iota"))

    def _first(self, x: ir.Value, axis: int) -> ir.Value:
        if x.defined_by("iota"):
            return ir.coordinates(self._shape(x, axis), axis, x.dtype) * self.inner
        return self.firsts.get(x) or self._split(x, axis)

    def _counting(self, x: ir.Value, axis: int, first: ir.Value) -> ir.Value:
        return first + ir.coordinates(self._shape(x, axis), axis + 1, x.dtype)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        axis = None
        if _is_gather(op):
            axis = next((self.axes[x] for x in op.operands if x in self.axes), None)
        elif op.name in ir.ELEMENTWISE or op.name == "broadcast_in_dim":
            axis = self.axes.get(op.result)
        if axis is None:
            return super().rewrite(op, operands)
        if op.name == "broadcast_in_dim":
            results: ir.Values = [self._broadcast(op, axis)]
        elif op.name in ir.ELEMENTWISE:
            results = [self._elementwise(op, axis)]
        else:
            results = self._access(op, axis)
        self.splits.update(zip(op.results, results, strict=True))
        return [ir.reshape(self.splits[x], x.shape) for x in op.results]

    def _broadcast(self, op: ir.Op, axis: int) -> ir.Value:
        (x,), shape = op.operands, self._shape(op.result, axis)
        axes: Sequence[int | None] = op.attrs["axes"]
        moved = [k if k is None or k <= axis else k + 1 for k in axes]
        if axis not in axes:
            self.firsts[op.result] = ir.broadcast_in_dim(self[x], shape, moved)
            return self.firsts[op.result]
        moved.insert((source := axes.index(axis)) + 1, axis + 1)
        if self._has_first(x):
            self.firsts[op.result] = ir.broadcast_in_dim(self._first(x, source), shape, moved)
        return ir.broadcast_in_dim(self._split(x, source), shape, moved)

    def _elementwise(self, op: ir.Op, axis: int) -> ir.Value:
        x, info = op.result, self.index.axes[op.result][axis]
        if not x.dtype.is_float and all(map(self._has_first, op.operands)):
            first = ir.elementwise(
                op.name, *(self._first(y, axis) for y in op.operands), **op.attrs
            )
            steps = (
                op.name in _NOT_LINEAR and info.contiguity >= self.inner and info.stride in (0, 1)
            )
            if steps and info.stride and op.name == "rem" and ir.equals(op.operands[1], self.inner):
                first = ir.constant(0, *first.type)
            self.firsts[x] = first
            if steps:
                return self._counting(x, axis, first) if info.stride else first
        return ir.elementwise(op.name, *(self._split(y, axis) for y in op.operands), **op.attrs)

    def _access(self, op: ir.Op, axis: int) -> ir.Values:
        old, data = ir.Access.split(op.operands)
        base, offsets, mask, *data = (
            self._split(x, axis) if x.shape else self[x]
            for x in (old.base, old.offsets, old.mask, *data)
        )
        access = ir.Access.gather(base, offsets + self[old.start], mask)
        types = [(x.dtype, access.shape) for x in op.results]
        return ir.emit(op.name, [*access.operands, *data], types, **op.attrs).results
