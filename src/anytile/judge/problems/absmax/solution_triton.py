"""Row absmax with NaNs, in Triton. See: anytile judge show absmax"""

import triton
import triton.language as tl


@triton.jit
def absmax_kernel(x_ptr, out_ptr, n_cols, row_stride, col_stride, BLOCK_SIZE: tl.constexpr):
    # Each program searches one row, BLOCK_SIZE columns at a time.
    # Solution.
    row = tl.program_id(0)
    peak = tl.zeros((BLOCK_SIZE,), tl.float32)
    nans = tl.zeros((BLOCK_SIZE,), tl.int32)
    for start in range(0, n_cols, BLOCK_SIZE):
        cols = start + tl.arange(0, BLOCK_SIZE)
        x = tl.load(x_ptr + row * row_stride + cols * col_stride, mask=cols < n_cols, other=0.0)
        x = tl.abs(x.to(tl.float32))
        peak = tl.maximum(peak, x)
        nans += (x != x).to(tl.int32)
    has_nan = tl.sum(nans, axis=0) > 0
    tl.store(out_ptr + row, tl.where(has_nan, float("nan"), tl.max(peak, axis=0)))


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        out.zero_()
        return
    absmax_kernel[(n_rows,)](x, out, n_cols, x.stride(0), x.stride(1), BLOCK_SIZE=tile_size)
