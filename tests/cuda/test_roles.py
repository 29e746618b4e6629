"""One block per SM: producer warps, and dots that are put off."""

import random

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping, arch_of, compiler
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import matmul, operand

pytestmark = pytest.mark.usefixtures("one_block_per_sm")


def attention(length, dtype=ir.F16, rows=128, rounds=1, find_length=lambda length: length):
    """Gives a kernel's body and its arguments."""

    def attend(q, k, v, out, length):
        query, length = ir.load(whole(q, (rows, 32), dtype), dtype), find_length(length)

        def add(step, carried):
            key, value = (
                operand(x, dtype, (16, 32), step, length, 32, depth_axis=0, fastest=1)
                for x in (k, v)
            )
            zero = ir.constant(0, ir.F32, (rows, 16))
            scores = ir.dot(query, ir.permute(key, (1, 0)), zero, "tf32")
            peak = ir.maximum(carried[1], ir.reduce_with("max", scores, 1))
            sums = carried[0] + ir.broadcast_in_dim(peak, (rows, 32), (0,))
            return ir.dot(ir.cast(scores, dtype), value, sums, "tf32"), peak

        initial = [ir.constant(1, ir.F32, shape) for shape in ((rows, 32), (rows,))]
        final = ir.for_(0, rounds, 1, initial, lambda _, x: ir.for_(0, length, 16, x, add))
        ir.store(whole(out, (rows, 32), ir.F32), final[0])

    arrays = [random_array((256, 32), dtype, seed) for seed in range(3)]
    return attend, *arrays, np.zeros((256, 32), np.float32), length


def _lowered(body, *arguments, **hints):
    return compiler.plan_and_lower(
        build(body, arguments), passes.Hints(**hints), arch_of(90), Overrides()
    )


def _by_counting(length):
    return ir.reduce_all("add", ir.select(ir.iota(128) < length, 1, ir.iota(128) * 0))


def test_only_one_block_per_sm_gets_a_producer_and_an_overlap():
    def pendings(program):
        waits = (op for op in program.threads.body.walk() if op.name == "wgmma_wait")
        return {op.attrs["pending"] for op in waits}

    large, small = (_lowered(*attention(64), num_warps=warps) for warps in (8, 4))
    assert (large.plan.block_threads, pendings(large)) == (256 + 128, {0, 1})
    assert (small.plan.block_threads, pendings(small)) == (128, {0})
    consumer, others = large.threads.body.ops[-1].regions
    assert not any(op.name == "tma_load_box" for op in consumer.walk())
    assert any(op.name == "tma_load_box" for op in others.walk())


@pytest.mark.parametrize("length", [0, 11, 16, 32, 107, 128])
@pytest.mark.parametrize("stages", [2, 4])
def test_attention_of_any_length(check, length, stages):
    check(*attention(length), num_warps=8, num_stages=stages)


@pytest.mark.parametrize(
    ("dtype", "rows", "warps"), [(ir.BF16, 64, 8), (ir.F32, 128, 8), (ir.F16, 256, 16)], ids=str
)
@pytest.mark.usefixtures("layouts")
def test_attention_in_an_outer_loop(check, dtype, rows, warps):
    check(*attention(59, dtype, rows, rounds=2), num_warps=warps)


def test_a_bound_that_takes_the_whole_consumer_leaves_the_copies_with_it(check):
    kernel = attention(75, find_length=_by_counting)
    assert not _lowered(*kernel, num_warps=8).plan.producer
    check(*kernel, num_warps=8)


def test_a_producer_loads_scalars_and_halts_with_its_consumer(check):
    attend, *arrays, _ = attention(0)

    def ragged(q, k, v, out, lengths):
        length = ir.load(whole(lengths, (), ir.I32), ir.I32)
        ir.if_(length < 0, lambda: ir.emit("halt").results)
        attend(q, k, v, out, length)

    for lengths in np.array([[-1, 70], [48, -1]], np.int32):
        assert _lowered(ragged, *arrays, lengths, num_warps=8).plan.producer
        check(ragged, *arrays, lengths, programs=2, num_warps=8)


@pytest.mark.parametrize("skews", [(0, 0), (0, 8), (8, 0)], ids=str)
def test_a_producer_follows_nested_channels_through_a_while_loop(check, skews):
    """No tensor map has a skewed pitch, so that channel stays with the consumer."""
    _, *arguments = matmul(ir.F16, 64, 16, 32, depth=80)

    def body(a, b, c, depth, pitch, rounds):
        def product(skew, sums, nested=lambda sums: sums):
            def add(step, sums):
                shared = step, depth, pitch - skew
                x = operand(a, ir.F16, (64, 32), *shared, depth_axis=1, fastest=1)
                y = operand(b, ir.F16, (32, 16), *shared, depth_axis=0, fastest=1)
                return nested([ir.dot(x, y, sums[0], "tf32")])

            return ir.for_(0, depth, 32, sums, add)

        def one_round(carried):
            sums = product(skews[0], carried[1:], lambda sums: product(skews[1], sums))
            return [carried[0] + 1, *sums]

        count = ir.reshape(ir.load(whole(rounds, (1, 1), ir.I32), ir.I32), ())
        initial = [ir.constant(0, ir.I32), ir.constant(0, ir.F32, (64, 16))]
        _, sums = ir.while_(initial, lambda carried: carried[0] < count, one_round)
        ir.store(whole(c, (16, 64), ir.F32), ir.permute(sums, (1, 0)))

    arguments.append(np.int32([2]))
    lowered = _lowered(body, *arguments, num_warps=8)
    assert lowered.plan.producer and ("by cp.async" in str(lowered.pipelined)) == any(skews)
    check(body, *arguments, num_warps=8)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 60))]
)
def test_generated_products(check, seed):
    rng = random.Random(seed)
    dtype = rng.choice([ir.F16, ir.BF16, ir.F32, ir.I8, ir.F8E5M2])
    shape = rng.choice([16, 64, 128]), rng.choice([32, 64]), rng.choice([32, 64])
    fastest, depth = (rng.randrange(2), rng.randrange(2)), rng.choice([0, 16, 64, 208, 256])
    kernel = matmul(dtype, *shape, fastest, depth)
    check(*kernel, thread_mapping=ThreadMapping(256), num_stages=rng.choice([2, 3, 4]))


def _products(*loops):
    """Loops over the same tiles, of which the fourth is partial. Each has its rows and bounds."""

    def body(a, b, c, length):
        for count, bounds in loops:
            left = ir.load(whole(a, (count, 32), ir.F16), ir.F16)

            def add(step, sums, left=left):
                right = operand(b, ir.F16, (32, 64), step, length, 64, depth_axis=0, fastest=1)
                return [ir.dot(left, right, sums[0])]

            (total,) = ir.for_(*bounds(length), 32, [ir.constant(1, ir.F32, (count, 64))], add)
            ir.atomic("add", whole(c, (count, 64), ir.F32), total, order="relaxed")

    factors = random_array((64, 32), ir.F16), random_array((128, 64), ir.F16, 1)
    return body, *factors, np.zeros((64, 64), np.float32), 100


def test_only_the_second_of_two_loops_needs_proxy_fences(check):
    kernel = _products((16, lambda n: (0, n)), (64, lambda n: (0, n)))
    check(*kernel, plan={"persistent": True}, num_warps=4)


def test_mbarriers_may_lie_where_unfenced_copies_did(check):
    check(*_products((16, lambda n: (32, n)), (16, lambda n: (0, 64))), num_warps=4)


def test_a_loop_that_starts_past_its_end(check):
    check(*_products((64, lambda n: ((ir.program_id(0) & 1) + 33, 1))), num_warps=4)
