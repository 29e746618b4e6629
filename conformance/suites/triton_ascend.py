"""The unit tests of Triton's Ascend dialect. They need SciPy and einops."""

from conformance.suite import Suite

_FOLDER = "third_party/ascend/unittest/pytest_ut"

SUITE = Suite(
    "triton-lang/triton-ascend at a84b1eb5",
    tests=[f"{_FOLDER}/test_*.py"],
    python_path=[_FOLDER],
)
