"""Saturating cast, in Triton. See: anytile judge show saturating-cast"""

import triton
import triton.language as tl


@triton.jit
def cast_kernel(x_ptr, out_ptr, n, stride, BLOCK_SIZE: tl.constexpr):
    # Each program converts BLOCK_SIZE elements.
    # Solution.
    at = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = tl.load(x_ptr + at * stride, mask=at < n, other=0.0).to(tl.float32)
    clamped = tl.minimum(tl.maximum(x, -128.0), 127.0)
    tl.store(out_ptr + at, clamped.to(tl.int8), mask=at < n)


def solve(x, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n = x.numel()
    if n == 0:
        return
    cast_kernel[(triton.cdiv(n, tile_size),)](x, out, n, x.stride(0), BLOCK_SIZE=tile_size)
