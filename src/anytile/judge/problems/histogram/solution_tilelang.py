"""Histogram with atomics, in TileLang. See: anytile judge show histogram"""

import tilelang
import tilelang.language as T


@tilelang.jit
def histogram_kernel(x, out, dtype, BINS, BLOCK_SIZE):
    n, stride = T.dynamic("n, stride")
    x: T.StridedTensor[(n,), (stride,), dtype]
    out: T.Tensor[(BINS,), T.int32]
    with T.Kernel(T.ceildiv(n, BLOCK_SIZE)) as block:
        # Each block counts BLOCK_SIZE elements.
        # Solution.
        for j in T.Parallel(BLOCK_SIZE):
            at = block * BLOCK_SIZE + j
            value = T.cast(x[at], T.float32)
            if at < n and value >= 0 and value < BINS:
                T.atomic_add(out[T.cast(value, T.int32)], 1)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    out.zero_()
    if x.numel() == 0:
        return
    histogram_kernel(x, out, T.dtype(x.dtype), 16, tile_size)
