"""Tiled transpose, in TileLang. See: anytile judge show transpose"""

import tilelang
import tilelang.language as T


@tilelang.jit
def transpose_kernel(x, out, dtype, BLOCK_SIZE):
    n_rows, n_cols, row_stride, col_stride = T.dynamic("n_rows, n_cols, row_stride, col_stride")
    x: T.StridedTensor[(n_rows, n_cols), (row_stride, col_stride), dtype]
    out: T.Tensor[(n_cols, n_rows), dtype]
    with T.Kernel(T.ceildiv(n_rows, BLOCK_SIZE), T.ceildiv(n_cols, BLOCK_SIZE)) as (down, across):
        # Each block moves one square.
        # Solution.
        tile = T.alloc_shared((BLOCK_SIZE, BLOCK_SIZE), dtype)
        T.copy(x[down * BLOCK_SIZE, across * BLOCK_SIZE], tile)
        for j, i in T.Parallel(BLOCK_SIZE, BLOCK_SIZE):
            out[across * BLOCK_SIZE + j, down * BLOCK_SIZE + i] = tile[i, j]


def solve(x, out):
    if x.numel() == 0:
        return
    transpose_kernel(x, out, T.dtype(x.dtype), 64)
