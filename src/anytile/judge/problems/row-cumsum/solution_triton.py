"""Row cumsum, in Triton. See: anytile judge show row-cumsum"""

import triton
import triton.language as tl


@triton.jit
def cumsum_kernel(x_ptr, out_ptr, n_cols, row_stride, col_stride, BLOCK_SIZE: tl.constexpr):
    # Each program scans one row, BLOCK_SIZE columns at a time.
    # Solution.
    row = tl.program_id(0)
    before = 0.0
    for start in range(0, n_cols, BLOCK_SIZE):
        cols = start + tl.arange(0, BLOCK_SIZE)
        x = tl.load(x_ptr + row * row_stride + cols * col_stride, mask=cols < n_cols, other=0.0)
        x = x.to(tl.float32)
        totals = before + tl.cumsum(x, axis=0)
        tl.store(out_ptr + row * n_cols + cols, totals, mask=cols < n_cols)
        before += tl.sum(x, axis=0)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n_rows, n_cols = x.shape
    if n_rows == 0 or n_cols == 0:
        return
    cumsum_kernel[(n_rows,)](x, out, n_cols, x.stride(0), x.stride(1), BLOCK_SIZE=tile_size)
