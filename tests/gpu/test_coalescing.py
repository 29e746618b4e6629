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


def lowered_for_hopper(body, *arguments):
    function = build(body, arguments)
    return compiler.plan_and_lower(function, passes.Hints(), arch_of(90), Overrides())


def test_of_two_unknown_strides_the_less_divisible_gets_the_lanes():
    def body(source, far, near):
        view = ir.Access.view(source, (32, 64), 0, [near * 2, far * 2], [0, 0], [32, 64])
        ir.store(view, ir.load(view, ir.F16) + 1)

    function = build(body, [np.zeros(1, np.float16), 1152, 9])
    footprints = footprints_of(function, passes.IndexAnalysis(function), True)
    assert {x.axis_of((32, 64)) for x in footprints.values()} == {0}


def unpacking(packed, target):
    words = ir.broadcast_in_dim(
        ir.load(whole(packed, (8, 128), ir.I32), ir.I32), (8, 8, 128), [0, 2]
    )
    digits = ir.cast(words >> 4 * ir.coordinates(words.shape, 1) & 3, ir.F32)
    sums = ir.cast(ir.reduce_with("add", ir.reshape(digits, (64, 128)), 0), ir.F16)
    ir.atomic("add", whole(target, (128,), ir.F16), sums, order=ir.Order.RELAXED)


def test_one_thread_unpacks_each_word_and_halves_are_added_in_pairs(check):
    arguments = random_array((8, 128), ir.I32), random_array(128, ir.F16)
    check(unpacking, *arguments)
    lowered = lowered_for_hopper(unpacking, *arguments)
    assert [op.result.layout.copy_mask for op in named(lowered.distributed, "load")] == [0]
    assert all(op.attrs["vector"] for op in named(lowered.distributed, "atomic"))


def test_a_whole_matrix_is_reduced_within_each_thread_first():
    def body(source, target):
        x = ir.load(whole(source, (64, 128), ir.F32), ir.F32)
        ir.store(whole(target, (), ir.F32), ir.reduce_all("max", x))

    lowered = lowered_for_hopper(body, *np.zeros((2, 1), np.float32))
    assert len(named(lowered.threads, "shuffle_lanes")) == 5


def transposing(dtype, narrow, length):
    def body(source, target):
        tile = ir.permute(ir.cast(ir.load(whole(source, (64, 128), dtype), dtype), narrow), (1, 0))
        strides = [64 * narrow.size, narrow.size]
        ir.store(ir.Access.view(target, (128, 64), 0, strides, [0, 0], [length, 64]), tile)

    return body, random_array((64, 128), dtype), np.zeros((128, 64), narrow.numpy)


@pytest.mark.parametrize("threads", [32, 256, 1024])
@pytest.mark.parametrize(("dtype", "narrow"), [(ir.F16, ir.I8), (ir.F16,) * 2, (ir.F32,) * 2])
def test_a_transposition(check, dtype, narrow, threads):
    check(*transposing(dtype, narrow, 100), thread_mapping=ThreadMapping(threads))


def test_transposed_bytes_go_through_shared_memory_in_vectors():
    body, *arguments = transposing(ir.F16, ir.I8, 128)
    given = Overrides(ThreadMapping(256))
    lowered = compiler.plan_and_lower(build(body, arguments), passes.Hints(), arch_of(90), given)
    stores = [op for op in named(lowered.threads, "thread_store") if op.attrs["space"].is_shared]
    assert len(stores) <= 4  # for 32 bytes
