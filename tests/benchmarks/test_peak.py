"""The problems that are timed against cuBLAS and PyTorch's attention, made small."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.torch

_SCRIPT = """
import sys
from anytile import compat
compat.install_aliases()
from benchmarks.peak import cases

problem = next(make for _, name, make in cases.problems("cpu", 16) if name == sys.argv[1])()
for steps in problem.methods.values():
    calls = [next(iter(step.values())) for step in steps]
    print(problem.check(lambda: [call() for call in calls])(), problem.check(lambda: None)())
"""


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("backward 4096x64 causal", 2),
        *(
            pytest.param(name, 1, marks=pytest.mark.long)
            for name in ("forward 4096x128", "matmul 4096x4096x4096 bfloat16 tilelang")
        ),
    ],
)
def test_each_method_is_right_and_the_check_can_fail(name, methods):
    output = subprocess.check_output([sys.executable, "-c", _SCRIPT, name], text=True)
    assert output.splitlines() == ["True False"] * methods
