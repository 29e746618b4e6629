"""Tiled transpose, in cuTile. See: anytile judge show transpose"""

import cuda.tile as ct
import torch


@ct.kernel
def transpose_kernel(x, out, BLOCK_SIZE: ct.Constant[int]):
    # Each block moves one square. Axis 0 of the grid goes down x, and axis 1 across it.
    # Solution.
    i, j = ct.bid(0), ct.bid(1)
    tile = ct.load(x, (i, j), (BLOCK_SIZE, BLOCK_SIZE), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (j, i), ct.transpose(tile))


def solve(x, out):
    if x.numel() == 0:
        return
    grid = (ct.cdiv(x.shape[0], 64), ct.cdiv(x.shape[1], 64))
    ct.launch(torch.cuda.current_stream(), grid, transpose_kernel, (x, out, 64))
