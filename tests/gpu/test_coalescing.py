import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping, arch_of, compiler
from anytile.gpu.layouts.coalescing import footprints_of
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def normalising(length):
    def body(source, target):
        rows = (
            ir.Access.view(x, (4, 256), 0, [2 * length, 2], [0, 0], [4, length])
            for x in (source, target)
        )
        x = ir.cast(ir.load(next(rows), ir.F16), ir.F32)
        x = ir.select(ir.coordinates(x.shape, 1) < length, x + 1, 0)
        total = ir.broadcast_in_dim(ir.reduce_with("add", x, 1), x.shape, [0])
        ir.store(next(rows), ir.cast(x - total, ir.F16))

    return body, random_array((4, length), ir.F16), np.zeros((4, length), np.float16)


@pytest.mark.parametrize("length", [192, 136, 131, 200, 64])
@pytest.mark.parametrize("threads", [32, 64, 256])
def test_rows_that_do_not_fill_their_tile(check, layouts, length, threads):
    check(*normalising(length), thread_mapping=ThreadMapping(threads))


@pytest.mark.parametrize(("length", "loads"), [(192, 3), (256, 4)])
def test_nothing_is_done_for_the_dead_quarter_of_a_row(length, loads):
    body, *arguments = normalising(length)
    given = Overrides(ThreadMapping(32))
    lowered = compiler.plan_and_lower(build(body, arguments), passes.Hints(), arch_of(90), given)
    assert len(named(lowered.threads, "thread_load")) == loads
    assert sum(op.result.dtype is ir.F32 for op in named(lowered.threads, "sub")) == 8 * loads


def channels_last(source, target):
    planes, pixels = (ir.coordinates((32, 32), axis) for axis in range(2))
    offsets = ir.remainder(planes, 3) + ir.quotient(planes, 3) * 4096 + pixels * 3
    tile = ir.load(whole(source, (32, 32), ir.F16), ir.F16)
    ir.store(ir.Access.gather(target, ir.as_i64(offsets) * 2), tile)


def test_lanes_of_an_irregular_gather_share_sectors(check):
    arguments = random_array((32, 32), ir.F16), np.zeros(11 * 4096, np.float16)
    function = build(channels_last, arguments)
    footprints = footprints_of(function, passes.IndexAnalysis(function), True)
    assert sum(bit < 32 for bit in footprints[named(function, "store")[0]].order[:5]) >= 3
    check(channels_last, *arguments)
