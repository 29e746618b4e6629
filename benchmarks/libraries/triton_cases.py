"""Triton kernels of fla-core 0.6.2, sglang 0.5.23 and mamba_ssm 2.3.2, at real sizes."""

import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    BF16,
    F16,
    F32,
    FP8,
    decay,
    integers,
    library,
    normal,
    sequence,
    size,
    with_gradients,
)
from benchmarks.libraries.isolation import sglang


def fla(name: str) -> ModuleType:
    os.environ["FLA_TILELANG"] = "0"  # or it takes other kernels wherever TileLang is installed
    return library(f"fla.{name}")


def mamba(name: str) -> ModuleType:
    """The package's own file is not run, as it imports whole models and a CUDA extension."""
    if spec := importlib.util.find_spec("mamba_ssm"):
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return library(f"mamba_ssm.ops.triton.{name}")


def qkv(**sizes: int) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = (sequence(**sizes) for _ in range(3))
    return normalize(q, dim=-1), normalize(k, dim=-1), v


def _beta(**sizes: int) -> Tensor:
    return sequence(width=0, **sizes).sigmoid()


def fla_training(name: str, gates: Callable[[], Sequence[Tensor]] = tuple) -> Callable[[], Call]:
    return lambda: with_gradients(getattr(fla("ops"), name), *qkv(), *gates())


def _fla_decode() -> Call:
    run = fla("ops").fused_recurrent_gated_delta_rule
    sizes = {"batch": 256, "heads": 32, "length": 128}
    q, k, v, beta = (x[:, :1].contiguous() for x in (*qkv(**sizes), _beta(**sizes)))
    gate, state = -beta.float(), normal(len(q), q.shape[2], 128, 128, dtype=F32)
    return partial(run, q, k, v, g=gate, beta=beta, initial_state=state, output_final_state=True)


def _mamba_scan() -> Call:
    run = mamba("ssd_combined").mamba_chunk_scan_combined
    x, dt = sequence(heads=32, width=64), sequence(heads=32, width=0) - 4
    a, d = -normal(x.shape[2], dtype=F32).exp(), normal(x.shape[2], dtype=F32)
    b, c = sequence(heads=1, scale=0.1), sequence(heads=1, scale=0.1)
    return with_gradients(lambda *v: run(*v[:5], 256, D=v[5], dt_softplus=True), x, dt, a, b, c, d)


def _mamba_step() -> Call:
    run = mamba("selective_state_update").selective_state_update
    batch, heads = size(128), size(64)
    state, x = normal(batch, heads, 64, 128, dtype=F32), normal(batch, heads, 64)
    dt = normal(batch, heads, 1).expand_as(x)
    a = (-normal(heads, 1, 1, dtype=F32).exp()).expand(heads, 64, 128)
    bias = normal(heads, 1, dtype=F32).expand(heads, 64)
    b, c = normal(batch, 1, 128), normal(batch, 1, 128)
    return lambda: (run(state, x, dt, a, b, c, bias, dt_bias=bias, dt_softplus=True), state)


def _decode(heads: int, kv_heads: int, width: int, value_width: int) -> Call:
    run = sglang("attention.decode_attention").decode_attention_fwd
    batch, length, splits = size(64), size(4096, 64), 8
    q, k = normal(batch, heads, width), normal(batch * length, kv_heads, width)
    v = k[..., :value_width] if width > value_width else normal(*k.shape)
    out = normal(batch, heads, value_width)
    logits = normal(batch, heads, splits, value_width, dtype=F32)
    starts, pages = integers(range(0, len(k) + 1, length)), integers(torch.randperm(len(k)))
    parts = logits, logits[..., 0].clone(), integers([splits] * batch), splits
    return lambda: (run(q, k, v, out, starts, pages, *parts, width**-0.5, 1.0, 1.0), out)


def _extend() -> Call:
    run = sglang("attention.extend_attention").extend_attention_fwd
    batch, new, old = size(8), size(2048, 64), size(2048, 64)
    q, out = normal(batch * new, 32, 128), normal(batch * new, 32, 128)
    k, v, keys, values = (normal(batch * n, 8, 128) for n in (new, new, old, old))
    starts = [integers(range(0, batch * n + 1, n)) for n in (new, old)]
    cached = keys, values, *starts, torch.randperm(len(keys)).cuda()
    return lambda: (run(q, k, v, out, *cached, None, True, None, new, 1.0, 1.0), out)


def _prefill() -> Call:
    run = sglang("attention.prefill_attention").context_attention_fwd
    lengths = [size(n, 16) for n in (4096, 1000, 2500, 333, 3100, 1800)]
    q, k, v, out = (normal(sum(lengths), heads, 128) for heads in (32, 8, 8, 32))
    starts, counts = integers([0, *itertools.accumulate(lengths[:-1])]), integers(lengths)
    return lambda: (run(q, k, v, out, starts, counts, max(lengths)), out)


def _experts(tokens: int, rows: int, is_fp8: bool = False) -> Call:
    run = sglang("moe.fused_moe_triton_kernels").invoke_fused_moe_kernel
    m, n, k, count, top = size(tokens), size(1536, 128), size(4096, 128), size(64, 8), 8
    chosen = torch.rand(m, count).topk(top).indices
    groups = [(chosen.flatten() == e).nonzero().flatten() for e in range(count)]
    groups = [pad(group, (0, -len(group) % rows), value=m * top) for group in groups]
    owners = integers([e for e, group in enumerate(groups) for _ in range(len(group) // rows)])
    order, dtype = integers(torch.cat(groups)), FP8 if is_fp8 else BF16
    a, b, out = normal(m, k, dtype=dtype), normal(count, n, k, dtype=dtype), normal(m, top, n)
    shapes = (m, k // 128), (count, n // 128, k // 128)
    scales = [normal(*shape, dtype=F32) if is_fp8 else None for shape in shapes]
    config = {
        "BLOCK_SIZE_M": rows,
        "BLOCK_SIZE_N": 128,
        "BLOCK_SIZE_K": 128 if is_fp8 or rows == 16 else 64,
        "GROUP_SIZE_M": 1 if rows == 16 else 16,
        "num_warps": 8 if rows == 128 else 4,
        "num_stages": 3,
    }
    routing = normal(m, top, dtype=F32), integers(chosen), order, owners, integers([len(order)])
    types = library("triton.language").bfloat16, is_fp8, False, False, False, False
    arguments = a, b, None, out, *scales, None, *routing, False, top, config, *types
    return lambda: (run(*arguments, block_shape=[128, 128] if is_fp8 else None), out)


def _block_matmul(dtype: torch.dtype, rows: int) -> Call:
    if dtype is FP8:
        run = sglang("gemm.fp8_kernel").w8a8_block_fp8_matmul_triton
    else:
        run = sglang("gemm.int8_kernel").w8a8_block_int8_matmul
    m, n, k = size(rows), size(8192, 128), size(4096, 128)
    a, b = normal(m, k, dtype=dtype, scale=20), normal(n, k, dtype=dtype, scale=20)
    scales = normal(m, k // 128, dtype=F32), normal(n // 128, k // 128, dtype=F32)
    return partial(run, a, b, *scales, [128, 128], BF16)


def _unpack_int4() -> Call:
    run = sglang("quantization.awq_triton").awq_dequantize_triton
    k, n = size(8192, 128), size(8192, 256)
    weights, zeros = (integers(torch.randint(2**31 - 1, (rows, n // 8))) for rows in (k, k // 128))
    return partial(run, weights, normal(k // 128, n, dtype=F16), zeros)


def _gated_norm() -> Call:
    run, rows = mamba("layernorm_gated").rmsnorm_fn, size(16384)
    x, gate, weight = normal(rows, 4096), normal(rows, 4096), normal(4096)
    return with_gradients(lambda x, z, w: run(x, w, None, z, group_size=512), x, gate, weight)


def _rope() -> Call:
    run, x = fla("modules.rotary").rotary_embedding, sequence(heads=32)
    angles = normal(x.shape[1], 64)
    return with_gradients(partial(run, cos=angles.cos(), sin=angles.sin()), x)


def _convolution() -> Call:
    run = partial(fla("modules.causal_conv1d").causal_conv1d, activation="silu")
    return with_gradients(run, normal(size(4), size(4096, 128), 2048), normal(2048, 4))


def _cross_entropy() -> Call:
    run, rows = fla("modules.fused_cross_entropy").cross_entropy_loss, size(2048)
    return with_gradients(run, normal(rows, 128256), torch.randint(128256, (rows,)).cuda())


def _quantise_groups() -> Call:
    run = sglang("quantization.act_quant_triton").act_quant
    return partial(run, normal(size(8192), 7168))


def _quantise_tokens() -> Call:
    run = sglang("quantization.int8_kernel").per_token_quant_int8
    return partial(run, normal(size(8192), 7168))


def _sum_experts() -> Call:
    run = sglang("moe.fused_moe_triton_kernels").moe_sum_reduce_triton
    x, out = normal(size(4096), 8, 7168), normal(size(4096), 7168)
    return lambda: (run(x, out, 2.5), out)


def _top_gates() -> Call:
    return partial(sglang("moe.gate_topk").gate_topk, normal(size(16384), 256, dtype=F32), 8)


CASES = {
    "fla gated delta rule": Case(
        fla_training("chunk_gated_delta_rule", lambda: (decay(), _beta())), 25, is_tuned=True
    ),
    "fla kda": Case(fla_training("chunk_kda", lambda: (decay(128), _beta())), 45, is_tuned=True),
    "fla gla": Case(fla_training("chunk_gla", lambda: [decay(128)]), 15, is_tuned=True),
    "fla attention": Case(fla_training("parallel_attn"), 20),
    "fla recurrent gla": Case(fla_training("fused_recurrent_gla", lambda: [decay(128)]), 15),
    "fla decode": Case(_fla_decode, 8),
    "mamba scan": Case(_mamba_scan, 15, is_tuned=True),
    "mamba step": Case(_mamba_step),
    "sglang decode gqa": Case(partial(_decode, 32, 8, 128, 128)),
    "sglang decode mha": Case(partial(_decode, 8, 8, 128, 128)),
    "sglang decode mla": Case(partial(_decode, 128, 1, 576, 512)),
    "sglang extend": Case(_extend, 8),
    "sglang prefill": Case(_prefill),
    "sglang experts 4096 tokens": Case(partial(_experts, 4096, 128)),
    "sglang experts 64 tokens": Case(partial(_experts, 64, 16)),
    "sglang experts fp8": Case(partial(_experts, 4096, 64, is_fp8=True)),
    "sglang fp8 block matmul": Case(partial(_block_matmul, FP8, 4096)),
    "sglang fp8 block matmul 32 rows": Case(partial(_block_matmul, FP8, 32)),
    "sglang int8 block matmul": Case(partial(_block_matmul, torch.int8, 4096)),
    "sglang unpack int4": Case(_unpack_int4),
    "mamba gated norm": Case(_gated_norm, is_extra=True),
    "fla rope": Case(_rope, 10, is_extra=True),
    "fla conv1d": Case(_convolution, 20, is_extra=True),
    "fla cross entropy": Case(_cross_entropy, 8, is_extra=True),
    "sglang quantise fp8 groups": Case(_quantise_groups, is_extra=True),
    "sglang quantise int8 tokens": Case(_quantise_tokens, is_extra=True),
    "sglang moe sum": Case(_sum_experts, is_extra=True),
    "sglang moe top-k": Case(_top_gates, 8, is_extra=True),
}
