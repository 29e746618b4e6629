"""Tiled transpose, in Triton. See: anytile judge show transpose"""

import triton
import triton.language as tl


@triton.jit
def transpose_kernel(
    x_ptr, out_ptr, n_rows, n_cols, row_stride, col_stride, BLOCK_SIZE: tl.constexpr
):
    # Each program moves one square. Axis 0 of the grid goes down x, and axis 1 across it.
    # Solution.
    rows = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    cols = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    inside = (rows[:, None] < n_rows) & (cols[None, :] < n_cols)
    tile = tl.load(x_ptr + rows[:, None] * row_stride + cols[None, :] * col_stride, mask=inside)
    at = cols[:, None] * n_rows + rows[None, :]
    tl.store(out_ptr + at, tl.trans(tile), mask=(cols[:, None] < n_cols) & (rows[None, :] < n_rows))


def solve(x, out):
    if x.numel() == 0:
        return
    n_rows, n_cols = x.shape
    grid = (triton.cdiv(n_rows, 64), triton.cdiv(n_cols, 64))
    transpose_kernel[grid](x, out, n_rows, n_cols, x.stride(0), x.stride(1), BLOCK_SIZE=64)
