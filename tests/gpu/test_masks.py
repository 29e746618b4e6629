"""Masks on the results of dots, which are skipped where they hide nothing."""

import itertools
import math

import numpy as np
import pytest

from anytile import cuda, ir, passes
from anytile.gpu.tiles.masks import mask_after_dots, skip_idle_masks
from anytile.interpreter import Interpreter
from tests.cuda.harness import build, compile_for, copies, random_array, region, whole
from tests.support.building import named

SHAPE = 16, 32
TOP = ir.I32.highest
# Each takes the rows, the columns and two scalars. None hides anything where those are 0 and 99.
MASKS = {
    "causal": lambda i, j, a, b: i + b >= j + a,
    "tail": lambda i, j, a, b: j + a < b,
    "outside": lambda i, j, a, b: ~((i + a >= b) | (j + a >= b)),
    "window": lambda i, j, a, b: (j - i + a > -16) & (j * -3 + b > a),
    "either": lambda i, j, a, b: (a > b) | (j + a <= b),
    "wide": lambda i, j, a, b: ir.as_i64(j + a) < ir.as_i64(b) + ir.as_i64(i),
    "unsigned": lambda i, j, a, b: ir.cast(j, ir.U32) + ir.cast(a, ir.U32) < ir.cast(b, ir.U32),
}
FORMS = {
    "start": lambda mask, dot: dot(ir.select(mask, ir.constant(0, ir.F32), -1024.0)),
    "negated start": lambda mask, dot: dot(ir.select(~mask, ir.constant(-math.inf, ir.F32), 0.0)),
    "result": lambda mask, dot: ir.select(mask, dot(ir.constant(1, ir.F32)) * 2, -math.inf),
}


def _masked(mask, form):
    def body(x, y, out, a, b):
        left = ir.load(whole(x, (16, 16), ir.F16), ir.F16)
        right = ir.load(whole(y, SHAPE, ir.F16), ir.F16)
        shown = MASKS[mask](*(ir.coordinates(SHAPE, axis) for axis in range(2)), a, b)
        result = FORMS[form](shown, lambda start: ir.dot(left, right, ir.broadcast(start, SHAPE)))
        ir.store(whole(out, SHAPE, ir.F32), result)

    return body


def _arrays():
    return random_array((16, 16), ir.F16), random_array(SHAPE, ir.F16), np.zeros(SHAPE, np.float32)


@pytest.mark.parametrize(("mask", "form"), list(zip(MASKS, itertools.cycle(FORMS))))
def test_a_mask_is_skipped_only_where_it_is_idle(mask, form):
    original, changed = (build(_masked(mask, form), [*_arrays(), 1, 1]) for _ in range(2))
    changed = ir.verify(skip_idle_masks(mask_after_dots(changed), 32))
    (optional,) = named(changed, "for")
    optional.regions[0].ops.pop(0)  # the barrier, which only threads can run
    pairs = [(0, b) for b in (14, 15, 16, 30, 31, 32, 92, 93, 94)] + [(-1, 99), (-40, -9), (5, 4)]
    for a, b in [*pairs, (TOP - 31, TOP), (TOP - 20, TOP), (-5, -TOP - 1), (0, TOP - 3), (0, 99)]:
        results = []
        for function in (original, changed):
            results.append(own := copies([*_arrays(), a, b]))
            (interpreter := Interpreter()).launch(function, (1, 1, 1), [*map(region, own)])
        np.testing.assert_array_equal(results[1][2], results[0][2], str((a, b)))
    assert interpreter.values[optional.operands[1]] == 0


@pytest.mark.parametrize("n", [128, 150])
def test_attention_with_a_masked_tail(check, n):
    def body(q, k, out, n):
        queries, shape = ir.load(whole(q, (64, 64), ir.F16), ir.F16), (64, 64)

        def step(i, carried):
            access = ir.Access.dense(k, ir.F16, shape, ir.as_i64(i) * 128)
            keys, shown = ir.load(access, ir.F16), ir.coordinates(shape, 1) + i < n
            start = ir.select(shown, ir.constant(0, ir.F32), -math.inf)
            scores = ir.clamp(ir.dot(queries, ir.permute(keys, (1, 0)), start), 0.0, 4.0)
            return [ir.dot(ir.cast(scores, ir.F16), keys, carried[0])]

        (total,) = ir.for_(0, n, 64, [ir.constant(0, ir.F32, shape)], step)
        ir.store(whole(out, shape, ir.F32), total)

    q, k = random_array((64, 64), ir.F16), random_array((192, 64), ir.F16, 1)
    arguments = q, k, np.zeros((64, 64), np.float32), n
    check(body, *arguments, plan={"overlap": True})
    text = compile_for(cuda.arch_of(90), build(body, arguments), passes.Hints()).text
    assert 0 < text.count("selp.f32") <= 2 * 32  # one for each element, in two copies of the loop
