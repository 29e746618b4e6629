"""Walks a persistent kernel's share of a matrix of tiles."""

from __future__ import annotations

from anytile import cards
from anytile.tilelang._language.declarations import alloc_var
from anytile.tilelang._language.expr import Expr, Size, apply, ceildiv


def get_num_sms(device_id: int = 0) -> int:
    """The GPU's multiprocessors; without one, those of the card that is stood in for."""
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_properties(device_id).multi_processor_count
    return cards.shown.multiprocessors


class PersistentTileScheduler:
    """`init(worker)`, then `while valid(): ...; next_tile()`, with the tile at `m_idx, n_idx`.

    Tiles go down the columns, or along the rows, in strips `swizzle_size` wide.
    """

    def __init__(
        self,
        num_m_tiles: Size,
        num_n_tiles: Size,
        num_workers: Size | None = None,
        swizzle_size: Size = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        self.num_workers = get_num_sms() // cluster_size if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size = swizzle_size, cluster_size
        self._column_major = column_major
        extents = [ceildiv(num_m_tiles, cluster_size), num_n_tiles]
        self._length, self._breadth = extents if column_major else reversed(extents)
        if stateful:
            self._tile, self._count = alloc_var("int32"), alloc_var("int32")

    def coord(self, tile_id: Size) -> tuple[Size, ...]:
        """The row and the column of a tile."""
        strip_tiles = self._length * self.swizzle_size
        edge, within = tile_id // strip_tiles * self.swizzle_size, tile_id % strip_tiles
        width = apply("max", apply("min", self._breadth - edge, self.swizzle_size), 1)
        along, across = within // width, edge + within % width
        return (along, across) if self._column_major else (across, along)

    linear_idx = property(lambda self: self._tile[0])
    current_iter = property(lambda self: self._count[0])
    m_idx = property(lambda self: self.coord(self.linear_idx)[0])
    n_idx = property(lambda self: self.coord(self.linear_idx)[1])

    def init(self, worker_id: Size) -> None:
        """Goes to the worker's first tile."""
        self._tile[0], self._count[0] = worker_id, 0

    def next_tile(self) -> None:
        """Goes to the worker's next tile."""
        self._tile[0] += self.num_workers
        self._count[0] += 1

    def valid(self) -> Expr:
        """Whether there is such a tile."""
        return self.linear_idx < self._length * self._breadth
