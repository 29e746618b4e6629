"""Tiles of output that leave by TMA."""

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import ThreadMapping
from anytile.cuda.pipelines.stores import output_of
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import operand

PLAN = {"persistent_blocks": 2, "tma_store": True, "producer": True}


def products(dtype=ir.F16, shape=(64, 128), by_columns=False, finish=lambda c, x: x, rows=None):
    """Each program's tile lies beside the last one's, in rows that are wider than all of them."""
    m, n = shape

    def body(a, b, c, depth, pitch):
        def add(step, sums):
            first = step + ir.program_id(0) * 16
            x = operand(a, ir.F16, (m, 32), first, 1024, 256, depth_axis=1, fastest=1)
            y = operand(b, ir.F16, (32, n), step, 1024, n, depth_axis=0, fastest=1)
            return [ir.dot(x, y, sums[0])]

        (sums,) = ir.for_(0, depth, 32, [ir.constant(0, ir.F32, shape)], add)
        strides = [ir.as_i64(pitch) * dtype.size, dtype.size][:: -1 if by_columns else 1]
        start = ir.as_i64(ir.program_id(0)) * (128 * dtype.size)
        out = ir.Access.view(c, shape, start, strides, [0, 0], [rows() if rows else m, n])
        ir.store(out, ir.cast(finish(c, sums), dtype))

    a, b = random_array((m, 256), ir.F16), random_array((128, n), ir.F16, 1)
    return body, a, b, np.zeros((128, 672), dtype.numpy), 96, 672


@pytest.mark.parametrize(
    ("dtype", "shape", "by_columns", "threads"),
    [
        (ir.F16, (64, 128), False, 128),
        (ir.BF16, (128, 32), False, 256),
        (ir.F32, (64, 64), False, 128),
        (ir.I8, (64, 64), False, 128),
        (ir.F16, (64, 32), True, 128),
    ],
    ids=str,
)
def test_every_tile_is_stored(check, dtype, shape, by_columns, threads):
    body, *arguments = products(dtype, shape, by_columns)
    assert output_of(build(body, arguments))
    check(body, *arguments, programs=5, thread_mapping=ThreadMapping(threads), plan=PLAN)


def test_partial_tiles_come_between_whole_ones(check):
    body, *arguments = products(rows=lambda: 64 - (ir.program_id(0) & 2) * 7)
    assert output_of(build(body, arguments))
    check(body, *arguments, programs=5, plan=PLAN)


def test_an_array_that_is_read_is_left_to_the_threads():
    def accumulate(c, x):
        return x + ir.cast(ir.load(whole(c, x.shape, ir.F16), ir.F16), ir.F32)

    body, *arguments = products(finish=accumulate)
    assert output_of(build(body, arguments)) is None
