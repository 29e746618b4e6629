"""The tests of TileGym, a library of cuTile kernels."""

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

SUITE = Suite(
    "NVIDIA/TileGym at 75a1430",
    tests=["tests/ops/**/test_*.py", "tests/suites/**/test_*.py"],
    python_path=["src", "."],
    environment={"TILEGYM_DISABLE_AUTOTUNE": "1"},
    exclusions={
        "*::test_perf*": "is a benchmark",
        **dict.fromkeys(["*cutile_rs*", "*cutile-rs*"], "its kernel is in Rust"),
    },
    upstream_skips=[
        *("Skip due to CuTile MLA *", "multi_wave_cached mode is not implemented *"),
        *("random result mismatch *", "*hangs in CI*"),
        *("Skip * cutile not support*", "Skip non-causal *", "cutile haven't support it"),
        *("*utile transpose_* is not supported*", "CuTile non-persistent kernel doesn't *"),
        *("ragged_bmm only supports *", "scale_ue8m0 *", "scale_tma_aligned requires *"),
        *("trivial dim", "invalid dim", "All-zero m_sizes *", "Number of queries cannot *"),
        *("PyTorch reference too slow *", "Skip float8_e4m3fn because *", "Skip * type now"),
        *("Skipping fp32 tests due to *", "Skipping static_persistent test *"),
        *("Skip matmul due to result mismatch *", "Cutile uses too much memory *"),
        "Requires TileIR bytecode V_13_3+ *",  # and features that no release of cuTile turns on
    ],
    exclude_if=larger_than(1 << 22),
    card="h100",
    needs_launch=True,
)
