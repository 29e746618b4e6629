"""The tests of triton_kernels, the library of expert matmuls in Triton's repository."""

from pathlib import Path

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import Suite

_TESTS = "python/triton_kernels/tests"

SUITE = Suite(
    "triton_kernels, from triton-lang/triton-cpu at 910ba2e9",
    tests=[f"{_TESTS}/test_matmul.py"],
    python_path=["python/triton_kernels"],
    stand_ins={"triton._internal_testing": Path("python/triton/_internal_testing.py")},
    exclude_if=larger_than(1 << 34),
    upstream_skips=[
        *("NYI*", "FIXME*", "inner_expt_opt *", "inapplicable opt_flags *", "X swizzling *"),
        *("Shuffled MXFP4 *", "Hopper mxfp4 *", "*capability < 10", "*only tested on AMD *"),
    ],
    card="h100",
    needs_launch=True,
)
