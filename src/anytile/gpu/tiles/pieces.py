"""Replaces each tile that `cuts` divides by its pieces, and each operation on it by several.

A slice then is a piece, and costs nothing. A dot with a side of 192 becomes two, of 128 and of 64,
where padding would take a third more registers and time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from anytile import ir, passes
from anytile.gpu.tiles.cuts import CONTROL, Cuts, Labels, Span, labels_of, slice_starts

Box = tuple[Span, ...]  # where a piece lies in its tile


def cut_into_pieces(function: ir.Function) -> ir.Function:
    if not any(map(_may_gain, function.body.walk())) or not (cuts := Cuts(function)):
        return function
    # The mask that puts a slice into a tile is the same all over each piece.
    return passes.remove_dead_code(passes.drop_settled_bounds(_Cutting(function, cuts).run()))


def _may_gain(op: ir.Op) -> bool:
    is_odd = op.name == "dot" and any(x.count.bit_count() > 1 for x in op.operands)
    return is_odd or slice_starts(op) is not None


def _shape(box: Box) -> ir.Shape:
    return tuple(stop - start for start, stop in box)


def _box(x: ir.Value, labels: Labels, spans: Mapping[int, Span]) -> Box:
    pairs = zip(labels, x.shape, strict=True)
    return tuple((0, n) if label is None else spans.get(label, (0, n)) for label, n in pairs)


def _part(access: ir.Access, box: Box) -> ir.Access:
    """`access` has the tiles of the piece already, and still the scalars of the whole."""

    def moved(bounds: ir.Values) -> tuple[ir.Value, ...]:
        return tuple(ir.clamp(x - a, 0, b - a) for x, (a, b) in zip(bounds, box, strict=True))

    skipped = (stride * start for stride, (start, _) in zip(access.strides, box, strict=True))
    start = sum(skipped, access.start)
    return replace(access, start=start, lows=moved(access.lows), highs=moved(access.highs))


class _Cutting(ir.Rewriter):
    """Where a block or a loop takes or gives a tile, it now takes or gives all its pieces."""

    def __init__(self, function: ir.Function, cuts: Cuts) -> None:
        super().__init__(function)
        self.cuts = cuts
        self.pieces: dict[tuple[ir.Value, Box], ir.Value] = {}
        self.indices: dict[tuple[ir.Value, Box], ir.Value] = {}  # for the operation at hand
        self.receivers: dict[ir.Block, ir.Values] = {}  # the results that a block's become

    def _boxes(self, x: ir.Value) -> list[Box]:
        return list(product(*(self.cuts.spans(x, axis) for axis in range(len(x.shape)))))

    def _piece(self, x: ir.Value, box: Box) -> ir.Value:
        if isinstance(x, ir.Constant):
            return ir.constant(x.value, x.dtype, _shape(box))
        if x not in self.cuts.indices or _shape(box) == x.shape:
            return self.pieces[x, box]
        if (x, box) not in self.indices:
            assert x.op
            if x.op.name == "iota":
                ((start, stop),) = box
                self.indices[x, box] = ir.iota(stop - start, x.dtype) + start
            else:
                (self.indices[x, box],) = self._build(x.op, dict(enumerate(box)))
        return self.indices[x, box]

    def _flatten(self, values: ir.Values, receivers: ir.Values) -> list[ir.Value]:
        """The last of `values` are cut as `receivers` are. The others are scalars."""
        self.indices = {}
        pairs = zip(values, [*values[: len(values) - len(receivers)], *receivers], strict=True)
        return [self._piece(x, box) for x, like in pairs for box in self._boxes(like)]

    def _bind(self, values: ir.Values, pieces: ir.Values) -> None:
        keys = ((x, box) for x in values for box in self._boxes(x))
        self.pieces.update(zip(keys, pieces, strict=True))

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        self._bind(block.params, arguments)
        outer = ir.current_location()
        for op in block.ops:
            ir.set_location(op.location)
            self.indices = {}
            if op.name in CONTROL:
                yielding = op.regions if op.name == "if" else op.regions[-1:]
                self.receivers |= dict.fromkeys(yielding, op.results)
                operands = self._flatten(op.operands, () if op.name == "if" else op.results)
                self._bind(op.results, self.rewrite(op, operands))
            elif (starts := slice_starts(op)) is not None:
                boxes = self._boxes(op.result)
                self._bind(op.results, [self._slice(op.operands[0], starts, x) for x in boxes])
            else:
                self._cut(op)
        ir.set_location(outer)
        return self._flatten(block.results, self.receivers.get(block, ()))

    def _slice(self, source: ir.Value, starts: Sequence[int], box: Box) -> ir.Value:
        """Along an axis that is not cut, it is still a `take`."""
        wanted = tuple((a + start, b + start) for (a, b), start in zip(box, starts, strict=True))
        for held in self._boxes(source):
            pairs = list(zip(wanted, held, strict=True))
            if all(a < stop and start < b for (a, b), (start, stop) in pairs):
                if held == wanted:
                    return self._piece(source, held)
                shifts = enumerate(a - start for (a, _), (start, _) in pairs)
                indices = [ir.coordinates(_shape(box), axis) + shift for axis, shift in shifts]
                return ir.take(self._piece(source, held), indices)
        return ir.constant(0, source.dtype, _shape(box))

    def _cut(self, op: ir.Op) -> None:
        labels = labels_of(op)
        spans: dict[int, list[Span]] = {}
        for x, names in zip((*op.operands, *op.results), labels, strict=True):
            for axis, label in enumerate(names):
                if label is not None and len(found := self.cuts.spans(x, axis)) > 1:
                    spans[label] = found
        for chosen in product(*spans.values()):
            at = dict(zip(spans, chosen, strict=True))
            named = zip(op.results, labels[len(op.operands) :], strict=True)
            keys = [(x, _box(x, names, at)) for x, names in named]
            # Results repeat where the cut axis is one that the operation sums along.
            earlier = [self.pieces[key] for key in keys if key in self.pieces]
            self.pieces.update(zip(keys, self._build(op, at, earlier), strict=True))

    def _build(self, op: ir.Op, at: Mapping[int, Span], earlier: ir.Values = ()) -> ir.Values:
        tiles = zip((*op.operands, *op.results), labels_of(op), strict=True)
        boxes = [_box(x, names, at) for x, names in tiles]
        operands = list(map(self._piece, op.operands, boxes))
        shapes = [_shape(box) for box in boxes[len(operands) :]]
        if not at or op.name in ir.ELEMENTWISE or op.name == "scan":
            return self.rewrite(op, operands)
        if op.name == "broadcast_in_dim":
            return [ir.broadcast_in_dim(operands[0], shapes[0], op.attrs["axes"])]
        if op.name == "reshape":
            return [ir.reshape(operands[0], shapes[0])]
        if op.name == "reduce":
            totals = self.rewrite(op, operands)
            combine = ir.combiner_of(op, lambda x: self._piece(x, ()))
            return combine(earlier, totals) if earlier else totals
        if op.name == "dot":
            operands[2:] = earlier or operands[2:]
        elif op.name in ir.ACCESSES:
            access, data = ir.Access.split(operands)
            operands = [*_part(access, boxes[2]).operands, *data]
        types = [(x.dtype, shape) for x, shape in zip(op.results, shapes, strict=True)]
        return ir.emit(op.name, operands, types, **op.attrs).results
