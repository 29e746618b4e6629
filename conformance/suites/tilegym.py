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
    ],
    exclude_if=larger_than(1 << 22),
    card="h100",
    needs_launch=True,
)
