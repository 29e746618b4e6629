"""Turns a `take` that only picks, repeats, flips or reorders bits of the index into a reshaping.

Splitting pairs, concatenating halves and a butterfly are such. They then stay in registers where
they can, and the general `take`, which goes through shared memory, is left for the rest. Short
loops over such steps, as in a sorting network, are unrolled first.
"""

import numpy as np

from anytile import ir, passes
from anytile.gpu.linear_layout import bits_below, span
from anytile.gpu.thread_ir import VECTOR_BYTES, WARP
from anytile.gpu.tiles.loops import constant_range
from anytile.gpu.tiles.static import STATIC, are_in, static_values
from anytile.interpreter import Interpreter
from anytile.interpreter.casts import Array

_MOST_SHUFFLES = 2  # each bit that is picked or flipped may cost one
_MOST_UNROLLED = 1 << 17  # elements, in all the iterations of a loop


def resolve_takes(function: ir.Function) -> ir.Function:
    if not any(op.name == "take" for op in function.body.walk()):
        return function
    function = _UnrollingNetworks(function).run()
    takes = [op for op in function.body.walk() if op.name == "take"]
    known = static_values(function, {x for op in takes for x in op.operands[1:]})
    return passes.remove_dead_code(_Resolving(function, known).run())


class _UnrollingNetworks(ir.Rewriter):
    """Unrolls a loop whose takes would then have constant indices."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.static: set[ir.Value] = set()  # constant, once every `for` around them is unrolled
        for op in function.body.walk():
            if op.name == "for" and self._are_static(op.operands[:3]):
                self.static.add(op.regions[0].params[0])
            elif op.name in STATIC and self._are_static(op.operands):
                self.static.add(op.result)

    def _are_static(self, values: ir.Values) -> bool:
        return all(isinstance(x, ir.Constant) or x in self.static for x in values)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        indices = constant_range(*operands[:3]) if op.name == "for" else None
        if not indices or not self._is_network(op, len(indices)):
            return super().rewrite(op, operands)
        carried = operands[3:]
        for index in indices:
            carried = self.inline(op.regions[0], [ir.constant(index, operands[0].dtype), *carried])
        return carried

    def _is_network(self, loop: ir.Op, trips: int) -> bool:
        ops = list(loop.nested())
        takes = [op for op in ops if op.name == "take"]
        steps = trips ** (1 + sum(op.name == "for" for op in ops))
        return (
            all(op.name in (*STATIC, "take", "for") for op in ops)
            and all(self._are_static(op.operands[1:]) for op in takes)
            and 0 < steps * sum(max(op.result.count, WARP**2) for op in takes) <= _MOST_UNROLLED
        )


def _bit_map(sources: Array, inside: Array) -> tuple[int, list[int]] | None:
    """The source of the first element, and the source bit that each index bit sets."""
    first = int(inside.argmax())
    bits = bits_below(len(sources))
    images = [
        int(sources[first ^ bit] ^ sources[first]) if inside[first ^ bit] else 0 for bit in bits
    ]
    moved, corner = [image for image in images if image], int(sources[first])
    if any(image & (image - 1) for image in moved) or len({*moved}) < len(moved):
        return None
    distances = np.array(span(images))
    corner ^= int(distances[first])
    return (corner, images) if ((distances ^ corner == sources) | ~inside).all() else None


class _Resolving(ir.Rewriter):
    def __init__(self, function: ir.Function, known: Interpreter) -> None:
        super().__init__(function)
        self.known = known

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name != "take" or not are_in(self.known, op.operands[1:]) or not operands[1:]:
            return super().rewrite(op, operands)
        (x, *indices), arrays = operands, [self.known[x].ravel() for x in op.operands[1:]]
        inside = np.all([(i >= 0) & (i < n) for i, n in zip(arrays, x.shape, strict=True)], axis=0)
        found = _bit_map(np.ravel_multi_index(arrays, x.shape, mode="clip"), inside)
        if not found:
            return super().rewrite(op, operands)
        (corner, images), bits = found, list(bits_below(x.count))[::-1]
        picked = [bit for bit in reversed(bits) if bit not in images]
        flipped = [bit for bit in images if bit & corner]
        # A thread that has loaded a vector holds all of it.
        distant = [bit for bit in picked if bit * x.dtype.size >= VECTOR_BYTES]
        if len(distant) + sum(bit >= WARP for bit in flipped) > _MOST_SHUFFLES:
            return super().rewrite(op, operands)
        x = ir.reshape(x, (2,) * len(bits))
        for bit in picked:
            x = element_along(x, bits.index(bit), int(bool(corner & bit)))
            bits.remove(bit)
        for bit in flipped:
            x = _swapped_along(x, bits.index(bit))
        axes = [len(images) - 1 - images.index(bit) for bit in bits]
        x = ir.reshape(ir.broadcast_in_dim(x, (2,) * len(images), axes), op.result.shape)
        for index, size, array in zip(indices, op.operands[0].shape, arrays, strict=True):
            if array.min() < 0 or array.max() >= size:
                x = ir.select(ir.cast(index, ir.U32) < size, x, 0)
        return [x]


def element_along(x: ir.Value, axis: int, index: int) -> ir.Value:
    """`x` at `index` along `axis`, picked by a reduction, which folds away within a thread."""
    if axis not in ir.varying_axes(x):
        return ir.compact(x, [i for i in range(len(x.shape)) if i != axis])
    bits = x if x.dtype is ir.BOOL else ir.bitcast(x, ir.integer_type(x.dtype.bits))
    picked = ir.select(ir.equal(ir.coordinates(x.shape, axis), index), bits, 0)
    return ir.bitcast(ir.reduce_with("or", picked, axis), x.dtype)


def _swapped_along(x: ir.Value, axis: int) -> ir.Value:
    """Swaps the two elements along `axis`: `(a ^ b) ^ a` is `b`."""
    bits = x if x.dtype is ir.BOOL else ir.bitcast(x, ir.integer_type(x.dtype.bits))
    others = [i for i in range(len(x.shape)) if i != axis]
    both = ir.broadcast_in_dim(ir.reduce_with("xor", bits, axis), x.shape, others)
    return ir.bitcast(both ^ bits, x.dtype)
