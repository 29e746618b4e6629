"""Any field of the plan can be overridden, and no override changes a result."""

import dataclasses
import random

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Loader, Overrides, Plan, ThreadMapping, arch_of, compiler
from anytile.errors import CompileError
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_code import row_sum
from tests.cuda.test_pipelining import matmul
from tests.cuda.test_roles import attention


def lowered(kernel, sm=90, hints=passes.Hints(num_warps=8), **given):  # noqa: B008
    body, *arguments = kernel
    return compiler.plan_and_lower(build(body, arguments), hints, arch_of(sm), Overrides(**given))


def names_in(function):
    return [op.name for op in function.body.walk()]


def test_every_field_has_an_override():
    assert Overrides._fields == tuple(field.name for field in dataclasses.fields(Plan))


def test_overrides_change_the_code():
    kernel = matmul(ir.F16, 128, 64, 32)
    assert "tma_load" in names_in(lowered(kernel).distributed)
    assert "tma_load" not in names_in(lowered(kernel, loader=Loader.CP_ASYNC).distributed)
    assert "roles" not in names_in(lowered(kernel).pipelined)
    assert "roles" in names_in(lowered(kernel, producer=True).pipelined)
    stage = (128 + 64) * 32 * 2
    assert lowered(kernel, stages=1).stage_bytes == 0
    assert lowered(kernel, stages=5, spare_stage=False).stage_bytes == 5 * stage
    assert lowered(kernel, stages=5, spare_stage=True).stage_bytes == 6 * stage
    assert lowered(kernel, stages=5, stage_memory=2 * stage).stage_bytes == 2 * stage
    starts = [
        names_in(lowered(attention(64), overlap=x).pipelined).count("dot_start")
        for x in (False, True)
    ]
    assert starts == [2, 4]
    loads = [names_in(lowered(row_sum(32), unroll=x).distributed).count("load") for x in (1, 2)]
    assert loads == [1, 2 + 1]


@pytest.mark.parametrize(
    ("sm", "given"),
    [
        (80, {"loader": Loader.TMA}),
        (90, {"producer": True, "mapping": ThreadMapping(1024)}),
        (90, {"mapping": ThreadMapping(8, 4)}),
        (90, {"mapping": ThreadMapping(512, blocks=2)}),
        (90, {"mapping": ThreadMapping(2048)}),
    ],
)
def test_an_override_that_would_break_the_kernel_is_refused(sm, given):
    with pytest.raises(CompileError, match="the plan cannot have"):
        lowered(matmul(ir.F16, 128, 64, 32), sm, **given)


@pytest.mark.parametrize(
    "mapping",
    [
        ThreadMapping(96),
        ThreadMapping(2, 3, interleaved=True),
        ThreadMapping(2, 64, interleaved=True),
        ThreadMapping(32, blocks=2),
        ThreadMapping(64, 2, blocks=2),
        ThreadMapping(1024, blocks=16),
    ],
    ids=str,
)
def test_a_mapping_that_no_kernel_can_have_is_refused(mapping):
    def body(x):
        ir.store(whole(x, (256,), ir.I32), ir.iota(256))

    with pytest.raises(CompileError, match="the plan cannot have the thread mapping"):
        lowered((body, np.zeros(1)), mapping=mapping)


@pytest.mark.usefixtures("one_block_per_sm")
def test_the_producer_gives_way_to_a_second_block():
    kernel = matmul(ir.F16, 128, 64, 32)
    assert lowered(kernel).plan.producer
    plan = lowered(kernel, min_blocks_per_sm=2).plan
    assert (plan.producer, plan.min_blocks_per_sm) == (False, 2)


def test_one_warp_loads_tiny_stages_without_tma():
    tiles = (32, 32, 32), (32, 32, 128)
    plans = [lowered(matmul(ir.F16, *x), mapping=ThreadMapping(32)).plan for x in tiles]
    assert [plan.loader for plan in plans] == [Loader.CP_ASYNC, Loader.TMA]


def test_programs_that_part_ways_cannot_be_made_to_share_a_warp():
    def body(x):
        ir.for_(0, ir.program_id(0), 1, [], lambda i, _: ir.store(whole(x, (), ir.I32), i))

    with pytest.raises(CompileError, match="the plan cannot have the thread mapping"):
        lowered((body, np.zeros(1)), mapping=ThreadMapping(8, 4))


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(10, 100))]
)
def test_generated_plans(check, seed):
    rng = random.Random(seed)
    depth = rng.choice([0, 11, 32, 107, 128])
    kernel = attention(depth) if seed % 2 else matmul(ir.F16, 128, 32, 32, depth=depth)
    plan = {name: rng.random() < 0.5 for name in ("spare_stage", "overlap", "producer")}
    plan |= {
        "stages": rng.choice([1, 2, 3, 4]),
        "loader": rng.choice([None, None, Loader.CP_ASYNC]),
    }
    check(*kernel, thread_mapping=ThreadMapping(256), plan=plan)


@pytest.mark.parametrize("unroll", [1, 2, 16])
def test_any_unrolling(check, unroll):
    body, *_ = row_sum(32)
    check(
        body,
        random_array(3 * 700, ir.F32),
        np.zeros(3, np.float32),
        700,
        programs=3,
        plan={"unroll": unroll},
    )
