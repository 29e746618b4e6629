"""Chooses where tiles are cut into pieces: at the ends of slices, and into powers of two.

The axes that operations tie together form a family, and a cut in one is a cut in all. A family is
cut only if every operation on it can work on the pieces, and no slower.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from anytile import ir
from anytile.gpu.linear_layout import next_power_of_two
from anytile.gpu.thread_ir import VECTOR_BYTES

TileAxis = tuple[ir.Value, int]
Span = tuple[int, int]  # its start and its stop
Labels = Sequence[int | None]  # an operation's name for each axis of a tile, as in an einsum

CONTROL = ("for", "while", "if")

_MOST_UNITS = 16  # an axis is cut only at the multiples of this fraction of it
_LEAST_DOT_SIDE = 16
_LEAST_K_BYTES = 32
_FAST_DOT_SIDE = 64
_LARGE_TILE_BYTES = 64 << 10  # a slice of more must not go through shared memory


def index_tiles(function: ir.Function) -> set[ir.Value]:
    """Tiles made from indices and scalars alone. Any piece of one can be computed where needed."""
    found: set[ir.Value] = set()
    for op in function.body.walk():
        if op.name in ir.ELEMENTWISE or op.name in ("iota", "broadcast_in_dim"):
            tiles = (x for x in op.operands if x.shape and not isinstance(x, ir.Constant))
            if op.result.shape and found.issuperset(tiles):
                found.add(op.result)
    return found


def slice_starts(op: ir.Op) -> list[int] | None:
    """Where it starts along each axis, if it is a `take` of a slice. That may overhang its tile."""
    if op.name != "take" or len(op.result.shape) != len(op.operands[0].shape):
        return None
    starts = [_start(index, axis) for axis, index in enumerate(op.operands[1:])]
    return None if None in starts else [x for x in starts if x is not None]


def _start(index: ir.Value, axis: int) -> int | None:
    """The first element, if `index` counts up along `axis` and is the same along the others."""
    if isinstance(index, ir.Constant):
        return int(index.value) if index.shape[axis] == 1 else None
    if index.defined_by("iota"):
        return 0
    if (op := index.defined_by("broadcast_in_dim")) and ir.varying_axes(index) == {axis}:
        return _start(op.operands[0], op.attrs["axes"].index(axis))
    if not (op := index.defined_by("add", "sub")) or not isinstance(op.operands[1], ir.Constant):
        return None
    start, step = _start(op.operands[0], axis), int(op.operands[1].value)
    return (
        None if start is None else ir.I32.wrap(start + step if op.name == "add" else start - step)
    )


def labels_of(op: ir.Op) -> list[Labels]:
    """For the operands and then the results. An axis that must stay whole has no label."""
    tiles = (*op.operands, *op.results)
    labels: list[Labels] = [range(len(x.shape)) for x in tiles]
    if op.name in ir.ELEMENTWISE or (op.name in ir.ACCESSES and _may_be_cut(op)):
        return labels
    if op.name == "broadcast_in_dim":
        return [op.attrs["axes"], labels[1]]
    if op.name == "reshape":
        source, result = (
            list(zip(x.shape, ir.dense_strides(x.shape, 1), strict=True)) for x in tiles
        )
        kept = [x for x in source if x in result and x[0] > 1]
        return [[kept.index(x) if x in kept else None for x in side] for side in (source, result)]
    if op.name == "dot":
        *batch, m, n = range(len(op.result.shape))
        k = None if op.result.dtype.is_narrow_float else n + 1  # a narrow sum rounds only once
        return [(*batch, m, k), (*batch, k, n), *labels[2:]]
    if op.name == "reduce":
        rest = [x for x in range(len(tiles[0].shape)) if x != op.attrs["axis"]]
        return [*labels[: len(op.operands)], *[rest] * len(op.results)]
    if op.name == "take" and _are_static(op.operands[1:]):
        return [[None] * len(tiles[0].shape), *labels[1:]]
    if op.name == "scan":
        return [[None if x == op.attrs["axis"] else x for x in each] for each in labels]
    return [[None] * len(x.shape) for x in tiles]


def _are_static(tiles: ir.Values) -> bool:
    pending, seen = list(tiles), set(tiles)
    for x in pending:
        if op := x.defined_by(*ir.ELEMENTWISE, "iota", "broadcast_in_dim"):
            pending += [y for y in op.operands if y not in seen]
            seen.update(op.operands)
        elif not isinstance(x, ir.Constant):
            return False
    return True


def _may_be_cut(access: ir.Op) -> bool:
    return not (ir.is_fence(access) or access.attrs.get("volatile"))


def _spans(ends: set[int]) -> list[Span]:
    return list(pairwise(sorted(ends)))


class Cuts:
    def __init__(self, function: ir.Function) -> None:
        self.indices = index_tiles(function)
        self._links: dict[TileAxis, list[tuple[TileAxis, int]]] = defaultdict(list)
        # The shortest piece that an axis can have, and the shortest that loses no speed.
        self._least: dict[TileAxis, int] = defaultdict(int)
        self._least_fast: dict[TileAxis, int] = defaultdict(int)
        self._seeds: dict[TileAxis, None] = {}  # the axes that would gain from cuts
        self._urgent: set[TileAxis] = set()  # those that would gain more than any dot can lose
        self._picks: dict[TileAxis, set[int]] = defaultdict(set)  # the slices of length 1
        self._chosen: dict[TileAxis, set[int]] = {}
        for op in function.body.walk():
            self._visit(op)
        seen: set[TileAxis] = set()
        for seed in self._seeds:
            if seed not in seen:
                seen.update(family := self._family(seed))
                self._chosen |= self._cut(family)

    def __bool__(self) -> bool:
        return bool(self._chosen)

    def spans(self, x: ir.Value, axis: int) -> list[Span]:
        return _spans(self._chosen.get((x, axis), {0, x.shape[axis]}))

    def _is_held(self, x: ir.Value) -> bool:
        return not isinstance(x, ir.Constant) and x not in self.indices

    def _link(self, a: TileAxis, b: TileAxis, shift: int = 0) -> None:
        """Element `i` of `a` is element `i + shift` of `b`."""
        if self._is_held(a[0]) and self._is_held(b[0]):
            self._links[a].append((b, shift))
            self._links[b].append((a, -shift))

    def _require(self, tile_axis: TileAxis, least: int) -> None:
        self._least[tile_axis] = max(self._least[tile_axis], least)

    def _visit(self, op: ir.Op) -> None:
        if op.name in CONTROL:
            for result, x in _carried(op):
                for axis in range(len(x.shape)):
                    self._link((result, axis), (x, axis))
        elif (starts := slice_starts(op)) is not None:
            self._visit_slice(op.operands[0], op.result, starts)
        else:
            self._visit_labelled(op)
        if op.name == "dot":
            self._visit_dot(op)
        elif op.name in ir.ACCESSES:
            self._visit_access(op)

    def _visit_slice(self, source: ir.Value, result: ir.Value, starts: Sequence[int]) -> None:
        for axis, start in enumerate(starts):
            size, length = source.shape[axis], result.shape[axis]
            if not self._is_held(source):
                self._require((result, axis), length)
                continue
            if length == 1:
                self._picks[source, axis].add(start)
            else:
                self._link((result, axis), (source, axis), start)
            if start or length != size:
                self._seeds[source, axis] = None
                is_large = max(source.count, result.count) * source.dtype.size > _LARGE_TILE_BYTES
                if is_large or size.bit_count() > 1:
                    self._urgent.add((source, axis))

    def _visit_labelled(self, op: ir.Op) -> None:
        first: dict[int, TileAxis] = {}
        for x, labels in zip((*op.operands, *op.results), labels_of(op), strict=True):
            for axis, label in enumerate(labels if self._is_held(x) else ()):
                if label is None:
                    self._require((x, axis), x.shape[axis])
                else:
                    self._link((x, axis), first.setdefault(label, (x, axis)))

    def _visit_dot(self, op: ir.Op) -> None:
        (a, b, _), last = op.operands, len(op.result.shape) - 1
        k = max(_LEAST_DOT_SIDE, _LEAST_K_BYTES // a.dtype.size)
        rows, columns = (op.result, last - 1), (op.result, last)
        sides = {(a, last): k, (b, last - 1): k, rows: _LEAST_DOT_SIDE, columns: _LEAST_DOT_SIDE}
        for (x, axis), least in sides.items():
            self._require((x, axis), least)
            if x.shape[axis].bit_count() > 1 and self._is_held(x):
                self._seeds[x, axis] = None
        self._least_fast[rows] = _FAST_DOT_SIDE
        if op.result.shape[last].bit_count() == 1:  # narrow columns still beat padded ones
            self._least_fast[columns] = _FAST_DOT_SIDE

    def _visit_access(self, op: ir.Op) -> None:
        """The pieces of adjacent elements must still be whole vectors."""
        access, data = ir.Access.split(op.operands)
        size = data[0].dtype.size
        for axis, stride in enumerate(access.strides):
            if ir.equals(stride, size) or axis in ir.varying_axes(access.offsets):
                for x in (*op.operands, *op.results):
                    if x.shape:
                        self._require((x, axis), VECTOR_BYTES // size)

    def _family(self, first: TileAxis) -> list[TileAxis]:
        family, seen = [first], {first}
        for member in family:
            for other, _ in self._links[member]:
                if other not in seen:
                    seen.add(other)
                    family.append(other)
        return family

    def _cut(self, family: Sequence[TileAxis]) -> dict[TileAxis, set[int]]:
        """The ends of each member's pieces, or nothing if the family stays whole."""
        limits = [self._least] + [self._least_fast] * self._urgent.isdisjoint(family)
        least = {member: max(limit[member] for limit in limits) for member in family}
        longest = max(least.values())
        ends = {member: self._around_picks(member, longest) for member in family}
        pending = list(family)
        while pending:
            if not self._spread(ends, pending):
                return {}
            # Slices cut first, so that only what they leave is cut into powers of two.
            for member, places in ends.items():
                if odd := [(a, b) for a, b in _spans(places) if (b - a).bit_count() > 1]:
                    places.update(a + (1 << (b - a).bit_length() - 1) for a, b in odd)
                    pending = [member]
                    break
        cut = {member: places for member, places in ends.items() if len(places) > 2}
        is_too_fine = any(b - a < least[x] for x, places in cut.items() for a, b in _spans(places))
        return {} if is_too_fine else cut

    def _around_picks(self, member: TileAxis, least: int) -> set[int]:
        """The ends of the axis, and of the shortest pieces that can hold its picked elements."""
        size = member[0].shape[member[1]]
        length = next_power_of_two(max(least, -(-size // _MOST_UNITS)))
        starts = {pick - pick % length for pick in self._picks[member] if 0 <= pick < size}
        return {0, size, *starts, *(min(start + length, size) for start in starts)}

    def _spread(self, ends: dict[TileAxis, set[int]], pending: list[TileAxis]) -> bool:
        """Hands on the cuts of the `pending` axes. It fails if they become too fine."""
        while pending:
            member = pending.pop()
            if max(ends[member]) > _MOST_UNITS * math.gcd(*ends[member]):
                return False
            for other, shift in self._links[member]:
                size = max(ends[other])
                moved = {x + shift for x in ends[member] if 0 < x + shift < size}
                if not moved <= ends[other]:
                    ends[other] |= moved
                    pending.append(other)
        return True


def _carried(op: ir.Op) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each result of a loop or branch, with each value that becomes it or stands for it."""
    groups: list[ir.Values] = [x.results for x in op.regions]
    if op.name != "if":
        groups = [op.operands, op.regions[-1].results, *(x.params for x in op.regions)]
    for group in groups:
        yield from zip(reversed(op.results), reversed(group), strict=False)
