"""The demo's Triton kernels."""

from typing import no_type_check

import ml_dtypes
import numpy as np

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.cli.demo.example import Example


@triton.jit
@no_type_check
def row_sum(x_ptr, out_ptr, n_cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    partial = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n_cols, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        partial += tl.load(x_ptr + row * n_cols + cols, mask=cols < n_cols, other=0.0)
    tl.store(out_ptr + row, tl.sum(partial, axis=0))


@triton.jit
@no_type_check
def row_cumsum(x_ptr, out_ptr, n_cols, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n_cols + cols
    x = tl.load(x_ptr + at, mask=cols < n_cols, other=0.0)
    tl.store(out_ptr + at, tl.cumsum(x, axis=0), mask=cols < n_cols)


@triton.jit
@no_type_check
def cast(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(out_ptr + at, tl.cast(x, tl.bfloat16), mask=at < n)


EXAMPLES = [
    Example(
        "Triton",
        "tiled row sum",
        kernel=lambda x, out: row_sum[(len(x),)](x, out, x.shape[1], BLOCK=256),
        numpy=lambda x, out: np.sum(x, axis=1, out=out),
        output=lambda x: np.empty(len(x), np.float32),
        tolerance=1e-5,
    ),
    Example(
        "Triton",
        "cumsum",
        kernel=lambda x, out: row_cumsum[(len(x),)](
            x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1])
        ),
        numpy=lambda x, out: np.cumsum(x, axis=1, out=out),
        output=np.empty_like,
        tolerance=1e-5,
    ),
    Example(
        "Triton",
        "cast to bfloat16",
        kernel=lambda x, out: cast[(triton.cdiv(x.size, 1024),)](x, out, x.size, BLOCK=1024),
        numpy=lambda x, out: np.copyto(out, x, casting="unsafe"),
        output=lambda x: np.empty(x.shape, ml_dtypes.bfloat16),
    ),
]
