"""In: tiles whose last lanes are dead in every access, as 768 of 1024 are live. Out: shorter ones.

Each such tile becomes a *head*, of the lanes that may be live, and a *tail*. The tail is one lane
that stands for all the others, where they are known to be alike. Only a reduction needs it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from anytile import ir
from anytile.passes.analysis.axes import AxisClasses, Labels, Node, labelled
from anytile.passes.analysis.index import IndexAnalysis
from anytile.passes.analysis.intervals import Interval, interval_of, magnitude
from anytile.passes.analysis.ranges import Ranges
from anytile.passes.bounds import drop_settled_bounds
from anytile.passes.dead_code import remove_dead_code

_LEAST_LANES = 1 << 18  # in a launch, for its own sizes to be worth a compilation
_SIGNIFICANT_BITS = 4  # of such a size, so that few lengths are compiled for
_MOST_AXES = 4
_DEEPEST_SUM = 8
_REMEMBERED_SIZES = 1024
_ACCESSES = "load", "store", "atomic"
_IDEMPOTENT = "min", "max", "and", "or"


class LiveLanes:
    def __init__(self, function: ir.Function) -> None:
        self._function, self._index = function, IndexAnalysis(function)
        accesses = (op for op in function.body.walk() if op.name in _ACCESSES)
        self._lanes = max((op.operands[2].count for op in accesses), default=0)
        self._for_sizes = lru_cache(_REMEMBERED_SIZES)(self._trimmed)
        self._outcomes: dict[str, ir.Function] = {}

    def specialise(self, sizes: Sequence[Interval]) -> ir.Function:
        """Sizes that come to the same code get the same function."""
        (x, _), (y, _), (z, _) = sizes[:3]
        if x * y * z * self._lanes < _LEAST_LANES:
            return self._for_sizes(())
        return self._for_sizes((*map(magnitude, sizes[:3]), *map(_rounded, sizes[3:])))

    def _trimmed(self, sizes: Sequence[Interval]) -> ir.Function:
        index = self._index
        for _ in range(_MOST_AXES):
            if not (
                trimmed := next(_trim_one_axis(index.function, index.ranges_given(sizes)), None)
            ):
                break
            index = IndexAnalysis(remove_dead_code(drop_settled_bounds(trimmed)))
        if index is self._index:
            return self._function
        return self._outcomes.setdefault(str(index.function), ir.verify(index.function))


def _rounded(size: Interval) -> Interval:
    step = 1 << max(size[1].bit_length() - _SIGNIFICANT_BITS, 0)
    least, most = magnitude(size)
    return least, min(-(-size[1] // step) * step, most) if size[1] > 0 else most


def _linear(x: ir.Value, ranges: Ranges, depth: int = _DEEPEST_SUM) -> Counter[ir.Value]:
    """The terms of a sum in which nothing wraps, with their factors."""
    op = x.defined_by("add", "sub", "mul", "cast") if depth and x in ranges else None
    if not op or not op.operands[0].dtype.is_integer or x.dtype is ir.BOOL:
        return Counter([x])
    terms, last = _linear(op.operands[0], ranges, depth - 1), op.operands[-1]
    if op.name == "mul":
        is_scaled = isinstance(last, ir.Constant)
        return Counter({y: n * ranges[last][0] for y, n in terms.items()} if is_scaled else [x])
    if op.name != "cast":
        (terms.update if op.name == "add" else terms.subtract)(_linear(last, ranges, depth - 1))
    return terms


def _most(x: ir.Value, ranges: Ranges, depth: int = _DEEPEST_SUM) -> int:
    """An upper bound, which sees that `4 * (i + 1) - 4 * i` is 4."""
    op = x.defined_by("min", "max", "cast") if depth and x in ranges else None
    if op and op.operands[0].dtype.is_integer:
        bounds = [_most(y, ranges, depth - 1) for y in op.operands]
        return min(bounds) if op.name == "min" else max(bounds)
    terms = _linear(x, ranges).items()
    return min(sum(max(n * end for end in ranges[y]) for y, n in terms), ranges[x][1])


def _length_for(live: int, nodes: Sequence[Node]) -> int:
    """Whole vectors, and for a dot whole steps of its instructions."""
    step = 16 if live > 8 else 1 << max(live - 1, 0).bit_length()
    if live > 64 or any(label in ("k", "n") for _, label in nodes):
        step = 32
    return max(-(-live // step), 1) * step


def _trim_one_axis(function: ir.Function, ranges: Ranges) -> Iterator[ir.Function]:
    bounds: dict[Node, tuple[int, int]] = {}  # of a view's axis: its size, and how much is live
    for op in (op for op in function.body.walk() if op.name in _ACCESSES):
        access = ir.Access.split(op.operands)[0]
        for axis, (size, high) in enumerate(zip(access.shape, access.highs, strict=True)):
            if size > 1 and (live := _most(high, ranges)) < size:
                bounds[op, axis] = size, live
    classes = AxisClasses(function) if bounds else None
    while classes and bounds:
        nodes = classes.class_of(next(iter(bounds)))
        size, live = max(bounds.pop(x) for x in nodes if x in bounds)
        length, unlike = _length_for(live, nodes), set[tuple[ir.Op, int]]()
        while length <= size - size // 8 and length < size:
            try:
                yield _Trimmer(function, ranges, classes, nodes, size, length, unlike).run()
            except _UnlikeTail as carried:
                unlike.add(carried.args)
            except _NeedsEveryLane:
                break


class _NeedsEveryLane(Exception):
    pass


class _UnlikeTail(Exception):
    """It has a loop or a branch, and the number of a result whose last lanes may differ."""


class _Cut(NamedTuple):
    head: ir.Value
    tail: ir.Value | None


def _resized(shape: ir.Shape, axis: int, size: int) -> ir.Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _tail_of(op: ir.Op, tails: Sequence[ir.Value | None]) -> ir.Value | None:
    """Of an elementwise operation. A constant may make the other operands needless."""
    if known := [x for x in tails if x]:
        if len(known) == len(tails):
            return ir.elementwise(op.name, *known, **op.attrs)
        if op.name == "select" and isinstance(tails[0], ir.Constant):
            return tails[1 if tails[0].value else 2]
        if op.name == "and" and ir.equals(known[0], 0):
            return known[0]
    return None


class _Trimmer(ir.Rewriter, ir.Dispatcher[ir.Values]):
    """A trimmed tile's new value is its head."""

    def __init__(
        self,
        function: ir.Function,
        ranges: Ranges,
        classes: AxisClasses,
        nodes: Sequence[Node],
        size: int,
        length: int,
        unlike: set[tuple[ir.Op, int]],
    ) -> None:
        super().__init__(function)
        self.ranges, self.indices, self.nodes = ranges, classes.indices, set(nodes)
        self.size, self.length, self.unlike = size, length, unlike
        self.members = Counter(x for x, _ in nodes)
        self.tails: dict[ir.Value, ir.Value | None] = {}

    def run(self, extra_parameters: Sequence[ir.Parameter] = ()) -> ir.Function:
        for x, count in self.members.items():
            is_known = isinstance(x, ir.Value) or x.name in (*self.rules, *ir.ELEMENTWISE)
            if not is_known or (
                count > 1 and not (isinstance(x, ir.Op) and x.name in ("for", "if"))
            ):
                raise _NeedsEveryLane
        return super().run()

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.members:
            return super().rewrite(op, operands)
        axes = [self._axis(op, labels) for _, labels in labelled(op)]
        cuts = [self._cut(*x) for x in zip(op.operands, axes, strict=False)]
        if op.name in ir.ELEMENTWISE:
            self.tails[op.result] = _tail_of(op, [x.tail for x in cuts])
            return super().rewrite(op, [x.head for x in cuts])
        return self.rules[op.name](self, op, axes, cuts)

    def _axis(self, op: ir.Op, labels: Labels) -> int | None:
        return next((k for k, label in enumerate(labels) if (op, label) in self.nodes), None)

    def _cut(self, x: ir.Value, axis: int | None) -> _Cut:
        """A tile that lacks the axis is both its own head and its own tail."""
        if axis is None:
            return _Cut(self[x], self[x])
        return (
            _Cut(self[x], self.tails.get(x)) if x in self.members else self._index(x, axis, {})[0]
        )

    def _spread(self, op: ir.Op, axis: int, source: _Cut) -> _Cut:
        def spread(x: ir.Value, size: int) -> ir.Value:
            return ir.broadcast_in_dim(x, _resized(op.result.shape, axis, size), op.attrs["axes"])

        return _Cut(spread(source.head, self.length), source.tail and spread(source.tail, 1))

    def _index(
        self, x: ir.Value, axis: int, made: dict[tuple[ir.Value, int], tuple[_Cut, Interval | None]]
    ) -> tuple[_Cut, Interval | None]:
        """Builds an index or a constant again. Gives the bounds of its last lanes too."""
        if (x, axis) in made:
            return made[x, axis]
        op, is_integer = x.op, x.dtype.is_integer or x.dtype is ir.BOOL
        bounds = self.ranges[x] if is_integer else None
        if isinstance(x, ir.Constant):
            shapes = (_resized(x.shape, axis, size) for size in (self.length, 1))
            cut = _Cut(*(ir.constant(x.value, x.dtype, shape) for shape in shapes))
        elif not op or op.name == "iota":
            cut = _Cut(ir.iota(self.length, x.dtype), None)
            bounds = (self.length, self.size - 1) if x in self.ranges else bounds
        elif op.name == "broadcast_in_dim":
            source = self._cut(op.operands[0], None)
            if axis in op.attrs["axes"]:
                source, bounds = self._index(op.operands[0], op.attrs["axes"].index(axis), made)
            cut = self._spread(op, axis, source)
        else:
            cuts, each = zip(*(self._index(y, axis, made) for y in op.operands), strict=True)
            head = ir.elementwise(op.name, *(y.head for y in cuts), **op.attrs)
            cut = _Cut(head, _tail_of(op, [y.tail for y in cuts]))
            if x in self.ranges and all(each):  # so it does not wrap
                bounds = interval_of(op.name, each, op.attrs.get("rounding")) or bounds
        if bounds and bounds[0] == bounds[1]:
            cut = _Cut(cut.head, ir.constant(bounds[0], x.dtype, _resized(x.shape, axis, 1)))
        made[x, axis] = cut, bounds
        return cut, bounds

    @ir.rule("broadcast_in_dim")
    def _broadcast(self, op: ir.Op, axes: Sequence[int], cuts: Sequence[_Cut]) -> ir.Values:
        head, self.tails[op.result] = self._spread(op, axes[-1], cuts[0])
        return [head]

    @ir.rule(*_ACCESSES)
    def _access(self, op: ir.Op, axes: Sequence[int], cuts: Sequence[_Cut]) -> ir.Values:
        axis, mask, old = axes[2], cuts[3].tail, ir.Access.split(op.operands)[0]
        if not (mask and ir.equals(mask, 0)) and _most(old.highs[axis], self.ranges) > self.length:
            raise _NeedsEveryLane
        operands, rank = [x.head for x in cuts], len(old.shape)
        for bound in (4 + rank + axis, 4 + 2 * rank + axis):
            operands[bound] = ir.minimum(operands[bound], self.length)
        if op.name == "load":
            self.tails[op.result] = ir.broadcast(operands[-1], _resized(old.shape, axis, 1))
        types = [(x.dtype, operands[2].shape) for x in op.results]
        return ir.emit(op.name, operands, types, **op.attrs).results

    @ir.rule("reduce")
    def _reduce(self, op: ir.Op, axes: Sequence[int], cuts: Sequence[_Cut]) -> ir.Values:
        results = super().rewrite(op, [x.head for x in cuts])
        tails = [x.tail for x in cuts if x.tail]
        others = super().rewrite(op, tails) if len(tails) == len(cuts) else ()
        if axes[0] != op.attrs["axis"]:
            self.tails.update(zip(op.results, others, strict=False))
            return results
        step = op.regions[0].ops[0] if others and ir.identity_of(op) else None
        if not step or step.name not in (*_IDEMPOTENT, "add") or step.result.dtype.is_narrow_float:
            raise _NeedsEveryLane
        if step.name == "add" and step.result.dtype is ir.BOOL:
            raise _NeedsEveryLane
        rest = others[0] * (self.size - self.length) if step.name == "add" else others[0]
        return [ir.elementwise(step.name, results[0], rest, **step.attrs)]

    @ir.rule("scan")
    def _scan(self, op: ir.Op, axes: Sequence[int], cuts: Sequence[_Cut]) -> ir.Values:
        if axes[0] == op.attrs["axis"] and op.attrs["reverse"]:
            raise _NeedsEveryLane
        return super().rewrite(op, [x.head for x in cuts])

    @ir.rule("dot")
    def _dot(self, op: ir.Op, axes: Sequence[int], cuts: Sequence[_Cut]) -> ir.Values:
        if (op, "k") in self.nodes and not all(x.tail and ir.equals(x.tail, 0) for x in cuts[:2]):
            raise _NeedsEveryLane
        a, b, accumulator = (x.head for x in cuts)
        return [ir.dot(a, b, accumulator, **op.attrs)]

    @ir.rule("for", "if")
    def _control(self, op: ir.Op, axes: Sequence[int | None], cuts: Sequence[_Cut]) -> ir.Values:
        """It carries the tails after the heads."""
        own, count = axes[len(op.operands) :][: len(op.results)], len(op.results)
        alike = [i for i, x in enumerate(own) if x is not None and (op, i) not in self.unlike]

        def carried(given: Sequence[_Cut]) -> ir.Values:
            for i in (i for i in alike if not given[i].tail):
                raise _UnlikeTail(op, i)
            return [*(x.head for x in given), *filter(None, (given[i].tail for i in alike))]

        def received(olds: ir.Values, news: ir.Values) -> ir.Values:
            self.tails.update(zip((olds[i] for i in alike), news[count:], strict=True))
            return news[:count]

        def run(block: ir.Block, *arguments: ir.Value) -> ir.Values:
            self.inline(block, arguments)
            return carried([self._cut(*x) for x in zip(block.results, own, strict=True)])

        first, last, start = op.regions[0], op.regions[-1], cuts[0].head
        if op.name == "if":
            return received(op.results, ir.if_(start, lambda: run(first), lambda: run(last)))

        def iterate(index: ir.Value, values: ir.Values) -> ir.Values:
            return run(first, index, *received(first.params[1:], values))

        results = ir.for_(start, cuts[1].head, cuts[2].head, carried(cuts[3:]), iterate)
        return received(op.results, results)
