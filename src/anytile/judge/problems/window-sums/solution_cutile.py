"""Window sums, in cuTile. See: anytile judge show window-sums"""

import cuda.tile as ct
import torch


@ct.kernel
def window_kernel(x, out, WIDTH: ct.Constant[int], STEP: ct.Constant[int]):
    # Each block adds up one window.
    # Solution.
    window = (ct.bid(0),)
    view = x.tiled_view((WIDTH,), padding_mode=ct.PaddingMode.ZERO, traversal_steps=(STEP,))
    tile = view.load(window).astype(ct.float32)
    ct.store(out, window, ct.sum(tile, axis=0, keepdims=True))


def solve(x, out):
    if x.numel() == 0:
        return
    ct.launch(torch.cuda.current_stream(), (out.numel(),), window_kernel, (x, out, 64, 16))
