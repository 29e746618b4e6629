"""The search over plans, on the simulator and with a made-up clock."""

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime
from anytile.runtime import context


@triton.jit
def row_sum(x, out, n):
    total = tl.zeros((256,), tl.float32)
    for start in range(0, n, 256):
        total += tl.load(x + start + tl.arange(0, 256))
    tl.store(out, tl.sum(total))


@pytest.fixture
def search(torch):
    from benchmarks.case import Case
    from benchmarks.plans import search

    x, out = np.ones(1024, np.float32), np.zeros(1, np.float32)

    def run(time, expected=1024):
        case = Case(lambda: row_sum[(1,)](x, out, len(x)), lambda: None, lambda: out[0] == expected)
        with runtime.interpreting("cuda"):
            return search(case, time)

    return run


def test_it_walks_to_the_fastest_plan(search):
    def time(call, rests):
        mapping = context.current.overrides.mapping
        return 1 + abs(np.log2(mapping.threads / 16)) if mapping else 10

    default, best = search(time)
    assert (default.seconds, best.seconds, best.plan.mapping.threads) == (10, 1, 16)


def test_a_wrong_result_is_not_timed(search):
    with pytest.raises(AssertionError, match="a wrong result"):
        search(lambda call, rests: 1, expected=0)
