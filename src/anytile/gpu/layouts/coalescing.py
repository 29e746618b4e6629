"""How an access lies in memory, and so which layouts let a warp make it in few, wide pieces."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile

from anytile import ir, passes
from anytile.gpu.layouts.sampling import nearest_bits, sampled_offsets
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, log2, next_power_of_two
from anytile.gpu.thread_ir import SECTOR_BYTES, VECTOR_BYTES
from anytile.gpu.thread_mapping import ThreadMapping

ACCESSES = (*ir.ACCESSES, "copy_to_shared", "bulk_store")
_WINDOW = 8  # loads, for each access of vectors
_LEAST_VECTOR_BYTES, _LEAST_ROW_BYTES = 8, 64  # that are worth trading for padding


@dataclass(frozen=True)
class Footprint:
    order: Bits  # the bits of the tile's index, from the nearest in memory to the farthest
    size: int  # of an element
    adjacent_bits: int  # how many of the first are likely to step through adjacent elements
    vector_bits: int  # how many of the first one instruction may move
    follows_programs: bool  # whether the next program takes the adjacent elements, and no lane does
    padding: Bits = ()  # the last bits of a row, if the lanes that have them all are dead
    is_scratch: bool = False
    threads: int = 0  # those that the kernel deals the leading axes to, if that is to be kept

    @property
    def count(self) -> int:
        return 1 << len(self.order)

    @property
    def regularity(self) -> int:
        """2 if it can move vectors, 1 if its lanes can at least share sectors, and otherwise 0.

        Scratch has no sectors to waste, so it gives way to any array.
        """
        return -1 if self.is_scratch else 2 if self.vector_bits else min(self.adjacent_bits, 1)

    def axis_of(self, shape: ir.Shape) -> int:
        """The one along which the lanes are nearest in memory."""
        return next(i for i in range(len(shape)) if self.order[0] in axis_bits(shape, i))

    def is_dealt_to(self, mapping: ThreadMapping) -> bool:
        return self.count >= self.threads == mapping.threads

    def best_layout(self, mapping: ThreadMapping, crossing: Bits = ()) -> Layout:
        """Registers beyond those of one vector go to the bits `crossing` first."""
        if self.is_dealt_to(mapping):
            return Layout.by_thread(self.count, mapping.thread_bits)
        spare = max(len(self.order) - mapping.thread_bits, 0)
        if self.padding and spare >= len(self.padding) + self.least_vector_bits:
            # Whole registers are then dead, and nothing is computed for them.
            order = [*(x for x in self.order if x not in self.padding), *self.padding]
            vector = min(self.vector_bits, spare - len(self.padding))
            return Layout.dealt(order, vector, mapping.thread_bits)
        vector = min(self.vector_bits, spare)
        held = crossing[: spare - vector]
        order = [*(x for x in self.order if x not in held), *held]
        return Layout.dealt(order, vector, mapping.thread_bits)

    @property
    def least_vector_bits(self) -> int:
        return min(self.vector_bits, log2(max(_LEAST_VECTOR_BYTES // self.size, 1)))

    def vector_in(self, layout: Layout) -> Bits:
        count = 0
        while count < self.vector_bits and self.order[count] in layout.registers:
            count += 1
        return self.order[:count]

    def contiguity(self, layout: Layout, mapping: ThreadMapping) -> int:
        """The bytes that one instruction of a warp moves in a row, if the tile is dense."""
        together = (*self.vector_in(layout), *layout.threads[: mapping.lane_bits])
        return self.size << len([*takewhile(together.__contains__, self.order)])

    def waste(self, layout: Layout, mapping: ThreadMapping) -> int:
        """How many times the useful part of each sector is halved, beside the best layout's."""

        def used(layout: Layout) -> int:
            together = (*self.vector_in(layout), *layout.threads[: mapping.lane_bits])
            sector = self.order[: min(self.adjacent_bits, log2(SECTOR_BYTES // self.size))]
            return sum(bit in together for bit in sector)

        return 0 if self.is_scratch else used(self.best_layout(mapping)) - used(layout)


def footprints_of(
    function: ir.Function, index: passes.IndexAnalysis, has_vector_atomics: bool
) -> dict[ir.Op, Footprint]:
    ops = list(function.body.walk())
    footprints = {
        op: _footprint(op, index, has_vector_atomics) for op in ops if op.name in ACCESSES
    }
    if any(op.name == "scratch" for op in ops):
        footprints = {
            op: as_written(op, x, ir.is_scratch(op.operands[0])) for op, x in footprints.items()
        }
    if any(op.name in ("dot", "dot_start") for op in ops):
        return footprints
    gathers = [op for op, x in footprints.items() if _is_irregular(op, x)]
    for op, offsets in sampled_offsets(function, gathers).items():
        order, sharing = nearest_bits(offsets, (old := footprints[op]).order)
        follows = old.follows_programs and not sharing
        footprints[op] = replace(old, order=order, adjacent_bits=sharing, follows_programs=follows)
    footprints = _beside_windows(footprints)
    reduced = {(op.operands[0].shape, op.attrs["axis"]) for op in ops if op.name == "reduce"}
    return {op: replace(x, padding=_padding(op, x, reduced)) for op, x in footprints.items()}


def as_written(op: ir.Op, footprint: Footprint, is_scratch: bool) -> Footprint:
    """A kernel that has buffers in shared memory keeps its author's choice of threads."""
    threads = op.attrs.get("threads", 0)
    return replace(footprint, is_scratch=is_scratch, threads=threads and next_power_of_two(threads))


def _beside_windows(footprints: dict[ir.Op, Footprint]) -> dict[ir.Op, Footprint]:
    """Many scalar loads, as of a pooling's window, gain more by adjacent lanes than one vector."""
    scalars = Counter(
        x.count for op, x in footprints.items() if op.name == "load" and x.regularity == 1
    )
    vectors = Counter(x.count for x in footprints.values() if x.vector_bits)
    return {
        op: replace(x, vector_bits=0) if scalars[x.count] >= _WINDOW * vectors[x.count] else x
        for op, x in footprints.items()
    }


def _is_irregular(op: ir.Op, footprint: Footprint) -> bool:
    return not footprint.vector_bits and not ir.is_uniform(ir.Access.split(op.operands)[0].offsets)


def _padding(op: ir.Op, footprint: Footprint, reduced: set[tuple[ir.Shape, int]]) -> Bits:
    """For a row that fills at most three quarters of its tile, as one of 768 does."""
    access = ir.Access.split(op.operands)[0]
    for axis, (size, high) in enumerate(zip(access.shape, access.highs, strict=True)):
        bits = axis_bits(access.shape, axis)
        is_row = (
            size * footprint.size >= 4 * _LEAST_ROW_BYTES and footprint.order[: len(bits)] == bits
        )
        # Lanes that moved to other rows would have to reduce across those.
        is_alone = all(k == axis for shape, k in reduced if shape == access.shape)
        if is_row and is_alone and isinstance(high, ir.Constant) and 4 * high.value <= 3 * size:
            return bits[-2:]
    return ()


def _footprint(op: ir.Op, index: passes.IndexAnalysis, has_vector_atomics: bool) -> Footprint:
    access, data = ir.Access.split(op.operands)
    shape, size = access.shape, data[0].dtype.size
    strides = {axis: _stride(access, axis, index) for axis in range(len(shape)) if shape[axis] > 1}

    def distance(axis: int) -> tuple[float, int, int]:
        """Of two strides that are only known at run time, the more divisible is likely longer."""
        guess = 0 if strides[axis] else index.divisibility[access.strides[axis]]
        return abs(strides[axis] or math.inf), guess, -axis

    axes = sorted(strides, key=distance)
    order = tuple(bit for axis in axes for bit in axis_bits(shape, axis))
    if not axes or abs(strides[axes[0]] or math.inf) >= SECTOR_BYTES:
        program_strides = [index.programs[x].stride for x in (access.start, access.offsets)]
        return Footprint(order, size, 0, 0, program_strides in ([size, 0], [0, size]))
    width = min(VECTOR_BYTES // size, shape[axes[0]]) if _may_be_wide(op, has_vector_atomics) else 1
    while width > 1 and not (
        strides[axes[0]] == size and _is_whole(access, axes[0], width, size, index)
    ):
        width //= 2
    return Footprint(order, size, log2(shape[axes[0]]), log2(width), follows_programs=False)


def _stride(access: ir.Access, axis: int, index: passes.IndexAnalysis) -> int | None:
    """In bytes, between most neighbouring lanes."""
    viewed, gathered = access.strides[axis], index.axes[access.offsets][axis].stride
    if isinstance(viewed, ir.Constant) and gathered is not None:
        return viewed.value + gathered
    return None


def _may_be_wide(op: ir.Op, has_vector_atomics: bool) -> bool:
    if op.name != "atomic":
        return True
    is_sum = op.attrs["kind"] == "add" and op.result.dtype in (ir.F32, ir.F16, ir.BF16)
    return is_sum and has_vector_atomics


def _is_whole(
    access: ir.Access, axis: int, width: int, size: int, index: passes.IndexAnalysis
) -> bool:
    """Whether each group of `width` lanes is adjacent, aligned, and all live or all dead."""
    offsets = index.axes[access.offsets][axis]
    strides = [x for i, x in enumerate(access.strides) if i != axis and access.shape[i] > 1]
    alignments = [index.divisibility[x] for x in (access.base, access.start, *strides)]
    alignments.append(offsets.split(width).divisibility)
    lengths = [offsets.contiguity, index.axes[access.mask][axis].constancy]
    lengths += [index.divisibility[x] for x in (access.lows[axis], access.highs[axis])]
    if access.base.shape:
        lengths.append(index.axes[access.base][axis].constancy)
    return offsets.stride in (0, size) and min(lengths) >= width and min(alignments) >= width * size
