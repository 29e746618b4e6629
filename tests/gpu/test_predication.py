"""Loads under a branch in a loop, which are made before it with a mask."""

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.predication import predicate_loads
from anytile.gpu.tiles.unrolling import unroll_factors
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def row(base, index, length=64):
    return ir.Access.view(base, (64,), ir.as_i64(index) * 256, [4], [0], [length])


def recurrence(source, indices, target, count):
    """Where a branch is not taken, its load would be out of bounds."""

    def step(i, carried):
        def later():
            before = ir.load(row(source, i - 1, 61), ir.I32, ir.constant(5, ir.I32))
            ir.store(row(target, i), before)
            return [before + ir.load(row(target, i), ir.I32)]

        def first():
            index = ir.load(ir.Access.dense(indices, ir.I32, (), ir.as_i64(i) * 4), ir.I32)
            return [ir.load(row(source, index), ir.I32)]

        return [carried[0] * 3 + ir.if_(i > 0, later, first)[0]]

    (total,) = ir.for_(ir.constant(0, ir.I32), count, 1, [ir.iota(64)], step)
    ir.store(whole(target, (64,), ir.I32), total)


def arguments(count):
    return random_array((9, 64), ir.I32), np.int32([4]), np.zeros((9, 64), np.int32), count


@pytest.mark.parametrize("count", [0, 1, 2, 9])
@pytest.mark.parametrize("prefetch", [0, 32])
def test_only_the_branch_that_is_taken_loads(check, count, prefetch):
    check(recurrence, *arguments(count), plan={"prefetch": prefetch})


def test_a_load_after_a_store_stays_in_its_branch():
    (branch,) = named(predicate_loads(build(recurrence, arguments(9))), "if")
    assert [op.name for op in branch.nested() if op.name in ir.ACCESSES] == ["store", "load"]


def guarded_rows(source, target, count):
    def step(i, carried):
        def inside():
            tile = ir.load(row(source, i), ir.I32)
            ir.store(row(target, i), tile + carried[0])
            return [tile]

        return ir.if_(i < count, inside, lambda: carried)

    ir.for_(ir.constant(0, ir.I32), 11, 1, [ir.iota(64)], step)


@pytest.mark.parametrize("count", [0, 3, 9])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_loop_that_stores_in_its_branch_is_unrolled(check, count, is_in_place):
    source, groups = random_array((9, 64), ir.I32), [0, int(not is_in_place)]
    given = source, source if is_in_place else np.zeros_like(source), count
    function = predicate_loads(build(guarded_rows, given, groups))
    assert bool(unroll_factors(function, ThreadMapping(32), 4)) != is_in_place
    check(guarded_rows, *given, groups=groups, plan={"unroll": 4})


@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_write_that_gives_the_next_address_stays_after_earlier_stores(check, is_atomic):
    def body(source, target, count):
        def step(i, carried):
            tile = ir.load(row(source, carried[0]), ir.I32)
            ir.store(row(target, i), tile)
            if is_atomic:
                old = ir.atomic("add", row(target, i), ir.constant(9, ir.I32), order="relaxed")
                return [ir.reduce_all("add", old) & 7]

            def negate():
                ir.store(row(target, i), -tile)
                return [carried[0] + 1]

            return ir.if_(ir.not_equal(i, 2), negate, lambda: carried)

        ir.for_(0, count, 1, [ir.constant(0, ir.I32)], step)

    given = random_array((9, 64), ir.I32), np.zeros((9, 64), np.int32), 9
    assert unroll_factors(build(body, given), ThreadMapping(32), 4)
    check(body, *given, thread_mapping=ThreadMapping(32), plan={"unroll": 4})
