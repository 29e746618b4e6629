"""Turns the work on a tile too large for registers into loops over strips of it.

Each reduction or store of such a tile gets its own loop, which computes the strips again from
memory that the kernel never writes. So does a dot whose operands overflow shared memory, along
K. A large tile with any other history is left whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from anytile import ir, passes
from anytile.gpu.tiles.loops import read_only_arrays
from anytile.gpu.tiles.takes import element_along

Cut = tuple[ir.Value, int]  # a tile, and the axis that it is cut along
Body = Callable[[ir.Values, ir.Value, ir.Values], ir.Values]  # (strips, where they start, totals)

LARGEST_WHOLE_TILE = 1 << 15
STRIP_ELEMENTS = 1 << 14
_LEAST_K = 32  # what tensor cores need of the narrowest type

_REPEATABLE = (*ir.ELEMENTWISE, "iota", "broadcast_in_dim", "address", "scan", "reduce", "load")


def cut_into_strips(function: ir.Function) -> ir.Function:
    if all(x.count <= LARGEST_WHOLE_TILE for op in function.body.walk() for x in op.operands):
        return function
    return passes.remove_dead_code(_Cutting(function).run())


def split_dots_along_k(function: ir.Function, most_bytes: int) -> ir.Function | None:
    """Makes each dot's two operands fit in `most_bytes`. Gives None if it can cut none."""
    cutting = _SplittingDots(function, most_bytes)
    result = cutting.run()
    return passes.remove_dead_code(result) if cutting.has_cut else None


def narrowed(shape: ir.Shape, axis: int, size: int) -> ir.Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def moved_along(access: ir.Access, axis: int, start: ir.Value, length: int) -> ir.Access:
    """For the strip at `start`. `access` has that strip's tiles, and the scalars of the whole."""

    def shifted(bounds: ir.Values) -> tuple[ir.Value, ...]:
        bound, size = bounds[axis], access.shape[axis]
        if ir.equals(bound, 0) or ir.equals(bound, length):
            bound = ir.minimum(bound, size)
        else:
            bound = ir.clamp(bound - start, 0, size)
        return (*bounds[:axis], bound, *bounds[axis + 1 :])

    first = access.start + ir.cast(start, ir.I64) * access.strides[axis]
    return replace(access, start=first, lows=shifted(access.lows), highs=shifted(access.highs))


class _Cutting(ir.Rewriter):
    """Copies every operation whole too. What no longer has a use is removed afterwards."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.read_only = read_only_arrays(function)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "store" and (shape := operands[-1].shape):
            axis = shape.index(max(shape))
        elif op.name == "reduce" and op.results[0].count <= STRIP_ELEMENTS:
            axis = op.attrs["axis"]
        else:
            return super().rewrite(op, operands)
        tiles = [x for x in operands if x.shape]
        if tiles[-1].count <= LARGEST_WHOLE_TILE:
            return super().rewrite(op, operands)
        size = max(tiles[0].shape[axis] * STRIP_ELEMENTS // tiles[0].count, 1)
        strips = _Strips([(x, axis) for x in tiles], size, {self[x] for x in self.read_only})
        if not strips.is_possible:
            return super().rewrite(op, operands)
        if op.name == "store":
            strips.store(op, operands)
            return ()
        return strips.reduce(operands, ir.combiner_of(op, self.__getitem__), ir.identity_of(op))


class _SplittingDots(ir.Rewriter):
    def __init__(self, function: ir.Function, most_bytes: int) -> None:
        super().__init__(function)
        self.read_only, self.most_bytes = read_only_arrays(function), most_bytes
        self.has_cut = False

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name != "dot":
            return super().rewrite(op, operands)
        a, b, accumulator = operands
        k, last = a.shape[-1], len(a.shape) - 1
        fitting = k * self.most_bytes // sum(x.count * x.dtype.size for x in (a, b))
        size = 1 << max(fitting, _LEAST_K).bit_length() - 1
        strips = _Strips([(a, last), (b, last - 1)], size, {self[x] for x in self.read_only})
        if size >= k or not strips.is_possible:
            return super().rewrite(op, operands)
        self.has_cut = True
        return [strips.multiply(accumulator, op.attrs["precision"])]


class _Strips:
    """The loop over strips of `tiles`, each along its axis, and of all that they are made from."""

    def __init__(self, tiles: Sequence[Cut], size: int, read_only: set[ir.Value]) -> None:
        self.tiles, self.size, self.read_only = tiles, size, read_only
        first, self.axis = tiles[0]
        self.length = first.shape[self.axis]
        self.is_possible = True
        self.steps: dict[Cut, None] = {}  # each after those that it is made from
        pending = [(x, axis, False) for x, axis in tiles]
        while pending:
            x, along, is_ready = pending.pop()
            if is_ready:
                self.steps[x, along] = None
            elif (x, along) not in self.steps:
                pending.append((x, along, True))
                pending += [(*source, False) for source in self._sources(x, along)]
        # A scan along the strips hands its last elements on from each to the next.
        self.scans = [
            *dict.fromkeys(op for x, along in self.steps if (op := _scan_along(x, along)))
        ]
        self.reverse = any(op.attrs["reverse"] for op in self.scans)
        self.is_possible &= all(op.attrs["reverse"] == self.reverse for op in self.scans)

    def _is_repeatable(self, x: ir.Value, axis: int) -> bool:
        op = x.defined_by(*_REPEATABLE)
        if op and op.name == "load":
            return op.operands[0] in self.read_only
        if op and op.name == "reduce":  # whose own strips are larger still
            return op.operands[0].count // x.shape[axis] * self.size <= LARGEST_WHOLE_TILE
        return op is not None

    def _sources(self, x: ir.Value, axis: int) -> list[Cut]:
        if not x.op or not self._is_repeatable(x, axis):
            self.is_possible &= isinstance(x, ir.Constant) or x.count <= STRIP_ELEMENTS
            return []
        if x.op.name == "broadcast_in_dim":
            axes = x.op.attrs["axes"]
            return [(x.op.operands[0], axes.index(axis))] if axis in axes else []
        if x.op.name == "reduce" and x.op.attrs["axis"] <= axis:
            axis += 1
        return [(operand, axis) for operand in x.op.operands if operand.shape]

    def store(self, op: ir.Op, operands: ir.Values) -> None:
        def body(strips: ir.Values, start: ir.Value, totals: ir.Values) -> ir.Values:
            access, (value,) = ir.Access.split(strips)
            ir.store(moved_along(access, self.axis, start, self.length), value, **op.attrs)
            return ()

        self._loop([(x, self.axis) for x in operands], [], body)

    def reduce(
        self, tiles: ir.Values, combine: ir.Combiner, identity: ir.Value | None
    ) -> ir.Values:
        def body(strips: ir.Values, start: ir.Value, totals: ir.Values) -> ir.Values:
            is_first = ir.FALSE if identity else ir.equal(start, self._first)
            return [
                ir.select(is_first, *x) for x in zip(strips, combine(totals, strips), strict=True)
            ]

        shape = narrowed(tiles[0].shape, self.axis, self.size)
        initial = [ir.broadcast(identity or ir.constant(0, x.dtype), shape) for x in tiles]
        return ir.reduce(self._loop(self.tiles, initial, body), self.axis, combine)

    def multiply(self, accumulator: ir.Value, precision: str) -> ir.Value:
        def body(operands: ir.Values, start: ir.Value, totals: ir.Values) -> ir.Values:
            return [ir.dot(operands[0], operands[1], totals[0], precision)]

        # A narrow sum is rounded once, as in the whole dot.
        dtype = accumulator.dtype
        initial = ir.cast(accumulator, ir.F32) if dtype.is_narrow_float else accumulator
        return ir.cast(self._loop(self.tiles, [initial], body)[0], dtype)

    @property
    def _first(self) -> int:
        return self.length - self.size if self.reverse else 0

    def _loop(self, operands: Sequence[Cut], initial: ir.Values, body: Body) -> ir.Values:
        ends = [
            ir.constant(0, x.dtype, narrowed(x.shape, op.attrs["axis"], 1))
            for op in self.scans
            for x in op.results
        ]

        def iteration(number: ir.Value, carried: ir.Values) -> ir.Values:
            start = self._first - number * self.size if self.reverse else number * self.size
            scanned = [x for op in self.scans for x in op.results]
            self.ends = dict(zip(scanned, carried, strict=False))
            self.built: dict[Cut, ir.Value] = {}
            for x, axis in self.steps:
                if (x, axis) not in self.built:
                    self.built[x, axis] = self._build(x, axis, start)
            strips = [self.built.get((x, axis), x) for x, axis in operands]
            return [*self.ends.values(), *body(strips, start, carried[len(ends) :])]

        count = ir.constant(self.length // self.size, ir.I32)
        return ir.for_(0, count, 1, [*ends, *initial], iteration)[len(ends) :]

    def _build(self, x: ir.Value, axis: int, start: ir.Value) -> ir.Value:
        op, shape = x.op, narrowed(x.shape, axis, self.size)
        if isinstance(x, ir.Constant):
            return ir.constant(x.value, x.dtype, shape)
        if not op or not self._is_repeatable(x, axis):
            return ir.slice_along(x, axis, start, self.size)
        strips = {source: self.built[source, along] for source, along in self._sources(x, axis)}
        operands = [strips.get(operand, operand) for operand in op.operands]
        if op.name == "iota":
            return ir.iota(self.size, x.dtype) + ir.cast(start, x.dtype)
        if op.name == "broadcast_in_dim":
            return ir.broadcast_in_dim(operands[0], shape, op.attrs["axes"])
        if op.name == "load":
            access, (fill,) = ir.Access.split(operands)
            return ir.load(moved_along(access, axis, start, self.length), x.dtype, fill, **op.attrs)
        if op.name in ir.ELEMENTWISE:
            return ir.elementwise(op.name, *operands, **op.attrs)
        if op.name == "address":
            return ir.emit(op.name, operands, [(x.dtype, shape)]).result
        combine = ir.combiner_of(op, lambda outer: outer)
        results = (ir.scan if op.name == "scan" else ir.reduce)(
            operands, combine=combine, **op.attrs
        )
        if _scan_along(x, axis):
            continued = combine([ir.broadcast(self.ends[y], shape) for y in op.results], results)
            is_first = ir.equal(start, self._first)
            results = [ir.select(is_first, *pair) for pair in zip(results, continued, strict=True)]
            for whole, strip in zip(op.results, results, strict=True):
                last = element_along(strip, axis, 0 if self.reverse else self.size - 1)
                self.ends[whole] = ir.reshape(last, self.ends[whole].shape)
        self.built.update(((y, axis), strip) for y, strip in zip(op.results, results, strict=True))
        return self.built[x, axis]


def _scan_along(x: ir.Value, axis: int) -> ir.Op | None:
    op = x.defined_by("scan")
    return op if op and op.attrs["axis"] == axis else None
