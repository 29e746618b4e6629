"""Programs of unequal lengths start longest first."""

import itertools
import math

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.ordering import Order, order_of, reorder_programs
from anytile.interpreter import Interpreter
from tests.cuda.harness import build, random_array, region, whole


def products(bounds, last=lambda out: None):
    def body(a, out, n):
        def add(index, carried):
            view = ir.Access.dense(a, ir.F16, (16, 16), ir.as_i64(index) * 512)
            return [ir.dot(tile := ir.load(view, ir.F16), tile, carried[0])]

        start, stop = (ir.constant(0, ir.I32) + x for x in bounds(ir.program_id(0), n))
        (total,) = ir.for_(start, stop, 1, [ir.constant(0, ir.F32, (16, 16))], add)
        ir.store(whole(out, (16, 16), ir.F32), total)
        last(out)

    return body, random_array((8, 16, 16), ir.F16), np.zeros((7, 16, 16), np.float32), 6


BOUNDS = {
    "causal": (lambda i, n: (0, ir.minimum(i + 1, n)), Order(0, True)),
    "backward": (lambda i, n: (i, n), Order(0, False)),
    "reversed by its author": (lambda i, n: (0, ir.num_programs(0) - i), Order(0, False)),
    "another axis": (lambda i, n: (0, ir.program_id(2) * 2 + 1), Order(2, True)),
    "window": (lambda i, n: (i, i + 2), None),
    "even": (lambda i, n: (0, n), None),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_the_order_follows_the_loop(check, name):
    bounds, order = BOUNDS[name]
    body, *arguments = products(bounds)
    assert order_of(build(body, arguments)) == order
    check(body, *arguments, programs=7, plan={"longest_first": True})


def test_programs_that_may_wait_for_each_other_keep_their_order():
    def wait(flag):
        ir.while_([], lambda _: ir.load(whole(flag, (), ir.I32), ir.I32, volatile=True) < 1, list)

    body, *arguments = products(BOUNDS["causal"][0], wait)
    assert order_of(build(body, arguments)) is None


@pytest.mark.parametrize(
    "grid", [(1, 1, 1), (5, 3, 2), (100, 7, 1), (2, 1, 300), (257, 2, 1)], ids=str
)
@pytest.mark.parametrize("order", [Order(0, True), Order(1, False), Order(2, True)], ids=str)
def test_every_program_runs_once_and_a_short_one_last(grid, order):
    def body(log):
        one = ir.constant(1, ir.I32)
        turn = ir.atomic("add", ir.Access.dense(log, ir.I32, ()), one, order="relaxed")
        for axis in range(3):
            place = ir.Access.dense(log, ir.I32, (), ir.as_i64(turn) * 12 + 12 + 4 * axis)
            ir.store(place, ir.program_id(axis))

    log = np.zeros((1 + math.prod(grid), 3), np.int32)
    Interpreter().launch(reorder_programs(build(body, [log]), order), grid, [region(log)])
    assert sorted(map(tuple, log[1:].tolist())) == [*itertools.product(*map(range, grid))]
    assert log[-1, order.axis] == (0 if order.is_reversed else grid[order.axis] - 1)
