"""Orders the bits of an irregular gather by counting the sectors that one program would touch.

Offsets such as `x % 3 + x // 3 * n` have no stride to reason from, but they can be computed. The
order only guides a layout, and no result rests on its being right.
"""

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.gpu.linear_layout import Bits, bits_below, log2
from anytile.gpu.thread_ir import SECTOR_BYTES, WARP
from anytile.gpu.tiles.static import static_values

_LARGEST_TILE = 1 << 13
_LINE_SECTORS = 4

Table = NDArray[np.int64]


def sampled_offsets(function: ir.Function, accesses: list[ir.Op]) -> dict[ir.Op, Table]:
    """Each lane's offset, in the first program and iteration, for those where that is known."""
    views = {op: ir.Access.split(op.operands)[0] for op in accesses}
    views = {op: x for op, x in views.items() if x.offsets.count <= _LARGEST_TILE}
    if not views:
        return {}
    ops = list(function.body.walk())
    zeros = [op.result for op in ops if op.name == "program_id"]
    zeros += [x for op in ops if op.name == "for" for x in op.regions[0].params if not x.shape]
    known = static_values(function, {x.offsets for x in views.values()}, zeros).values
    tables = {}
    for op, access in views.items():
        strides = [x.value for x in access.strides if isinstance(x, ir.Constant)]
        if access.offsets in known and len(strides) == len(access.shape):
            viewed = np.tensordot(np.array(strides, np.int64), np.indices(access.shape), 1)
            tables[op] = np.ravel(known[access.offsets] + viewed)
    return tables


def nearest_bits(offsets: Table, usual: Bits) -> tuple[Bits, int]:
    """`usual`, with the best bits for a warp's lanes first, and how many of those share sectors."""
    chosen: list[int] = []
    cost, sharing = _cost(offsets, chosen), 0
    for _ in range(min(log2(WARP), len(usual))):
        costs = {bit: _cost(offsets, [*chosen, bit]) for bit in usual if bit not in chosen}
        chosen.append(min(costs, key=costs.__getitem__))
        if costs[chosen[-1]][0] < cost[0]:
            sharing = len(chosen)
        cost = costs[chosen[-1]]
    if cost >= _cost(offsets, list(usual[: len(chosen)])):
        return usual, sharing
    return (*chosen, *(bit for bit in usual if bit not in chosen)), sharing


def _cost(offsets: Table, lanes: list[int]) -> tuple[int, int]:
    """The sectors and lines of all the requests, if each is made by the lanes with these bits."""
    bits = bits_below(len(offsets))[::-1]
    order = sorted(range(len(bits)), key=lambda axis: bits[axis] in lanes)
    requests = offsets.reshape([2] * len(bits)).transpose(order).reshape(-1, 1 << len(lanes))
    sectors = np.sort(requests // SECTOR_BYTES)
    counts = (len(x) + np.count_nonzero(np.diff(x)) for x in (sectors, sectors // _LINE_SECTORS))
    return int(next(counts)), int(next(counts))
