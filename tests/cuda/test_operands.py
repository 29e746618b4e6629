"""Operands that an inner loop keeps, which a producer loads for the next program."""

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, arch_of, compiler
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import operand

pytestmark = pytest.mark.usefixtures("one_block_per_sm")
PLAN = {"persistent_blocks": 2, "producer": True}
TWO_STAGES = {"stage_memory": 4096, "stages": 2}


def attention(length, queries=512, is_causal=False, scale=None):
    def body(q, k, v, out, length, queries):
        first = ir.program_id(0) * 128
        query = operand(q, ir.F16, (128, 32), first, queries, 32, depth_axis=0, fastest=1)
        query = query * scale if scale else query

        def add(step, carried):
            key, value = (
                operand(x, ir.F16, (16, 32), step, length, 32, depth_axis=0, fastest=1)
                for x in (k, v)
            )
            scores = ir.dot(query, ir.permute(key, (1, 0)), ir.constant(0, ir.F32, (128, 16)))
            peak = ir.maximum(carried[1], ir.reduce_with("max", scores, 1))
            sums = carried[0] + ir.broadcast_in_dim(peak, (128, 32), (0,))
            return ir.dot(ir.cast(scores, ir.F16), value, sums), peak

        initial = [ir.constant(1, ir.F32, shape) for shape in ((128, 32), (128,))]
        stop = ir.minimum(length, ir.program_id(0) * 16 + 16) if is_causal else length
        ir.store(whole(out, (128, 32), ir.F32), ir.for_(0, stop, 16, initial, add)[0])

    arrays = [random_array((640, 32), ir.F16, seed) for seed in range(3)]
    return body, *arrays, np.zeros((640, 32), np.float32), length, queries


def _channels(body, *arguments, **plan):
    function, given = build(body, arguments), Overrides(**PLAN, **plan)
    ops = compiler.plan_and_lower(function, passes.Hints(8), arch_of(90), given).pipelined.body.ops
    return [(x.stages, len(x.buffers)) for x in (op.result.dtype for op in ops[:-1])]


def test_queries_get_a_channel_unless_they_are_changed():
    assert _channels(*attention(64)) == [(3, 2), (2, 1)]
    assert _channels(*attention(64, scale=2)) == [(3, 2)]


@pytest.mark.parametrize(("length", "queries"), [(64, 640), (59, 500), (0, 300), (16, 0)])
@pytest.mark.parametrize(
    "plan",
    [{"operand_stages": 1, "multicast": True}, TWO_STAGES | {"ping_pong": True, "multicast": True}],
    ids=["three stages", "two stages"],
)
def test_attention_of_any_size(check, length, queries, plan):
    check(*attention(length, queries), programs=5, plan=PLAN | plan, num_warps=8)


@pytest.mark.parametrize("plan", [{"ping_pong": True}, TWO_STAGES], ids=["three", "two"])
def test_causal_attention(check, plan):
    check(*attention(75, is_causal=True), programs=5, plan=PLAN | plan, num_warps=8)


def test_an_operand_that_is_loaded_after_a_dot_is_left_to_the_threads(check):
    def body(q, k, out, length):
        sums = [ir.constant(0, ir.F32, (128, 32))]
        for first in (0, 128):
            start = ir.program_id(0) * 16 + first
            query = operand(q, ir.F16, (128, 32), start, 512, 32, depth_axis=0, fastest=1)

            def add(step, sums, query=query):
                key = operand(k, ir.F16, (32, 32), step, length, 32, depth_axis=0, fastest=1)
                return [ir.dot(query, key, sums[0])]

            sums = ir.for_(0, length, 32, sums, add)
        ir.store(whole(out, (128, 32), ir.F32), sums[0])

    arrays = [random_array((512, 32), ir.F16, seed) for seed in range(2)]
    kernel = body, *arrays, np.zeros((384, 32), np.float32), 128
    assert _channels(*kernel)[1:] == [(2, 1)]
    check(*kernel, programs=3, plan=PLAN, num_warps=8)


def scaled_columns(length, dtype=ir.F32, fill=0):
    """Each iteration scales the columns of one dot, by a vector, on their way to another."""

    def body(q, k, scales, out, length):
        query = ir.load(whole(q, (128, 32), ir.F16), ir.F16)

        def add(step, sums):
            key = operand(k, ir.F16, (64, 32), step, length, 32, depth_axis=0, fastest=1)
            view = ir.Access.view(
                scales, (64,), step * dtype.size, [dtype.size], [0], [length - step]
            )
            vector = ir.cast(ir.load(view, dtype, ir.constant(fill, dtype)), ir.F32) + 1
            scores = ir.dot(query, ir.permute(key, (1, 0)), ir.constant(0, ir.F32, (128, 64)))
            return [ir.dot(ir.cast(scores * vector, ir.F16), key, sums[0])]

        (total,) = ir.for_(0, length, 64, [ir.constant(0, ir.F32, (128, 32))], add)
        ir.store(whole(out, (128, 32), ir.F32), total)

    arrays = [random_array((384, 32), ir.F16, seed) for seed in range(2)]
    return body, *arrays, random_array(384, dtype, 2), np.zeros((384, 32), np.float32), length


@pytest.mark.parametrize("length", [256, 208])
@pytest.mark.parametrize(
    "plan", [PLAN, {"producer": False, "overlap": False}, {"stagger": True}], ids=str
)
def test_a_vector_of_columns_shares_the_channel(check, length, plan):
    assert _channels(*scaled_columns(length))[0] == (3, 2)
    check(*scaled_columns(length), programs=3, plan=plan, num_warps=8)


def test_a_vector_that_is_not_filled_with_zeros_is_left_to_the_threads(check):
    assert _channels(*scaled_columns(208, fill=2))[0] == (3, 1)
    check(*scaled_columns(208, fill=2), programs=3, plan=PLAN, num_warps=8)
