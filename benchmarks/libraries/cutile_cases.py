"""NVIDIA's own cuTile kernels, from tilegym 1.5.1, at real sizes."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from types import ModuleType

import torch
from torch import Tensor

from benchmarks.case import Call
from benchmarks.libraries import card
from benchmarks.libraries.case import Case
from benchmarks.libraries.inputs import (
    BF16,
    F16,
    F32,
    FP8,
    decay,
    indices,
    integers,
    library,
    normal,
    sequence,
    size,
    together,
    with_gradients,
)


def _tilegym() -> ModuleType:
    os.environ["TILEGYM_DISABLE_AUTOTUNE"] = "1"  # Both sides get the default tiles and hints.
    sys.modules["transformers"] = None  # It is optional, and takes seconds to import.
    tilegym = library("tilegym")
    with card.released():
        tilegym.set_backend("cutile")
    return tilegym


def _suite(name: str) -> ModuleType:
    _tilegym()
    return library(f"tilegym.suites.{name}")


def _op(name: str, make: Callable[[], Sequence[object]], **options: object) -> Callable[[], Call]:
    return lambda: partial(attrgetter(name)(_tilegym().ops), *make(), **options)


def _squares(n: int = 4096, dtype: torch.dtype = F16, count: int = 2) -> list[Tensor]:
    return [normal(size(n, 256), size(n, 256), dtype=dtype) for _ in range(count)]


def _batches() -> list[Tensor]:
    return [normal(size(16), size(2048, 256), size(2048, 256), dtype=F16) for _ in range(2)]


def _heads(*counts: int, length: int = 4096, batch: int = 4) -> list[Tensor]:
    return [normal(size(batch), count, size(length), 128, dtype=F16) for count in counts]


def _decoding() -> list[object]:
    return [*_heads(32, length=1, batch=32), *_heads(8, 8, length=8192, batch=32), 0.09]


def _latent() -> list[Tensor]:
    batch, length = size(64), size(4096, 128)
    shapes = (batch, 128, 512), (batch, 128, 64), (batch, length, 512), (batch, length, 64)
    return [normal(*shape, dtype=F16, scale=0.3) for shape in shapes]


def _delta() -> list[Tensor]:
    short = {"length": 2048, "batch": 2}
    qkv = [sequence(scale=0.1, **short) for _ in range(3)]
    return [*qkv, decay(**short), sequence(width=0, **short).sigmoid()]


def _rows(width: int = 4096, count: int = 16384) -> Tensor:
    return normal(size(count), width)


def _rotation() -> list[Tensor]:
    angles = normal(1, size(4096), 128, dtype=F16)
    return [*_heads(32, 8), angles.cos(), angles.sin()]


def _norm() -> list[object]:
    return [_rows(), (4096,), normal(4096), normal(4096), 1e-5]


def _scaled() -> list[object]:
    n = size(4096, 256)
    scales = normal(n, n // 128, dtype=F32), normal(n // 128, n // 128, dtype=F32)
    tiles = {f"BLOCK_SIZE_{axis}": 128 for axis in "MNK"} | {"GROUP_SIZE_M": 16}  # or it would tune
    return [*_squares(dtype=FP8), *scales, [128, 128], tiles]


def _align_experts() -> Call:
    chosen = integers(torch.rand(size(4096), 64).topk(8).indices)
    align = _op("cutile.moe_align_block_size", lambda: [chosen, 64, 64])()
    return lambda: align()[::2]  # The list of experts ends in memory that is never written.


def _attention_variants() -> Call:
    ops, (q, k, v) = _tilegym().ops, _heads(16, 16, 16)
    rotary = q[..., :64].contiguous(), k[:, :1, :, :64].contiguous()
    return together(
        partial(ops.gemma_attention, q, k, v, window_size=1024, soft_cap=50.0),
        partial(ops.swa_attention, q, k, v, 1024),
        partial(ops.mla, q, k, v, *rotary, True, 0.07),
    )


def _recurrent() -> Call:
    return partial(_tilegym().ops.recurrent_gated_delta_rule, *_delta())


def _liger_norms() -> Call:
    ops, x, weight = _suite("liger"), _rows(), normal(4096)
    images, channels = normal(size(32), 256, 3136, dtype=F32), normal(256, dtype=F32)
    return together(
        with_gradients(partial(ops.rms_norm, eps=1e-6, in_place=False), x, weight),
        with_gradients(ops.layer_norm, x, weight, weight.clone()),
        with_gradients(ops.dyt, x, normal(1), weight),
        with_gradients(lambda x, w: ops.group_norm(x, 256, 32, w, w), images, channels),
    )


def _liger_losses() -> Call:
    ops, logits = _suite("liger"), _rows(32000, 4096)
    labels, chances = indices(32000, len(logits)), logits.softmax(1)
    return together(
        with_gradients(lambda x: ops.cross_entropy(x.clone(), labels), logits),
        with_gradients(partial(ops.kl_div, y_true=chances), logits.log_softmax(1)),
        with_gradients(ops.softmax, logits),
        partial(ops.geglu, logits, logits),
    )


def _small_kernels() -> Call:
    ops, x = _tilegym().ops, _rows()
    return together(
        partial(ops.dropout, x, 7),
        partial(ops.transpose, x),
        partial(_suite("flashinfer.ops").per_token_group_quant_8bit, x, 128),
    )


def _paged_decode() -> Call:
    run, batch, pages = _suite("flashinfer.ops").decode_attention_kv_paged, size(64), 64
    q, (k, v) = normal(batch, 32, 128), [normal(batch * pages, 64, 8, 128) for _ in range(2)]
    table = integers(torch.randperm(len(k)).view(batch, pages))
    return partial(run, q, k, v, integers([pages * 64] * batch), table, 0.09, 1.0, pages * 64)


CASES = {
    "tilegym matmul": Case(_op("matmul", _squares, static_persistent=False)),
    "tilegym persistent matmul": Case(_op("matmul", _squares, static_persistent=True)),
    "tilegym fp8 matmul": Case(_op("matmul", partial(_squares, dtype=FP8))),
    "tilegym batched matmul": Case(_op("bmm", _batches)),
    "tilegym grouped matmul": Case(
        _op("group_gemm", lambda: [_squares(2048, count=4) for _ in range(2)]), 10
    ),
    "tilegym attention": Case(_op("fmha", partial(_heads, 16, 16, 16), is_causal=False)),
    "tilegym causal attention": Case(_op("fmha", partial(_heads, 32, 8, 8), is_causal=True)),
    "tilegym decode": Case(_op("fmha_decode", _decoding)),
    "tilegym latent decode": Case(_op("mla_decoding", _latent, sm_scale=0.04), 10),
    "tilegym gated delta rule": Case(_op("chunk_gated_delta_rule", _delta), 30),
    "tilegym rms norm": Case(_op("rms_norm", lambda: (_rows(), (4096,), normal(4096), 1e-5))),
    "tilegym softmax": Case(_op("softmax", lambda: [_rows()])),
    "tilegym silu and mul": Case(_op("silu_and_mul", lambda: [_rows(16384, 8192)])),
    "tilegym layer norm": Case(_op("persistent_layer_norm", _norm), is_extra=True),
    "tilegym rope": Case(_op("apply_rope_base", _rotation), is_extra=True),
    "tilegym moe align": Case(_align_experts, is_extra=True),
    "tilegym fp8 block matmul": Case(
        _op("cutile.fp8_quantization_matmul.w8a8_block_fp8_matmul", _scaled, output_dtype=BF16),
        is_extra=True,
    ),
    "tilegym attention variants": Case(_attention_variants, 20, is_extra=True),
    "tilegym recurrent delta rule": Case(_recurrent, is_extra=True),
    "tilegym liger norms": Case(_liger_norms, 20, is_extra=True),
    "tilegym liger losses": Case(_liger_losses, 20, is_extra=True),
    "tilegym small kernels": Case(_small_kernels, 10, is_extra=True),
    "tilegym paged decode": Case(_paged_decode, 10, is_extra=True),
}
