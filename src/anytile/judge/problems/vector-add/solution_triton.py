"""Vector add, in Triton. See: anytile judge show vector-add"""

import triton
import triton.language as tl


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK_SIZE: tl.constexpr):
    # Each program adds BLOCK_SIZE elements.
    # Solution.
    at = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = tl.load(x_ptr + at, mask=at < n)
    y = tl.load(y_ptr + at, mask=at < n)
    tl.store(out_ptr + at, x + y, mask=at < n)


def solve(x, y, out, tile_size):
    if tile_size not in (32, 64, 128, 256, 512, 1024):
        raise ValueError("tile_size must be a power of two from 32 to 1024")
    n = x.numel()
    if n == 0:
        return
    grid = (triton.cdiv(n, tile_size),)
    add_kernel[grid](x.contiguous(), y.contiguous(), out, n, BLOCK_SIZE=tile_size)
