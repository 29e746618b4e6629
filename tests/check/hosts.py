"""Correct host code, which allocates with PyTorch and launches kernels of each language."""

import cuda.tile as ct
import tilelang
import tilelang.language as T
import torch
import triton
import triton.language as tl


@triton.jit
def _square(x_ptr, out_ptr, total_ptr, n):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0)
    tl.store(out_ptr + i, x * x, mask=i < n)
    tl.atomic_add(total_ptr, tl.sum(x))


def triton_squares(n):
    x = torch.ones(n)
    total = torch.zeros(1)
    out = torch.empty_like(x)
    _square[(triton.cdiv(n, 32),)](x, out, total, n)
    return out.sum() / total


@ct.kernel
def _shift(x, bias, out, peak):
    tile = ct.load(x, ct.bid(0), 32, padding_mode=ct.PaddingMode.ZERO) + ct.load(bias, 0, 32)
    ct.store(out, ct.bid(0), tile)
    ct.atomic_max(peak, 0, ct.max(tile))


def cutile_shift(n):
    x, peak = torch.ones(n, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    out = x.new_empty(n)
    ct.launch(None, (ct.cdiv(n, 32),), _shift, (x, torch.zeros_like(x), out, peak))
    return out.max()


def tilelang_halves(n):
    @T.prim_func
    def kernel(
        x: T.Tensor((n,), "float16"),
        total: T.Tensor((1,), "float32"),
        out: T.Tensor((n,), "float16"),
    ):
        with T.Kernel(T.ceildiv(n, 32)) as block:
            for i in T.Parallel(32):
                out[block * 32 + i] = x[block * 32 + i] / 2
                T.atomic_add(total[0], 1.0)

    x = torch.ones(n, dtype=torch.float16)
    out = tilelang.compile(kernel, out_idx=[2])(x, torch.zeros(1))
    return torch.allclose(out.float(), x.float() / 2)
