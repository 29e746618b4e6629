"""Says which block of the grid a program is.

With `T.use_swizzle`, programs that run at the same time cover a patch of the grid, not a few long
rows. They then share more of their operands in the cache.
"""

from __future__ import annotations

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._lower.tile import Tile

_LEAST_BLOCKS = 256  # fewer run all at once anyway


def block_indices(launch: tree.Launch) -> list[Tile]:
    indices = [ir.program_id(axis) for axis in range(len(launch.blocks))]
    if launch.panels and _gains_from_panels(launch, launch.panels):
        across, width = launch.panels
        x, y = (ir.cast(ir.num_programs(axis), ir.I64) for axis in (0, 1))
        fits = ir.maximum(x * y, ir.maximum(x, y) * width) <= ir.U32.highest
        for axis, index in zip(
            (1 - across, across), _in_panels(1 - across, across, width), strict=True
        ):
            indices[axis] = ir.select(fits, index, indices[axis])
    return list(map(Tile, indices))


def indices_in_cluster(launch: tree.Launch, rank: ir.Value) -> list[Tile]:
    """Where a program is a whole cluster, for its block of that rank."""
    indices = []
    for axis, size in enumerate(launch.cluster[: len(launch.blocks)]):
        indices.append(Tile(ir.program_id(axis) * size + ir.remainder(rank, size)))
        rank = ir.quotient(rank, size)
    return indices


def number_and_count() -> tuple[ir.Value, ir.Value]:
    """A number that no other block of the grid has, and how many blocks there are."""
    x, y, z = (ir.as_i64(ir.program_id(axis)) for axis in range(3))
    width, height, depth = (ir.as_i64(ir.num_programs(axis)) for axis in range(3))
    return (z * height + y) * width + x, width * height * depth


def _gains_from_panels(launch: tree.Launch, panels: tree.Panels) -> bool:
    """Blocks that wait for each other may count on their order, and the checker names them."""
    x, y, *_ = [axis.size for axis in launch.blocks] + [1]
    return (
        min(x, y, panels.width) > 1
        and x * y >= _LEAST_BLOCKS
        and bool(tree.operations(launch.body, "dot"))
        and not (ir.is_checked() or tree.operations(launch.body, "atomic", "watch"))
    )


def _in_panels(along: int, across: int, width: int) -> tuple[ir.Value, ir.Value]:
    """Consecutive programs go `across` a panel of `width` blocks, and then a step `along` it."""
    x, y = (ir.cast(ir.program_id(axis), ir.U32) for axis in (0, 1))
    sizes = [ir.cast(ir.num_programs(axis), ir.U32) for axis in (0, 1)]
    number, area = y * sizes[0] + x, sizes[along] * width
    first, within = ir.quotient(number, area) * width, ir.remainder(number, area)
    breadth = ir.minimum(sizes[across] - first, width)  # the last panel may be narrower
    places = ir.quotient(within, breadth), first + ir.remainder(within, breadth)
    # The limits change nothing, but let a launch bound the indices.
    step, place = (
        ir.minimum(i, sizes[axis] - 1) for i, axis in zip(places, (along, across), strict=True)
    )
    return ir.cast(step, ir.I32), ir.cast(place, ir.I32)
