"""Loops of a constant length: their partial last tile, and what is left over from unrolling."""

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.peeling import peel_tails
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def weighted_sums(start, stop):
    def body(source, target):
        def add(index, carried):
            view = ir.Access.view(source, (64,), ir.as_i64(index) * 4, [4], [0], [stop - index])
            tile = ir.load(view, ir.I32, ir.constant(1, ir.I32))
            return ir.if_(ir.equal(index, start), lambda: [tile], lambda: [carried[0] * 3 + tile])

        (total,) = ir.for_(ir.constant(start, ir.I32), stop, 64, [ir.iota(64)], add)
        ir.store(whole(target, (64,), ir.I32), total)

    return body, random_array(stop, ir.I32), np.zeros(64, np.int32)


@pytest.mark.parametrize("bounds", [(0, 200), (0, 449), (0, 704), (0, 701), (64, 1025)], ids=str)
@pytest.mark.parametrize("unroll", [1, 4])
def test_every_iteration_runs_once_and_in_order(check, bounds, unroll):
    check(*weighted_sums(*bounds), plan={"unroll": unroll})


def test_whole_tiles_lose_their_bounds():
    body, *arguments = weighted_sums(0, 701)
    loads = named(peel_tails(build(body, arguments)), "load")
    assert [ir.Access.split(op.operands)[0].highs[0].value for op in loads] == [64, 61]
