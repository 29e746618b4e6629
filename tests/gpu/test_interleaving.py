"""Accesses whose elements alternate in memory, which become one of wider integers."""

import random

import numpy as np
import pytest

from anytile import ir
from anytile.gpu.tiles.interleaving import merge_interleaved
from tests.cuda.harness import build, random_array
from tests.support.building import named

LANES = 64


def column(base, dtype, index, width, length=LANES):
    """Of this program's matrix."""
    start = ir.as_i64(ir.program_id(0)) * (LANES * 16 * dtype.size) + index * dtype.size
    return ir.Access.view(base, (LANES,), start, [width * dtype.size], [0], [length])


def reversing(dtype, width, first=0):
    def body(source, target, length):
        places = range(first, first + width)
        tiles = [ir.load(column(source, dtype, i, width, length), dtype) for i in places]
        for i, tile in zip(places, tiles[::-1], strict=True):
            ir.store(column(target, dtype, i, width, length), tile)

    return body, [*(random_array((3, LANES * 16), dtype, seed) for seed in range(2)), 50]


@pytest.mark.parametrize(
    ("dtype", "width", "first", "sizes"),
    [
        (ir.F32, 2, 0, [8]),
        (ir.BF16, 4, 0, [8]),
        (ir.I8, 8, 0, [8]),
        (ir.F32, 4, 0, [8, 8]),
        (ir.F16, 4, 1, [2, 4, 2]),  # only the middle pair is aligned
        (ir.F16, 3, 0, [2, 2, 2]),  # nor is any, in every other row
        (ir.F64, 2, 0, [8, 8]),
    ],
)
def test_aligned_neighbours_are_merged(check, dtype, width, first, sizes):
    body, arguments = reversing(dtype, width, first)
    merged = merge_interleaved(build(body, arguments))
    for name in ("load", "store"):
        assert [op.operands[-1].dtype.size for op in named(merged, name)] == sizes
    check(body, *arguments, programs=3)


def test_every_bit_of_a_nan_is_kept(check):
    body, (source, *others) = reversing(ir.F32, 2)
    bits = np.random.default_rng(0).integers(0x7F800001, 0x7FFFFFFF, source.shape, np.uint32)
    check(body, bits, np.zeros_like(bits), others[-1], programs=3)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 200))]
)
def test_generated_orders_of_loads_and_stores(check, seed):
    """The two arrays may be one, and then a store must not pass a load, nor another store."""
    rng = random.Random(seed)
    dtype, width = rng.choice([ir.I8, ir.I16, ir.I32]), rng.choice([2, 2, 4, 6])
    steps = [
        (rng.random() < 0.6, rng.random() < 0.8, rng.randrange(width), rng.random() < 0.1)
        for _ in range(12)
    ]

    def body(source, target, length):
        total = ir.constant(1, dtype, (LANES,))
        for number, (loads, is_usual, index, is_shorter) in enumerate(steps):
            base, count = source if loads == is_usual else target, length - is_shorter
            access = column(base, dtype, index, width, count)
            if loads:
                total = total * 3 + ir.load(access, dtype, ir.constant(-number, dtype))
            elif number % 5:
                ir.store(access, total + number)
            else:
                ir.if_(length > 40, lambda a=access, x=total: ir.store(a, x) or ())
        ir.store(column(target, dtype, 15 * LANES, 1), total)

    source, target = (random_array((2, LANES * 16), dtype, x) for x in range(2))
    is_one = rng.random() < 0.4
    arguments = source, source if is_one else target, rng.choice([0, 1, 37, LANES])
    check(body, *arguments, programs=2, groups=[0, int(not is_one)])
