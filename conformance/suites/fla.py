"""The operators and modules of flash-linear-attention. They need einops and transformers."""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

_CUDA_LIBRARIES = (
    *("*flash-attn*", "*flash_qla package", "*flash_kda package"),
    *("causal_conv1d is not installed*", "mamba_ssm is not installed*"),
)

SUITE = Suite(
    "fla-org/flash-linear-attention at bc3b101d",
    tests=["tests/ops/**/test_*.py", "tests/modules/test_*.py"],
    python_path=["."],
    environment={"HF_HUB_OFFLINE": "1"},
    exclude_if=larger_than(1 << 18),
    excluded_outcomes=dict.fromkeys(_CUDA_LIBRARIES, "needs another library's CUDA C++"),
    upstream_skips=[
        *("*only exercised on NPU", "*Blackwell*", "*SM120 flag is set", "FIXME"),
        *("invalid split_at", "Skipping D=* with default_config", "GQA (*) is not supported by *"),
        "*chunk_size * is not routed on this device",
    ],
    card="h100",
    needs_launch=True,
)
