"""Programs whose tiles are shared out among several blocks."""

from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, arch_of, compiler
from anytile.gpu.launches import LaunchKind, launch_kind
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import matmul
from tests.cuda.test_roles import attention


def parts_of(body, *arguments, groups=None, given=None, **hints):
    function, overrides = build(body, arguments, groups), Overrides(parts=given)
    return compiler.plan_and_lower(
        function, passes.Hints(**hints), arch_of(90), overrides
    ).plan.parts


def test_only_a_tile_that_overflows_the_registers_or_an_idle_gpu_is_shared_out():
    assert parts_of(*matmul(ir.F16, 128, 256, 32)) == 1
    assert parts_of(*matmul(ir.F16, 256, 256, 32)) == 2
    assert parts_of(*matmul(ir.F16, 256, 256, 32), cooperative=True) == 1
    assert parts_of(*matmul(ir.F16, 128, 256, 32), launch_kind=LaunchKind.MOSTLY_IDLE) == 4


@pytest.mark.parametrize(
    "kernel", [matmul(ir.F16, 100, 128, 32), attention(43)], ids=["matmul", "attention"]
)
@pytest.mark.parametrize("parts", [2, 4])
def test_dots_in_parts(check, kernel, parts):
    assert parts_of(*kernel, given=parts) > 1
    check(*kernel, plan={"parts": parts})


def test_a_tile_times_itself_and_a_store_that_only_one_part_makes(check):
    def body(x, squares, sums):
        tile = ir.load(whole(x, (128, 128), ir.F16), ir.F16)
        square = ir.dot(tile, tile, ir.constant(1, ir.F32, (128, 128)))
        ir.store(whole(squares, (128, 128), ir.F32), square)
        ir.store(
            whole(sums, (), ir.F16),
            ir.reduce_all("max", tile) + ir.cast(ir.num_programs(0), ir.F16),
        )

    arrays = (
        random_array((2, 128, 128), ir.F16),
        np.zeros((2, 128, 128), np.float32),
        np.zeros(2, np.float16),
    )
    assert parts_of(body, *arrays, given=4) == 4
    check(body, *arrays, programs=2, plan={"parts": 4})


@pytest.mark.parametrize("length", [0, 5000, 16384])
def test_a_long_row_with_a_tail(check, length):
    def body(x, y, length):
        def row(base):
            return replace(whole(base, (16384,), ir.I32), highs=(length,))

        ir.store(row(y), ir.load(row(x), ir.I32) + ir.iota(16384) * ir.program_id(0))

    arguments = random_array((2, 16384), ir.I32), np.zeros((2, 16384), np.int32), length
    assert parts_of(body, *arguments) == 4
    assert parts_of(body, *arguments, groups=[0, 0, 0]) == 1
    check(body, *arguments, programs=2)


@pytest.mark.parametrize(("step", "is_aligned"), [(128, True), (64, False), (16, False)])
def test_stores_that_may_overwrite_each_other_stay_in_one_block(check, step, is_aligned):
    def body(x, y, step):
        def slide(i, _):
            tile = ir.load(replace(whole(x, (16, 128), ir.F16), start=ir.as_i64(i) * 256), ir.F16)
            product = ir.dot(
                ir.constant(1, ir.F16, (16, 16)), tile, ir.constant(0, ir.F32, (16, 128))
            )
            window = ir.Access.view(y, (16, 128), i * step * 4, (2048, 4), (0, 0), (16, 128))
            ir.store(window, product)

        ir.for_(ir.constant(0, ir.I32), 3, 1, [], slide)

    arguments = random_array((32, 128), ir.F16), np.zeros((16, 512), np.float32), step
    kind = launch_kind(build(body, arguments), [(x, x) for x in (1, 1, 1, step)], 2)
    assert parts_of(body, *arguments, launch_kind=kind) == (2 if is_aligned else 1)
    check(body, *arguments, launch_kind=kind)
