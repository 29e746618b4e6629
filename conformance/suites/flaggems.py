"""FlagGems' operators, which replace PyTorch's through `use_gems`. They need PyYAML, SciPy and
SQLAlchemy.
"""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

SUITE = Suite(
    "flagos-ai/FlagGems at ed2508bc",
    tests=["tests/test_*.py"],
    python_path=["src", "."],
    exclude_if=larger_than(1 << 20),
    upstream_skips=[
        *(
            "Issue #*",
            "RDNA4 *",
            "trunc_divide uses *",
            "causal + attn_bias*",
            "per-channel mode *",
        ),
        *("dim out of bounds*", "Invalid dim*"),
    ],
    card="h100",
    needs_launch=True,
)
