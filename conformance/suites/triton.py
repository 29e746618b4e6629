"""Triton's own tests of its language."""

from pathlib import Path

from conformance.suite import Suite

_TOPICS = (
    "core",
    "standard",
    "random",
    "block_pointer",
    "tensor_descriptor",
    "tuple",
    "conversions",
)

SUITE = Suite(
    "triton-lang/triton-cpu at 910ba2e9",
    tests=[f"python/test/unit/language/test_{topic}.py" for topic in _TOPICS],
    stand_ins={"triton._internal_testing": Path("python/triton/_internal_testing.py")},
)
