"""Loops that load an iteration ahead, into registers."""

from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping, arch_of, compiler
from anytile.errors import Location
from tests.cuda.harness import build, random_array, whole
from tests.support.building import named


def paged_sums(start, stop, step):
    """The pages end where the loop does, so a load past its last iteration is out of bounds."""

    def body(x, pages, out, start, stop, step):
        def add(index, carried):
            total, count = carried
            ir.set_location(Location("kernel.py", 1))
            page = ir.load(ir.Access.view(pages, (), count * 4, [], [], []), ir.I32)
            ir.set_location(Location("kernel.py", 2))
            row = replace(whole(x, (64,), ir.I32), start=ir.as_i64(page) * 256)
            return total * 3 + ir.load(row, ir.I32) + index, count + 1

        total, _ = ir.for_(start, stop, step, [ir.iota(64), ir.constant(0, ir.I32)], add)
        ir.store(whole(out, (64,), ir.I32), total)

    pages = np.random.default_rng(0).integers(0, 8, max(len(range(start, stop, step)), 1), np.int32)
    return (
        body,
        random_array((8, 64), ir.I32),
        pages,
        np.zeros((8, 64), np.int32),
        start,
        stop,
        step,
    )


@pytest.mark.parametrize("unroll", [1, 4])
@pytest.mark.parametrize(
    "bounds", [(0, 0, 1), (0, 1, 1), (0, 11, 1), (9, -4, -2), (2**31 - 9, 2**31 - 1, 5)], ids=str
)
def test_a_chain_of_loads_in_any_range(check, bounds, unroll):
    check(*paged_sums(*bounds), plan={"prefetch": 64, "unroll": unroll})


@pytest.mark.parametrize(
    ("registers", "groups", "early"), [(0, None, 0), (1, None, 1), (64, None, 3), (64, [0] * 6, 0)]
)
def test_only_what_fits_and_never_changes_is_loaded_early(registers, groups, early):
    body, *arguments = paged_sums(0, 5, 1)
    given = Overrides(ThreadMapping(64), prefetch=registers, unroll=1)
    lowered = compiler.plan_and_lower(
        build(body, arguments, groups), passes.Hints(), arch_of(90), given
    )
    assert sum(op.name == "thread_load" for op in lowered.threads.body.ops) == early


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_loop_that_holds_one_of_arithmetic(check, count):
    """The second address comes out of the inner loop, so only the first load can be early."""

    def body(source, target, count):
        def row(i):
            return ir.load(ir.Access.dense(source, ir.I32, (64,), ir.as_i64(i) * 256), ir.I32)

        def step(i, carried):
            x = row(i)
            start = [carried[0], ir.constant(0, ir.I32)]
            total, j = ir.for_(i * 0, i, 1, start, lambda _, held: [held[0] * 3 + x, held[1] + 1])
            return [total - row(j)]

        (total,) = ir.for_(ir.constant(0, ir.I32), count, 1, [ir.iota(64)], step)
        ir.store(whole(target, (64,), ir.I32), total)

    check(body, random_array((5, 64), ir.I32), np.zeros(64, np.int32), count, plan={"prefetch": 32})


def normalised_rows(x, out, count):
    def step(i, _):
        rows = (replace(whole(y, (256,), ir.I32), start=ir.as_i64(i) * 1024) for y in (x, out))
        row = ir.load(next(rows), ir.I32)
        ir.store(next(rows), row - ir.reduce_all("max", row))

    ir.for_(0, count, 1, [], step)


@pytest.mark.parametrize(("registers", "prefetches"), [(0, 2), (8, 0)])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_l2_is_asked_for_what_registers_cannot_hold(check, registers, prefetches, count):
    arguments = random_array((max(count, 1), 256), ir.I32), np.zeros((5, 256), np.int32), count
    plan = {"prefetch": registers, "unroll": 1, "prefetch_l2": True}
    given = Overrides(ThreadMapping(32), **plan)
    function = build(normalised_rows, arguments)
    lowered = compiler.plan_and_lower(function, passes.Hints(), arch_of(90), given)
    assert len(named(lowered.threads, "prefetch_l2")) == prefetches
    check(normalised_rows, *arguments, thread_mapping=ThreadMapping(32), plan=plan)
