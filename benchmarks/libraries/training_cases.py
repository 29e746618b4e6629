"""Triton kernels for training: more of FLA's, and those of attorch, FlashAttention, Liger, torchao,
TritonBench, Cut Cross-Entropy and Triton's tutorials, from their repositories.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from torch.nn.functional import normalize

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    BF16,
    F16,
    F32,
    FP8,
    decay,
    indices,
    library,
    normal,
    sequence,
    size,
    together,
    with_gradients,
)
from benchmarks.libraries.isolation import isolated
from benchmarks.libraries.triton_cases import fla, fla_training, qkv


def _sparse_attention() -> Call:
    run = fla("ops").parallel_nsa
    q = sequence(heads=32 * 64 // size(64), batch=2)
    k, v = (normal(*q.shape[:2], 2, 128) for _ in range(2))
    visible = torch.arange(q.shape[1])[:, None, None] // 64 + 1
    blocks = (torch.rand(*k.shape[:3], 16) * visible).int().sort().values.cuda()
    return with_gradients(partial(run, block_indices=blocks), q, k, v)


def _rwkv7() -> Call:
    (r, k, v), a = qkv(width=64), normalize(sequence(width=64), dim=-1)
    return with_gradients(fla("ops").chunk_rwkv7, r, decay(64).to(BF16), k, v, -a, a / 2)


def _hgrn() -> Call:
    x, gate = sequence().flatten(2), decay(128).flatten(2)
    runs = fla("ops.hgrn").chunk_hgrn, fla("ops.hgrn").fused_recurrent_hgrn
    return together(*[with_gradients(run, x, gate) for run in runs])


def _fla_layers() -> Call:
    x, gate, weight = sequence(), sequence(), normal(128)
    gated = fla("modules.norm.fused_norm_gate").rms_norm_gated
    return together(
        with_gradients(fla("modules.norm.l2norm").l2norm, x),
        with_gradients(partial(gated, bias=None), x, gate, weight),
        with_gradients(fla("modules.activations").swiglu, x, gate),
        with_gradients(fla("modules.token_shift").token_shift, x.flatten(2)),
    )


def _flash_layers() -> Call:
    def module(name: str) -> ModuleType:
        utilities = "flash_attn.utils.library", "flash_attn.utils.torch"
        return isolated(f"flash_attn.ops.triton.{name}", *utilities)

    x, weight, heads = normal(size(16384), 4096), normal(4096), sequence(heads=32)
    norm, angles = module("layer_norm").layer_norm_fn, normal(heads.shape[1], 64)
    logits, loss = normal(size(4096), 50257), module("cross_entropy").cross_entropy_loss
    return together(
        with_gradients(partial(norm, prenorm=True), x, weight, weight.clone(), x.clone()),
        with_gradients(loss, logits, indices(50257, len(logits))),
        partial(module("rotary").apply_rotary, heads, angles, angles, interleaved=True),
    )


def _cut_cross_entropy() -> Call:
    run = partial(library("cut_cross_entropy").linear_cross_entropy, impl="cce", filter_eps=None)
    x, classes = normal(size(4096), 2048), normal(size(32768), 2048, scale=0.02)
    return with_gradients(run, x, classes, indices(len(classes), len(x)))


def _attorch(layer: str, *shape: int, **options: object) -> Call:
    module = getattr(library("attorch"), layer)(**options).cuda().half()
    return with_gradients(module, normal(size(shape[0]), *shape[1:], dtype=F16))


def _attorch_products() -> Call:
    filters = {"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1}
    return together(
        _attorch("Linear", 8192, 2048, in_features=2048, out_features=4096, act_func="gelu"),
        _attorch("Conv2d", 32, 128, 56, 56, **filters),
    )


def _attorch_layers() -> Call:
    return together(
        _attorch("BatchNorm2d", 32, 256, 56, 56, num_features=256, act_func="relu"),
        _attorch("LayerNorm", 16384, 1024, normalized_shape=1024),
        _attorch("Softmax", 16384, 1000, dim=-1),
        _attorch("Mish", 16384, 1024),
    )


def _tritonbench(name: str) -> ModuleType:
    real = "tritonbench.operators.gemm.triton_matmul_configs"
    return isolated(f"tritonbench.operators.{name}", real, is_cuda=lambda: True)


def _matmuls() -> Call:
    a = normal(size(4096, 256), 4096, dtype=F16)
    b, long = normal(4096, 4096, dtype=F16), normal(256, 65536, dtype=F16, scale=0.1)
    groups = [[normal(n, n, dtype=F16) for n in (2048, 1024, 2048, 512)] for _ in range(2)]
    return together(
        partial(_tritonbench("gemm.triton_matmul").matmul, a, b),
        partial(_tritonbench("gemm.partition_k").matmul_partition_k, long, long.T.contiguous()),
        partial(_tritonbench("grouped_gemm.kernels").triton_group_gemm_fn, *groups),
    )


def _mixed_matmuls() -> Call:
    a, n = normal(size(4096, 256), 4096), 4096
    whole, packed = normal(4096, n, dtype=torch.int16, scale=9), indices(127, 2048, n).char()
    return together(
        partial(_tritonbench("bf16xint16_gemm.kernel").bf16xint16_matmul, a, whole),
        partial(_tritonbench("int4_gemm.kernel").matmul, a, packed),
        partial(_tritonbench("int4_gemm.kernel").matmul, a[:16], packed),
    )


def _tutorial_attention() -> Call:
    run = library("06-fused-attention").attention
    q, k, v = (normal(size(4), 16, 4096, 128, dtype=F16, scale=0.5) for _ in range(3))
    return with_gradients(lambda *qkv: run(*qkv, True, 0.09, False), q, k, v)


def _tutorial_matmuls() -> Call:
    tutorial = library("09-persistent-matmul")
    a, b = normal(size(8192, 256), 2048, dtype=F16), normal(8192, 2048, dtype=F16)
    return together(
        partial(tutorial.matmul_persistent, a, b.T),
        partial(tutorial.matmul_tma, a, b, False),
        partial(tutorial.matmul_tma_persistent, a, b, False),
        partial(tutorial.matmul_descriptor_persistent, a, b, False),
    )


def _torchao() -> Call:
    ops = isolated("torchao.prototype.blockwise_fp8_training.kernels", e4m3_dtype=FP8)
    int8 = isolated("torchao.prototype.quantized_training.int8_mm").scaled_int8_mm
    x, weight = normal(size(8192, 128), 4096), normal(4096, 4096)
    a, b = (normal(4096, 4096, dtype=torch.int8, scale=20) for _ in range(2))

    def linear() -> object:
        left, left_scales = ops.triton_fp8_blockwise_act_quant_lhs(x)
        right, right_scales = ops.triton_fp8_blockwise_weight_quant_transposed_rhs(weight)
        return ops.triton_fp8_gemm_1x128_128x128(left, right, left_scales, right_scales)

    return together(
        linear,
        partial(ops.triton_fp8_blockwise_act_quant_rhs, x),
        partial(ops.triton_fp8_blockwise_act_quant_transposed_lhs, x),
        partial(ops.triton_fp8_blockwise_weight_quant_rhs, x),
        partial(int8, a, b.T, weight[0], weight[1]),
    )


def _liger(name: str, function: str) -> Callable[..., torch.Tensor]:
    return getattr(library(f"liger_kernel.ops.{name}"), f"Liger{function}Function").apply


def _liger_attention() -> Call:
    q, k, v = (normal(size(4), 16, 1024, 64, dtype=F16) for _ in range(3))
    scores, filters = normal(size(4), 8, 1024, 1024), normal(8, 8, 1, 1)
    return together(
        with_gradients(
            _liger("fused_neighborhood_attention", "FusedNeighborhoodAttention"), q, k, v
        ),
        with_gradients(_liger("multi_token_attention", "MultiTokenAttention"), scores, filters),
        with_gradients(
            lambda x: _liger("sparsemax", "Sparsemax")(x, -1), normal(size(4096), 4096, dtype=F32)
        ),
    )


def _liger_streams() -> Call:
    streams, x = normal(1, size(4096), 4, 4096), normal(1, size(4096), 4096)
    mix, square = normal(*streams.shape[:3], dtype=F32), normal(*streams.shape[:3], 4, dtype=F32)
    return together(
        with_gradients(_liger("mhc", "MHCPre"), streams, mix),
        with_gradients(_liger("mhc", "MHCPostRes"), streams, x, mix, square),
    )


def _stick_breaking() -> Call:
    return with_gradients(fla("ops").parallel_stickbreaking_attn, *qkv(length=2048, width=64))


def _based() -> Call:
    q, k, v = sequence(width=16), sequence(width=16), sequence(width=64)
    return with_gradients(fla("ops").parallel_based, q, k, v)


def _rwkv6() -> Call:
    given = *qkv(width=64), decay(64).to(BF16), normal(size(16), 64)
    return with_gradients(fla("ops").chunk_rwkv6, *given)


def _beta() -> list[torch.Tensor]:
    return [sequence(width=0, dtype=F32).sigmoid().to(BF16)]


_CASES: dict[str, Callable[[], Call]] = {
    "fla delta rule": fla_training("chunk_delta_rule", _beta),
    "fla fused retention": fla_training("fused_chunk_retention"),
    "fla parallel retention": fla_training("parallel_retention"),
    "fla forgetting attention": fla_training("parallel_forgetting_attn", lambda: [decay()]),
    "fla sparse attention": _sparse_attention,
    "fla rwkv7": _rwkv7,
    "fla rwkv6": _rwkv6,
    "fla based": _based,
    "fla stick breaking": _stick_breaking,
    "fla recurrent delta rule": fla_training("fused_recurrent_delta_rule", _beta),
    "liger attention": _liger_attention,
    "liger hyper-connections": _liger_streams,
    "torchao fp8 and int8": _torchao,
    "fla hgrn": _hgrn,
    "fla layers": _fla_layers,
    "flash layers": _flash_layers,
    "cut cross entropy": _cut_cross_entropy,
    "attorch products": _attorch_products,
    "attorch layers": _attorch_layers,
    "tritonbench matmuls": _matmuls,
    "tritonbench mixed matmuls": _mixed_matmuls,
    "tutorial attention": _tutorial_attention,
    "tutorial persistent matmuls": _tutorial_matmuls,
}
CASES = {name: Case(make, 25, is_extra=True) for name, make in _CASES.items()}
