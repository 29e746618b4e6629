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
    FP8,
    indices,
    integers,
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


def _gates() -> Call:
    moe, scores = _tile_kernels("moe"), normal(size(16384), 256, dtype=F32)
    chosen, bias = scores.topk(8).indices, normal(256, dtype=F32)
    return together(
        partial(moe.top2_sum_gate, scores, bias, 8, 4, 8, False, 0, 1.5, 0, 1, 0, 1, "sigmoid"),
        partial(moe.aux_fi, chosen, 256, 8),
        partial(moe.normalize_weight, scores[:, :8].abs()),
        partial(moe.mask_indices_by_tp, chosen, 256, 8, 0, 2),
    )


def _casts() -> Call:
    quant, x = _tile_kernels("quant"), normal(size(8192, 128), 4096)
    places = integers(torch.randperm(len(x)))
    narrow = x.to(FP8), normal(len(x), 32, dtype=F32).abs()
    routing = normal(len(x) // 8, 8, dtype=F32), places.argsort().int(), places.view(-1, 8)
    grad = normal(len(x), 2048)
    return together(
        partial(quant.swiglu_backward_and_per_token_cast, narrow, grad, *routing, 128),
        partial(quant.per_channel_cast_fused, narrow, "e4m3", 128, num_per_channels=128),
        partial(quant.per_token_cast, x, "e4m3", 4096),
        partial(quant.cast_back, (narrow[0], narrow[1][::128].clone()), "bf16", (128, 128)),
    )


def _mixes() -> Call:
    ops, streams = _tile_kernels("modeling.mhc.ops"), normal(1, size(4096), 4, 4096)
    weight = normal(24, 4 * 4096, dtype=F32, scale=0.01)
    scale, base = normal(3, dtype=F32), normal(24, dtype=F32)
    mixes = normal(*streams.shape[:2], 24, dtype=F32)
    return together(
        partial(ops.mhc_pre_big_fuse, streams, weight, scale, base, 1e-6, 1e-6, 1e-6, 1.0, 10),
        with_gradients(lambda *x: ops.mhc_pre_norm_fn(*x, None, 1e-6, False), streams, weight),
        with_gradients(lambda *x: ops.mhc_pre_split_mixes(*x, 4, 1.0, 1e-6), mixes, scale, base),
    )


def _operator(name: str, *sizes: object, **options: object) -> Callable[..., torch.Tensor]:
    module, _, name = f"tileops.ops.{name}".rpartition(".")
    return getattr(library(module), name)(*sizes, **options)


def _op(name: str, *given: object, **options: object) -> Call:
    return partial(_operator(name, **options), *given)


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


def _tileops_gemm() -> Call:
    a, b = _half(4096, 4096), normal(4096, 4096, dtype=F16)
    scales = normal(len(a), 32, dtype=F32).abs(), normal(4096, 32, dtype=F32).abs()
    return together(
        _op("GemmFp8FwdOp", a.to(FP8), b.to(FP8), *scales),
        _op("BmmFwdOp", _half(32, 1024, 1024), _half(32, 1024, 1024)),
    )


def _w4a16(rows: int) -> Call:
    weights, zeros = indices(256, 8192, 4096).byte(), indices(16, 8192, 64).byte()
    scales = normal(8192, 64, dtype=F32, scale=0.01)
    return _op("GemmW4A16FwdOp", _half(rows, 8192), weights, scales, zeros)


def _tileops_gemv() -> Call:
    return together(_op("GemmFwdOp", _half(1, 8192), normal(8192, 8192, dtype=F16)), _w4a16(1))


def _tileops_w4a16_gemm() -> Call:
    """TileLang 0.1.16 frees a stage before its `wgmma` has read it, so its result may differ."""
    return _w4a16(256)


def _tileops_grouped_gemm() -> Call:
    rows = size(512, 128)
    a, starts = normal(16 * rows, 2048, dtype=F16), integers(range(0, 16 * rows, rows))
    groups = integers([rows] * 16), starts, starts
    return together(
        _op("GroupedGemmFwdOp", a, normal(16, 2048, 2048, dtype=F16), *groups),
        _op("GroupedGemmFwdOp", a, a, *groups, transpose_a=True, transpose_b=False),
    )


def _tileops_experts() -> Call:
    x, gates = normal(size(2048), 2048), normal(size(2048), 32, dtype=F32)
    weights = normal(32, 2048, 2048, scale=0.02), normal(32, 2048, 1024, scale=0.02)
    experts = _operator("moe.FusedMoeFwdOp", len(x), 32, 4, 2048, 1024)
    return partial(experts, x, gates, *weights)


def _tileops_attention() -> Call:
    q, k, v = _half(4, 2048, 32, 128), _half(4, 2048, 8, 128), _half(4, 2048, 8, 128)
    sizes, kind = (len(q), 32, 8, 2048, 128), "GroupedQueryAttention"
    lse = normal(len(q), 32, 2048, dtype=F32) + 16
    return together(
        partial(_operator(f"{kind}SlidingWindowFwdOp", *sizes, window_size_left=512), q, k, v),
        partial(_operator(f"{kind}BwdOp", *sizes), q, k, v, q / 8, q.flip(1), lse),
    )


def _tileops_prefill() -> Call:
    q, k, v = _half(4, 2048, 32, 128), _half(4, 2048, 8, 128), _half(4, 2048, 8, 128)
    starts, kind = integers(range(0, 2048 * len(q) + 1, 2048)), "GroupedQueryAttention"
    packed = _operator(f"{kind}PrefillVarlenFwdOp", len(q), 32, 8, 128, 2048, 2048)
    return together(
        partial(_operator(f"{kind}FwdOp", len(q), 32, 8, 2048, 128), q, k, v),
        partial(packed, *(x.flatten(0, 1) for x in (q, k, v)), starts, starts),
    )


def _tileops_decode() -> Call:
    q, k, v = _half(32, 32, 128), _half(32, 4096, 8, 128), _half(32, 4096, 8, 128)
    sizes, kind = (len(q), 32, 8, 4096, 128), "GroupedQueryAttentionDecode"
    pages = integers([4096] * len(q)), integers([torch.randperm(32).tolist() for _ in q])
    heads = _operator("MultiHeadAttentionDecodeWithKVCacheFwdOp", len(q), 8, 4, 4096, 128)
    return together(
        partial(_operator(f"{kind}WithKVCacheFwdOp", *sizes), q, k, v),
        partial(_operator(f"{kind}PagedWithKVCacheFwdOp", *sizes, 128), q, k[0], v[0], *pages),
        partial(heads, q.view(-1, 4, 8, 128), k, v),
    )


def _tileops_latent_decode() -> Call:
    given = [_half(32, *x, width) for x in ((128,), (4096, 1)) for width in (512, 64)]
    sizes = len(given[0]), 128, 1, 4096, 512, 64
    return partial(_operator("MultiHeadLatentAttentionDecodeWithKVCacheFwdOp", *sizes), *given)


def _delta_inputs() -> list[torch.Tensor]:
    """The queries, keys, values, decays and rates."""
    rates = _half(4, 16, 2048).sigmoid() / 2
    return [*(_half(4, 16, 2048, 64) / 8 for _ in range(3)), -rates / 4, rates]


def _tileops_delta_rule() -> Call:
    q, k, v, _, rates = _delta_inputs()
    return with_gradients(_operator("DeltaNetOp"), q, k, v, rates)


def _tileops_gated_delta_rule() -> Call:
    return with_gradients(_operator("GatedDeltaNetOp"), *_delta_inputs())


def _tileops_steps() -> Call:
    q, k, v = (_half(64, 32, 128) / 8 for _ in range(3))
    rates, state = _half(64, 32).sigmoid(), _half(64, 32, 128, 128)
    decays, steps = -state[0, :, :64].abs().float(), v[..., :64].abs().float()
    ssd = decays, steps, q[..., :64].clone(), k[:, :1].clone(), v[:, :1].clone()
    states, step = state[:, :, :64].float(), _operator("SSDDecodeFwdOp")
    return together(
        _op("DeltaNetDecodeFwdOp", q, k, v, rates, state),
        _op("GatedDeltaNetDecodeFwdOp", q, k, v, -rates, rates, state),
        _op("GLADecodeFwdOp", q, k, v, -q.abs(), state),
        lambda: step(*ssd, states.clone()),
    )


def _tileops_mamba() -> Call:
    x, b, c = _half(4, 4096, 32, 64), _half(4, 4096, 1, 128) / 8, _half(4, 4096, 1, 128) / 8
    steps, decays = _half(4, 4096, 32).float() - 3, -normal(32, dtype=F32).abs()
    return _op("Mamba2FwdOp", x, steps, decays, b, c)


def _tileops_elementwise() -> Call:
    x, y = _half(8192, 4096), _half(8192, 4096)
    return together(
        _op("elementwise.AddFwdOp", x, y[0]),
        _op("elementwise.GeluFwdOp", x),
        _op("elementwise.SiluAndMulFwdOp", x),
        _op("elementwise.WhereFwdOp", x > 0, x, y),
        _op("RopeNeoxFwdOp", _half(4, 2048, 32, 128), layout="2d"),
        _op("RopeNonNeoxFwdOp", _half(4, 2048, 32, 128), layout="2d"),
    )


def _tileops_norms() -> Call:
    x, y, weight = _half(8192, 4096), _half(8192, 4096), normal(4096, dtype=F16)
    images, ones = _half(32, 256, 56, 56), torch.ones(256, device="cuda")
    return together(
        _op("FusedAddRMSNormFwdOp", x, y, weight),
        _op("AdaLayerNormFwdOp", x, y, y),
        _op("LogSumExpFwdOp", x, dim=-1),
        _op("L2NormFwdOp", x, dim=-1),
        _op("BatchNormFwdOp", images, ones - 1, ones.clone(), ones, ones, training=True),
        _op("BatchNormBwdOp", images.flip(0), images, ones, ones - 1, ones),
    )


def _tileops_signals() -> Call:
    signals = torch.view_as_complex(_half(512, 4096, 2).float())
    streams = normal(size(1024), 4, dtype=F32), normal(size(1024), 4 * 4096)
    return together(
        _op("FFTC2CFwdOp", signals),
        _op("FP8QuantFwdOp", _half(8, 8192, 1, 128)),
        _op("Conv1dFwdOp", _half(16, 256, 4096), normal(256, 256, 3, dtype=F16), padding=1),
        _op("MHCPostFwdOp", normal(size(1024), 4096), *streams),
    )


_CASES: dict[str, Callable[[], Call]] = {
    "tilekernels quantise": _quantise,
    "tilekernels swiglu": _swiglu,
    "tilekernels routing": _routing,
    "tilekernels hyper-connections": _hyper_connections,
    "tilekernels engram": _engram,
    "tilekernels gates": _gates,
    "tilekernels casts": _casts,
    "tilekernels mixes": _mixes,
    "tileops rows": _tileops_rows,
    "tileops reductions": _tileops_reductions,
    "tileops images": _tileops_images,
    "tileops gla": _tileops_gla,
    "tileops gemm": _tileops_gemm,
    "tileops gemv": _tileops_gemv,
    "tileops w4a16 gemm": _tileops_w4a16_gemm,
    "tileops grouped gemm": _tileops_grouped_gemm,
    "tileops experts": _tileops_experts,
    "tileops attention": _tileops_attention,
    "tileops prefill": _tileops_prefill,
    "tileops decode": _tileops_decode,
    "tileops latent decode": _tileops_latent_decode,
    "tileops delta rule": _tileops_delta_rule,
    "tileops gated delta rule": _tileops_gated_delta_rule,
    "tileops steps": _tileops_steps,
    "tileops mamba": _tileops_mamba,
    "tileops elementwise": _tileops_elementwise,
    "tileops norms": _tileops_norms,
    "tileops signals": _tileops_signals,
}
CASES = {name: Case(make, 40, is_extra=True) for name, make in _CASES.items()}
