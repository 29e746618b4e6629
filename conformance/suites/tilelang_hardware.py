"""Those of TileLang's examples that name Hopper's hardware, such as warp roles and mbarriers.

Each runs at small sizes and without its timing. They need einops.
"""

from pathlib import Path
from typing import Any
from unittest import mock

from conformance.suite import Suite, import_file


def _split_mla(example: Any) -> None:
    """Its `main` never splits the keys, which is a second kernel."""
    import torch

    example.main(1, 64)
    kernel = example.flashattn(1, 64, 1, 512, 512, 64, 64, 64, 2, 576**-0.5)
    inputs = [torch.randn(*x.shape, device="cuda").half() for x in kernel.params[:-1]]
    torch.testing.assert_close(kernel(*inputs), example.ref_program(*inputs), rtol=1e-2, atol=1e-2)


def _sparse_mla(example: Any) -> None:
    """The second leaves some indices past the end of the keys."""
    example.test_sparse_mla_fwd_pipelined(S=2, SKV=512, H=64, topk=256, q_start_s_index=400)
    example.test_sparse_mla_fwd_pipelined(S=2, SKV=512, H=64, topk=256, q_start_s_index=200)


def _vertical_slash(example: Any) -> None:
    """Its indices come from a CUDA extension, so the ones here are ours."""
    import torch

    q, k, v = (torch.randn(1, 1, 256, 64, device="cuda").half() for _ in range(3))
    blocks = [[0], [64], [128], [0, 128, 192]]
    columns = [[], [3, 17], list(range(1, 128)), [64, 70, 127]]
    is_seen = torch.zeros(256, 256, dtype=torch.bool, device="cuda")
    tables = []
    for rows, size, width in ((blocks, 4, 64), (columns, 128, 1)):
        for number, row in enumerate(rows):
            for first in row:
                is_seen[64 * number : 64 * number + 64, first : first + width] = True
        padded = [row + [0] * (size - len(row)) for row in rows]
        for table in ([*map(len, rows)], padded):
            tables.append(torch.tensor([[table]], dtype=torch.int32, device="cuda"))
    got = example._tl_vs_sparse_flashattn(1, 1, 256, 64, 128, 4)(q, k, v, *tables)
    scores = (q.float() @ k.float().mT / 8).masked_fill(~is_seen.tril(), -torch.inf)
    torch.testing.assert_close(got.float(), scores.softmax(-1) @ v.float(), rtol=1e-2, atol=1e-2)


def _gemm(example: Any) -> None:
    example.main(128, 256, 512)


_CHECKS = {
    "deepseek_mla/example_mla_decode_ws": _split_mla,
    "deepseek_v32/sparse_mla_fwd_pipelined": _sparse_mla,
    "deepseek_v32/sparse_mla_fwd_seesaw": _sparse_mla,
    "minference/example_vertical_slash_sparse_attn": _vertical_slash,
    "warp_specialize/example_warp_specialize_flashmla": lambda x: x.main(kv_ctx=384),
    "warp_specialize/example_warp_specialize_gemm_barrierpipe_stage2": _gemm,
    "warp_specialize/example_warp_specialize_gemm_copy_0_gemm_1": _gemm,
    "warp_specialize/example_warp_specialize_gemm_copy_1_gemm_0": _gemm,
    "warp_specialize/example_warp_specialize_gemm_copy_gemm_0_1": lambda x: x.main(),
    "warp_specialize/example_warp_specialize_gemm_softpipe_stage2": _gemm,
}


def _run(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    name = path.relative_to(Path.cwd() / "examples").with_suffix("").as_posix()
    with (
        mock.patch("tilelang.profiler.do_bench", return_value=1.0),
        mock.patch("tilelang.profiler.Profiler.do_bench", return_value=1.0),
    ):
        _CHECKS[name](import_file(path, path.stem))


SUITE = Suite(
    "tile-ai/tilelang at a35008a4",
    scripts=[f"examples/{name}.py" for name in _CHECKS],
    run_script=_run,
    pytest_args=["--noconftest"],
)
