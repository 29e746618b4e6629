"""Row cumsum, in TileLang. See: anytile judge show row-cumsum"""

import tilelang
import tilelang.language as T


@tilelang.jit
def cumsum_kernel(x, out, dtype, BLOCK_SIZE):
    n_rows, n_cols, row_stride, col_stride = T.dynamic("n_rows, n_cols, row_stride, col_stride")
    x: T.StridedTensor[(n_rows, n_cols), (row_stride, col_stride), dtype]
    out: T.Tensor[(n_rows, n_cols), T.float32]
    with T.Kernel(n_rows) as row:
        # Each block scans one row, BLOCK_SIZE columns at a time.
        # Solution.
        tile = T.alloc_fragment((1, BLOCK_SIZE), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        before = T.alloc_fragment((1,), T.float32)
        T.clear(before)
        for step in T.serial(T.ceildiv(n_cols, BLOCK_SIZE)):
            T.copy(x[row, step * BLOCK_SIZE], tile)
            T.reduce_sum(tile, total, dim=1)
            T.cumsum(tile, dim=1)
            for i, j in T.Parallel(1, BLOCK_SIZE):
                out[row, step * BLOCK_SIZE + j] = before[i] + tile[i, j]
            for i in T.Parallel(1):
                before[i] += total[i]


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        return
    cumsum_kernel(x, out, T.dtype(x.dtype), tile_size)
