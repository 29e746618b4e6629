"""Paged decode attention and an expert matmul, at small sizes. They are for the CPU alone.

On a GPU, `benchmarks.libraries` times SGLang's own kernels, whose forms and tiles these have.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv

from benchmarks.case import Case, Cases, against_float64, label
from benchmarks.suites import serving_kernels as kernels

_DEPTH, _KV_HEADS, _SHARES, _KEYS = 128, 8, 8, 512
_EXPERTS, _TOP, _WIDTH, _HIDDEN = 16, 4, 1024, 384


def _decode(dtype: torch.dtype, requests: int, group: int) -> Case:
    heads, pages = group * _KV_HEADS, torch.randperm(requests * _KEYS, dtype=torch.int32)
    q = torch.randn(requests, heads, _DEPTH).to(dtype)
    k, v = (torch.randn(len(pages), _KV_HEADS, _DEPTH).to(dtype) for _ in range(2))
    starts, out = torch.arange(requests + 1, dtype=torch.int32) * _KEYS, torch.empty_like(q)
    parts, lse = (
        torch.empty(requests, heads, _SHARES, _DEPTH),
        torch.empty(requests, heads, _SHARES),
    )
    tile = (1, 64) if group == 1 else (16, 32)

    def kernel() -> None:
        sizes = _DEPTH**-0.5, heads, _KV_HEADS, _DEPTH, group, *tile
        kernels.decode_part[requests, _KV_HEADS, _SHARES](
            q, k, v, starts, pages, parts, lse, *sizes
        )
        kernels.decode_merge[(requests * heads,)](parts, lse, out, _DEPTH, _SHARES)

    def reference(q: Tensor, *caches: Tensor) -> Tensor:
        """A group's heads are the queries of one head, which is faster than `enable_gqa`."""
        shape = requests, -1, _KV_HEADS, _DEPTH
        k, v = (x.index_select(0, pages).view(shape).transpose(1, 2) for x in caches)
        return F.scaled_dot_product_attention(q.view(-1, _KV_HEADS, group, _DEPTH), k, v).flatten(
            1, 2
        )

    tolerance = 2e-2 if dtype == torch.bfloat16 else None  # the kernel rounds products to bf16
    agrees = against_float64(kernel, [out], reference, [q, k, v], tolerance)
    return Case(kernel, partial(reference, q, k, v), agrees, flops=4 * q.numel() * _KEYS)


def _experts(dtype: torch.dtype, tokens: int, tile: tuple[int, int, int]) -> Case:
    x, w = torch.randn(tokens, _WIDTH).to(dtype), torch.randn(_EXPERTS, _HIDDEN, _WIDTH).to(dtype)
    chosen, out = (
        torch.rand(tokens, _EXPERTS).topk(_TOP).indices.flatten(),
        x.new_empty(tokens * _TOP, _HIDDEN),
    )
    groups = [(chosen == expert).nonzero().flatten() for expert in range(_EXPERTS)]
    padded = [F.pad(group, (0, -len(group) % tile[0]), value=len(chosen)) for group in groups]
    owners = [i for i, group in enumerate(padded) for _ in range(len(group) // tile[0])]
    lists = torch.cat(padded).int(), torch.tensor(owners, dtype=torch.int32)
    launch = kernels.expert_matmul[cdiv(_HIDDEN, tile[1]), len(owners)]
    kernel = partial(launch, x, w, out, *lists, len(chosen), _HIDDEN, _WIDTH, _TOP, *tile)
    order, counts = torch.cat(groups), [len(group) for group in groups]
    sources, places = order // _TOP, order.argsort()

    def reference(x: Tensor, w: Tensor) -> Tensor:
        """One gather, a matmul for each expert, and one gather back."""
        rows, products = x.index_select(0, sources), x.new_empty(out.shape)
        for part, weights, to in zip(rows.split(counts), w, products.split(counts), strict=True):
            torch.mm(part, weights.T, out=to)
        return products.index_select(0, places)

    agrees = against_float64(kernel, [out], reference, [x, w])
    return Case(kernel, partial(reference, x, w), agrees, flops=2 * out.numel() * _WIDTH)


def cases(device: str, shrink: int) -> Cases:
    for dtype in (torch.float32, torch.bfloat16) if device == "cpu" else ():
        for group in (4, 1):
            name = label("paged decode", f"{group * _KV_HEADS} heads on {_KV_HEADS}", dtype)
            yield name, partial(_decode, dtype, cdiv(8, shrink), group)
        for tokens, tile in (32, (16, 128, 128)), (1024, (128, 128, 64)):
            name = label("experts", f"{tokens} tokens", dtype, "tile", "x".join(map(str, tile)))
            yield name, partial(_experts, dtype, cdiv(tokens, shrink), tile)
