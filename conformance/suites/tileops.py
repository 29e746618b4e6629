"""The operators of TileOPs, a library of TileLang kernels. They need einops and PyYAML."""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

SUITE = Suite(
    "tile-ai/TileOPs at 52dbc086",
    tests=["tests/ops/**/test_*.py"],
    python_path=["src", "."],
    exclude_if=larger_than(1 << 22),
    upstream_skips=[
        *("*>= 2 CUDA devices", "*at least 2 GPUs", "*torchrun*"),
        *("*the H200 one", "*requires H200", "*validated on H200"),
    ],
    excluded_outcomes=dict.fromkeys(["vllm not ", "vLLM not "], "compares with vLLM's C++"),
    card="h100",
    needs_launch=True,
)
