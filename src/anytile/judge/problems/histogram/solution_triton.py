"""Histogram with atomics, in Triton. See: anytile judge show histogram"""

import triton
import triton.language as tl


@triton.jit
def histogram_kernel(x_ptr, out_ptr, n, stride, BINS: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    # Each program counts BLOCK_SIZE elements.
    # Solution.
    at = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = tl.load(x_ptr + at * stride, mask=at < n, other=-1.0).to(tl.float32)
    bins = tl.arange(0, BINS)
    is_in = bins[:, None] == tl.floor(x)[None, :]
    counts = tl.sum(is_in.to(tl.int32), axis=1)
    tl.atomic_add(out_ptr + bins, counts)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    out.zero_()
    n = x.numel()
    if n == 0:
        return
    grid = (triton.cdiv(n, tile_size),)
    histogram_kernel[grid](x, out, n, x.stride(0), BINS=16, BLOCK_SIZE=tile_size)
