"""The demo's TileLang kernel."""

from typing import no_type_check

import numpy as np

import anytile.tilelang as tilelang
import anytile.tilelang.language as T
from anytile.cli.demo.example import Example


@tilelang.jit
@no_type_check
def row_absmax(x, out, block_rows=16, block_cols=256):
    rows, cols = T.const("rows, cols")
    x: T.Tensor[(rows, cols), T.float32]
    out: T.Tensor[(rows,), T.float32]
    with T.Kernel(T.ceildiv(rows, block_rows)) as block:
        tile = T.alloc_fragment((block_rows, block_cols), T.float32)
        peak = T.alloc_fragment((block_rows,), T.float32)
        T.clear(peak)
        for step in T.serial(T.ceildiv(cols, block_cols)):
            T.copy(x[block * block_rows, step * block_cols], tile)
            T.reduce_absmax(tile, peak, dim=1, clear=False)
        T.copy(peak, out[block * block_rows])


EXAMPLES = [
    Example(
        "TileLang",
        "row absmax",
        kernel=row_absmax,
        numpy=lambda x, out: np.max(np.abs(x), axis=1, out=out),
        output=lambda x: np.empty(len(x), np.float32),
    ),
]
