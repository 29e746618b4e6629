"""Lowers a matrix product to `wgmma`, `mma` or `fma`. Its result's layout fixes its factors'."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.cuda.mma.units import Unit, bits_of, wgmma_columns
from anytile.gpu import words
from anytile.gpu.layouts.linear import Layout, log2, span
from anytile.gpu.shared_memory.tiles import SharedTile, swizzled_order
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import VECTOR_BYTES, WORD_BYTES, Registers
from anytile.ir.threads import WARP, WARPGROUP

_FMAS_IN_A_STEP = 256


class Held(NamedTuple):
    """A factor in registers."""

    layout: Layout
    registers: Registers

    def read(self, layout: Layout, corner: int) -> Registers:
        held = dict(zip(self.layout.indices, self.registers, strict=True))
        return [held[index ^ corner] for index in layout.indices]


Factor = Held | SharedTile


def mark_read(factors: Sequence[Factor]) -> None:
    for factor in factors:
        if isinstance(factor, SharedTile):
            factor.start_reading()


class Product:
    """One `dot` whose operands have `products.operand_types`. Side 0 is a, and side 1 is b."""

    def __init__(self, mapping: ThreadMapping, op: ir.Op, unit: Unit, layout: Layout) -> None:
        self.mapping, self.op, self.unit, self.layout = mapping, op, unit, layout
        a, b, result = (bits_of(x.shape) for x in op.operands)
        _, self.rows, self.columns = result
        self.depths = a[2], b[1]
        # The factor's bit for each bit of the result that it shares.
        self.names = (
            dict(zip((*result[0], *self.rows), (*a[0], *a[1]), strict=True)),
            dict(zip((*result[0], *self.columns), (*b[0], *b[2]), strict=True)),
        )
        self.types = {"a": op.operands[0].dtype, "b": op.operands[1].dtype}
        self.packed = log2(WORD_BYTES // self.types["a"].size)  # depth bits within a word

    def place(self, side: int, factor: Factor) -> Factor:
        """Moves a factor to where the instructions can take it from, if it is not there."""
        batch, rows, columns = bits_of(self.op.operands[side].shape)
        dtype, depth = self.op.operands[side].dtype, self.depths[side]
        outer = (rows, columns)[side]
        must_follow_depth = self.unit is Unit.WGMMA and dtype.size != 2
        if isinstance(factor, SharedTile):
            if (
                self.unit is not Unit.WGMMA
                or factor.is_matrix(depth, outer)
                or (factor.is_matrix(outer, depth) and not must_follow_depth)
            ):
                return factor
            order = [*depth, *outer, *batch]
            order[self.packed :] = [*order[len(depth) :], *depth[self.packed :]]
            layout = Layout.dealt(order, self.packed, self.mapping.thread_bits)
            factor = Held(layout, factor.read(layout))
        takes_registers = self.unit is Unit.MMA or (self.unit is Unit.WGMMA and side == 0)
        if takes_registers and factor.layout.threads == self._step_layout(side).threads:
            return factor
        nearest = next((bit for bit in factor.layout.threads if bit), 0)
        along = depth if must_follow_depth else rows if nearest in rows else columns
        across = [bit for bit in (*rows, *columns, *batch) if bit not in along]
        tile = SharedTile.allocate(self.mapping, dtype, swizzled_order(along, across, dtype.size))
        tile.write(factor.registers, factor.layout)
        if self.unit is Unit.WGMMA:
            ir.emit("proxy_fence")
        return tile

    def start(
        self, factors: Sequence[Factor], accumulator: Registers, half: int | None
    ) -> Registers:
        """The factors have been placed. A `wgmma`, or `half` 0 or 1 of it, is left running."""
        mark_read(factors)
        if self.unit is Unit.WGMMA:
            return self._by_wgmma(factors, accumulator, half)
        return (self._by_mma if self.unit is Unit.MMA else self._by_fma)(factors, accumulator)

    def _fragment(self, side: int) -> Sequence[int]:
        """The bits of a factor that number a thread's elements in one instruction."""
        depth, upper_rows = self.depths[side], [self.names[0][self.rows[3]]] * (side == 0)
        return *depth[: self.packed], *upper_rows, depth[self.packed + 2]

    def _step_layout(self, side: int) -> Layout:
        """What the threads hold of a factor for one step along the depth."""
        outer = self.layout.renamed(self.names[side])
        groups = [self.names[side][bit] for bit in (self.rows, self.columns)[side][:3]]
        lanes = (*self.depths[side][self.packed : self.packed + 2], *groups)
        registers = {*outer.registers, *self._fragment(side)} - {*lanes}
        return Layout.of(registers, (*lanes, *outer.threads[log2(WARP) :]))

    def _steps(self, side: int) -> list[int]:
        return span(self.depths[side][self.packed + 3 :])

    def _words(self, side: int, factor: Factor, step: int) -> dict[int, Registers]:
        """A factor's operands for one step, by the first element of each."""
        layout, fragment = self._step_layout(side), self._fragment(side)
        held = dict(zip(layout.indices, factor.read(layout, step), strict=True))
        firsts = layout.without(fragment).indices
        return {first: words.pack([held[first ^ k] for k in span(fragment)]) for first in firsts}

    def _blocks(self, inner: Sequence[int]) -> Iterator[tuple[list[int], int, int]]:
        """For each instruction, its elements of the result, and where its factors start."""
        outer = self.layout.without(inner).registers
        origins = [span(names.get(bit, 0) for bit in outer) for names in self.names]
        for first, in_a, in_b in zip(span(outer), *origins, strict=True):
            yield [first ^ k for k in span(inner)], in_a, in_b

    def _by_mma(self, factors: Sequence[Factor], accumulator: Registers) -> Registers:
        sums = dict(zip(self.layout.indices, accumulator, strict=True))
        for steps in zip(self._steps(0), self._steps(1), strict=True):
            a, b = (self._words(side, factors[side], steps[side]) for side in range(2))
            for indices, in_a, in_b in self._blocks([self.columns[0], self.rows[3]]):
                old = [sums[index] for index in indices]
                operands = [*a[in_a], *b[in_b], *old]
                op = ir.emit("mma", operands, [x.type for x in old], (), **self.types)
                sums.update(zip(indices, op.results, strict=True))
        return [sums[index] for index in self.layout.indices]

    def _by_wgmma(
        self, factors: Sequence[Factor], accumulator: Registers, half: int | None
    ) -> Registers:
        def operands(side: int, first: int, step: int) -> Registers:
            factor, depth = factors[side], self.depths[side]
            if isinstance(factor, Held):
                return self._words(side, factor, step)[first]
            groups = self.layout.renamed(self.names[side]).threads[log2(WARPGROUP) :]
            across = [self.names[side][bit] for bit in (self.rows, self.columns)[side]]
            along = depth if factor.runs_along(depth) else across
            return [factor.descriptor(along, [0] * log2(WARPGROUP) + [*groups], first ^ step)]

        sums = dict(zip(self.layout.indices, accumulator, strict=True))
        steps = list(zip(self._steps(0), self._steps(1), strict=True))
        if half is not None:
            steps = steps[len(steps) // 2 :] if half else steps[: len(steps) // 2]
        if not steps:
            return accumulator
        columns = wgmma_columns(self.op.result.shape, self.layout, isinstance(factors[0], Held))
        transposed = tuple(
            isinstance(x, SharedTile) and not x.runs_along(depth)
            for x, depth in zip(factors, self.depths, strict=True)
        )
        for indices, *firsts in self._blocks([columns[0], self.rows[3], *columns[3:]]):
            old = [sums[index] for index in indices]
            inputs = [
                x
                for step in steps
                for side in range(2)
                for x in operands(side, firsts[side], step[side])
            ]
            types = [x.type for x in old]
            attrs = {**self.types, "transposed": transposed, "fence": not any(firsts)}
            op = ir.emit("wgmma", old + inputs, types, (), **attrs)
            sums.update(zip(indices, op.results, strict=True))
        if half != 0:
            ir.emit("wgmma_commit")
        return [sums[index] for index in self.layout.indices]

    def _by_fma(self, factors: Sequence[Factor], accumulator: Registers) -> Registers:
        wide, depth = accumulator[0].dtype, self.op.operands[0].shape[-1]
        step = min(depth, max(_FMAS_IN_A_STEP // len(accumulator), 1), VECTOR_BYTES)
        unrolled = [bits[: log2(step)] for bits in self.depths]

        def read(side: int, corner: ir.Value) -> dict[int, ir.Value]:
            tile, outer = factors[side], self.layout.renamed(self.names[side])
            assert isinstance(tile, SharedTile)
            layout = Layout.of([*outer.registers, *unrolled[side]], outer.threads)
            registers = [ir.cast(x, wide) for x in tile.read(layout, corner)]
            return dict(zip(layout.indices, registers, strict=True))

        def add_products(k: ir.Value, sums: Registers) -> Registers:
            a, b = read(0, k), read(1, k * self.op.result.shape[-1])
            for in_a, in_b in zip(*map(span, unrolled), strict=True):
                terms = zip(self._blocks(()), sums, strict=True)
                sums = [_multiply_add(a[i ^ in_a], b[j ^ in_b], x) for (_, i, j), x in terms]
            return sums

        return ir.for_(ir.constant(0, ir.I32), depth, step, accumulator, add_products)


def _multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    return ir.fma(a, b, total) if total.dtype.is_float else a * b + total
