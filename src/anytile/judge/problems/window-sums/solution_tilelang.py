"""Window sums, in TileLang. See: anytile judge show window-sums"""

import tilelang
import tilelang.language as T


@tilelang.jit
def window_kernel(x, out, dtype, WIDTH, STEP):
    n, stride, n_windows = T.dynamic("n, stride, n_windows")
    x: T.StridedTensor[(n,), (stride,), dtype]
    out: T.Tensor[(n_windows,), T.float32]
    with T.Kernel(n_windows) as window:
        # Each block adds up one window.
        # Solution.
        tile = T.alloc_fragment((WIDTH,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(x[window * STEP], tile)
        T.reduce_sum(tile, total, dim=0)
        T.copy(total, out[window])


def solve(x, out):
    if x.numel() == 0:
        return
    window_kernel(x, out, T.dtype(x.dtype), 64, 16)
