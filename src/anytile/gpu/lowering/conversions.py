"""Converts tiles from one layout to another: within a thread, a warp, or through shared memory."""

from collections.abc import Sequence

from anytile import ir
from anytile.gpu import words
from anytile.gpu.linear_layout import Layout, apply, span
from anytile.gpu.shared_memory.tiles import SharedTile, order_between
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

# A larger tile is converted a part at a time, as far as its layouts allow.
_BUFFER_BYTES = 32 << 10


def rename(
    registers: Registers, source: Layout, target: Layout, names: dict[int, int]
) -> Registers:
    """The registers of `target`, where `source` is `target.renamed(names)`."""
    held = dict(zip(source.indices, registers, strict=True))
    return [held[index] for index in span(names.get(bit, 0) for bit in target.registers)]


def convert(
    mapping: ThreadMapping, tiles: Sequence[Registers], source: Layout, target: Layout
) -> Sequence[Registers]:
    """Converts several tiles together, so that they share their barriers."""
    if source == target:
        return tiles
    lanes = source.threads[: mapping.lane_bits]
    warps = list(zip(source.threads, target.threads, strict=True))[mapping.lane_bits :]
    stays_in_warp = all(old in (0, new) for old, new in warps)
    if stays_in_warp and not {*source.registers} & {*target.threads}:
        return [_by_shuffles(mapping, tile, source, target, lanes) for tile in tiles]
    return _through_memory(mapping, tiles, source, target)


def share(mapping: ThreadMapping, tile: Registers, layout: Layout) -> Registers:
    """Gives every thread that holds a copy the value of the first such thread."""
    if not layout.copy_mask:
        return tile
    if layout.copy_mask >> mapping.lane_bits:
        return _through_memory(mapping, [tile], layout, layout)[0]
    return words.shuffle(tile, mapping.first_lane_among(layout.copy_mask))


def _by_shuffles(
    mapping: ThreadMapping, tile: Registers, source: Layout, target: Layout, lanes: Sequence[int]
) -> Registers:
    def lane_with(bit: int) -> int:
        return 1 << lanes.index(bit) if bit and bit in lanes else 0

    origin = mapping.spread([lane_with(bit) for bit in target.threads])
    fetched = [bit for bit in target.registers if bit in lanes]
    held: dict[int, ir.Value] = {}
    for number, corner in enumerate(span(fetched)):
        lane = mapping.lane_of(origin ^ apply([lane_with(bit) for bit in fetched], number))
        indices = (corner ^ index for index in source.indices)
        held.update(zip(indices, words.shuffle(tile, lane), strict=True))
    return [held[index] for index in target.indices]


def _through_memory(
    mapping: ThreadMapping, tiles: Sequence[Registers], source: Layout, target: Layout
) -> Sequence[Registers]:
    common = [bit for bit in source.registers if bit in target.registers]
    size = sum(tile[0].dtype.size for tile in tiles) << len(source.bits)
    rounds: list[int] = []
    # The last bit is kept if possible, as it makes the accesses twice as wide.
    while common and size >> len(rounds) > _BUFFER_BYTES * (2 if len(common) == 1 else 1):
        rounds.append(common.pop())
    written, read = source.without(rounds), target.without(rounds)
    buffers = [
        SharedTile.allocate(
            mapping, dtype, order_between(written, read, dtype.size, mapping.lane_bits)
        )
        for dtype in (tile[0].dtype for tile in tiles)
    ]
    sources = [dict(zip(source.indices, tile, strict=True)) for tile in tiles]
    results: list[dict[int, ir.Value]] = [{} for _ in tiles]
    for corner in span(rounds):
        for buffer, held in zip(buffers, sources, strict=True):
            buffer.write([held[corner ^ index] for index in written.indices], written)
        for buffer, held in zip(buffers, results, strict=True):
            buffer.start_reading()
            held.update(zip((corner ^ i for i in read.indices), buffer.read(read), strict=True))
    return [[held[index] for index in target.indices] for held in results]
