"""In: a program. Out: one that does half of each tile, for a grid twice as long.

This serves tiles that are too large for a block's registers, and grids that leave SMs idle. Each
store is halved along one axis, and so is all that it is made from, as far as that axis reaches.
The rest is done by both halves. They run as blocks of their own, in any order, so the program may
not read what it writes, and two halves may never write the same element.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from anytile import ir, passes
from anytile.gpu.tiles.loops import carried_as, read_only_arrays
from anytile.gpu.tiles.strips import Cut, moved_along, narrowed
from anytile.passes.analysis.divisibility import Divisibility

_LEAST_ROWS, _LEAST_COLUMNS = 64, 32  # of a dot that keeps tensor cores busy
_LANEWISE = (*ir.ELEMENTWISE, "address", "load", "iota")


def dot_work(function: ir.Function) -> int:
    dots = (op for op in function.body.walk() if op.name == "dot")
    return sum(op.result.count * op.operands[0].shape[-1] for op in dots)


def halve_programs(function: ir.Function, has_aligned_stores: bool) -> ir.Function | None:
    """The way that leaves each half the least work, if there is any way."""
    ops, repeated = list(function.body.walk()), _repeated_stores(function)
    stores = sorted((op for op in ops if op.name == "store"), key=lambda op: -op.operands[-1].count)
    if not stores or not _are_independent(function, ops) or (repeated and not has_aligned_stores):
        return None
    carriers = _carriers(ops)

    def ways(store: ir.Op) -> Iterator[tuple[int, set[Cut]]]:
        access = ir.Access.split(store.operands)[0]
        axes = _contiguous_axes(store) if store in repeated else range(len(access.shape))
        for axis in sorted(axes, key=lambda axis: -access.shape[axis]):
            tiles = [(x, axis) for x in store.operands if x.shape]
            if access.shape[axis] > 1 and (cuts := _upstream(tiles, carriers)):
                yield axis, cuts

    halves = []
    for first, cuts in ways(stores[0]):
        axes = {stores[0]: first}
        for store in stores[1:]:
            shared = [way for way in ways(store) if way[1] & cuts]
            if way := max(
                shared, key=lambda way: sum(x.count for x, _ in way[1] & cuts), default=None
            ):
                axes[store], cuts = way[0], cuts | way[1]
        halves.append(passes.remove_dead_code(_Halving(function, cuts, axes).run()))
    return min(halves, key=dot_work, default=None)


def has_aligned_stores(function: ir.Function, divisibility: Divisibility) -> bool:
    """Whether a store in a loop always gives an element to the same lane of its contiguous axis.

    One half then makes all the writes to that element, and they stay in their order.
    """

    def is_aligned(store: ir.Op, axis: int) -> bool:
        access, (value,) = ir.Access.split(store.operands)
        strides = [x for i, x in enumerate(access.strides) if i != axis and access.shape[i] > 1]
        steps = (divisibility[x] for x in (access.start, access.offsets, *strides))
        return min(steps) >= access.shape[axis] * value.dtype.size

    return all(is_aligned(op, k) for op in _repeated_stores(function) for k in _contiguous_axes(op))


def _repeated_stores(function: ir.Function) -> set[ir.Op]:
    loops = (op for op in function.body.walk() if op.name in ("for", "while"))
    return {op for loop in loops for op in loop.nested() if op.name == "store"}


def _contiguous_axes(store: ir.Op) -> list[int]:
    access, (value,) = ir.Access.split(store.operands)
    axes = (i for i, x in enumerate(access.strides) if ir.equals(x, value.dtype.size))
    return [axis for axis in axes if access.shape[axis] > 1]


def _are_independent(function: ir.Function, ops: Sequence[ir.Op]) -> bool:
    """Whether it only loads what never changes, and writes each array by one plain store."""
    read_only = read_only_arrays(function)
    written = [function.parameter_of(op.operands[0]) for op in ops if op.name == "store"]
    return (
        len({x.group for x in written if x}) == len(written)
        and all(op.operands[0] in read_only for op in ops if op.name == "load")
        and not any(map(ir.is_strong, ops))
        and not any(op.name in ("atomic", "scratch", "asm") for op in ops)
    )


def _carriers(ops: Sequence[ir.Op]) -> dict[ir.Value, list[ir.Value]]:
    """For each result and parameter of a loop or branch, all the values that stand for it."""
    found: dict[ir.Value, list[ir.Value]] = {}
    for op in (op for op in ops if op.name in ("for", "while", "if")):
        for back, result in enumerate(op.results, -len(op.results)):
            own = [result, *(x.params[back] for x in op.regions if op.name != "if")]
            found |= {x: [result, *carried_as(op, back + len(op.results))] for x in own}
    return found


def _upstream(tiles: Sequence[Cut], carriers: Mapping[ir.Value, ir.Values]) -> set[Cut] | None:
    """All that has to be halved with `tiles`, unless something cannot be."""
    found, pending = set(), list(tiles)
    while pending:
        x, axis = cut = pending.pop()
        if cut not in found and not isinstance(x, ir.Constant):
            found.add(cut)
            sources = [(y, axis) for y in carriers[x]] if x in carriers else _sources(x, axis)
            if sources is None:
                return None
            pending += sources
    return found


def _sources(x: ir.Value, axis: int) -> list[Cut] | None:
    op = x.op
    assert op
    tiles = [operand for operand in op.operands if operand.shape]
    if op.name == "broadcast_in_dim":
        return [(tiles[0], op.attrs["axes"].index(axis))] if axis in op.attrs["axes"] else []
    if op.name == "dot":
        a, b, accumulator = tiles
        shares = {-2: ([a], _LEAST_ROWS), -1: ([b], _LEAST_COLUMNS)}
        operands, least = shares.get(axis - len(x.shape), ([a, b], 1))
        return [(y, axis) for y in (*operands, accumulator)] if x.shape[axis] > least else None
    if op.name == "reduce":
        axis += op.attrs["axis"] <= axis
    elif op.name == "take":
        tiles = tiles[1:]
    elif op.name not in _LANEWISE and not (op.name == "scan" and op.attrs["axis"] != axis):
        return None
    return [(y, axis) for y in tiles]


class _Halving(ir.Rewriter):
    """Copies every operation whole too. What no longer has a use is removed afterwards."""

    def __init__(self, function: ir.Function, cuts: set[Cut], axes: Mapping[ir.Op, int]) -> None:
        super().__init__(function)
        self.cuts, self.axes = cuts, axes
        self.halves: dict[Cut, ir.Value] = {}

    def half(self, x: ir.Value, axis: int) -> ir.Value:
        if isinstance(x, ir.Constant):
            return ir.constant(x.value, x.dtype, narrowed(x.shape, axis, x.shape[axis] // 2))
        return self.halves[x, axis]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in ("for", "while", "if"):
            return self._control(op, operands)
        if op.name == "store":
            self._store(op, operands)
            return ()
        results = super().rewrite(op, operands)
        if op.name in ("program_id", "num_programs") and op.attrs["axis"] == 0:
            return [results[0] >> 1]
        for axis in range(len(op.results[0].shape) if op.results else 0):
            if any((x, axis) in self.cuts for x in op.results):
                pairs = zip(op.results, self._halve(op, axis), strict=True)
                self.halves.update(((x, axis), half) for x, half in pairs)
        return results

    def _operands(self, op: ir.Op, sources: Sequence[Cut]) -> list[ir.Value]:
        axes = dict(sources)
        return [self.half(x, axes[x]) if x in axes else self[x] for x in op.operands]

    def _halve(self, op: ir.Op, axis: int) -> ir.Values:
        x, operands = op.results[0], self._operands(op, _sources(op.results[0], axis) or ())
        size = x.shape[axis] // 2
        shape, start = narrowed(x.shape, axis, size), (ir.program_id(0) & 1) * size
        if op.name == "iota":
            return [ir.iota(size, x.dtype) + ir.cast(start, x.dtype)]
        if op.name == "broadcast_in_dim":
            return [ir.broadcast_in_dim(operands[0], shape, op.attrs["axes"])]
        if op.name == "load":
            access, (fill,) = ir.Access.split(operands)
            return [ir.load(moved_along(access, axis, start, 2 * size), x.dtype, fill, **op.attrs)]
        if op.name in ir.ELEMENTWISE or op.regions:
            return super().rewrite(op, operands)
        whole = 0 if op.name == "take" else {-2: 1, -1: 0}.get(axis - len(shape))
        if whole is not None and op.name != "address":  # even if it is the other operand too
            operands[whole] = self[op.operands[whole]]
        return ir.emit(op.name, operands, [(x.dtype, shape)], **op.attrs).results

    def _store(self, op: ir.Op, operands: ir.Values) -> None:
        which = ir.program_id(0) & 1
        if (axis := self.axes.get(op)) is None:
            access, (value,) = ir.Access.split(operands)
            access = replace(access, mask=access.mask & ir.equal(which, 0))
        else:
            access, (value,) = ir.Access.split(
                self._operands(op, [(x, axis) for x in op.operands if x.shape])
            )
            access = moved_along(access, axis, which * value.shape[axis], 2 * value.shape[axis])
        ir.store(access, value, **op.attrs)

    def _control(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        """It carries the halves after the wholes."""
        count = len(op.results)
        halved = [
            (back, axis)
            for back, x in enumerate(op.results, -count)
            for axis in range(len(x.shape))
            if (x, axis) in self.cuts
        ]

        def with_halves(old: ir.Values) -> ir.Values:
            return [
                *(self[x] for x in old[len(old) - count :]),
                *(self.half(old[i], k) for i, k in halved),
            ]

        def take(old: ir.Values, new: ir.Values) -> ir.Values:
            self.halves.update(zip(((old[i], k) for i, k in halved), new[count:], strict=False))
            return new[:count]

        def enter(region: ir.Block, index: ir.Values, carried: ir.Values) -> ir.Values:
            results = self.inline(
                region, [*index, *(take(region.params, carried) if carried else ())]
            )
            is_test = op.name == "while" and region is op.regions[0]
            return results if is_test else with_halves(region.results)

        first, last = op.regions[0], op.regions[-1]
        if op.name == "if":
            results = ir.if_(operands[0], lambda: enter(first, (), ()), lambda: enter(last, (), ()))
        elif op.name == "for":
            (start, stop, step), initial = operands[:3], with_halves(op.operands)
            results = ir.for_(start, stop, step, initial, lambda i, xs: enter(first, [i], xs))
        else:
            initial = with_halves(op.operands)
            results = ir.while_(
                initial, lambda xs: enter(first, (), xs)[0], lambda xs: enter(last, (), xs)
            )
        return take(op.results, results)
