"""FlagGems' operators, which replace PyTorch's through `use_gems`. They need PyYAML, SciPy and
SQLAlchemy.
"""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

_OTHER_LIBRARIES = (
    *("vLLM ", "vllm ", "*requires vLLM", "requires cuda * vllm ", "need VLLM", "DeepGEMM not "),
    *(
        "TransformerEngine not ",
        "*not found in TransformerEngine",
        "transformer_engine_torch is not",
    ),
    *("*FlagTree", "TLE ", "*with TLE support"),
)

SUITE = Suite(
    "flagos-ai/FlagGems at ed2508bc",
    tests=["tests/test_*.py"],
    python_path=["src", "."],
    exclude_if=larger_than(1 << 20),
    upstream_skips=[
        *(
            "Is*ue* #*",
            "#*",
            "https://github.com/*",
            "Compiler Error",
            "Skip * to avoid CI timeout",
        ),
        *("RDNA4 *", "Ascend-specific *", "*require NPU", "*(SM100+)"),
        *("trunc_divide uses *", "causal + attn_bias*", "per-channel mode *", "pdist requires *"),
        *("dim out of bounds*", "Invalid dim*", "dim * >= len(shape) *", "dim1 and dim2 must *"),
        *("torch does not support fp16/bf16 SVD", "SVD shape out of range"),
    ],
    excluded_outcomes=dict.fromkeys(_OTHER_LIBRARIES, "needs another library's C++"),
    card="h100",
    needs_launch=True,
)
