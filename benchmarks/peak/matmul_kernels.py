"""A matmul in plain Triton. The other languages' are those of the workloads."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for first in range(0, K, BK):
        depth = first + tl.arange(0, BK)
        a_live = (rows[:, None] < M) & (depth[None, :] < K)
        b_live = (depth[:, None] < K) & (cols[None, :] < N)
        a = tl.load(a_ptr + rows[:, None] * K + depth[None, :], mask=a_live, other=0.0)
        b = tl.load(b_ptr + depth[:, None] * b_row + cols[None, :] * b_col, mask=b_live, other=0.0)
        acc = tl.dot(a, b, acc)
    live = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(c_ptr + rows[:, None] * N + cols[None, :], acc, mask=live)
