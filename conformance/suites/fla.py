"""The operators and modules of flash-linear-attention. They need einops and transformers."""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

SUITE = Suite(
    "fla-org/flash-linear-attention at bc3b101d",
    tests=["tests/ops/**/test_*.py", "tests/modules/test_*.py"],
    python_path=["."],
    environment={"HF_HUB_OFFLINE": "1"},
    exclude_if=larger_than(1 << 18),
    card="h100",
    needs_launch=True,
)
