"""Saturating cast, in TileLang. See: anytile judge show saturating-cast"""

import tilelang
import tilelang.language as T


@tilelang.jit
def cast_kernel(x, out, dtype, BLOCK_SIZE):
    n, stride = T.dynamic("n, stride")
    x: T.StridedTensor[(n,), (stride,), dtype]
    out: T.Tensor[(n,), T.int8]
    with T.Kernel(T.ceildiv(n, BLOCK_SIZE)) as block:
        # Each block converts BLOCK_SIZE elements.
        # Solution.
        for j in T.Parallel(BLOCK_SIZE):
            at = block * BLOCK_SIZE + j
            clamped = T.min(T.max(T.cast(x[at], T.float32), -128.0), 127.0)
            out[at] = T.cast(clamped, T.int8)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    if x.numel() == 0:
        return
    cast_kernel(x, out, T.dtype(x.dtype), tile_size)
