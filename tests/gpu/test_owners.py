"""A thread needs no barrier for the bytes of scratch that only it touches."""

import random

import numpy as np
import pytest

from anytile import cuda, ir, passes
from anytile.cuda import ThreadMapping
from tests.cuda.harness import build, whole

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 200))]


def line(base, start, stride, length=64, dtype=ir.I32):
    return ir.Access.view(base, (length,), start, [stride], [0], [length])


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_that_walk_through_scratch(check, seed):
    def body(source, target, n):
        pick, buffer = random.Random(seed).choice, ir.scratch(4096)
        everything = ir.Access.dense(buffer, ir.I32, (1024,))
        ir.store(everything, ir.load(whole(source, (1024,), ir.I32), ir.I32))

        def step(i, _):
            stride, move = pick([(4, 256), (4, 256), (64, 4), (8, 512), (4, 4), (32, 4)])
            for _ in range(pick([1, 2])):
                dtype, length = pick([ir.I32, ir.I32, ir.I16]), pick([64, 64, 32])
                starts = [ir.as_i64(i) * move + pick([0, 0, move, 4]) for _ in range(2)]
                loaded = ir.load(line(buffer, starts[0], stride, length), dtype)
                ir.store(line(buffer, starts[1], stride, length), loaded * 3 + 1)

        for _ in range(2):
            ir.for_(0, pick([6, n]), 1, (), step)
        ir.store(whole(target, (1024,), ir.I32), ir.load(everything, ir.I32))

    arrays = np.arange(1024, dtype=np.int32), np.zeros(1024, np.int32)
    check(body, *arrays, 5, thread_mapping=ThreadMapping(random.Random(seed).choice([32, 64, 128])))


@pytest.mark.parametrize(("shift", "barriers"), [(0, 0), (4, 2)])
def test_only_a_neighbours_column_needs_barriers(shift, barriers):
    def body(target):
        buffer = ir.scratch(4096)

        def step(i, _):
            start = ir.as_i64(i) * 256
            above = ir.load(line(buffer, start + shift, 4), ir.I32)
            ir.store(line(buffer, start + 256, 4), above + 1)

        ir.for_(0, 15, 1, (), step)
        ir.store(whole(target, (64,), ir.I32), ir.load(line(buffer, 3840, 4), ir.I32))

    hints = passes.Hints(overrides=cuda.Overrides(ThreadMapping(64), unroll=1))
    lowered = cuda.Target(cuda.arch_of(90)).lower(build(body, [np.zeros(64, np.int32)]), hints)
    assert sum(op.name == "thread_barrier" for op in lowered.threads.body.walk()) == barriers


@pytest.mark.parametrize(
    ("second", "dtype", "is_used", "barriers"),
    [
        ("add", ir.I32, False, 0),
        ("max", ir.I32, False, 1),
        ("add", ir.I32, True, 1),
        ("add", ir.F32, False, 1),
    ],
)
def test_atomics_that_commute_need_no_barrier(check, second, dtype, is_used, barriers):
    def body(counts, out):
        values = ir.cast(ir.iota(64), dtype)
        ir.atomic("add", line(counts, 0, 4), values, order="relaxed")
        old = ir.atomic(second, line(counts, 252, -4), values, order="relaxed")
        ir.store(line(out, 0, 4), old if is_used else values)

    arrays = np.ones(64, dtype.numpy), np.zeros(64, dtype.numpy)
    check(body, *arrays, thread_mapping=ThreadMapping(64))
    hints = passes.Hints(overrides=cuda.Overrides(ThreadMapping(64)))
    lowered = cuda.Target(cuda.arch_of(90)).lower(build(body, arrays), hints)
    assert sum(op.name == "thread_barrier" for op in lowered.threads.body.walk()) == barriers
