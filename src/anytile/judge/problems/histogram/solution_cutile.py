"""Histogram with atomics, in cuTile. See: anytile judge show histogram"""

import cuda.tile as ct
import torch


@ct.kernel
def histogram_kernel(x, out, BINS: ct.Constant[int], BLOCK_SIZE: ct.Constant[int]):
    # Each block counts BLOCK_SIZE elements.
    # Solution.
    tile = ct.load(x, (ct.bid(0),), (BLOCK_SIZE,), padding_mode=ct.PaddingMode.NEG_INF)
    bins = ct.arange(BINS, dtype=ct.int32)
    is_in = bins[:, None] == ct.floor(tile.astype(ct.float32))[None, :]
    ct.atomic_add(out, bins, ct.sum(is_in.astype(ct.int32), axis=1))


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    out.zero_()
    if x.numel() == 0:
        return
    grid = (ct.cdiv(x.numel(), tile_size),)
    ct.launch(torch.cuda.current_stream(), grid, histogram_kernel, (x, out, 16, tile_size))
