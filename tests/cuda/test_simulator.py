"""The thread interpreter must notice every wait, fence and barrier that is taken away."""

from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping, arch_of, compiler, cost_model
from anytile.cuda.pipelines.ping_pong import take_turns
from anytile.cuda.simulator.backend import Simulation
from anytile.cuda.simulator.threads import Hazard
from anytile.gpu.launches import LaunchKind
from anytile.gpu.thread_ir import Among
from tests.cuda import harness, test_multicast, test_stores
from tests.cuda.test_pipelining import matmul
from tests.cuda.test_roles import attention

check = harness.Checker(harness.simulate)


@pytest.fixture
def spoil(monkeypatch):
    """`change(op)` gives what is to stand for each operation of thread IR."""

    def install(name, change=lambda op: None):
        def rewrite(block):
            block.ops = [new for op in block.ops if (new := change(op) if op.name == name else op)]
            for region in (region for op in block.ops for region in op.regions):
                rewrite(region)

        def insert_and_spoil(function, *rest):
            insert(function, *rest)
            rewrite(function.body)

        insert = compiler.insert_barriers
        monkeypatch.setattr(compiler, "insert_barriers", insert_and_spoil)

    return install


def _with(**attrs):
    def change(op):
        op.attrs.update(attrs)
        return op

    return change


@pytest.mark.parametrize("change", [lambda op: None, _with(among=Among.WARP)], ids=["none", "warp"])
def test_a_conversion_needs_its_barrier(spoil, change):
    spoil("thread_barrier", change)
    with pytest.raises(Hazard, match="race"):
        check.tiles(
            lambda x: [ir.permute(x, (1, 0))], (ir.F32, (32, 32)), thread_mapping=ThreadMapping(128)
        )


def test_arrays_need_barriers_too(spoil):
    def shift(x):
        i = ir.iota(64, ir.I64)
        ir.store(ir.Access.gather(x, i * 4 + 4), ir.load(ir.Access.gather(x, i * 4), ir.I32))

    spoil("thread_barrier")
    with pytest.raises(Hazard, match="race"):
        check(shift, np.arange(80, dtype=np.int32))


def test_programs_keep_to_their_own_shared_memory(spoil):
    spoil("shared_address", _with(stride=0))
    with pytest.raises(Hazard, match="leaves its program's shared memory"):
        check.tiles(
            lambda x: [ir.take(x, [x])], (ir.I32, (64,)), thread_mapping=ThreadMapping(32, 2)
        )


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        (LaunchKind.WILD_STRIDES, "cp_async_wait", _with(pending=2)),
        (LaunchKind.WILD_STRIDES, "fence_proxy_async", lambda op: None),
        (LaunchKind.WILD_STRIDES, "thread_barrier", lambda op: None),
        (LaunchKind.WILD_STRIDES, "wgmma_wait", _with(pending=2)),
        (None, "wgmma_wait", _with(pending=2)),
        (None, "wgmma_commit", lambda op: None),
        (None, "mbarrier_wait", lambda op: None),
        (None, "mbarrier_arrive", lambda op: None),
        (None, "mbarrier_expect_tx", lambda op: None),
        (None, "cp_async_wait", lambda op: None),
        (None, "fence_proxy_async", lambda op: None),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_pipeline_needs_all_its_waits(spoil, kind, name, change):
    spoil(name, change)
    with pytest.raises(Hazard):
        check(*matmul(ir.F16, 64, 16, 32, depth=240), launch_kind=kind)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("wgmma_wait", _with(pending=2)),
        ("mbarrier_wait", lambda op: None),
        ("mbarrier_arrive", lambda op: None),
        ("cp_async_wait", lambda op: None),
        ("fence_proxy_async", lambda op: None),
        ("roles_barrier", lambda op: op if op.attrs["number"] == 2 else None),
        ("mbarrier_init", lambda op: _with(arrivals=op.attrs["arrivals"] + 1)(op)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
@pytest.mark.usefixtures("one_block_per_sm")
def test_a_producer_and_an_overlap_need_all_their_waits(spoil, name, change):
    spoil(name, change)
    with pytest.raises(Hazard):
        check(*attention(107), num_warps=8)


def test_neighbours_that_part_ways_may_not_share_a_warp():
    def body(x):
        def store():
            ir.store(harness.whole(x, (), ir.I32), ir.reduce_all("add", ir.iota(8)))

        ir.for_(0, ir.program_id(0) + 1, 1, [], lambda i, _: store())

    function = harness.build(body, [np.zeros(1)])
    plan = cost_model.choose_plan(function, passes.Hints(), arch_of(90), Overrides())
    lowered = compiler.lower(function, replace(plan, mapping=ThreadMapping(8, 4)), arch_of(90))
    out = np.zeros(2, np.int32)
    with pytest.raises(Hazard, match="different ways"):
        Simulation(function, lowered).launch(2, 1, 1, *harness.region(out))


@pytest.mark.parametrize(
    "name", ["tma_store_wait", "tma_store_commit", "fence_proxy_async", "thread_barrier"]
)
def test_a_tma_store_needs_all_its_waits(spoil, name):
    spoil(name)
    with pytest.raises(Hazard):
        check(*test_stores.products(), programs=5, plan=test_stores.PLAN)


def test_tma_stores_to_one_place_must_wait_until_the_last_is_written(spoil):
    spoil("tma_store_wait", _with(until_written=False))
    with pytest.raises(AssertionError, match="not equal"):
        check(*test_stores.overwriting(), programs=3, plan=test_stores.PLAN)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (
            "roles_barrier",
            lambda op: _with(among=Among.BLOCK)(op) if op.attrs["number"] == 1 else op,
        ),
        (
            "roles_barrier",
            lambda op: _with(among=Among.BLOCK)(op) if op.attrs["number"] == 2 else op,
        ),
        ("mbarrier_init", lambda op: _with(arrivals=-(-op.attrs["arrivals"] // 2))(op)),
        ("tma_multicast_box", lambda op: None),
    ],
    ids=["opening", "closing", "arrivals", "multicast"],
)
def test_the_blocks_of_a_cluster_need_all_their_waits(spoil, name, change):
    spoil(name, change)
    with pytest.raises(Hazard):
        check(*test_multicast.grouped(), programs=6, plan=test_multicast.PLAN)


@pytest.mark.usefixtures("one_block_per_sm")
@pytest.mark.parametrize("name", ["first_turn", "await_turn", "pass_turn"])
def test_ping_pong_needs_all_its_turns(monkeypatch, name):
    def take_some_turns(function):
        take_turns(function)
        for block in (x for op in function.body.walk() for x in op.regions):
            block.ops = [op for op in block.ops if op.name != name]

    monkeypatch.setattr(compiler, "take_turns", take_some_turns)
    with pytest.raises(Hazard, match="turn"):
        check(*attention(64), num_warps=8, plan={"ping_pong": True})
