"""Window sums, in Triton. See: anytile judge show window-sums"""

import triton
import triton.language as tl


@triton.jit
def window_kernel(x_ptr, out_ptr, n, stride, WIDTH: tl.constexpr, STEP: tl.constexpr):
    # Each program adds up one window.
    # Solution.
    window = tl.program_id(0)
    pointer = tl.make_block_ptr(x_ptr, (n,), (stride,), (window * STEP,), (WIDTH,), (0,))
    tile = tl.load(pointer, boundary_check=(0,), padding_option="zero")
    tl.store(out_ptr + window, tl.sum(tile.to(tl.float32), axis=0))


def solve(x, out):
    if x.numel() == 0:
        return
    window_kernel[(out.numel(),)](x, out, x.numel(), x.stride(0), WIDTH=64, STEP=16)
