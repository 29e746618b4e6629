"""Those of TileLang's examples that use only its public names, and name no hardware.

Each runs at small sizes and without its timing. Where an example has no check, or one that cannot
fail, the check here is ours. Some examples need einops or tqdm.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

from conformance.suite import Suite, import_file

Check = Callable[[Path], Any]


def _imported(check: Callable[[ModuleType], Any]) -> Check:
    return lambda path: check(import_file(path, path.stem))


def _call(function: str, *args: Any, **kwargs: Any) -> Check:
    return _imported(lambda example: getattr(example, function)(*args, **kwargs))


_main = partial(_call, "main")


def _script(options: str = "", then: Callable[[Any], Any] = lambda variables: None) -> Check:
    def run(path: Path) -> None:
        with mock.patch.object(sys, "argv", [str(path), *options.split()]):
            then(SimpleNamespace(**runpy.run_path(str(path), run_name="__main__")))

    return run


def _both(*checks: Check) -> Check:
    return lambda path: [check(path) for check in checks]


def _close(got: Any, expected: Any, tolerance: float) -> None:
    """Each error is within `tolerance` of the element's size plus the mean size."""
    import torch

    scale = float(expected[expected.isfinite()].float().abs().mean())
    torch.testing.assert_close(
        got.float(), expected.float(), rtol=tolerance, atol=tolerance * scale
    )


def _randn(*shape: int, dtype: str = "float32") -> Any:
    import torch

    return torch.randn(*shape, device="cuda").to(getattr(torch, dtype))


def _varlen_backward(example: Any) -> None:
    """It multiplies by zero what it never wrote of an output, so stale NaNs would show."""
    import torch

    with mock.patch.object(torch, "empty", torch.zeros):
        example.main(2, 4, 256, 256, 128, 2)


def _block_sparse_gemm(example: Any) -> None:
    a, b, mask = (
        _randn(256, 512, dtype="float16"),
        _randn(512, 384, dtype="float16"),
        _randn(2, 3, 16) > 0,
    )
    tiles = {"block_M": 128, "block_N": 128, "block_K": 32}
    got = example.blocksparse_matmul(
        a, b, mask, **tiles, num_stages=2, thread_num=128, enable_rasteration=True
    )
    _close(got, example.ref_program(a, b, mask, *tiles.values()), 1e-2)


def _sinkhorn_backward(example: Any) -> None:
    logits, gradient = _randn(64, 16, 16).requires_grad_(), _randn(64, 16, 16)
    result, _ = example.sinkhorn_forward(logits, 100)
    result.backward(gradient)
    with example.set_autotune_inputs(result.detach(), gradient):
        kernel = example.sinkhorn_bwd_implicit_cg.compile(n_stream=16)
    _close(kernel(result.detach(), gradient), logits.grad, 1e-2)


def _mla_fp8(example: Any) -> None:
    q, q_pe, k_pe = (
        _randn(*x, dtype="float16") for x in [(2, 64, 512), (2, 64, 64), (2, 256, 1, 64)]
    )
    kv = _randn(2, 256, 1, 512, dtype="float8_e4m3fn")
    got = example.flashattn(2, 64, 1, 256, 512, 64, 64, 64)(q, q_pe, kv, k_pe)
    _close(got, example.ref_program(q.float(), q_pe.float(), kv.float(), k_pe.float()), 2e-2)


def _indexer_logits(q: Any, k: Any, weights: Any) -> Any:
    scores = (q.float() @ k.float().transpose(-1, -2).unsqueeze(-3)).relu()
    return (scores * weights[..., None]).sum(-2)


def _lightning_indexer(example: Any) -> None:
    import torch

    q, kv = _randn(64, 32, 64, dtype="float8_e4m3fn"), _randn(1024, 64, dtype="float8_e4m3fn")
    scales, weights = _randn(1024).abs(), _randn(64, 32)
    starts = torch.arange(64, dtype=torch.int32, device="cuda") * 3
    ends, columns = starts * 4 + 200, torch.arange(1024, device="cuda")
    got = example.mqa_attn_return_logits_interface(q, kv, scales, weights, starts, ends)
    inside = (columns >= starts[:, None]) & (columns < ends[:, None])
    _close(got, (_indexer_logits(q, kv, weights) * scales).where(inside, -torch.inf), 1e-3)


def _deepseek_inference(example: Any) -> None:
    import torch

    x = _randn(40, 256, dtype="bfloat16")
    a, scales = example.act_quant(x)
    _close(scales, x.float().view(40, 2, 128).abs().amax(-1) / 448, 1e-5)
    restored = a.float() * scales.repeat_interleave(128, 1)
    _close(restored, x, 2**-4)
    b, b_scales = _randn(128, 256, dtype="float8_e4m3fn"), _randn(1, 2)
    with mock.patch.object(torch, "get_default_dtype", lambda: torch.bfloat16):
        got = example.fp8_gemm(a, scales, b, b_scales)
    _close(got, restored @ (b.float() * b_scales.repeat_interleave(128, 1)).T, 1e-2)
    q, k = _randn(2, 3, 32, 128, dtype="float8_e4m3fn"), _randn(2, 600, 128, dtype="float8_e4m3fn")
    q_scales, k_scales = _randn(2, 3, 32), _randn(2, 600)
    expected = _indexer_logits(q, k, q_scales) * k_scales[:, None]
    _close(example.fp8_index(q, q_scales, k, k_scales), expected, 1e-3)


def _topk_selector(example: Any) -> None:
    import torch

    x, starts = _randn(3, 8192), torch.zeros(3, dtype=torch.int32, device="cuda")
    got = example.tl_topk(x, starts, starts + 8192, 512).long()
    torch.testing.assert_close(got.sort().values, x.topk(512).indices.sort().values)


def _quantization(example: Any) -> None:
    """Its float8 reference is exact only on a GPU, where `x / 448` is `x * (1 / 448)`."""
    import torch

    x = _randn(256, 1024, dtype="bfloat16")
    for rounds in (False, True):
        got, scales = example.fp8_act_quant(x, block_size=128, round_scale=rounds)
        _close(scales, example.fp8_act_quant_ref(x, 128, rounds)[1], 1e-6)
        expected = (x / scales.repeat_interleave(128, 1)).clamp(-448, 448).to(got.dtype)
        assert torch.equal(got.float(), expected.float())
    example.test_fp4_act_quant()
    example.test_round_trip_error()


def _gqa_decode(example: Any) -> None:
    example.assert_similar = lambda got, expected, name: _close(got, expected, 5e-2)
    example.main(1, 32, 8, 1024, 128)


def _fp8_gemm_for_amd(example: Any) -> None:
    a, b = _randn(256, 512, dtype="float8_e4m3fn"), _randn(256, 512, dtype="float8_e4m3fn")
    _close(example.fp8_matmul(256, 256, 512)(a, b), a.float() @ b.float().T, 1e-2)


def _grouped_gemm(example: Any) -> None:
    """It only prints what `allclose` says."""
    import torch

    with mock.patch.object(torch, "allclose", lambda a, b, **_: _close(a, b, 1e-2) or True):
        example.run_tilelang_grouped_gemm([64, 128], 256, 256, 64, 128, 64, False, 2, 256)


def _online_softmax(script: Any) -> None:
    _close(script.Y, script.X.float().softmax(1), 1e-2)


_CHECKS: dict[str, Check] = {
    "attention_sink/example_gqa_sink_bwd_bhsd": _main(1, 4, 256, 64, 2, 128),
    "attention_sink/example_gqa_sink_bwd_varlen": _imported(_varlen_backward),
    "attention_sink/example_gqa_sink_fwd_varlen": _main(2, 4, 256, 256, 128, 2),
    "attention_sink/example_mha_sink_bwd_bhsd": _main(),
    "attention_sink/example_mha_sink_fwd_bhsd": _main(),
    "block_causal_attention/block_causal_attention": _main(),
    "block_causal_attention/block_causal_attention_varlen": _main(),
    "blocksparse_attention/example_tilelang_block_sparse_attn": _main(),
    "blocksparse_gemm/example_blocksparse_gemm": _imported(_block_sparse_gemm),
    "cast/example_group_per_split_token_cast_to_fp8": _main(512, 512, 2, 8, [128, 384]),
    "cast/example_per_token_cast_to_fp8": _main(256, 512),
    "convolution/example_convolution": _main(["--n=2", "--c=32", "--h=16", "--w=16"]),
    "convolution/example_convolution_autotune": _main(2, 64, 16, 16),
    "deepseek_deepgemm/example_deepgemm_fp8_2xAcc": _imported(
        lambda x: x.assert_tl_gemm_correctness(
            256, 256, 512, 128, x.T.float8_e4m3fn, x.T.bfloat16, x.T.float32
        )
    ),
    "deepseek_mhc/example_mhc_bwd": _imported(_sinkhorn_backward),
    "deepseek_mla/amd/benchmark_mla_decode_amd_tilelang": _script("--batch 2 --kv_ctx 256"),
    "deepseek_mla/example_mla_decode": _main(1, 64),
    "deepseek_mla/example_mla_decode_paged": _script("--batch 2 --h_q 64 --cache_seqlen 256"),
    "deepseek_mla/experimental/example_mla_decode_kv_fp8": _imported(_mla_fp8),
    "deepseek_v32/fp8_lighting_indexer": _imported(_lightning_indexer),
    "deepseek_v32/inference/kernel": _imported(_deepseek_inference),
    "deepseek_v32/topk_selector": _imported(_topk_selector),
    "deepseek_v4/act_quant": _imported(_quantization),
    "deepseek_v4/sparse_attn_fwd_sm90": _call("test_correctness", 1, 8, 64, 256, 64, 128),
    "dsa_hisa/block_sparse_mqa_fp8": _call("test_fp8_block_sparse_mqa", 256, 64, 128, 128, 2, 1),
    "dsa_hisa/clean_and_maintain_logits": _call("test_clean_and_maintain_logits", 256, 4096, 4),
    "dsa_hisa/fp8_block_mean_pooling": _call("test_fp8_block_mean_pooling", 2048, 128, 128, 2),
    "dsa_hisa/pool_mqa_fp8": _call("test_pool_mqa_fp8", 1024, 64, 128, 4, 256, 1),
    "dynamic_shape/example_dynamic": _main(300, 200, 520),
    "elementwise/example_elementwise_add": _main(),
    "flash_attention/example_gqa_bwd": _both(
        _main(1, 4, 256, groups=2), _main(1, 4, 256, groups=2, causal=True, use_atomic=False)
    ),
    "flash_attention/example_gqa_fwd_bshd": _main(1, 4, 256, 128, True, 2),
    "flash_attention/example_mha_bwd_bhsd": _main(1, 2, 256),
    "flash_attention/example_mha_bwd_bshd": _main(1, 2, 256, causal=True),
    "flash_attention/example_mha_fwd_bhsd": _main(),
    "flash_attention/example_mha_fwd_bshd": _main(1, 2, 256, is_causal=True),
    "flash_decoding/example_gqa_decode": _imported(_gqa_decode),
    "flash_decoding/example_gqa_decode_varlen_logits": _main(),
    "flash_decoding/example_mha_inference": _main(1, 2, 128, 512),
    "gemm/example_gemm": _main(),
    "gemm/example_gemm_intrinsics": _main(256, 256, 256),
    "gemm_fp8/example_tilelang_gemm_amd": _imported(_fp8_gemm_for_amd),
    "gemm_fp8/example_tilelang_gemm_fp8": _main(),
    "gemm_fp8/example_tilelang_gemm_fp8_2xAcc": _imported(
        lambda x: x.test_gemm_fp8(256, 256, 1024, x.T.float8_e4m3fn)
    ),
    "gemm_int4/example_tilelang_gemm_int4": _call("check_int4_gemm_correctness", 256, 256, 256),
    "gemm_sp/example_gemm_sp": _main(256, 256, 256),
    "gemm_splitk/example_tilelang_gemm_splitk": _main(),
    "gemm_splitk/example_tilelang_gemm_splitk_vectorize_atomicadd": _main(),
    "gemm_tcgen05/gemm_mma": _script(),
    "gemv/example_gemv": _main(do_bench=False),
    "grouped_gemm/example_grouped_gemm_bwd": _imported(_grouped_gemm),
    "grouped_gemm/example_grouped_gemm_fwd": _imported(_grouped_gemm),
    "grouped_gemm/example_grouped_gemm_fwd_ptr": _call("test_grouped_gemm_ptr"),
    "norm/layernorm": _script(),
    "norm/rms_norm": _call("test_rms_norm"),
    "online_softmax/online_softmax": _script(then=_online_softmax),
    "quickstart": _script(),
    "rand/rand_uint": _script(),
    "seer_attention/block_sparse_attn_tilelang": _main(),
    "topk/example_topk": _main([]),
    "visual_layout_inference/visual_layout_inference": _main(),
}


def _run(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    name = path.relative_to(Path.cwd() / "examples").with_suffix("").as_posix()
    with (
        mock.patch("tilelang.profiler.do_bench", return_value=1.0),
        mock.patch("tilelang.profiler.Profiler.do_bench", return_value=1.0),
    ):
        _CHECKS[name](path)


SUITE = Suite(
    "tile-ai/tilelang at a35008a4",
    scripts=[f"examples/{name}.py" for name in _CHECKS],
    run_script=_run,
    pytest_args=["--noconftest"],
)
