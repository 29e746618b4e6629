"""Checking changes no result, and its memory is bounded and given back."""

import subprocess
import sys

import numpy as np
import pytest

from anytile import runtime
from tests.support import kernels


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(x, marks=pytest.mark.long) for x in range(12, 400))]
)
def test_generated_kernels_give_the_interpreters_results(seed):
    kernels.check(seed, runtime.Mode.CHECKER)


def test_the_record_says_what_was_launched():
    import anytile.cutile as ct

    @ct.kernel
    def copy(x, out):
        ct.store(out, 0, ct.load(x, 0, 4))

    arrays, grids = tuple(np.ones(4, np.float32) for _ in range(2)), []
    with runtime.checking(lambda function, grid, arguments: grids.append(grid)) as record:
        for _ in range(2):
            ct.launch(None, (1,), copy, arrays)
    ct.launch(None, (1,), copy, arrays)
    assert (record.launches, grids) == (2, [(1, 1, 1)] * 2)


_MEASURE = """
import re, numpy as np, anytile.triton as triton, anytile.triton.language as tl
from anytile import runtime

@triton.jit
def update(x, flag, SYNC: tl.constexpr):
    i = (tl.program_id(0) * 1024 + tl.arange(0, 1024)) * 2
    tl.store(x + i, tl.load(x + i) + 1)
    if SYNC and tl.program_id(0) == 0:
        tl.store(x, tl.atomic_add(flag, 1))

def resident(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

touched, flag = 1 << 23, np.zeros(1, np.int32)
x = np.zeros(16 * touched, np.int8)[::2]
x[:touched] = 1
with runtime.checking():
    for sync in (False, True):
        update[(1,)](x, flag, sync), update[(touched // 1024,)](x, flag, sync)
        open("/proc/self/clear_refs", "w").write("5")
        before = resident("VmRSS")
        update[(touched // 1024,)](x, flag, sync)
        print((resident("VmHWM") - before) / touched, (resident("VmRSS") - before) / touched)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_shadow_memory_is_for_the_elements_touched_and_is_freed(tmp_path):
    (script := tmp_path / "measure.py").write_text(_MEASURE)
    said = subprocess.check_output([sys.executable, script], text=True, timeout=120)
    plain, plain_left, ordered, ordered_left = map(float, said.split())
    assert (round(plain, 1), round(ordered, 1)) == (8, 16)
    assert plain_left < 0.1 and ordered_left < 0.1
