"""Clusters of two persistent blocks, which load once the tiles that they share."""

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, arch_of, compiler
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import operand

PLAN = {"persistent_blocks": 2, "producer": True, "multicast": True, "stages": 2}


def grouped(height=2, depth=96, shorten=lambda: 0, cut=lambda: 0, shift=lambda: 0):
    """`height` neighbouring programs share their B, which a loop's own state points to."""

    def body(a, b, c, depth):
        row, column = (f(ir.program_id(0), height) for f in (ir.remainder, ir.quotient))

        def add(step, carried):
            sums, at = carried
            first = step + 16 * row
            x = operand(a, ir.F16, (64, 32), first, depth + 16 * row, 256, depth_axis=1, fastest=1)
            end = at - step + depth - cut()
            y = operand(b, ir.F16, (32, 32), at, end, 32, depth_axis=0, fastest=1)
            return ir.dot(x, y, sums), at + 32

        initial = [ir.constant(0, ir.F32, (64, 32)), 8 * column + shift()]
        sums, _ = ir.for_(0, depth - shorten(), 32, initial, add)
        ir.store(whole(c, (64, 32), ir.F32), sums)

    a, b = random_array((64, 256), ir.F16), random_array((256, 32), ir.F16, 1)
    return body, a, b, np.zeros((9, 64, 32), np.float32), depth


def _multicasts(body, *arguments, sm=90):
    function, given = build(body, arguments), Overrides(**PLAN)
    return compiler.plan_and_lower(function, passes.Hints(), arch_of(sm), given).plan.multicast


@pytest.mark.parametrize(
    ("height", "depth", "programs", "blocks"),
    [(2, 96, 6, 2), (3, 160, 7, 2), (1, 64, 4, 2), (2, 80, 9, 4), (2, 96, 1, 2), (2, 0, 3, 4)],
)
def test_neighbours_share_what_they_can(check, height, depth, programs, blocks):
    assert _multicasts(*grouped(height, depth))
    check(*grouped(height, depth), programs=programs, plan=PLAN | {"persistent_blocks": blocks})


def test_a_tile_that_is_whole_for_only_one_block_is_not_shared(check):
    kernel = grouped(cut=lambda: (ir.program_id(0) & 1) * 5)
    assert _multicasts(*kernel)
    check(*kernel, programs=4, plan=PLAN)


def test_an_address_that_a_branch_chooses_is_not_taken_to_be_shared(check):
    def shift():
        def count():
            return ir.for_(
                0, ir.num_programs(0), 1, [ir.constant(0, ir.I32)], lambda _, x: [x[0] + 8]
            )

        is_odd = ir.equal(ir.program_id(0) & 1, 1)
        return ir.if_(is_odd, count, lambda: [ir.constant(0, ir.I32)])[0] & 56

    check(*grouped(shift=shift), programs=4, plan=PLAN)


def test_programs_of_unequal_lengths_cannot_run_in_step(check):
    kernel = grouped(shorten=lambda: ir.program_id(0) * 8)
    assert not _multicasts(*kernel)
    check(*kernel, programs=5, plan=PLAN)


def test_only_a_gpu_with_the_hardware_multicasts():
    assert [sm for sm in (80, 90, 100, 120, 121) if _multicasts(*grouped(), sm=sm)] == [90, 100]
