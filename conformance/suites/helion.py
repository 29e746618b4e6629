"""Helion's examples, as its own tests run them: at small sizes, each with a fixed configuration.

They need the filecheck and psutil packages.
"""

from conformance.suite import Suite

SUITE = Suite(
    "pytorch/helion at v1.4.0",
    tests=["test/test_examples.py"],
    python_path=["."],
    environment={"HELION_AUTOTUNE_EFFORT": "none"},
    needs_launch=True,
)
