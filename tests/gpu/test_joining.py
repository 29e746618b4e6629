"""Chains of dots over the slices of two tiles."""

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.joining import join_dots
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def stepping(starts, is_transposed=False, keeps_first=False, shift=0):
    def body(a, b, out):
        left, right = (ir.load(whole(x, (32, 64), ir.F16), ir.F16) for x in (a, b))
        right = right if is_transposed else ir.load(whole(b, (64, 32), ir.F16), ir.F16)
        totals = [ir.constant(1, ir.F32, (32, 32))]
        for start in starts:
            part = ir.slice_along(right, int(is_transposed), (start + shift) % 64, 16)
            part = ir.permute(part, (1, 0)) if is_transposed else part
            totals.append(ir.dot(ir.slice_along(left, 1, start, 16), part, totals[-1]))
        ir.store(whole(out, (32, 32), ir.F32), totals[-1] + totals[1 if keeps_first else 0])

    return body, [*(random_array((32, 64), ir.F16, x) for x in range(2)), np.zeros((32, 32), "f4")]


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("starts", "options", "dots"),
    [
        ([0, 16, 32, 48], {}, 1),
        ([0, 16, 32, 48], {"keeps_first": True}, 4),
        ([0, 16, 32, 48], {"shift": 16}, 4),
        ([0, 16, 32], {}, 3),
        ([16, 32, 48], {}, 3),
        ([0, 32, 32, 48], {}, 4),
        ([32, 0, 16, 32, 48], {}, 2),
    ],
)
def test_only_a_whole_chain_is_joined(check, starts, options, dots, is_transposed):
    body, arguments = stepping(starts, is_transposed, **options)
    assert len(named(join_dots(build(body, arguments)), "dot")) == dots
    check(body, *arguments)
