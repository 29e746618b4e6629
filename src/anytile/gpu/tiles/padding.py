"""Pads every tile to power-of-two sizes, which layouts need.

The new elements hold anything. Accesses skip them, as their bounds stay as they were; reductions,
scans, dots and `take` are told to ignore them.
"""

from anytile import ir
from anytile.gpu.linear_layout import next_power_of_two


def pad_tiles(function: ir.Function) -> ir.Function:
    shapes = {x.shape for op in function.body.walk() for x in (*op.operands, *op.results)}
    return function if all(_padded(x) == x for x in shapes) else _Padding(function).run()


def _padded(shape: ir.Shape) -> ir.Shape:
    return tuple(map(next_power_of_two, shape))


def _is_real(x: ir.Value, axis: int, size: int) -> ir.Value:
    return ir.TRUE if x.shape[axis] == size else ir.coordinates(x.shape, axis) < size


class _Padding(ir.Rewriter):
    def __getitem__(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Constant):
            return ir.constant(value.value, value.dtype, _padded(value.shape))
        return self.values[value]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in ("reduce", "scan"):
            return self._combine(op, operands)
        if op.name in ir.ELEMENTWISE or op.regions:
            return super().rewrite(op, operands)
        if op.name == "broadcast_in_dim":
            return [ir.broadcast_in_dim(operands[0], _padded(op.result.shape), op.attrs["axes"])]
        if op.name == "reshape":
            return [_reshape(operands[0], op.operands[0].shape, op.result.shape)]
        if op.name == "take":
            x, *indices = operands
            for axis, size in enumerate(op.operands[0].shape):
                x = ir.select(_is_real(x, axis, size), x, 0)
            return [ir.take(x, indices)]
        if op.name == "dot":
            (a, b, accumulator), k = operands, op.operands[0].shape[-1]
            a = ir.select(_is_real(a, len(a.shape) - 1, k), a, 0)
            b = ir.select(_is_real(b, len(b.shape) - 2, k), b, 0)
            operands = [a, b, accumulator]
        types = [(x.dtype, _padded(x.shape)) for x in op.results]
        return ir.emit(op.name, operands, types, **op.attrs).results

    def _combine(self, op: ir.Op, tiles: ir.Values) -> ir.Values:
        axis = op.attrs["axis"]
        real = _is_real(tiles[0], axis, op.operands[0].shape[axis])
        if real is ir.TRUE or (op.name == "scan" and not op.attrs["reverse"]):
            return super().rewrite(op, tiles)
        if (identity := ir.identity_of(op)) is not None:
            return super().rewrite(op, [ir.select(real, tiles[0], identity)])

        def combine(left: ir.Values, right: ir.Values) -> ir.Values:
            (has_left, *left), (has_right, *right) = left, right
            both = self.inline(op.regions[0], [*left, *right])
            return [has_left | has_right] + [
                ir.select(has_left, ir.select(has_right, x, a), b)
                for x, a, b in zip(both, left, right, strict=True)
            ]

        build = ir.reduce if op.name == "reduce" else ir.scan
        return build([real, *tiles], combine=combine, **op.attrs)[1:]


def _reshape(x: ir.Value, source: ir.Shape, target: ir.Shape) -> ir.Value:
    """Only regrouping power-of-two axes around the others leaves the padding where it is."""
    shape = _padded(target)
    if _odd_axes(source) == _odd_axes(target):
        return ir.reshape(x, shape)
    flat: ir.Value = ir.constant(0, ir.I32, shape)
    for axis, size in enumerate(target):
        flat = flat * size + ir.coordinates(shape, axis)
    indices = []
    for size in reversed(source):
        indices.append(ir.remainder(flat, size))
        flat = ir.quotient(flat, size)
    return ir.take(x, indices[::-1])


def _odd_axes(shape: ir.Shape) -> list[tuple[int, int]]:
    """The size and stride of each axis that gets padding."""
    found, stride = [], 1
    for size in reversed(shape):
        if size != next_power_of_two(size):
            found.append((size, stride))
        stride *= size
    return found
