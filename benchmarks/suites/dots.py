"""Matmul and attention beyond the workloads: other types, odd shapes, masks and gradients.

The CPU runs the same kernels and tiles on smaller problems, with float32 in float16's place.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton.language as tl
from torch import Tensor
from triton import cdiv

from benchmarks.case import Call, Case, Cases, against_float64, by_head, label
from benchmarks.suites import dot_kernels as kernels
from benchmarks.workloads import triton_kernels as workload

f32, f16, bf16 = torch.float32, torch.float16, torch.bfloat16
fp8, i8 = torch.float8_e4m3fn, torch.int8

# On a GPU, float32 operands are cut to tf32, and tensor cores add fp8 products in about 14 bits.
GPU_TOLERANCES = {f32: 5e-3, fp8: 3e-2}


class _Matmul(NamedTuple):
    shape: tuple[int, int, int]  # M, N, K
    cpu_shape: tuple[int, int, int]
    dtype: torch.dtype
    tile: tuple[int, int, int]
    warps: int
    stages: int
    form: str  # "masked" or "% M", and "B.T" if B is stored transposed


class _Attention(NamedTuple):
    kind: str
    depth: int
    tile: tuple[int, int]
    warps: int
    stages: int


_SQUARE = (4096, 4096, 4096), (1024, 1024, 1024)
_ODD = (4095, 4097, 1000), (1023, 1025, 1000)
_MATMULS = [
    _Matmul(*_SQUARE, f16, (128, 256, 64), 8, 3, "% M"),
    _Matmul(*_SQUARE, f16, (64, 64, 32), 4, 4, "% M"),
    _Matmul(*_SQUARE, bf16, (128, 128, 64), 4, 3, "% M, B.T"),
    _Matmul(*_SQUARE, fp8, (128, 256, 128), 8, 3, "% M, B.T"),
    _Matmul(*_SQUARE, i8, (128, 256, 128), 8, 3, "% M, B.T"),
    _Matmul(*_SQUARE, f32, (128, 128, 32), 8, 3, "% M, B.T"),
    _Matmul(*_ODD, f16, (128, 128, 32), 8, 3, "masked"),
    _Matmul(*_ODD, f16, (128, 128, 32), 8, 3, "% M"),
    _Matmul((16, 8192, 8192), (16, 4096, 4096), f16, (16, 64, 128), 4, 4, "masked"),
    _Matmul((16, 8192, 8192), (16, 4096, 4096), bf16, (16, 64, 128), 4, 4, "% M, B.T"),
]
_ATTENTIONS = [
    _Attention("causal, two loops", 128, (128, 128), 8, 3),
    _Attention("causal", 64, (128, 64), 4, 3),
    _Attention("backward", 64, (128, 32), 4, 5),
    _Attention("causal backward", 128, (128, 64), 8, 2),
]


def _random(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    if dtype == i8:
        return torch.randint(-128, 128, shape, device=device, dtype=dtype)
    return torch.randn(shape, device=device).to(dtype)


def torch_matmul(a: Tensor, b: Tensor, out: Tensor) -> Call:
    if a.dtype == fp8:
        one = torch.ones((), device=a.device)
        return partial(torch._scaled_mm, a, b, one, one, out_dtype=out.dtype)
    if a.is_cuda:
        torch.set_float32_matmul_precision("high")  # tf32, as in Triton
    return partial(torch._int_mm if a.dtype == i8 else torch.mm, a, b, out=torch.empty_like(out))


def _matmul(device: str, it: _Matmul) -> Case:
    (m, n, k), random = it.shape, partial(_random, device, it.dtype)
    a, b = random(m, k), random(n, k).T if "B.T" in it.form else random(k, n)
    out = torch.empty(m, n, device=device, dtype={i8: torch.int32, fp8: f16}.get(a.dtype, a.dtype))
    grid = (cdiv(m, it.tile[0]) * cdiv(n, it.tile[1]),)
    if it.form == "masked":
        launch = partial(workload.matmul[grid], a, b, out, m, n, k, *it.tile)
    else:
        rest = *a.stride(), *b.stride(), *it.tile, tl.int32 if it.dtype == i8 else tl.float32
        launch = partial(kernels.wrapped_matmul[grid], a, b, out, m, n, k, *rest)
    kernel = partial(launch, num_warps=it.warps, num_stages=it.stages)
    tolerance = GPU_TOLERANCES.get(it.dtype) if a.is_cuda else None
    agrees = against_float64(kernel, [out], lambda a, b: a.double() @ b.double(), [a, b], tolerance)
    return Case(kernel, torch_matmul(a, b, out), agrees, flops=2 * m * n * k)


def _attention(device: str, dtype: torch.dtype, heads: int, length: int, it: _Attention) -> Case:
    is_causal, scale = "causal" in it.kind, it.depth**-0.5
    q, k, v, do = (_random(device, dtype, 1, heads, length, it.depth) for _ in range(4))
    attend = partial(F.scaled_dot_product_attention, is_causal=is_causal)
    grid, options = (length // it.tile[0], heads), {"num_warps": it.warps, "num_stages": it.stages}
    sizes = length, scale, it.depth, *it.tile
    flops = 4 * heads * length**2 * it.depth // (2 if is_causal else 1)

    if "backward" not in it.kind:
        out = torch.empty_like(q)
        arguments = q, k, v, out, *sizes, "two loops" in it.kind
        kernel = partial(kernels.causal_attention[grid], *arguments, **options)
        agrees = against_float64(kernel, [out], by_head(attend), [q, k, v])
        return Case(kernel, partial(attend, q, k, v), agrees, flops=flops)

    def forward_statistics(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v, do = (x.double() for x in inputs)
        scores = q @ k.mT * scale
        if is_causal:
            scores += torch.full_like(scores, -torch.inf).triu(1)
        return scores.logsumexp(-1).float(), (scores.softmax(-1) @ v * do).sum(-1).float()

    def autograd(q: Tensor, k: Tensor, v: Tensor, do: Tensor) -> Call:
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return partial(torch.autograd.grad, attend(*leaves), leaves, do, retain_graph=True)

    inputs, gradients = [q, k, v, do], [torch.empty_like(q) for _ in range(3)]
    arguments = *inputs, *by_head(forward_statistics)(*inputs), *gradients, *sizes, is_causal
    kernel = partial(kernels.attention_backward[grid], *arguments, **options)
    agrees = against_float64(kernel, gradients, by_head(lambda *x: autograd(*x)()), inputs)
    # By convention five dots are counted against the forward's two, though this kernel has seven.
    return Case(kernel, autograd(*inputs), agrees, flops=flops * 5 // 2)


def cases(device: str, shrink: int) -> Cases:
    half, heads, length = (f16, 32, 4096) if device == "cuda" else (f32, 8, 1024)
    for it in _MATMULS:
        shape = it.shape if device == "cuda" else it.cpu_shape
        dtype = half if it.dtype == f16 else it.dtype
        size, tile = ("x".join(map(str, sizes)) for sizes in (shape, it.tile))
        m, n, k = shape
        shrunk = (cdiv(m, shrink), n, k) if m > it.tile[0] else (m, cdiv(n, shrink), k)
        name = label("matmul", size if m != k else m, dtype, "tile", tile, it.form)
        yield name, partial(_matmul, device, it._replace(shape=shrunk, dtype=dtype))
    for it in _ATTENTIONS:
        name = label("attention", f"{length}x{it.depth}", half, it.kind)
        yield name, partial(_attention, device, half, cdiv(heads, shrink), length, it)
