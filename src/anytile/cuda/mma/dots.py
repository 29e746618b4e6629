"""Lowers a dot to `wgmma`, `mma.sync` or `fma`. Its accumulator's layout fixes its operands'."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.cuda.mma.units import Unit, bits_of, wgmma_columns
from anytile.cuda.operations import WARPGROUP
from anytile.gpu import words
from anytile.gpu.block_ir import DotOperand, Part
from anytile.gpu.linear_layout import Layout, bits_below, log2, span
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES, SharedTile, swizzled_order
from anytile.gpu.thread_ir import VECTOR_BYTES, WARP, WORD_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

_FMAS_IN_A_STEP = 256


class InRegisters(NamedTuple):
    layout: Layout
    registers: Registers

    def read(self, layout: Layout, corner: int, first: Sequence[int]) -> Registers:
        held = dict(zip(self.layout.indices, self.registers, strict=True))
        return [held[index ^ corner] for index in layout.indices]


Operand = InRegisters | SharedTile


def mark_read(operands: Sequence[Operand]) -> None:
    for operand in operands:
        if isinstance(operand, SharedTile):
            operand.start_reading()


def _descriptor(
    tile: SharedTile, along: Sequence[int], threads: Sequence[int], corner: int
) -> ir.Value:
    """How `wgmma` finds the part at `corner` of a tile in `swizzled_order(along, ...)`."""
    row_bytes = min(tile.dtype.size << len(along), BANK_ROW_BYTES)
    later_rows = tile.offsets_of(along[log2(row_bytes // tile.dtype.size) :])
    swizzle = 1 + log2(BANK_ROW_BYTES // row_bytes)
    fields = [tile.offset_at(corner), (*later_rows, 0)[0], 8 * row_bytes]
    start = tile.start + words.warp_uniform(tile.mapping.spread(tile.offsets_of(threads)))
    constant = sum(field >> 4 << 16 * i for i, field in enumerate(fields)) | swizzle << 62
    return ir.cast(start >> 4 & 0x3FFF, ir.U64) + constant


class Dot:
    """The dot that `placed` is an operand of. Side 0 is A, and side 1 is B."""

    narrows_for_a = True  # whether a `wgmma` covers fewer columns if A is in registers

    def __init__(self, mapping: ThreadMapping, placed: ir.Value) -> None:
        assert isinstance(placed.layout, DotOperand)
        self.side, self.unit, self.shape, self.layout = placed.layout
        self.mapping, self.dtype = mapping, placed.dtype
        self.k = placed.shape[-2] if self.side else placed.shape[-1]
        *batch, rows, columns = self.shape
        self.shapes = (*batch, rows, self.k), (*batch, self.k, columns)
        a, b, result = map(bits_of, (*self.shapes, self.shape))
        _, self.rows, self.columns = result
        self.k_bits = a[2], b[1]
        # The operand's bit for each bit of the result that it shares.
        self.names = (
            dict(zip((*result[0], *self.rows), (*a[0], *a[1]), strict=True)),
            dict(zip((*result[0], *self.columns), (*b[0], *b[2]), strict=True)),
        )
        self.packed = log2(WORD_BYTES // self.dtype.size)  # how many bits of K are within a word

    def place(
        self, operand: Operand, has_stmatrix: bool, copy: SharedTile | None = None
    ) -> Operand:
        """Moves the operand to where the instructions can take it from, if it is not there.

        `copy` is where another dot has put the same elements.
        """
        side, dtype = self.side, self.dtype
        (batch, rows, columns), k_bits = bits_of(self.shapes[side]), self.k_bits[side]
        outer = (rows, columns)[side]
        must_be_k_major = self.unit is Unit.WGMMA and dtype.size != 2
        if isinstance(operand, SharedTile):
            if (
                self.unit is not Unit.WGMMA
                or operand.is_matrix(k_bits, outer)
                or (operand.is_matrix(outer, k_bits) and not must_be_k_major)
            ):
                return operand
            order = [*k_bits, *outer, *batch]
            order[self.packed :] = [*order[len(k_bits) :], *k_bits[self.packed :]]
            layout = Layout.dealt(order, self.packed, self.mapping.thread_bits)
            operand = InRegisters(layout, operand.read(layout))
        if operand.layout == self.register_layout():
            return operand
        if copy:
            return self.place(copy, has_stmatrix)
        nearest = next((bit for bit in operand.layout.threads if bit), 0)
        is_by_rows = nearest in rows and self.unit is not Unit.FMA  # which reads along columns
        along = k_bits if must_be_k_major else rows if is_by_rows else columns
        across = [bit for bit in (*rows, *columns, *batch) if bit not in along]
        tile = SharedTile.allocate(self.mapping, dtype, swizzled_order(along, across, dtype.size))
        tile.write(operand.registers, operand.layout, by_matrices=has_stmatrix)
        if self.unit is Unit.WGMMA:
            ir.emit("fence_proxy_async")
        return tile

    def start(self, op: ir.Op, operands: Sequence[Operand], accumulator: Registers) -> Registers:
        """The operands have been placed. A `wgmma` is left running."""
        mark_read(operands)
        types = {"a": op.operands[0].dtype, "b": op.operands[1].dtype}
        if self.unit is Unit.WGMMA:
            return self._by_wgmma(operands, accumulator, types, op.attrs["part"])
        if self.unit is Unit.MMA:
            return self._by_mma(operands, accumulator, types, op.attrs["tf32x3"])
        return self._by_fma(operands, accumulator)

    def _fragment(self, side: int) -> Sequence[int]:
        """The bits of an operand that number a thread's elements in one instruction."""
        k_bits, upper_rows = self.k_bits[side], [] if side else [self.names[0][self.rows[3]]]
        return *k_bits[: self.packed], *upper_rows, k_bits[self.packed + 2]

    def _step_layout(self, side: int) -> Layout:
        """What the threads hold of an operand for one step along K."""
        outer = self.layout.renamed(self.names[side])
        groups = [self.names[side][bit] for bit in (self.rows, self.columns)[side][:3]]
        lanes = (*self.k_bits[side][self.packed : self.packed + 2], *groups)
        registers = {*outer.registers, *self._fragment(side)} - {*lanes}
        return Layout.of(registers, (*lanes, *outer.threads[log2(WARP) :]))

    def register_layout(self) -> Layout | None:
        """That in which the instructions take the operand from registers, if they can."""
        if self.unit is Unit.FMA or (self.unit is Unit.WGMMA and self.side == 1):
            return None
        threads = self._step_layout(self.side).threads
        return Layout.of({*bits_below(math.prod(self.shapes[self.side]))} - {*threads}, threads)

    def _steps(self, side: int) -> list[int]:
        return span(self.k_bits[side][self.packed + 3 :])

    def _words(self, side: int, operand: Operand, step: int) -> dict[int, Registers]:
        """An operand's words for one step, by the first element of each."""
        layout, fragment = self._step_layout(side), self._fragment(side)
        held = dict(zip(layout.indices, operand.read(layout, step, fragment), strict=True))
        firsts = layout.without(fragment).indices
        return {first: words.pack([held[first ^ k] for k in span(fragment)]) for first in firsts}

    def _blocks(self, inner: Sequence[int]) -> Iterator[tuple[list[int], int, int]]:
        """For each instruction, its elements of the result, and where its operands start."""
        outer = self.layout.without(inner).registers
        origins = [span(names.get(bit, 0) for bit in outer) for names in self.names]
        for first, in_a, in_b in zip(span(outer), *origins, strict=True):
            yield [first ^ k for k in span(inner)], in_a, in_b

    def _by_mma(
        self,
        operands: Sequence[Operand],
        accumulator: Registers,
        types: dict[str, ir.DType],
        is_tf32x3: bool,
    ) -> Registers:
        totals = dict(zip(self.layout.indices, accumulator, strict=True))
        for steps in zip(self._steps(0), self._steps(1), strict=True):
            a, b = (self._words(side, operands[side], steps[side]) for side in range(2))
            for indices, in_a, in_b in self._blocks([self.columns[0], self.rows[3]]):
                sums: Registers = [totals[index] for index in indices]
                for x, y in _tf32x3(a[in_a], b[in_b]) if is_tf32x3 else [(a[in_a], b[in_b])]:
                    sums = ir.emit(
                        "mma", [*x, *y, *sums], [z.type for z in sums], (), **types
                    ).results
                totals.update(zip(indices, sums, strict=True))
        return [totals[index] for index in self.layout.indices]

    def _by_wgmma(
        self,
        operands: Sequence[Operand],
        accumulator: Registers,
        types: dict[str, ir.DType],
        part: Part,
    ) -> Registers:
        def inputs_of(side: int, first: int, step: int) -> Registers:
            operand, k_bits = operands[side], self.k_bits[side]
            if isinstance(operand, InRegisters):
                return self._words(side, operand, step)[first]
            groups = self.layout.renamed(self.names[side]).threads[log2(WARPGROUP) :]
            across = [self.names[side][bit] for bit in (self.rows, self.columns)[side]]
            along = k_bits if operand.is_contiguous_along(k_bits) else across
            return [_descriptor(operand, along, [0] * log2(WARPGROUP) + [*groups], first ^ step)]

        totals = dict(zip(self.layout.indices, accumulator, strict=True))
        steps = list(zip(self._steps(0), self._steps(1), strict=True))
        if part is not Part.WHOLE:
            half = len(steps) // 2
            steps = steps[:half] if part is Part.FIRST_HALF else steps[half:]
        if not steps:
            return accumulator
        is_narrow = self.narrows_for_a and isinstance(operands[0], InRegisters)
        columns = wgmma_columns(self.shape, self.layout, is_narrow)
        transposed = tuple(
            isinstance(x, SharedTile) and not x.is_contiguous_along(k_bits)
            for x, k_bits in zip(operands, self.k_bits, strict=True)
        )
        for indices, *firsts in self._blocks([columns[0], self.rows[3], *columns[3:]]):
            old = [totals[index] for index in indices]
            inputs = [
                x
                for step in steps
                for side in range(2)
                for x in inputs_of(side, firsts[side], step[side])
            ]
            attrs = {**types, "transposed": transposed, "fence": not any(firsts)}
            op = ir.emit("wgmma", old + inputs, [x.type for x in old], (), **attrs)
            totals.update(zip(indices, op.results, strict=True))
        if part is not Part.FIRST_HALF:
            ir.emit("wgmma_commit")
        return [totals[index] for index in self.layout.indices]

    def _by_fma(self, operands: Sequence[Operand], accumulator: Registers) -> Registers:
        wide = accumulator[0].dtype
        step = min(self.k, max(_FMAS_IN_A_STEP // len(accumulator), 1), VECTOR_BYTES)
        unrolled = [bits[: log2(step)] for bits in self.k_bits]

        def read(side: int, corner: ir.Value) -> dict[int, ir.Value]:
            tile, outer = operands[side], self.layout.renamed(self.names[side])
            assert isinstance(tile, SharedTile)
            layout = Layout.of([*outer.registers, *unrolled[side]], outer.threads)
            registers = [ir.cast(x, wide) for x in tile.read(layout, corner)]
            return dict(zip(layout.indices, registers, strict=True))

        def add_products(k: ir.Value, totals: Registers) -> Registers:
            a, b = read(0, k), read(1, k * self.shape[-1])
            for in_a, in_b in zip(*map(span, unrolled), strict=True):
                terms = zip(self._blocks(()), totals, strict=True)
                totals = [_multiply_add(a[i ^ in_a], b[j ^ in_b], x) for (_, i, j), x in terms]
            return totals

        return ir.for_(ir.constant(0, ir.I32), self.k, step, accumulator, add_products)


def operand_layouts(
    mapping: ThreadMapping, accumulators: Mapping[ir.Op, Layout]
) -> dict[ir.Value, Layout]:
    """For the operands that dots can take from registers."""
    layouts = {}
    for op, accumulator in accumulators.items():
        for side, x in enumerate(op.operands[:2]):
            placed = ir.Value(*x.type)
            placed.layout = DotOperand(side, op.attrs["unit"], op.result.shape, accumulator)
            if layout := Dot(mapping, placed).register_layout():
                layouts[x] = layout
    return layouts


def _tf32x3(a: Registers, b: Registers) -> list[tuple[Registers, Registers]]:
    """Three pairs of tf32 fragments, whose products add up to nearly that of `a` and `b`."""

    def parts(word: ir.Value) -> list[ir.Value]:
        """The low part, and the high part twice. Infinity and NaN enter only the last product."""
        x = ir.bitcast(word, ir.F32)
        low = x - (high := ir.elementwise("round_to_tf32", x))
        is_finite = ir.absolute(low) < math.inf
        low, high = ir.select(is_finite, low, 0.0), ir.select(is_finite, high, 0.0)
        return [ir.bitcast(part, ir.U32) for part in (low, high, x - low)]

    (a_low, a_high, a_whole), (b_low, b_high, b_whole) = (
        zip(*map(parts, x), strict=True) for x in (a, b)
    )
    return [(a_low, b_high), (a_high, b_low), (a_whole, b_whole)]


def _multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    return ir.fma(a, b, total) if total.dtype.is_float else a * b + total
