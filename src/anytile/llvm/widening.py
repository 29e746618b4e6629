"""In: vectors of any length. Out: only powers of two, as LLVM's back ends abort on some others.

The added lanes hold anything, and never reach memory.
"""

import math
from collections.abc import Iterator, Sequence

from anytile import ir


def widen_vectors(function: ir.Function) -> ir.Function:
    shapes = {x.shape for op in function.body.walk() for x in op.operands + op.results}
    has_odd = any(math.prod(shape).bit_count() > 1 for shape in shapes)
    return _Widener(function).run() if has_odd else function


def _is_odd(x: ir.Value) -> bool:
    return x.count.bit_count() > 1


def _widened(x: ir.Value) -> ir.Shape:
    return tuple(1 << (size - 1).bit_length() for size in x.shape)


def _pieces(count: int) -> Iterator[range]:
    """Runs of lanes whose lengths are powers of two."""
    start = 0
    while start < count:
        yield range(start, start := start + (1 << (count - start).bit_length() - 1))


def _picked(a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """A shuffle, widened by repeating its last lane."""
    added = (1 << (len(lanes) - 1).bit_length()) - len(lanes)
    return ir.shuffle(a, b, [*lanes, *[lanes[-1]] * added])


class _Widener(ir.Rewriter, ir.Dispatcher[ir.Values | None]):
    def __getitem__(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Constant):
            return ir.constant(value.value, value.dtype, _widened(value))
        return self.values[value]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        rule = self.rules.get(op.name)
        if rule and any(map(_is_odd, (*op.operands, *op.results))):
            return rule(self, op, *operands) or ()
        return super().rewrite(op, operands)

    def _own_lanes(self, old: ir.Value) -> ir.Value:
        """With copies of the last lane as the added ones."""
        return _picked(self[old], self[old], range(old.count))

    @ir.rule("iota")
    def _iota(self, op: ir.Op) -> ir.Values:
        return [ir.iota(_widened(op.result)[0], op.result.dtype)]

    @ir.rule("broadcast_in_dim")
    def _broadcast_in_dim(self, op: ir.Op, x: ir.Value) -> ir.Values:
        return [ir.broadcast(x, _widened(op.result))]

    @ir.rule("pack")
    def _pack(self, op: ir.Op, *scalars: ir.Value) -> ir.Values:
        return [ir.pack([*scalars, *scalars][: _widened(op.result)[0]])]

    @ir.rule("shuffle")
    def _shuffle(self, op: ir.Op, a: ir.Value, b: ir.Value) -> ir.Values:
        count = op.operands[0].count
        return [_picked(a, b, [i if i < count else a.count + i - count for i in op.attrs["lanes"]])]

    @ir.rule("all")
    def _all(self, op: ir.Op, mask: ir.Value) -> ir.Values:
        return [ir.all_lanes(self._own_lanes(op.operands[0]))]

    @ir.rule("read")
    def _read(self, op: ir.Op, address: ir.Value, offset: ir.Value) -> ir.Values:
        dtype, (width,) = op.result.dtype, _widened(op.result)
        if offset.shape:
            return [ir.read(address, self._own_lanes(op.operands[1]), dtype, (width,), **op.attrs)]
        # Booleans are put together as bytes: LLVM never ends on a sum of such shuffles of bits.
        dtype = ir.U8 if dtype is ir.BOOL else dtype
        vector: ir.Value = ir.constant(0, dtype, (width,))
        for lanes in _pieces(op.result.count):
            shape = (len(lanes),) if len(lanes) > 1 else ()
            piece = ir.read(address, offset + lanes.start * dtype.size, dtype, shape, **op.attrs)
            repeated = [i % len(lanes) for i in range(width)]
            piece = ir.shuffle(piece, piece, repeated) if shape else ir.broadcast(piece, (width,))
            vector = ir.shuffle(
                vector, piece, [width + i if i in lanes else i for i in range(width)]
            )
        return [ir.not_equal(vector, 0) if op.result.dtype is ir.BOOL else vector]

    @ir.rule("write")
    def _write(self, op: ir.Op, address: ir.Value, offset: ir.Value, value: ir.Value) -> None:
        if offset.shape:
            return ir.write(
                address, self._own_lanes(op.operands[1]), self._own_lanes(op.operands[2])
            )
        for lanes in _pieces(op.operands[-1].count):
            piece = (
                ir.shuffle(value, value, lanes) if len(lanes) > 1 else ir.extract(value, lanes[0])
            )
            ir.write(address, offset + lanes.start * value.dtype.size, piece)
