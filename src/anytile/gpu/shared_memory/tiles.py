"""Tiles in shared memory: where each element lies, and how registers are written and read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from anytile import ir
from anytile.gpu import words
from anytile.gpu.linear_layout import Layout, apply, independent, inverse, log2, span
from anytile.gpu.thread_ir import VECTOR_BYTES, WARP, WORD_BYTES, Space
from anytile.gpu.thread_mapping import ThreadMapping, linear_map
from anytile.gpu.words import Registers

BANK_ROW_BYTES = 128


def order_between(source: Layout, target: Layout, size: int, lane_bits: int) -> list[int]:
    """An order for a `SharedTile` that both layouts access widely and with few bank conflicts."""

    def served(layout: Layout, vector: Sequence[int]) -> list[int]:
        """The bits of the lanes that are served together, which should get banks of their own."""
        count = log2(BANK_ROW_BYTES // max(size << len(vector), WORD_BYTES))
        return [bit for bit in layout.threads[: min(count, lane_bits)] if bit]

    widest, in_word = log2(VECTOR_BYTES // size), log2(WORD_BYTES // size)
    vector = [bit for bit in source.registers if bit in target.registers][:widest]
    writers = served(source, vector)
    # What neighbouring lanes write, one lane may read as a whole.
    vector = [*vector, *(bit for bit in writers if bit in target.registers)][:widest]
    readers = served(target, vector)
    # Elements that share a word share a bank too, which costs the lanes that part them nothing.
    vector = independent([*vector, *writers, *readers])[: max(len(vector), in_word)]
    only_writers = [bit for bit in writers if bit not in (*readers, *vector)]
    only_readers = [bit for bit in readers if bit not in (*writers, *vector)]
    # Moving to another row of banks must take a step that no lanes served together take.
    sums = [a ^ b for a, b in zip(only_writers, only_readers, strict=False)]
    unused = [bit for bit in source.bits if bit not in (*vector, *writers, *readers)]
    rows = [*sums, *unused][: max(0, len(source.bits) - log2(BANK_ROW_BYTES // size))]
    banks = independent([*rows, *vector, *writers, *readers, *source.bits])[len(rows) :]
    return [*banks, *rows]


def swizzled_order(along: Sequence[int], across: Sequence[int], size: int) -> list[int]:
    """Rows `along` one axis, whose 16-byte pieces are permuted as matrix instructions like."""
    piece, row = log2(VECTOR_BYTES // size), log2(BANK_ROW_BYTES // size)
    order = [*along[:row], *across, *along[row:]]
    for bit in range(min(len(along), row) - piece):
        if row + bit < len(order):
            order[row + bit] ^= order[piece + bit]
    return order


@dataclass(frozen=True)
class SharedTile:
    mapping: ThreadMapping
    buffer: ir.Value
    dtype: ir.DType
    places: Mapping[int, int]  # each bit of the index flips these bits of the byte offset
    stage: ir.Value | None = None  # of a multi-stage buffer, whose channel orders the accesses

    @staticmethod
    def allocate(
        mapping: ThreadMapping, dtype: ir.DType, order: Sequence[int], stages: int = 1
    ) -> SharedTile:
        """Bit i of an element's position in memory flips the bits `order[i]` of its index."""
        places = {bit: position * dtype.size for bit, position in inverse(order).items()}
        return SharedTile(
            mapping, mapping.allocate(stages * dtype.size << len(order)), dtype, places
        )

    def write(self, registers: Registers, layout: Layout, by_matrices: bool = False) -> None:
        """Of the threads that hold copies, only the first writes."""
        if self.stage is None:
            ir.emit("memory_effect", [self.buffer], writes=True)
        live = self.mapping.is_first_among(layout.copy_mask)
        space = Space.CLUSTER if self.mapping.blocks > 1 else Space.SHARED
        held = dict(zip(layout.indices, registers, strict=True))
        vector, others = self._split(layout)
        is_narrow = self.dtype.size << len(vector) < VECTOR_BYTES
        by_matrices &= is_narrow and live is ir.TRUE
        matrices = list(self._matrices(layout, 0)) if by_matrices else []
        for address, indices, transposed in matrices:
            packed = words.pack([held[index] for index in indices])
            ir.emit("store_matrices", [address, *packed], transposed=transposed)
        for index in () if matrices else span(others):
            values = [held[index ^ k] for k in span(vector)]
            words.store(self.address_of(layout, index), live, values, space=space)

    def start_reading(self) -> None:
        if self.stage is None:
            ir.emit("memory_effect", [self.buffer])

    def renamed(self, names: Mapping[int, int]) -> SharedTile:
        return replace(self, places={names[bit]: place for bit, place in self.places.items()})

    def is_contiguous_along(self, axis: Sequence[int]) -> bool:
        return self.places[axis[0]] == self.dtype.size

    def is_matrix(self, along: Sequence[int], across: Sequence[int]) -> bool:
        """Whether it has rows `along` one axis, which follow each other `across` the other."""
        row_bytes = min(self.dtype.size << len(along), BANK_ROW_BYTES)
        return self.is_contiguous_along(along) and self.places[across[0]] & -row_bytes == row_bytes

    def address_of(self, layout: Layout, index: int) -> ir.Value:
        """Where this thread's element is, if thread 0 has `index` in the same register."""
        return self._address(
            self.mapping.spread(self.offsets_of(layout.threads)), layout.threads, index
        )

    @property
    def start(self) -> ir.Value:
        size = self.dtype.size << len(self.places)
        return self.buffer if self.stage is None else self.buffer + self.stage * size

    def read(
        self, layout: Layout, corner: int | ir.Value = 0, first: Sequence[int] = ()
    ) -> list[ir.Value]:
        """Reads the part of the tile where the bits that `layout` lacks are those of `corner`.

        Elements that differ only in the bits `first` get consecutive registers, if they can.
        """
        held: dict[int, ir.Value] = {}
        if isinstance(corner, int):
            for address, indices, transposed in self._matrices(layout, corner, first):
                types = [(ir.U32, ())] * (len(indices) * self.dtype.size // WORD_BYTES)
                op = ir.emit("load_matrices", [address], types, transposed=transposed)
                held.update(zip(indices, words.unpack(op.results, self.dtype), strict=True))
        held = held or self._read_vectors(layout, corner)
        return [held[index] for index in layout.indices]

    def read_at(self, index: ir.Value, live: ir.Value) -> ir.Value:
        """One element, or zero."""
        return self._load(self.start + self._offset_of(index), live, 1)[0]

    def _read_vectors(self, layout: Layout, corner: int | ir.Value) -> dict[int, ir.Value]:
        vector, others = self._split(layout)
        origin, varying = self.mapping.spread(self.offsets_of(layout.threads)), list(layout.threads)
        if isinstance(corner, ir.Value):
            origin ^= self._offset_of(corner)
            varying += [bit for bit in self.places if bit not in layout.bits]
            corner = 0
        held: dict[int, ir.Value] = {}
        for index in span(others):
            address = self._address(origin, varying, index ^ corner)
            loaded = self._load(address, ir.TRUE, 1 << len(vector))
            held.update(zip((index ^ k for k in span(vector)), loaded, strict=True))
        return held

    def _matrices(
        self, layout: Layout, corner: int, first: Sequence[int] = ()
    ) -> Iterator[tuple[ir.Value, list[int], bool]]:
        """For each `ldmatrix` or `stmatrix`, if they serve: its address, elements and order."""
        size, lanes = self.dtype.size, layout.threads[: self.mapping.lane_bits]
        if len(lanes) < log2(WARP) or size > WORD_BYTES or not layout.registers:
            return
        piece, registers = (
            self._adjacent(layout.bits),
            [*dict.fromkeys([*first, *layout.registers])],
        )
        word = piece[: log2(WORD_BYTES // size)]
        if piece == [*word, *lanes[:2]] and {*word} <= {*layout.registers}:
            transposed, rows = False, lanes[2:]
        elif size == 2 and piece == [*lanes[2:]]:
            word = registers[:1]
            transposed, rows = True, (*word, *lanes[:2])
        else:
            return
        if size << len(piece) < VECTOR_BYTES:
            return
        others = [bit for bit in registers if bit not in word]
        matrices, others = others[:2], others[2:]
        givers = (*(*rows, *matrices, 0, 0)[: len(lanes)], *layout.threads[len(lanes) :])
        origin = self.mapping.spread(self.offsets_of(givers))
        for index in span(others):
            indices = [index ^ k for k in span([*word, *matrices])]
            yield self._address(origin, givers, index ^ corner), indices, transposed

    def _load(self, address: ir.Value, live: ir.Value, count: int) -> list[ir.Value]:
        return words.load(address, live, ir.constant(0, self.dtype), count, space=Space.SHARED)

    def offset_at(self, index: int) -> int:
        return apply(self._places_in_order(), index)

    def offsets_of(self, bits: Sequence[int]) -> list[int]:
        return [self.places.get(bit, 0) for bit in bits]

    def _places_in_order(self) -> list[int]:
        return self.offsets_of([1 << i for i in range(max(self.places, default=0).bit_length())])

    def _offset_of(self, index: ir.Value) -> ir.Value:
        return linear_map(ir.cast(index, ir.U32), self._places_in_order())

    def _adjacent(self, bits: Sequence[int]) -> list[int]:
        """Those of `bits` that step through an aligned vector, which no other bit disturbs."""
        found: list[int] = []
        while (step := self.dtype.size << len(found)) < VECTOR_BYTES:
            movers = [bit for bit, place in self.places.items() if place & step]
            if len(movers) != 1 or movers[0] not in bits or self.places[movers[0]] != step:
                break
            found += movers
        return found

    def _split(self, layout: Layout) -> tuple[list[int], list[int]]:
        vector = self._adjacent(layout.registers)
        return vector, [bit for bit in layout.registers if bit not in vector]

    def _address(self, origin: ir.Value, varying: Sequence[int], index: int) -> ir.Value:
        """Bits that `origin` never has are added, which costs nothing in an instruction."""
        offset, mixed = self.offset_at(index), 0
        for image in self.offsets_of(varying):
            mixed |= image
        return self.start + (origin ^ (offset & mixed)) + (offset & ~mixed)
