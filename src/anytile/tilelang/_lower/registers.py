"""Reads and writes buffers that are SSA tiles.

Such a tile has a leading axis for each lane that owns a copy, then the buffer's long axes.
"""

from __future__ import annotations

from collections.abc import Sequence

from anytile import ir
from anytile.tilelang._language.buffers import Buffer
from anytile.tilelang._lower.placement import Run
from anytile.tilelang._lower.tile import Axes, Tile, ordered, shape_of


def zeros(buffer: Buffer, owners: Axes) -> ir.Value:
    shape = (*shape_of(owners), *(size for size in map(int, buffer.shape) if size > 1))
    return ir.constant(0, buffer.dtype._carrier, shape)


def _lanes(runs: Sequence[Run]) -> Axes:
    return tuple([axis for run in runs for axis in run.axes])


def read_regular(whole: ir.Value, runs: Sequence[Run]) -> Tile:
    value = ir.reshape(whole, tuple([run.size for run in runs]))
    if not all(run.is_whole for run in runs):
        shape = tuple([run.length for run in runs])
        # Any part of a repetition is the same, unless it reaches outside.
        varying = ir.varying_axes(value)
        kept = [i for i, run in enumerate(runs) if i in varying or not run.is_inside]
        value, part = ir.compact(value, kept), tuple([shape[i] for i in kept])
        if not all(runs[i].is_whole for i in kept):
            pairs = enumerate(runs[i] for i in kept)
            value = ir.take(value, [ir.coordinates(part, i) * x.step + x.start for i, x in pairs])
        value = ir.broadcast_in_dim(value, shape, kept)
    return Tile.of(ir.reshape(value, shape_of(_lanes(runs))), _lanes(runs))


def read_anywhere(whole: ir.Value, owners: Axes, shape: ir.Shape, indices: Sequence[Tile]) -> Tile:
    def narrowed(index: ir.Value, size: int) -> ir.Value:
        return index if index.dtype is ir.I32 else ir.cast(ir.clamp(index, -1, size), ir.I32)

    axes = ordered([*owners, *(axis for index in indices for axis in index.axes)])
    own = [ir.coordinates(shape_of(axes), axes.index(axis)) for axis in owners]
    given = [narrowed(index.to(axes), size) for index, size in zip(indices, shape, strict=True)]
    return Tile.of(ir.take(ir.reshape(whole, (*shape_of(owners), *shape)), own + given), axes)


def write(whole: ir.Value, runs: Sequence[Run], value: Tile, mask: Tile) -> ir.Value:
    """`whole`, with `value` where the runs and `mask` say."""
    lanes, shape = _lanes(runs), tuple([run.size for run in runs])
    sources, is_written = [], ir.TRUE
    for dimension, run in enumerate(runs):
        source = ir.coordinates(shape, dimension)
        if not run.is_whole:
            distance = source - run.start
            source = ir.quotient(distance, run.step)
            is_written &= (source >= 0) & (source < run.length)
            if run.step != 1:
                is_written &= ir.equal(source * run.step, distance)
        sources.append(source)

    def spread(tile: Tile) -> ir.Value:
        merged = ir.reshape(tile.to(lanes), tuple([run.length for run in runs]))
        varying = sorted(ir.varying_axes(merged))
        compact = ir.compact(merged, varying)
        if all(runs[dimension].is_whole for dimension in varying):
            return ir.broadcast_in_dim(compact, shape, varying)
        taken = ir.take(compact, [ir.compact(sources[i], varying) for i in varying])
        return ir.broadcast_in_dim(taken, shape, varying)

    is_written &= spread(mask.any_within(lanes))
    old = ir.reshape(whole, shape)
    if (earlier := old.defined_by("select")) and ~earlier.operands[0] is is_written:
        # The two sides of a branch leave nothing of what was there before it.
        condition, chosen, _ = earlier.operands
        return ir.reshape(ir.select(condition, chosen, spread(value)), whole.shape)
    return ir.reshape(ir.select(is_written, spread(value), old), whole.shape)
