"""TileLang kernels of DeepSeek's TileKernels at 36d9e45, and of TileOPs at 52dbc086."""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    F16,
    F32,
    library,
    normal,
    size,
    together,
    with_gradients,
)


def _tile_kernels(name: str) -> ModuleType:
    """It imports `determine_target` from where releases of TileLang before 0.1.16 had it."""
    if importlib.util.find_spec("tilelang.utils.target") is None:
        sys.modules["tilelang.utils.target"] = library("tilelang.backend.target")
    return library(f"tile_kernels.{name}")


def _quantise() -> Call:
    quant, x = _tile_kernels("quant"), normal(size(8192, 128), 7168)
    return together(
        lambda: quant.per_token_cast_back(quant.per_token_cast(x, "e4m3", 128), "bf16", 128),
        partial(quant.per_token_cast, x, "e2m1", 32),
        partial(quant.per_block_cast, x, "e4m3", (128, 128)),
        partial(quant.per_channel_cast, x, "e4m3", 128),
    )


def _swiglu() -> Call:
    quant, x = _tile_kernels("quant"), normal(size(8192, 128), 8192)
    return together(
        partial(quant.swiglu_forward_and_per_token_cast, x, "e4m3", 128),
        partial(quant.swiglu_forward_and_per_channel_cast_and_transpose, x, "e4m3", 128),
        partial(quant.per_channel_cast_and_transpose, x, "e4m3", 128),
        partial(_tile_kernels("transpose").transpose, x),
    )


def _routing() -> Call:
    moe, scores = _tile_kernels("moe"), normal(size(8192), 256, dtype=F32)
    x, chosen = normal(len(scores), 4096), scores.topk(8).indices
    places = torch.randperm(chosen.numel()).view_as(chosen).int().cuda()
    owners, weights = chosen.flatten().int(), scores[:, :8].contiguous()
    return together(
        partial(moe.topk_gate, scores, 8),
        partial(moe.topk_sum_and_topk_group_idx, scores.view(-1, 8, 32), 2, 4),
        partial(moe.group_count, chosen, 256),
        lambda: moe.reduce_fused(moe.expand_to_fused(x, places, owners), weights, places),
    )


def _hyper_connections() -> Call:
    ops, tokens = _tile_kernels("modeling.mhc.ops"), size(4096)
    x, streams = normal(1, tokens, 4096), normal(1, tokens, 4, 4096)
    mix, square = normal(1, tokens, 4, 1, dtype=F32), normal(1, tokens, 4, 4, dtype=F32)
    return together(
        partial(ops.mhc_post, x, streams, mix, square),
        partial(
            _tile_kernels("mhc.post_kernel").mhc_post_bwd,
            x,
            streams,
            mix,
            square,
            streams.clone(),
            False,
        ),
        with_gradients(ops.mhc_pre_apply_mix, streams.clone(), mix),
        with_gradients(ops.sinkhorn_normalize, square),
        with_gradients(partial(ops.expand_to_mhc, mhc_mult=4), x),
    )


def _engram() -> Call:
    engram = _tile_kernels("engram")
    x, k, grad = (normal(size(4096), 4, 4096) for _ in range(3))
    given = x, k, normal(len(x), 4096), normal(4, 4096, dtype=F32)

    def call() -> object:
        out, *saved = engram.engram_gate_fwd(*given, 1e-20, 1e-6)
        return out, engram.engram_gate_bwd(grad, *given, *saved, 1e-6)[:3]

    return call


def _op(name: str, *given: torch.Tensor, **options: object) -> Call:
    return partial(getattr(library("tileops.ops"), name)(**options), *given)


def _half(*shape: int) -> torch.Tensor:
    return normal(size(shape[0]), *shape[1:], dtype=F16)


def _tileops_rows() -> Call:
    x, weight = _half(8192, 4096), normal(4096, dtype=F16)
    return together(
        _op("RMSNormFwdOp", x, weight, normalized_shape=(4096,)),
        _op("LayerNormFwdOp", x, weight, weight, normalized_shape=(4096,)),
        _op("SoftmaxFwdOp", x, dim=-1),
        _op("SoftmaxFwdOp", _half(256, 131072), dim=-1),
    )


def _tileops_reductions() -> Call:
    x = _half(8192, 4096)
    names = "SumFwdOp", "VarMeanFwdOp", "ArgmaxFwdOp", "CumsumFwdOp"
    return together(*[_op(name, x, dim=-1) for name in names])


def _tileops_images() -> Call:
    images, weight = _half(32, 128, 56, 56), normal(128, dtype=F16)
    return together(
        _op("GroupNormFwdOp", images, weight, weight, num_groups=32),
        _op("MaxPool2dFwdOp", images, kernel_size=3, stride=2, padding=1),
        _op("AvgPool2dFwdOp", images, kernel_size=3, stride=2, padding=1),
        _op("Conv2dFwdOp", images, normal(128, 128, 3, 3, dtype=F16), padding=1),
    )


def _tileops_gla() -> Call:
    q, k, v = (_half(4, 2048, 16, 128) / 8 for _ in range(3))
    return _op("GLAFwdOp", q, k, v, -q.abs(), chunk_size=64)


_CASES: dict[str, Callable[[], Call]] = {
    "tilekernels quantise": _quantise,
    "tilekernels swiglu": _swiglu,
    "tilekernels routing": _routing,
    "tilekernels hyper-connections": _hyper_connections,
    "tilekernels engram": _engram,
    "tileops rows": _tileops_rows,
    "tileops reductions": _tileops_reductions,
    "tileops images": _tileops_images,
    "tileops gla": _tileops_gla,
}
CASES = {name: Case(make, 40, is_extra=True) for name, make in _CASES.items()}
