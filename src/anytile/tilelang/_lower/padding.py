"""Pads the rows of a scratch buffer whose lanes walk down a column, and trims those of a tile.

Such lanes would all fall in one bank of a GPU's shared memory, or one set of a CPU's cache. A tile
has no banks, and would carry along the padding that its author gave it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Size, Storage, dense_strides
from anytile.tilelang._lower.placement import is_tile, often_gathered, scratch_storages
from anytile.tilelang._lower.substitution import can_substitute, with_buffers
from anytile.tilelang._lower.temporaries import like
from anytile.tilelang._lower.variance import Variance

_ALL_BANKS_BYTES = 128
_PADDING_BYTES = 16  # so that rows can still be moved in vectors
_MOST_BYTES = 160 << 10  # of buffers, so that padding does not make them overflow shared memory


def padded_strides(
    launch: tree.Launch, variance: Variance, in_scratch: Container[Storage]
) -> dict[Storage, Sequence[Size]]:
    buffers = [x for x in tree.buffers(launch.body) if not x.data.is_global]
    stored = {x.data.root for x in buffers if x.data.locality == 1 or x.data in in_scratch}
    if not all(map(is_tile, stored)) or sum(int(x._bits) for x in stored) > 8 * _MOST_BYTES:
        return {}
    viewed = {x.data for x in buffers if x is not x.data.root}
    found: dict[Storage, Sequence[Size]] = {}
    paddable = {x for x in stored if x.data not in viewed and not x.data.is_private and x._is_dense}
    for statement in tree.walk(launch.body):
        for x in tree.nodes(*statement.expressions()):
            if x.op != "load" or (buffer := x.attrs["buffer"]) not in paddable:
                continue
            *rows, length = map(int, buffer.shape or [1])
            is_column = (
                rows and variance.of(x, statement) and not variance.of(x.args[-1], statement)
            )
            if is_column and length * buffer.dtype.bits % (8 * _ALL_BANKS_BYTES) == 0:
                length += _PADDING_BYTES // buffer.dtype.bytes
                found[buffer.data] = dense_strides([*rows, length])
    return found


def without_padding(launch: tree.Launch) -> tree.Launch:
    ends = defaultdict[Buffer, int](lambda: 1)
    for x in tree.operations(launch.body, "load"):
        if (buffer := x.attrs["buffer"]).data.locality == 1 and x.args:
            ends[buffer] = max(ends[buffer], x.args[-1].bounds[1] + 1)
    viewed = {x.data for x in tree.buffers(launch.body) if x is not x.data.root}
    padded = [x for x, end in ends.items() if is_tile(x) and x._is_dense and end < x.shape[-1]]
    if not padded or not can_substitute(launch.body):
        return launch
    variance = Variance(launch)
    kept = {*viewed, *launch.safe_values, *often_gathered(launch, variance)}
    kept |= scratch_storages(launch, variance)
    trimmed = {x: like(x, (*x.shape[:-1], ends[x])) for x in padded if x.data not in kept}
    return tree.with_bodies(launch, lambda body: with_buffers(body, trimmed))
