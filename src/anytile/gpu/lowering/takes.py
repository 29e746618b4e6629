"""Lowers a `take`: within a thread or a warp if it can, and otherwise through shared memory."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.gpu import words
from anytile.gpu.linear_layout import Layout, bits_below, span
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_mapping import ThreadMapping, linear_map
from anytile.gpu.tiles.static import are_in, static_values
from anytile.gpu.words import Registers

_MOST_KEPT_BYTES = 8 << 10  # of a tile that stays in shared memory for later takes


class Takes:
    def __init__(self, function: ir.Function, mapping: ThreadMapping) -> None:
        takes = (op for op in function.body.walk() if op.name == "take")
        indices = {x for op in takes for x in op.operands[1:]}
        self.mapping, self.known = mapping, static_values(function, indices)
        self.buffers: Mapping[ir.Value, SharedTile] = {}  # written in this block, or around it

    def lower(
        self, op: ir.Op, registers: Sequence[Registers], source: Layout, target: Layout
    ) -> Registers:
        """`registers` are those of each operand."""
        (tile, *indices), shape = registers, op.operands[0].shape
        places = [_place(element, shape) for element in zip(*indices, strict=True)]
        if (near := self._nearby(op, source, target)) is None:
            buffer = self._written(op.operands[0], tile, source)
            buffer.start_reading()
            return [buffer.read_at(index, inside) for index, inside in places]
        lanes, held = (
            source.threads[: self.mapping.lane_bits],
            dict(zip(source.indices, tile, strict=True)),
        )
        images = [
            1 << lanes.index(bit) if bit in lanes else 0 for bit in bits_below(op.operands[0].count)
        ]
        taken = []
        for (index, inside), (register, is_own) in zip(places, near, strict=True):
            value = held[register]
            if not is_own:
                lane = self.mapping.lane_of(linear_map(ir.cast(index, ir.U32), images))
                (value,) = words.shuffle([value], lane)
            taken.append(ir.select(inside, value, ir.constant(0, value.dtype)))
        return taken

    def write_ahead(self, op: ir.Op, tile: Registers, source: Layout, target: Layout) -> None:
        """Before a loop that does not change the tile of the take `op`."""
        if _is_small(op.operands[0]) and self._nearby(op, source, target) is None:
            self._written(op.operands[0], tile, source)

    def _written(self, x: ir.Value, tile: Registers, layout: Layout) -> SharedTile:
        if not (buffer := self.buffers.get(x)):
            buffer = SharedTile.allocate(self.mapping, tile[0].dtype, bits_below(x.count))
            buffer.write(tile, layout)
            if _is_small(x):
                self.buffers = {**self.buffers, x: buffer}
        return buffer

    def _nearby(self, op: ir.Op, source: Layout, target: Layout) -> list[tuple[int, bool]] | None:
        """For each register of the result, that of the source, and whether it is this thread's.

        None unless all threads agree on the register, and find it in their own warp.
        """
        warp_bits = sum(source.threads[self.mapping.lane_bits :])
        if (wanted := self._sources(op, target)) is None:
            return None if warp_bits or source.registers else [(0, False)] * len(target.indices)
        own, found = np.array(span(source.threads)), []
        for column in wanted.T:
            is_inside = column >= 0
            registers = {*(column[is_inside] & sum(source.registers)).tolist()} or {0}
            distances = (column ^ own)[is_inside] & sum(source.threads)
            if len(registers) > 1 or (distances & warp_bits).any():
                return None
            found.append((registers.pop(), not distances.any()))
        return found

    def _sources(self, op: ir.Op, target: Layout) -> NDArray[np.int64] | None:
        """The element that each register of each thread takes, or -1, if no argument affects it."""
        x, *indices = op.operands
        if not are_in(self.known, indices):
            return None
        arrays = [np.broadcast_to(self.known[i], op.result.shape).ravel() for i in indices]
        inside = np.all([(i >= 0) & (i < n) for i, n in zip(arrays, x.shape, strict=True)], axis=0)
        flat = np.where(inside, np.ravel_multi_index(arrays, x.shape, mode="clip"), -1)
        return flat[np.bitwise_xor.outer(span(target.threads), target.indices)]


def _is_small(x: ir.Value) -> bool:
    return x.count * x.dtype.size <= _MOST_KEPT_BYTES


def _place(coordinates: ir.Values, shape: ir.Shape) -> tuple[ir.Value, ir.Value]:
    """The row-major index, and whether it is inside."""
    index: ir.Value = ir.constant(0, ir.I32)
    inside: ir.Value = ir.TRUE
    for coordinate, size in zip(coordinates, shape, strict=True):
        index = index * size + coordinate
        inside &= ir.cast(coordinate, ir.U32) < size
    return index, inside
