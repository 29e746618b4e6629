"""Tiles that are cut at their slices, and dots that are cut into powers of two."""

import random

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.pieces import cut_into_pieces
from anytile.interpreter import Interpreter
from tests.cuda.harness import build, copies, random_array, region, whole
from tests.support.building import named

SEEDS = [*range(40), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(40, 600))]
SIZE = 96  # of the arrays, along both axes


def _view(base, shape, dtype=ir.I32, row=0, highs=None):
    strides = [SIZE * dtype.size, dtype.size]
    start = ir.as_i64(row) * strides[0]
    return ir.Access.view(base, shape, start, strides, [1, 0] if highs else [0, 0], highs or shape)


def _attention(q, k, out, n):
    """Heads of 48 and 80, with the queries loaded whole and used in two parts."""
    queries = ir.load(_view(q, (16, 80), ir.F16), ir.F16)

    def step(i, carried):
        keys = ir.load(_view(k, (16, 80), ir.F16, i * 16, [n - i * 16, 70]), ir.F16)
        scores = ir.constant(0, ir.F32, (16, 16))
        for start, size in ((0, 48), (48, 32)):
            a, b = (ir.slice_along(x, 1, start, size) for x in (queries, keys))
            scores = ir.dot(a, ir.permute(b, (1, 0)), scores)
        return [ir.dot(ir.cast(scores, ir.F16), keys, carried[0])]

    (total,) = ir.for_(0, (n + 15) >> 4, 1, [ir.constant(0, ir.F32, (16, 80))], step)
    ir.store(_view(out, (16, 80), ir.F32), total)


def _attention_arguments(n):
    q, k = (random_array((SIZE, SIZE), ir.F16, seed) for seed in range(2))
    return q, k, np.zeros((SIZE, SIZE), np.float32), n


@pytest.mark.parametrize("n", [0, 40])
def test_odd_heads(check, n):
    check(_attention, *_attention_arguments(n), num_warps=1)


def test_odd_heads_leave_no_slice_and_no_padding():
    function = cut_into_pieces(build(_attention, _attention_arguments(40)))
    assert not named(function, "take")
    assert all(x.count.bit_count() == 1 for op in named(function, "dot") for x in op.operands)


@pytest.mark.parametrize(("start", "size", "loads"), [(16, 16, 1), (3, 1, 1), (1, 62, 0)])
def test_only_the_vectors_that_a_slice_needs_are_loaded(start, size, loads):
    def body(source, target):
        x = ir.slice_along(ir.load(whole(source, (8, 64), ir.I32), ir.I32), 1, start, size)
        ir.store(whole(target, x.shape, ir.I32), x)

    function = cut_into_pieces(build(body, [np.zeros(1, np.int32)] * 2))
    shapes = [op.result.shape for op in named(function, "load")]
    assert shapes == [(8, max(size, 4) if loads else 64)]


class _Writer:
    """Random integer tiles, which are sliced, joined, reduced, multiplied and carried."""

    def __init__(self, seed, source, n):
        self.random, self.source, self.n, self.made = random.Random(seed), source, n, {}

    def size(self):
        return self.random.choice([16, 32, 32, 48, 64, 96])

    def tile(self, shape, depth):
        if (known := self.made.get(shape)) and self.random.random() < 0.3:
            return known
        forms = [self.sliced, self.sliced, self.joined, self.mixed, self.reduced, self.product]
        forms += [
            self.carried,
            self.chosen,
            self.transposed,
            self.scanned,
            self.row,
            self.regrouped,
            self.repeated,
        ]
        form = self.random.choice(forms if depth else [self.loaded] * 4 + [self.counted])
        self.made[shape] = form(shape, depth - 1)
        return self.made[shape]

    def scoped(self, shape, depth):
        outer, self.made = self.made, dict(self.made)
        x, self.made = self.tile(shape, depth), outer
        return x

    def loaded(self, shape, depth):
        highs = self.random.choice([None, [self.n, self.n + 13]])
        return ir.load(_view(self.source, shape, highs=highs), ir.I32, ir.constant(5, ir.I32))

    def counted(self, shape, depth):
        return ir.coordinates(shape, 0) * self.n - ir.coordinates(shape, 1)

    def sliced(self, shape, depth):
        axis = self.random.randrange(2)
        x = self.tile((self.size(), shape[1]) if axis == 0 else (shape[0], self.size()), depth)
        return ir.slice_along(x, axis, self.random.choice([0, 16, 16, 32, -16, 3]), shape[axis])

    def repeated(self, shape, depth):
        rows, columns = (ir.coordinates(shape, axis) for axis in range(2))
        return ir.take(self.tile((shape[0], self.size()), depth), [rows, columns >> 1])

    def row(self, shape, depth):
        x = self.tile((self.size(), shape[1]), depth)
        return ir.broadcast(ir.slice_along(x, 0, self.random.randrange(-1, 40), 1), shape)

    def joined(self, shape, depth):
        if shape[1] == 16:
            return self.tile(shape, depth)
        return ir.concatenate(*(self.tile((shape[0], n), depth) for n in (16, shape[1] - 16)), 1)

    def mixed(self, shape, depth):
        return self.tile(shape, depth) * 3 - self.tile(shape, depth)

    def reduced(self, shape, depth):
        x = self.tile((shape[0], self.size()), depth)
        total = self.random.choice([ir.reduce_with("add", x, 1), ir.arg_extreme("max", x, 1)[1]])
        return ir.broadcast_in_dim(total, shape, [0]) + self.tile(shape, depth)

    def scanned(self, shape, depth):
        return ir.scan_with("add", self.tile(shape, depth), self.random.randrange(2))

    def transposed(self, shape, depth):
        return ir.permute(self.tile(shape[::-1], depth), (1, 0))

    def regrouped(self, shape, depth):
        x = ir.reshape(self.tile(shape, depth), (shape[0], 4, shape[1] // 4))
        return ir.reshape(ir.permute(x, (0, 2, 1)), shape)

    def product(self, shape, depth):
        k = self.size()
        return ir.dot(*(self.tile(x, depth) for x in ((shape[0], k), (k, shape[1]), shape)))

    def carried(self, shape, depth):
        def step(carried):
            moved = ir.slice_along(carried[1], 1, self.random.choice([0, 0, 16]), shape[1])
            return [carried[0] + 1, moved + self.scoped(shape, depth)]

        initial = [ir.constant(0, ir.I32), self.tile(shape, depth)]
        if self.random.random() < 0.5:
            return ir.while_(initial, lambda carried: carried[0] < 2, step)[1]
        return ir.for_(0, self.n & 3, 1, initial, lambda _, carried: step(carried))[1]

    def chosen(self, shape, depth):
        side = lambda: [self.scoped(shape, depth)]  # noqa: E731
        return ir.if_(self.n > self.random.choice([0, 99]), side, side)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_pieces_give_what_the_whole_does(seed):
    def body(source, target, n):
        writer = _Writer(seed, source, n)
        x = writer.tile((writer.size(), writer.size()), 3)
        access = _view(target, x.shape, highs=[n, n + 40])
        ir.store(access, x + ir.atomic("add", access, x, order=ir.Order.RELAXED))

    arguments = [*(random_array((SIZE, SIZE), ir.I32, i) for i in range(2)), 27]
    function, results = build(body, arguments), []
    for each in (function, ir.verify(cut_into_pieces(function))):
        results.append(own := copies(arguments))
        Interpreter().launch(each, (1, 1, 1), [*map(region, own)])
    np.testing.assert_array_equal(results[1][1], results[0][1])
