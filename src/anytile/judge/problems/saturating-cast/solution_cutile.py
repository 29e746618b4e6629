"""Saturating cast, in cuTile. See: anytile judge show saturating-cast"""

import cuda.tile as ct
import torch


@ct.kernel
def cast_kernel(x, out, BLOCK_SIZE: ct.Constant[int]):
    # Each block converts BLOCK_SIZE elements.
    # Solution.
    at = (ct.bid(0),)
    tile = ct.load(x, at, (BLOCK_SIZE,), padding_mode=ct.PaddingMode.ZERO).astype(ct.float32)
    clamped = ct.minimum(ct.maximum(tile, -128.0), 127.0)
    ct.store(out, at, clamped.astype(ct.int8))


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    if x.numel() == 0:
        return
    grid = (ct.cdiv(x.numel(), tile_size),)
    ct.launch(torch.cuda.current_stream(), grid, cast_kernel, (x, out, tile_size))
