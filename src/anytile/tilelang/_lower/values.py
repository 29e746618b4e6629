"""Evaluates scalar expressions for all lanes at once, and keeps the buffers that they read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.evaluation import built
from anytile.tilelang._language.expr import (
    RUNNING,
    Axis,
    Expr,
    Leaf,
    Var,
    cast,
    constant,
    expr,
    select,
)
from anytile.tilelang._lower import registers
from anytile.tilelang._lower.annotations import Annotator
from anytile.tilelang._lower.extents import Extents
from anytile.tilelang._lower.memory import Address, Place
from anytile.tilelang._lower.placement import runs_of
from anytile.tilelang._lower.tile import EVERYWHERE, Axes, Tile, both, lift, ordered, shape_of

_MOST_CHOICES = 8

# What nvcc's --use_fast_math makes of float32 operations.
_FAST_MATH: dict[str, Callable[..., ir.Value]] = {
    **{x: partial(ir.elementwise, x, approximate=True) for x in ("div", "sqrt", "sin", "cos")},
    "exp2": partial(ir.elementwise, "exp2", may_flush=True),
    "exp": lambda x: ir.elementwise("exp2", x * math.log2(math.e), may_flush=True),
}


def _reads_memory(x: Expr) -> bool:
    return any(isinstance(leaf, Storage) for leaf in x.leaves)


class Values(ir.Dispatcher[Tile]):
    """An expression that has no rule is elementwise."""

    def __init__(
        self, launch: tree.Launch, known: Mapping[Leaf, Tile], places: Mapping[Storage, Place]
    ) -> None:
        self.known = dict(known)  # by variable, and by the axis of a serial loop or of the grid
        self.places = dict(places)
        self.targets: dict[Storage, Place] = {}  # for stores that go to another block
        self.tiles: dict[Storage, ir.Value] = {}
        self.owners: dict[Storage, Axes] = {}
        self.safe_values = launch.safe_values
        self.layouts = launch.layouts
        self.extents = Extents(launch)
        self.has_fast_math = launch.has_fast_math
        self.threads = ordered(launch.threads)
        self.lanes = self.threads
        self.mask = EVERYWHERE
        self.annotator = Annotator(launch)
        self.wanted = EVERYWHERE  # for the checker: the lanes that use the expression at hand
        self.memo: dict[tuple[Expr, Tile | None], Tile] = {}  # valid within one statement
        self._outer_masks: list[Tile] = []  # around the choices that are being evaluated

    def __contains__(self, axis: object) -> bool:
        """Whether it is a lane. So is one that a reduction or a product runs along."""
        return axis not in self.known

    @contextmanager
    def where(self, mask: Tile, lanes: Axes | None = None) -> Iterator[None]:
        outer = self.mask, self.lanes
        self.mask, self.lanes = mask, self.lanes if lanes is None else lanes
        yield
        self.mask, self.lanes = outer

    def __call__(self, x: Expr) -> Tile:
        key = (x, self.mask if RUNNING in x.leaves else None)
        if self.wanted is not EVERYWHERE and RUNNING not in x.leaves and _reads_memory(x):
            key = (x, self.wanted)
        if key not in self.memo:
            rule = self.rules.get(x.op, Values._elementwise)
            self.memo[key] = rule(self, x)
        return self.memo[key]

    def _only_if(self, condition: Tile, is_true: bool, x: Expr) -> Tile:
        """Evaluates `x`, which matters only in the lanes where `condition` is as given."""
        outer = self.wanted
        if self.annotator.is_on and _reads_memory(x):
            self.wanted = both(outer, condition if is_true else lift(lambda c: ~c, condition))
        tile, self.wanted = self(x), outer
        return tile

    @ir.rule("and", "or")
    def _of_logic(self, x: Expr) -> Tile:
        if x.dtype._carrier is ir.BOOL:
            first = self(x.args[0])
            second = self._only_if(first, x.op == "and", x.args[1])
            return lift(partial(ir.elementwise, x.op), first, second)
        return self._elementwise(x)

    def _elementwise(self, x: Expr) -> Tile:
        if self.has_fast_math and x.op in _FAST_MATH and x.dtype._carrier is ir.F32:
            return lift(_FAST_MATH[x.op], *map(self, x.args))
        return lift(lambda *xs: ir.elementwise(x.op, *xs, **x.attrs), *map(self, x.args))

    @ir.rule("formula")
    def _of_formula(self, x: Expr) -> Tile:
        return lift(partial(built, x), *map(self, x.args))

    @ir.rule("constant")
    def _of_constant(self, x: Expr) -> Tile:
        return Tile(ir.constant(x.value, x.dtype._carrier))

    @ir.rule("var")
    def _of_var(self, x: Var) -> Tile:
        return self.known[x]

    @ir.rule("index")
    def _of_index(self, x: Expr) -> Tile:
        axis: Axis = x.attrs["axis"]
        if axis in self:
            return Tile(ir.iota(axis.size, x.dtype._carrier), (axis,))
        return lift(lambda index: ir.cast(index, x.dtype._carrier), self.known[axis])

    @ir.rule("cast")
    def _of_cast(self, x: Expr) -> Tile:
        return lift(lambda a: ir.cast(a, x.dtype._carrier, **x.attrs), self(x.args[0]))

    @ir.rule("bitcast")
    def _of_bitcast(self, x: Expr) -> Tile:
        return lift(lambda a: ir.bitcast(a, x.dtype._carrier), self(x.args[0]))

    @ir.rule("select")
    def _of_select(self, x: Expr) -> Tile:
        condition, sides = self(x.args[0]), []
        for side, is_chosen in zip(x.args[1:], (True, False), strict=True):
            mask = self.mask
            if RUNNING in side.leaves:
                mask = both(mask, condition if is_chosen else lift(lambda c: ~c, condition))
            self._outer_masks.append(self.mask)
            with self.where(mask):
                sides.append(self._only_if(condition, is_chosen, side))
            self._outer_masks.pop()
        return lift(ir.select, condition, *sides)

    def address(self, element: Expr, place: Place | None = None) -> Address:
        storage = element.attrs["buffer"].data
        place = place or self.places.get(storage) or Place(ir.ABSOLUTE, self(storage.address))
        annotate = partial(self.annotator.annotated, element, both(self.mask, self.wanted), self)
        layout = self.layouts.get(storage)
        return Address(element, place, self, self.threads, self.extents, layout, self, annotate)

    def _expect_inside(self, element: Expr) -> None:
        """Only a global tensor is padded and clipped in the original."""
        buffer = element.attrs["buffer"]
        if not self.annotator.is_on or buffer.data.is_global:
            return
        sizes = list(map(expr, buffer.shape))
        pairs = zip(element.args, sizes, strict=True)
        if any(i.bounds[0] < 0 or i.bounds[1] >= size.bounds[0] for i, size in pairs):
            indices = list(map(self, element.args))
            axes = ordered(axis for index in indices for axis in index.axes)
            live = both(self.mask, self.wanted).any_within(axes).to(axes)
            limits = [self(size).value for size in sizes]
            ir.expect_within([index.to(axes) for index in indices], limits, live, buffer.name)

    @ir.rule("load")
    def _of_load(self, x: Expr) -> Tile:
        buffer = x.attrs["buffer"]
        self._expect_inside(x)
        if (whole := self.tiles.get(buffer.data)) is None:
            other = self(cast(self.safe_values.get(buffer.data, 0), x.dtype))
            # Within its shape a buffer can be read by any lane, and views need no mask.
            return self.address(x).load(
                self.mask if buffer._may_be_out_of_bounds else EVERYWHERE, other
            )
        whole, owners = ir.bitcast(whole, x.dtype._carrier), self.owners[buffer.data]
        if (runs := runs_of(x, owners, self)) is not None:
            return registers.read_regular(whole, runs)
        if owners and not self.annotator.is_on and (chosen := self._choice(x, owners)) is not None:
            return self(chosen)
        return registers.read_anywhere(whole, owners, buffer.shape, list(map(self, x.args)))

    def _choice(self, element: Expr, owners: Axes) -> Expr | None:
        """For a lane's own short array: a choice among its parts, which can stay in registers."""
        buffer, indices = element.attrs["buffer"], element.args
        for k, (index, size) in enumerate(zip(indices, buffer.shape, strict=True)):
            if size <= _MOST_CHOICES and self(index).axes and {*self(index).axes} <= {*owners}:
                chosen = constant(0, element.dtype)
                for i in range(size):
                    part = buffer._load([*indices[:k], i, *indices[k + 1 :]])
                    chosen = select(index == i, part, chosen)
                return chosen
        return None

    def store(self, element: Expr, value: Tile, mask: Tile) -> None:
        storage = element.attrs["buffer"].data
        self._expect_inside(element)
        if (whole := self.tiles.get(storage)) is None:
            return self.address(element, self.targets.get(storage)).store(value, mask)
        runs = runs_of(element, self.owners[storage], self)
        assert runs is not None
        value = lift(lambda x: ir.bitcast(x, whole.dtype), value)
        self.tiles[storage] = registers.write(whole, runs, value, mask)
        return None

    def update(self, element: Expr, kind: str, value: Tile, lanes: Axes, order: str) -> Tile:
        self._expect_inside(element)
        scope = "device" if element.attrs["buffer"].data.is_global else "block"
        return self.address(element).update(kind, value, self.mask, lanes, order=order, scope=scope)

    @ir.rule("atomic")
    def _of_atomic(self, x: Expr) -> Tile:
        for mask in self._outer_masks:  # as in `0 <= x < n`, it may have happened already
            if (x, mask) in self.memo:
                return self.memo[x, mask]
        element, value = x.args
        return self.update(element, x.attrs["name"], self(value), self.lanes, x.attrs["order"])

    @ir.rule("watch")
    def _of_watch(self, x: Expr) -> Tile:
        (element,), carrier = x.args, x.dtype._carrier
        if not element.attrs["buffer"].data.is_global:
            return self(element)
        nothing = Tile(ir.constant(0, ir.integer_type(carrier.bits)))
        bits = self.update(element, "or", nothing, (), x.attrs["order"])
        return lift(lambda value: ir.bitcast(value, carrier), bits)

    @ir.rule("reduce")
    def _of_reduce(self, x: Expr) -> Tile:
        attrs = dict(x.attrs)
        return self(x.args[0]).reduced(attrs.pop("name"), [attrs.pop("axis")], **attrs)

    @ir.rule("scan")
    def _of_scan(self, x: Expr) -> Tile:
        tile, axis = self(x.args[0]), x.attrs["axis"]
        axes = tile.axes if axis in tile.axes else (*tile.axes, axis)
        value = ir.scan_with(x.attrs["name"], tile.to(axes), axes.index(axis), x.attrs["reverse"])
        return Tile.of(value, axes)

    @ir.rule("dot")
    def _of_dot(self, x: Expr) -> Tile:
        (a, b, start), (m, k, n) = map(self, x.args), x.attrs["axes"]
        batch = ordered({*a.axes, *b.axes, *start.axes} - {m, k, n})
        operands = a.to((*batch, m, k)), b.to((*batch, k, n)), start.to((*batch, m, n))
        # As in the original, float32 may be rounded, and float8 may be summed in fewer bits.
        precision = "tf32" if a.value.dtype is ir.F32 or a.value.dtype.saturates else "ieee"
        return Tile.of(ir.dot(*operands, precision), (*batch, m, n))

    @ir.rule("running")
    def _of_running(self, x: Expr) -> Tile:
        return self.mask.any_within(self.threads)

    def _by_thread(self, others: Axes, *tiles: Tile) -> list[ir.Value]:
        """The tiles with the axes `others`, then one axis for all the threads."""
        shape = (*shape_of(others), math.prod(shape_of(self.threads)))
        return [ir.reshape(tile.to((*others, *self.threads)), shape) for tile in tiles]

    def _from_threads(self, others: Axes, value: ir.Value) -> Tile:
        axes = (*others, *self.threads)
        return Tile.of(ir.reshape(value, shape_of(axes)), axes)

    def _besides_threads(self, *tiles: Tile) -> Axes:
        return ordered({axis for tile in tiles for axis in tile.axes}.difference(self.threads))

    @ir.rule("shuffle")
    def _of_shuffle(self, x: Expr) -> Tile:
        """The first argument, as the thread that the second names has it."""
        others = self._besides_threads(*(tiles := list(map(self, x.args))))
        value, source = self._by_thread(others, *tiles)
        return self._from_threads(others, ir.take_along(value, len(others), source))

    @ir.rule("across")
    def _of_across(self, x: Expr) -> Tile:
        """Reduces, or scans, each group of adjacent threads."""
        others = self._besides_threads(tile := self(x.args[0]))
        (value,), name, width = self._by_thread(others, tile), x.attrs["name"], x.attrs["width"]
        last = len(others) + 1
        groups = ir.reshape(value, (*value.shape[:-1], value.shape[-1] // width, width))
        if x.attrs["scans"]:
            return self._from_threads(others, ir.scan_with(name, groups, last))
        totals = ir.broadcast_in_dim(ir.reduce_with(name, groups, last), groups.shape, range(last))
        return self._from_threads(others, totals)

    @ir.rule("allreduce")
    def _of_allreduce(self, x: Expr) -> Tile:
        """Reduces along axes of threads, by an expression of two variables."""
        tile, ((left, right), combined) = self(x.args[0]), x.attrs["function"]

        def combine(lefts: ir.Values, rights: ir.Values) -> list[ir.Value]:
            outer, self.memo = self.memo, {}
            self.known |= {left: Tile(lefts[0]), right: Tile(rights[0])}
            result, self.memo = self(combined).value, outer
            return [result]

        for axis in x.attrs["axes"]:
            rest = tuple([other for other in tile.axes if other is not axis])
            tile = Tile(ir.reduce([tile.to((*rest, axis))], len(rest), combine)[0], rest)
        return tile
