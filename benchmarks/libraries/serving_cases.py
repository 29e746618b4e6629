"""Triton kernels for inference: vLLM 0.36.0's, more of SGLang's, and those of conch, GemLite,
SageAttention and bitsandbytes, from their repositories.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from benchmarks.case import Call
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    BF16,
    F16,
    F32,
    FP8,
    indices,
    integers,
    library,
    normal,
    size,
    together,
)
from benchmarks.libraries.isolation import isolated, sglang, vllm

_PAGE = 16


def _paged(batch: int, length: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The keys, the values, each sequence's pages, and its length."""
    pages = batch * length // _PAGE
    keys, values = (normal(pages, _PAGE, 8, 128) for _ in range(2))
    return keys, values, integers(torch.randperm(pages).view(batch, -1)), integers([length] * batch)


def _queries(batch: int, new: int) -> tuple[Tensor, Tensor, Tensor]:
    """The queries, room for the output, and where each sequence starts."""
    q = normal(batch * new, 32, 128)
    return q, torch.zeros_like(q), integers(range(0, len(q) + 1, new))


def _unified(batch: int, new: int) -> Call:
    run, length = vllm("v1.attention.ops.triton_unified_attention").unified_attention, 4096
    (q, out, starts), (k, v, table, lengths) = (
        _queries(size(batch), new),
        _paged(size(batch), length),
    )
    rest = 128**-0.5, True, (-1, -1), table, 0, None, None, None
    return lambda: (run(q, k, v, out, starts, new, lengths, length, *rest), out)


def _prefix() -> Call:
    run, batch, new = vllm("v1.attention.ops.prefix_prefill").context_attention_fwd, size(4), 1024
    (q, out, starts), (keys, values, table, lengths) = _queries(batch, new), _paged(batch, 4096)
    k, v, one = normal(len(q), 8, 128), normal(len(q), 8, 128), torch.ones(()).cuda()
    cache = keys.view(-1, 8, 16, _PAGE, 8), values.view(-1, 8, 128, _PAGE)
    rest = table, starts, lengths, 4096, new, one, one
    return lambda: (run(q, k, v, out, "auto", *cache, *rest), out)


def _merge() -> Call:
    run = vllm("v1.attention.ops.triton_merge_attn_states").merge_attn_states
    out, a, b = (normal(size(8192), 32, 128) for _ in range(3))
    sums = [normal(32, len(a), dtype=F32) for _ in range(2)]
    return lambda: (run(out, a, sums[0], b, sums[1]), out)


def _packed(*shape: int) -> Tensor:
    return indices(2**31 - 1, *shape).int()


def _awq() -> Call:
    run, n = vllm("model_executor.layers.quantization.awq_triton").awq_gemm_triton, size(8192, 256)
    weights = _packed(4096, n // 8), normal(32, n, dtype=F16, scale=0.01), _packed(32, n // 8)
    return together(*[partial(run, normal(m, 4096, dtype=F16), *weights, 8) for m in (16, 256)])


def _scaled() -> Call:
    module = vllm("model_executor.layers.quantization.compressed_tensors.triton_scaled_mm")

    def call(m: int, dtype: torch.dtype) -> Call:
        a, b = normal(m, 4096, dtype=dtype, scale=20), normal(8192, 4096, dtype=dtype, scale=20)
        scales = normal(m, 1, dtype=F32), normal(8192, 1, dtype=F32)
        return partial(module.triton_scaled_mm, a, b.T, *scales, BF16)

    return together(call(size(4096), torch.int8), call(size(4096), FP8), call(32, FP8))


def _convolution() -> Call:
    module, batch, width = vllm("model_executor.layers.mamba.ops.causal_conv1d"), size(256), 8192
    weight, states = normal(width, 4), normal(batch + 1, 3, width).transpose(1, 2)
    x, slots = normal(4 * size(2048, 64), width).T, integers(range(1, batch + 1))
    starts, is_begun = integers(range(0, x.shape[1] + 1, x.shape[1] // 4)), slots[:4] < 0
    step, update = normal(batch, width), module.causal_conv1d_update
    return together(
        partial(module.causal_conv1d_fn, x, weight, None, states, starts, slots[:4], is_begun),
        lambda: update(step.clone(), states.clone(), weight, None, "silu", slots),
    )


def _conch_decode() -> Call:
    run, batch = library("conch.ops.attention.paged_attention").paged_attention, size(64)
    return partial(run, _queries(batch, 1)[0], *_paged(batch, 4096))


def _conch_prefill() -> Call:
    run, batch = library("conch.ops.attention.varlen_attention").varlen_attention, size(4)
    (q, _, starts), (k, v, table, lengths) = _queries(batch, 2048), _paged(batch, 2048)
    return partial(run, q, k, v, starts, 2048, lengths, 2048, table, causal=True)


def _conch_int4() -> Call:
    run, n = library("conch.ops.quantization.gemm").mixed_precision_gemm, size(8192, 256)
    weights = _packed(4096 // 8, n), normal(32, n, dtype=F16, scale=0.01), None
    return partial(run, normal(size(2048), 4096, dtype=F16), *weights, 4, 8, 128)


def _gemlite(rows: int) -> Call:
    helper, n = library("gemlite.helper"), size(8192, 256)
    scales, zeros = (normal(n * 32, 1, dtype=F16, scale=0.01) for _ in range(2))
    weights = indices(16, n, 4096).to(torch.uint8)
    layer = helper.A16W4_HQQ_INT(dtype=F16).from_weights(weights, scales, zeros)
    return partial(layer, normal(rows, 4096, dtype=F16))


def _sage() -> Call:
    quantise = isolated("sageattention.triton.quant_per_block").per_block_int8
    full, causal = (
        isolated(f"sageattention.triton.attn_qk_int8_per_block{x}").forward for x in ("", "_causal")
    )
    q, k, v = (normal(size(4), 16, size(4096, 128), 128, dtype=F16) for _ in range(3))

    def call() -> list[Tensor]:
        q8, q_scale, k8, k_scale = quantise(q, k)
        return [run(q8, k8, v, q_scale, k_scale)[0] for run in (full, causal)]

    return call


def _bitsandbytes() -> Call:
    four = isolated("bitsandbytes.backends.triton.kernels_4bit")
    eight = isolated("bitsandbytes.backends.triton.kernels_8bit_quant")
    x, code = normal(size(8192) * 4096), torch.linspace(-1, 1, 256).cuda()
    packed, back = torch.zeros(len(x) // 2, dtype=torch.uint8).cuda(), torch.zeros_like(x)
    scales = normal(len(x) // 64, dtype=F32)

    def call() -> list[Tensor]:
        four.quantize_4bit_blockwise_triton(x, 64, "nf4", len(scales), scales, len(x), packed)
        four.dequantize_4bit_impl(packed, scales, 64, "nf4", BF16, back)
        coded, largest = eight.quantize_blockwise_triton(x, code, 256)
        return [back, eight.dequant_8bit_blockwise(coded, largest, code, 256, BF16)]

    return call


def _lora() -> Call:
    shrink, expand = (sglang(f"lora.dense.sgemm_lora_{x}", "lora.dense.") for x in "ab")
    x, lengths = normal(size(8192), 4096), integers([size(8192) // 16] * 16)
    batch = SimpleNamespace(
        bs=16,
        max_len=len(x) // 16,
        seg_lens=lengths,
        seg_indptr=integers(range(0, len(x) + 1, len(x) // 16)),
        weight_indices=integers(torch.arange(16) % 8),
        lora_ranks=integers([32] * 8),
        scalings=torch.ones(8).cuda(),
        permutation=None,
    )
    down, up = normal(8, 32, 4096, scale=0.1), normal(8, 4096, 32)
    return lambda: expand.sgemm_lora_b_fwd(shrink.sgemm_lora_a_fwd(x, down, batch), up, batch)


def _logits() -> Call:
    mask = sglang("grammar.bitmask_ops").apply_token_bitmask_inplace_triton
    cap = sglang("activation.softcap").softcap_to_float32_logits
    x, allowed = normal(size(256), 128256), _packed(size(256), 128256 // 32)
    out = x.float()
    return lambda: (cap(x, 30.0, out), mask(out, allowed), out)


_CASES: dict[str, Callable[[], Call]] = {
    "vllm unified decode": partial(_unified, 64, 1),
    "vllm unified prefill": partial(_unified, 4, 2048),
    "vllm prefix prefill": _prefix,
    "vllm merge states": _merge,
    "vllm awq matmul": _awq,
    "vllm scaled matmul": _scaled,
    "vllm conv1d": _convolution,
    "conch decode": _conch_decode,
    "conch prefill": _conch_prefill,
    "conch int4 matmul": _conch_int4,
    "gemlite int4 1 row": partial(_gemlite, 1),
    "gemlite int4 32 rows": partial(_gemlite, 32),
    "gemlite int4 2048 rows": partial(_gemlite, 2048),
    "sglang lora": _lora,
    "sglang logits": _logits,
    "sage attention": _sage,
    "bitsandbytes quantise": _bitsandbytes,
}
CASES = {name: Case(make, 10, is_extra=True) for name, make in _CASES.items()}
