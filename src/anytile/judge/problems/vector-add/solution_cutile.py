"""Vector add, in cuTile. See: anytile judge show vector-add"""

import cuda.tile as ct
import torch


@ct.kernel
def add_kernel(x, y, out, BLOCK_SIZE: ct.Constant[int]):
    # Each block adds BLOCK_SIZE elements.
    # Solution.
    at = (ct.bid(0),)
    x_tile = ct.load(x, at, (BLOCK_SIZE,))
    y_tile = ct.load(y, at, (BLOCK_SIZE,))
    ct.store(out, at, x_tile + y_tile)


def solve(x, y, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    if x.numel() == 0:
        return
    grid = (ct.cdiv(x.numel(), tile_size),)
    arguments = (x.contiguous(), y.contiguous(), out, tile_size)
    ct.launch(torch.cuda.current_stream(), grid, add_kernel, arguments)
