"""Lowers a role's accesses to the kernel's shared buffers, and its copies into them."""

from collections.abc import Callable, Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.cuda.handwritten.buffers import Buffer, Matrix, matrix_of
from anytile.cuda.handwritten.kernel import Kernel
from anytile.gpu import words
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, span
from anytile.gpu.lowering.accesses import Accesses, Piece, can_copy_async
from anytile.gpu.shared_memory.owners import start_of
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_ir import Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

_MARKED_BYTES = 1 << 24  # for its markers, each buffer has so many after those of the role's own


class BufferAccesses(Accesses):
    def __init__(
        self,
        function: ir.Function,
        mapping: ThreadMapping,
        get: Callable[[ir.Value], Registers],
        kernel: Kernel,
    ) -> None:
        super().__init__(function, mapping, get)
        self.kernel, self.numbers = kernel, kernel.buffers_of(function)
        self.read_only = {function.body.params[number] for number in kernel.read_only}
        self.scratch.update(dict.fromkeys(self.numbers, ir.constant(0, ir.U32)))

    def _buffer(self, base: ir.Value) -> Buffer:
        return self.kernel.buffers[self.numbers[base]]

    def address(self, base: ir.Value, start: ir.Value, origin: int = 0) -> ir.Value:
        """Of the block of rows that lies `start - origin` bytes into the buffer."""
        return ir.cast(self.get(base)[0], ir.U32) + ir.cast(self.get(start)[0] - origin, ir.U32)

    def tile(self, base: ir.Value, start: ir.Value, matrix: Matrix, like: ir.Type) -> SharedTile:
        (dtype, shape), buffer, origin = like, self._buffer(base), matrix.start.origin
        places = {
            bit: buffer.at(origin + (stride << position)) - buffer.at(origin)
            for axis, stride in ((matrix.axis, dtype.size), (1 - matrix.axis, matrix.pitch))
            for position, bit in enumerate(axis_bits(shape, axis))
        }
        address = self.address(base, start, origin) + buffer.at(origin)
        return SharedTile(self.mapping, address, dtype, places, ir.constant(0, ir.U32))

    def whole_tile(self, op: ir.Op) -> SharedTile | None:
        """For an access that matrix instructions may make."""
        access, data = ir.Access.split(op.operands)
        dtype = data[0].dtype
        if access.base not in self.numbers or not ir.equals(access.mask, 1) or dtype is ir.BOOL:
            return None
        matrix = matrix_of(access, dtype.size)
        if not (matrix and self._buffer(access.base).holds_as_tile(matrix)):
            return None
        return self.tile(access.base, access.start, matrix, (dtype, access.shape))

    def place(self, base: ir.Value, first: int = 0, last: int = _MARKED_BYTES - 1) -> range:
        """What a marker names for these bytes of a buffer."""
        start = (self.numbers[base] + 1) * _MARKED_BYTES
        return range(start + max(first, 0), start + min(last + 1, _MARKED_BYTES))

    def place_of(self, op: ir.Op) -> range:
        access, data = ir.Access.split(op.operands)
        offsets = self._offsets(access)
        if offsets is None or start_of(access.start).step:
            return self.place(access.base)
        return self.place(
            access.base, int(offsets.min()), int(offsets.max()) + data[0].dtype.size - 1
        )

    def is_shared(self, base: ir.Value) -> bool:
        return base in self.numbers or super().is_shared(base)

    def mark(self, op: ir.Op, *, family: Hashable = None, lasts: bool = True) -> None:
        if op.operands[0] not in self.numbers or ir.is_fence(op):
            return super().mark(op, family=family)
        place, writes, family = self.place_of(op), op.name != "load", family or self.family_of(op)
        ir.emit("memory_effect", group=place, writes=writes, lasts=lasts, family=family)
        return None

    def _offsets(self, access: ir.Access) -> NDArray[np.int64] | None:
        """Each lane's, less the part of the start that only the running kernel knows."""
        offsets = self.known_offsets(access)
        return None if offsets is None else offsets + start_of(access.start).origin

    def pieces(
        self, access: ir.Access, layout: Layout, vector: Bits, once: bool
    ) -> Iterator[Piece]:
        pieces = super().pieces(access, layout, vector, once)
        if access.base not in self.numbers:
            yield from pieces
            return
        buffer, start = self._buffer(access.base), start_of(access.start)
        offsets = (
            self._offsets(access) if buffer.panel and buffer.repeats_every(start.step) else None
        )
        for piece in pieces:
            address = None
            if offsets is not None:
                own = offsets[np.bitwise_xor(span(layout.threads), piece.indices[0])]
                address = (
                    self._from_thread(buffer.mapped(own, np.floor_divide))
                    if own.min() >= 0
                    else None
                )
            if address is None:
                first = ir.cast(self.get(access.base)[0], ir.U32)
                yield piece._replace(address=first + buffer.mapped(piece.address, ir.quotient))
            else:
                first = self.address(access.base, access.start, start.origin)
                yield piece._replace(address=first + address[0] + address[1])

    def _from_thread(self, offsets: NDArray[np.int64]) -> tuple[ir.Value, int] | None:
        """Each thread's offset as bits that it flips, which pieces can share, and a constant."""
        first = int(offsets[0])
        images = [int(offsets[1 << bit]) ^ first for bit in range(self.mapping.thread_bits)]
        if (offsets ^ first != span(images)).any():
            return None
        mixed = int(np.bitwise_or.reduce([0, *images]))
        return self.mapping.spread(images) ^ first & mixed, first & ~mixed

    def can_copy(self, load: ir.Op, store: ir.Op) -> bool:
        vector = _common_vector(load, store)
        is_global = self.space(ir.Access.split(load.operands)[0]) is Space.GLOBAL
        size = load.result.dtype.size << len(vector)
        return is_global and can_copy_async(load, size, load.operands[0] in self.read_only)

    def copy(self, load: ir.Op, store: ir.Op, layout: Layout, is_async: bool) -> None:
        """Starts it by `cp.async`. Only a wait orders what follows one that `is_async`."""
        source, target = (ir.Access.split(op.operands)[0] for op in (load, store))
        vector = _common_vector(load, store)
        if source.base not in self.read_only:
            self.mark(load)
        self.mark(store, lasts=not is_async)
        sources, targets = (self.pieces(x, layout, vector, x is target) for x in (source, target))
        for read, written in zip(sources, targets, strict=True):
            operands = [read.address, read.live, written.address, written.live]
            ir.emit("copy_async", operands, bytes=load.result.dtype.size << len(vector))

    def store_to_peer(self, op: ir.Op, layout: Layout, rank: ir.Value) -> None:
        access, (value,) = ir.Access.split(op.operands)
        held = dict(zip(layout.indices, self.get(value), strict=True))
        self.mark(op)
        for address, live, indices in self.pieces(access, layout, op.attrs["vector"], once=True):
            generic = ir.emit("peer_address", [address, rank], [(ir.I64, ())]).result
            words.store(generic, live, [held[index] for index in indices], space=Space.GENERIC)


def _common_vector(load: ir.Op, store: ir.Op) -> Bits:
    short, long = sorted((load.attrs["vector"], store.attrs["vector"]), key=len)
    return short if long[: len(short)] == short else ()
