"""Row cumsum, in cuTile. See: anytile judge show row-cumsum"""

import cuda.tile as ct
import torch


@ct.kernel
def cumsum_kernel(x, out, BLOCK_SIZE: ct.Constant[int]):
    # Each block scans one row, BLOCK_SIZE columns at a time.
    # Solution.
    row = ct.bid(0)
    tiles = x.tiled_view((1, BLOCK_SIZE), padding_mode=ct.PaddingMode.ZERO)
    before = ct.zeros((1, 1), ct.float32)
    for step in range(tiles.num_tiles(1)):
        tile = tiles.load((row, step)).astype(ct.float32)
        ct.store(out, (row, step), before + ct.cumsum(tile, axis=1))
        before += ct.sum(tile, axis=1, keepdims=True)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        return
    ct.launch(torch.cuda.current_stream(), (n_rows,), cumsum_kernel, (x, out, tile_size))
