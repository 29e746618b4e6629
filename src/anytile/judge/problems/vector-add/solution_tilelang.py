"""Vector add, in TileLang. See: anytile judge show vector-add"""

import tilelang
import tilelang.language as T


@tilelang.jit
def add_kernel(x, y, out, dtype, BLOCK_SIZE):
    n = T.dynamic("n")
    x: T.Tensor[(n,), dtype]
    y: T.Tensor[(n,), dtype]
    out: T.Tensor[(n,), dtype]
    with T.Kernel(T.ceildiv(n, BLOCK_SIZE)) as block:
        # Each block adds BLOCK_SIZE elements.
        # Solution.
        for j in T.Parallel(BLOCK_SIZE):
            at = block * BLOCK_SIZE + j
            out[at] = x[at] + y[at]


def solve(x, y, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    if x.numel() == 0:
        return
    add_kernel(x.contiguous(), y.contiguous(), out, T.dtype(x.dtype), tile_size)
