"""NVIDIA's own cuTile kernels, from tilegym 1.5.1, at real sizes."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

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
    integers,
    library,
    normal,
    sequence,
    size,
)


def _op(name: str, make: Callable[[], Sequence[object]], **options: object) -> Callable[[], Call]:
    def case() -> Call:
        os.environ["TILEGYM_DISABLE_AUTOTUNE"] = "1"  # Both sides get the default tiles and hints.
        sys.modules["transformers"] = None  # It is optional, and takes seconds to import.
        tilegym = library("tilegym")
        with card.released():
            tilegym.set_backend("cutile")
        return partial(attrgetter(name)(tilegym.ops), *make(), **options)

    return case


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
}
