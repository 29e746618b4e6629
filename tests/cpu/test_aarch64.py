"""Runs AArch64 code. Debian has the tools as `qemu-user` and `gcc-aarch64-linux-gnu`."""

import subprocess
import sys

import numpy as np
import pytest

from anytile import runtime
from tests.cpu.test_split_reductions import LONG, row_sums
from tests.support import emulation, kernels

pytestmark = pytest.mark.long

# A process of its own, as the workloads need the import aliases.
WORKLOADS = """
import sys
import torch
from anytile import runtime
from benchmarks.suites import workloads
from tests.support import emulation

torch.manual_seed(0)  # the check is relative, and a lone row's sum may fall near zero
with emulation.available() as target, runtime.interpreting(emulation.WAY):
    for name, make in workloads.cases("cpu", 64, "benchmarks/workloads", sys.argv[1]):
        before = target.launches
        print(name, bool(make().agrees()) and target.launches > before)
"""


@pytest.mark.parametrize(("language", "count"), [("triton", 21), ("cutile", 4), ("tilelang", 3)])
def test_the_workloads_are_right(language, count):
    command = [sys.executable, "-m", "anytile", "run", "-", language]
    run = subprocess.run(command, input=WORKLOADS, stdout=subprocess.PIPE, text=True, check=True)
    verdicts = run.stdout.splitlines()
    assert [x for x in verdicts if not x.endswith(" True")] == []
    assert len(verdicts) == count


@pytest.mark.parametrize("seed", range(7000, 7060))
def test_generated_kernels_match_the_interpreter(seed):
    with emulation.available() as target:
        kernels.check(seed, emulation.WAY)
    assert target.launches


def test_a_split_reduction_is_right():
    x = (np.arange(LONG + 17) % 7).astype(np.float32)
    with emulation.available() as target, runtime.interpreting(emulation.WAY):
        for rows in (3, 17):
            row_sums[(rows,)](x, out := np.zeros(rows, np.float32), LONG, 1, 64)
            assert out.tolist() == [x[row : row + LONG].sum() for row in range(rows)]
    assert target.guests[0].layout.parts > 1
