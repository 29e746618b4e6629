"""Lowers `take`. Evenly spaced lanes, as in a slice, are one read and a shuffle."""

from collections.abc import Sequence

from anytile import ir
from anytile.cpu.tiles import Buffer, Memo, Point, Tile, sources_of

_LARGEST_STEP = 4


def _step(index: ir.Value) -> int | None:
    """How much each lane of a vector exceeds the one before, if that is plain to see."""
    if ir.is_uniform(index):
        return 0
    if index.defined_by("iota"):
        return 1
    if not (op := index.defined_by("add", "sub", "mul")):
        return None
    a, b = map(_step, op.operands)
    if a is None or b is None:
        return None
    if op.name != "mul":
        return a + b if op.name == "add" else a - b
    return a * factor.value if isinstance(factor := op.operands[1], ir.Constant) else None


class Taken(Tile):
    def __init__(self, source: Buffer, indices: Sequence[Tile]) -> None:
        super().__init__(source.dtype, indices[0].shape, sources_of(indices, [source]))
        self.source = source
        self.indices = indices

    def _spacing(self, indices: ir.Values) -> int | None:
        """In elements, between the lanes that `indices` name."""
        total = 0
        for step, stride in zip(map(_step, indices), self.source.strides, strict=True):
            if step is None or abs(step) > _LARGEST_STEP:
                return None
            if step:
                if not isinstance(stride, ir.Constant):
                    return None
                total += step * stride.value // self.dtype.size
        return total if 0 < abs(total) <= _LARGEST_STEP else None

    def _compute(self, point: Point, memo: Memo) -> ir.Value:
        source, indices = self.source, [tile.lanes(point, memo) for tile in self.indices]
        inside = ir.TRUE
        for index, size in zip(indices, source.shape, strict=True):
            inside &= ir.cast(index, ir.U32) < size

        def gathered() -> ir.Values:
            offsets = ir.select(
                inside, source.offset_of(tuple(map(ir.as_i64, indices))), source.offset
            )
            offsets = ir.compact(offsets, ()) if ir.is_uniform(offsets) else offsets
            lanes = ir.read(source.address, offsets, self.dtype, offsets.shape)
            return [ir.broadcast(ir.select(inside, lanes, 0), point.shape)]

        def spaced(spacing: int) -> ir.Values:
            span = abs(spacing) * (point.width - 1) + 1
            lowest = 0 if spacing > 0 else point.width - 1
            offset = source.offset_of(tuple(ir.as_i64(ir.extract(x, lowest)) for x in indices))
            run = ir.read(source.address, offset, self.dtype, (span,))
            return [ir.shuffle(run, run, [(i - lowest) * spacing for i in range(point.width)])]

        if (spacing := self._spacing(indices)) is None:
            return gathered()[0]
        return ir.if_(ir.all_lanes(inside), lambda: spaced(spacing), gathered)[0]
