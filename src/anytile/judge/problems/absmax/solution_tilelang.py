"""Row absmax with NaNs, in TileLang. See: anytile judge show absmax"""

import tilelang
import tilelang.language as T


@tilelang.jit
def absmax_kernel(x, out, dtype, BLOCK_SIZE):
    n_rows, n_cols, row_stride, col_stride = T.dynamic("n_rows, n_cols, row_stride, col_stride")
    x: T.StridedTensor[(n_rows, n_cols), (row_stride, col_stride), dtype]
    out: T.Tensor[(n_rows,), dtype]
    with T.Kernel(n_rows) as row:
        # Each block searches one row, BLOCK_SIZE columns at a time.
        # Solution.
        peaks = T.alloc_fragment((BLOCK_SIZE,), T.float32)
        nans = T.alloc_fragment((BLOCK_SIZE,), T.float32)
        peak = T.alloc_fragment((1,), T.float32)
        nan_or_zero = T.alloc_fragment((1,), T.float32)
        T.clear(peaks)
        T.clear(nans)
        for step in T.serial(T.ceildiv(n_cols, BLOCK_SIZE)):
            for j in T.Parallel(BLOCK_SIZE):
                value = T.abs(T.cast(x[row, step * BLOCK_SIZE + j], T.float32))
                peaks[j] = T.max(peaks[j], value)
                nans[j] += T.if_then_else(T.isnan(value), value, 0.0)
        T.reduce_max(peaks, peak, dim=0)
        T.reduce_sum(nans, nan_or_zero, dim=0)  # A sum keeps a NaN.
        for j in T.Parallel(1):
            out[row + j] = peak[j] + nan_or_zero[j]


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        out.zero_()
        return
    absmax_kernel(x, out, T.dtype(x.dtype), tile_size)
