"""Row absmax with NaNs, in cuTile. See: anytile judge show absmax"""

import cuda.tile as ct
import torch


@ct.kernel
def absmax_kernel(x, out, BLOCK_SIZE: ct.Constant[int]):
    # Each block searches one row, BLOCK_SIZE columns at a time.
    # Solution.
    row = ct.bid(0)
    tiles = x.tiled_view((1, BLOCK_SIZE), padding_mode=ct.PaddingMode.ZERO)
    peak = ct.zeros((1, BLOCK_SIZE), ct.float32)
    nans = ct.zeros((1, BLOCK_SIZE), ct.int32)
    for step in range(tiles.num_tiles(1)):
        tile = tiles.load((row, step)).astype(ct.float32)
        peak = ct.maximum(peak, ct.abs(tile))
        nans += (tile != tile).astype(ct.int32)
    result = ct.where(ct.sum(nans, axis=1) > 0, float("nan"), ct.max(peak, axis=1))
    ct.store(out, (row,), result.astype(out.dtype))


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        out.zero_()
        return
    ct.launch(torch.cuda.current_stream(), (n_rows,), absmax_kernel, (x, out, tile_size))
