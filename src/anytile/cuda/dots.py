"""Matrix products: on tensor cores where types and sizes allow it, and otherwise by `fma`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anytile import ir
from anytile.cuda import words
from anytile.cuda.shared_tiles import SharedTile, swizzled_order
from anytile.cuda.team import Team
from anytile.cuda.words import VECTOR_BYTES, WORD_BYTES, Registers
from anytile.ir.layout import Bits, Layout, axis_bits, log2, span
from anytile.ir.threads import WARP

Fetch = Callable[[Layout, Any], Registers]  # as `SharedTile.read`

_MMA_ROWS, _MMA_COLUMNS, _MMA_DEPTH_BYTES = 16, 8, 32
_FMAS_IN_A_STEP = 256


@dataclass(frozen=True)
class Factor:
    layout: Layout
    registers: Registers


def _tensor_core_types(op: ir.Op) -> Sequence[ir.DType] | None:
    """What the factors are to become for `mma`, if it can do the product."""
    (a, b, _), (rows, columns) = op.operands, op.result.shape[-2:]
    types = [ir.F16 if x.dtype.is_float and x.dtype.size == 1 else x.dtype for x in (a, b)]
    exact = (ir.F16, ir.BF16, ir.F32) if op.attrs["precision"] == "tf32" else (ir.F16, ir.BF16)
    is_supported = {*types} <= {ir.I8, ir.U8} or (types[0] is types[1] and types[0] in exact)
    is_large = rows >= _MMA_ROWS and columns >= _MMA_COLUMNS
    is_deep = a.shape[-1] * types[0].size >= _MMA_DEPTH_BYTES
    return types if is_supported and is_large and is_deep and op.result.dtype.size <= 4 else None


def _bits_of(shape: ir.Shape) -> tuple[Bits, Bits, Bits]:
    """The bits of the batch, of the rows and of the columns."""
    batch = tuple(bit for axis in range(len(shape) - 2) for bit in axis_bits(shape, axis))
    return batch, axis_bits(shape, len(shape) - 2), axis_bits(shape, len(shape) - 1)


def result_layout(op: ir.Op, team: Team, keeps_rows: bool) -> Layout:
    """With `keeps_rows`, a warp holds whole rows if it can, to reduce them or multiply again."""
    batch, rows, columns = map(list, _bits_of(op.result.shape))
    if _tensor_core_types(op):
        registers, threads = [columns[0], rows[3]], [*columns[1:3], *rows[:3]]
        rows, columns = rows[4:], columns[3:]
    else:
        vector = min(max(log2(op.result.count) - team.thread_bits, 0) // 2, 2)
        registers, threads, columns = columns[:vector], [], columns[vector:]
        keeps_rows = False
    # Each thread's part stays near a square, which reads the least of both factors.
    while len(threads) < team.thread_bits:
        by_rows = rows and (keeps_rows or len(rows) >= len(columns) + (len(registers) > 0))
        threads.append((batch or (rows if by_rows else columns) or rows or [0]).pop(0))
    return Layout.of([*registers, *batch, *rows, *columns], threads)


class Product:
    """One `dot` being lowered. Its factors' layouts follow from that of its result."""

    def __init__(self, team: Team, op: ir.Op, layout: Layout) -> None:
        self.team, self.op, self.layout = team, op, layout
        a, b, result = (_bits_of(x.shape) for x in op.operands)
        self.depths = a[2], b[1]
        # The factor's bit for each bit of the result that it shares.
        self.names = (
            dict(zip((*result[0], *result[1]), (*a[0], *a[1]), strict=True)),
            dict(zip((*result[0], *result[2]), (*b[0], *b[2]), strict=True)),
        )

    def build(self, factors: Sequence[Factor], accumulator: Registers) -> Registers:
        dtypes = [x.dtype for x in self.op.operands]
        types = _tensor_core_types(self.op)
        size = max(WORD_BYTES, *(dtype.size for dtype in dtypes))
        wide = (
            (ir.F32 if size == 4 else ir.F64) if dtypes[2].is_float else ir.integer_type(8 * size)
        )
        sums: Registers = [ir.cast(x, wide) for x in accumulator]
        sums = self._by_mma(factors, sums, types) if types else self._by_fma(factors, sums)
        return [ir.cast(x, dtypes[2]) for x in sums]

    def _by_mma(
        self, factors: Sequence[Factor], accumulator: Registers, types: Sequence[ir.DType]
    ) -> Registers:
        packed = log2(WORD_BYTES // types[0].size)
        _, rows, columns = _bits_of(self.op.result.shape)
        word_a, word_b = (depth[:packed] for depth in self.depths)
        fragments = (
            (*word_a, self.names[0][rows[3]], self.depths[0][packed + 2]),
            (*word_b, self.depths[1][packed + 2]),
        )
        layouts: list[Layout] = []
        for depth, names, fragment in zip(self.depths, self.names, fragments, strict=True):
            outer = self.layout.renamed(names)
            groups = [names[bit] for bit in (rows if not layouts else columns)[:3]]
            threads = (*depth[packed : packed + 2], *groups, *outer.threads[log2(WARP) :])
            layouts.append(Layout.of({*outer.registers, *fragment} - {*threads}, threads))
        fetches = self._stage(factors, layouts, types)
        sums = dict(zip(self.layout.indices, accumulator, strict=True))
        inner = span([columns[0], rows[3]])
        outer_bits = self.layout.without([columns[0], rows[3]]).registers
        origins = [span(names.get(bit, 0) for bit in outer_bits) for names in self.names]
        for corners in zip(*(span(depth[packed + 3 :]) for depth in self.depths), strict=True):
            held = [
                dict(zip(layout.indices, fetch(layout, corner), strict=True))
                for fetch, layout, corner in zip(fetches, layouts, corners, strict=True)
            ]
            for index, *starts in zip(span(outer_bits), *origins, strict=True):
                operands = [
                    word
                    for registers, start, fragment in zip(held, starts, fragments, strict=True)
                    for word in words.pack([registers[start ^ k] for k in span(fragment)])
                ]
                old = [sums[index ^ k] for k in inner]
                op = ir.emit("mma", operands + old, [x.type for x in old], a=types[0], b=types[1])
                sums.update(zip((index ^ k for k in inner), op.results, strict=True))
        return [sums[index] for index in self.layout.indices]

    def _by_fma(self, factors: Sequence[Factor], accumulator: Registers) -> Registers:
        wide, depth = accumulator[0].dtype, self.op.operands[0].shape[-1]
        step = min(depth, max(_FMAS_IN_A_STEP // len(accumulator), 1), VECTOR_BYTES)
        outers = [self.layout.renamed(names) for names in self.names]
        unrolled = [bits[: log2(step)] for bits in self.depths]
        layouts = [
            Layout.of([*outer.registers, *bits], outer.threads)
            for outer, bits in zip(outers, unrolled, strict=True)
        ]
        fetches = self._stage(factors, None, [x.dtype for x in self.op.operands[:2]])
        origins = [span(names.get(bit, 0) for bit in self.layout.registers) for names in self.names]

        def add_products(k: ir.Value, sums: Registers) -> Registers:
            corners = k, k * self.op.result.shape[-1]
            a, b = (
                {
                    i: ir.cast(x, wide)
                    for i, x in zip(layout.indices, fetch(layout, at), strict=True)
                }
                for fetch, layout, at in zip(fetches, layouts, corners, strict=True)
            )
            for in_a, in_b in zip(*map(span, unrolled), strict=True):
                terms = zip(*origins, sums, strict=True)
                sums = [_multiply_add(a[i ^ in_a], b[j ^ in_b], total) for i, j, total in terms]
            return sums

        return ir.for_(ir.constant(0, ir.I32), depth, step, accumulator, add_products)

    def _stage(
        self, factors: Sequence[Factor], steps: Sequence[Layout] | None, types: Sequence[ir.DType]
    ) -> Sequence[Fetch]:
        """Puts each factor in shared memory, unless its threads hold what `steps` will ask for."""
        fetches: list[Fetch] = []
        tiles = []
        for side, (factor, dtype) in enumerate(zip(factors, types, strict=True)):
            home = factor.layout
            registers = [ir.cast(x, dtype) for x in factor.registers]
            if steps and steps[side].threads == home.threads:
                fetches.append(_from_registers(registers, home))
                continue
            batch, rows, columns = _bits_of(self.op.operands[side].shape)
            nearest = next((bit for bit in home.threads if bit), 0)
            along, across = (rows, columns) if nearest in rows else (columns, rows)
            order = swizzled_order(along, (*across, *batch), dtype.size)
            tiles.append(SharedTile.allocate(self.team, dtype, order))
            tiles[-1].write(registers, home)
            fetches.append(tiles[-1].read)
        for tile in tiles:
            tile.start_reading()
        return fetches


def _from_registers(registers: Registers, home: Layout) -> Fetch:
    held = dict(zip(home.indices, registers, strict=True))
    return lambda layout, corner: [held[index ^ corner] for index in layout.indices]


def _multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    return ir.fma(a, b, total) if total.dtype.is_float else a * b + total
