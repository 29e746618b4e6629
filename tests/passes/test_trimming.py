import math
import random

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import ir, passes, runtime, triton
from anytile.errors import OutOfBoundsWarning
from anytile.passes import trimming
from tests.support.building import at, kernel, load, named, store


@pytest.fixture
def shapes(monkeypatch):
    """Those of the loads in each function that is compiled, however small its launch."""
    found, specialise = [], passes.LiveLanes.specialise

    def noted(self, sizes):
        function = specialise(self, sizes)
        found.append({op.result.shape for op in named(function, "load")})
        return function

    monkeypatch.setattr(trimming, "_LEAST_LANES", 0)
    monkeypatch.setattr(passes.LiveLanes, "specialise", noted)
    monkeypatch.setattr("anytile.runtime.cache.read", lambda key: None)
    return found


def agrees(launch, *arrays):
    native, interpreted = ([x.copy() for x in arrays] for _ in range(2))
    launch(*native)
    with runtime.interpreting():
        launch(*interpreted)
    for pair in zip(native, interpreted, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5)


def softmax(x, n, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + i, i < n, PADDING)
    powers = tl.exp(row - tl.max(row))
    tl.store(x + tl.program_id(0) * n + i, powers / tl.sum(powers), i < n)


@pytest.mark.parametrize("padding", [-math.inf, 2.0])
@pytest.mark.parametrize(("n", "length"), [(1, 1), (3, 4), (130, 160), (192, 192), (225, 256)])
def test_dead_lanes_still_count_in_a_reduction(shapes, n, length, padding):
    x = np.random.default_rng(n).normal(size=(9, n)).astype(np.float32)
    x[1], x[2, 0] = -np.inf, np.nan
    agrees(lambda x: triton.jit(softmax)[(9,)](x, n, padding, 256), x)
    assert shapes == [{(length,)}]


def test_sizes_that_are_near_share_their_code_and_a_small_launch_has_none_of_its_own():
    jitted = triton.jit(softmax)

    def binary(rows, n):
        launched = jitted[(rows,)](np.zeros((rows, n), np.float32), n, 0.0, 512)
        return launched._code.binary

    assert binary(1024, 289) is binary(1024, 319) is not binary(1024, 321)
    assert binary(2, 289) is binary(2, 321) is binary(1024, 511)


@triton.jit
def heads(q, k, out, LIVE: tl.constexpr, DEPTH: tl.constexpr, SHIFT: tl.constexpr):
    head, i = tl.program_id(0) * LIVE + tl.arange(0, 16)[:, None], tl.arange(0, 64)
    is_live = head < (tl.program_id(0) + 1) * LIVE
    x = tl.load(q + head * 64 + i, is_live & (i < DEPTH), SHIFT)
    y = tl.load(k + i[:, None] * 64 + i, i[:, None] < DEPTH, SHIFT)
    tl.store(out + head * 64 + i, tl.dot(x, y), is_live)


@pytest.mark.parametrize(("shift", "depth"), [(0.0, 32), (1.0, 64)])
def test_a_dot_loses_dead_rows_and_steps_that_add_zero(shapes, shift, depth):
    q, k = (np.random.default_rng(x).integers(-9, 9, (x, 64)).astype("f") for x in (12, 64))
    agrees(lambda *x: heads[(3,)](*x, 4, 20, shift), q, k, np.ones_like(q))
    assert shapes == [{(4, depth), (depth, 64)}]


def test_a_load_that_lacks_the_mask_is_still_seen_to_go_outside(shapes):
    @kernel
    def copy(x, out):
        store(out, ir.iota(64), load(x, ir.iota(64)), ir.iota(64) < 16)

    with pytest.warns(OutOfBoundsWarning):
        copy.launch((1,), (np.ones(16, np.float32), np.ones(16, np.float32)))


def generated(seed):
    """Its tiles are 6 by 64, and its accesses end at `n` along one axis."""
    choose, shape = random.Random(seed).choice, (6, 64)

    @kernel
    def body(a, out, n):
        axis = choose([0, 1, 1])
        lane, where = ir.coordinates(shape, axis), ir.lane_numbers(shape)
        live = lane < (n if axis else ir.quotient(n, 10))

        def loaded():
            offsets = choose([where, where, where ^ 1, ir.remainder(where, n + 400)])
            return ir.load(at(a, offsets, live), a.dtype, ir.constant(choose([0, 0, 3]), a.dtype))

        def spread(x, k):
            return ir.broadcast_in_dim(x, shape, [1 - k])

        def step(x):
            k, name = choose([0, 1]), choose(["add", "add", "max", "min", "xor"])
            return choose(
                [
                    lambda: x + loaded(),
                    lambda: ir.select(live, x, choose([0, 5, loaded()])),
                    lambda: ir.select(lane < 50, x, 1) if choose([0, 1]) else x * 3 + lane,
                    lambda: x - spread(ir.reduce_with(name, x, k), k),
                    lambda: x - spread(ir.reduce_with(name, x, axis), axis),
                    lambda: ir.scan_with("add", x, k, reverse=choose([False, False, True])),
                    lambda: ir.for_(0, n & 3, 1, [x], lambda _, xs: [step(xs[0]) + 1])[0],
                    lambda: ir.if_(n > 20, lambda: [step(x)], lambda: [loaded()])[0],
                ]
            )()

        x = step(step(step(loaded())))
        if choose([0, 0, 1]):
            return store(out, ir.iota(shape[1 - axis]), ir.reduce_with("add", x, axis))
        return ir.atomic("add", at(out, where, live), x) if seed % 5 else store(out, where, x, live)

    return body


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(x, marks=pytest.mark.long) for x in range(1, 9))]
)
def test_generated_kernels_match_the_interpreter(shapes, first):
    for seed in range(16 * first, 16 * first + 16):
        a, n = np.random.default_rng(seed).integers(-9, 9, 384, np.int32), (13, 27, 46)[seed % 3]
        agrees(lambda *x, seed=seed, n=n: generated(seed).launch((1,), (*x, n)), a, a[::-1])
    assert sum((6, 64) not in x for x in shapes) >= 4
