"""Views, gathers, atomics and scratch buffers, and the order among them."""

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import ThreadMapping
from tests.cuda.harness import random_array, whole

MAPPINGS = [None, ThreadMapping(4, 8), ThreadMapping(64)]
every_mapping = pytest.mark.parametrize(
    "thread_mapping", MAPPINGS, ids=lambda x: x and f"{x.threads}x{x.programs}"
)


def at(base, indices, dtype, mask=ir.TRUE):
    return ir.Access.gather(base, ir.cast(indices, ir.I64) * dtype.size, mask)


@pytest.mark.parametrize("dtype", [ir.BOOL, ir.I8, ir.BF16, ir.F32, ir.I64], ids=str)
@pytest.mark.parametrize(("low", "high", "pitch"), [(0, 48, 64), (16, 32, 80), (3, 41, 67)])
def test_views_keep_to_their_bounds(check, dtype, low, high, pitch):
    def copy(source, target, low, high, pitch):
        start = ir.program_id(0) * pitch * (4 * dtype.size)
        strides = pitch * dtype.size, dtype.size
        inner = ir.Access.view(source, (4, 64), start, strides, (1, low), (3, high))
        outer = ir.Access.view(target, (4, 64), start, strides, (0, 0), (4, high + 16))
        ir.store(outer, ir.load(inner, dtype, ir.constant(1, dtype)))

    arrays = (random_array(12 * pitch, dtype, seed) for seed in range(2))
    check(copy, *arrays, low, high, pitch, programs=3)


INDICES = {
    "shifted": lambda i, n: i + n,
    "reversed": lambda i, n: n + 255 - i,
    "doubled": lambda i, n: i * 2,
    "halved": lambda i, n: i >> 1,
    "masked": lambda i, n: (i + n) & 31,
    "wrapped round": lambda i, n: ir.remainder(i + 16, n, "down"),
    "by a negative": lambda i, n: ir.remainder(i, -n, "down") + 64,
    "unsigned": lambda i, n: ir.remainder(ir.cast(i + 16, ir.U32), ir.cast(n, ir.U32)),
    "signed remainder": lambda i, n: ir.remainder(i - 128, n) + 128,
    "through a byte": lambda i, n: ir.cast(ir.cast(i + n, ir.I8), ir.I32) + 128,
    "chosen": lambda i, n: ir.select(i < n, i, i + 64),
    "at most": lambda i, n: ir.select(i <= n, i, i + 64),
}


@pytest.mark.parametrize("name", INDICES)
@pytest.mark.parametrize("n", [32, 37])
def test_gathers_are_wide_only_where_that_is_right(check, name, n):
    def copy(source, target, n):
        i = ir.iota(256)
        loaded = ir.load(at(source, INDICES[name](i, n), ir.I16, i < n * 5), ir.I16)
        ir.store(at(target, i, ir.I16, i >= n), loaded)

    check(
        copy,
        np.arange(1024, dtype=np.int16),
        np.zeros(256, np.int16),
        n,
        thread_mapping=ThreadMapping(32),
    )


@pytest.mark.parametrize("bump", [64, 66])
def test_carried_offsets(check, bump):
    def total(source, target, n):
        def step(i, carried):
            return carried[0] + bump, carried[1] + ir.load(at(source, carried[0], ir.I32), ir.I32)

        sums = ir.for_(0, n, 1, [ir.iota(64), ir.constant(0, ir.I32, (64,))], step)[1]
        ir.store(whole(target, (64,), ir.I32), sums)

    check(total, np.arange(2048, dtype=np.int32), np.zeros(64, np.int32), 19)


@pytest.mark.parametrize(
    "bounds", [(0, 21, 1), (40, 3, -3), (5, 5, 1), (9, 2, 1), (0, 9, 0), (2**31 - 17, 2**31 - 1, 2)]
)
def test_unrolled_loops_run_each_iteration_in_order(check, bounds):
    def digest(source, target, *bounds):
        def step(i, carried):
            row = ir.load(at(source, (i & 15) * 8 + ir.iota(8), ir.I32), ir.I32)
            return [carried[0] * 3 + row + i]

        ir.store(whole(target, (8,), ir.I32), *ir.for_(*bounds, [ir.iota(8)], step))

    check(digest, np.arange(128, dtype=np.int32), np.zeros(8, np.int32), *bounds)


@every_mapping
@pytest.mark.usefixtures("layouts")
def test_each_access_ends_before_the_next_begins(check, thread_mapping):
    def shift(first, second):
        i = ir.iota(64) + ir.program_id(0) * 80

        def step(count, carried):
            ir.store(at(second, i + 1, ir.I32), ir.load(at(first, i, ir.I32), ir.I32) + count)
            ir.store(at(first, i + 3, ir.I32, i < 100), i)

        ir.for_(ir.constant(0, ir.I32), 3, 1, [], step)

    x = np.arange(240, dtype=np.int32)
    check(shift, x, x, programs=3, groups=[0, 0], thread_mapping=thread_mapping)


ATOMICS = [
    (kind, dtype)
    for kind in ("add", "min", "max", "and", "or", "xor", "exchange", "cas")
    for dtype in ir.DTYPES
    if not (dtype.is_float and kind in ("and", "or", "xor"))
]


@pytest.mark.parametrize(("kind", "dtype"), ATOMICS, ids=str)
def test_atomics_give_the_old_value_once(check, kind, dtype):
    def update(memory, operands, old):
        for part, (shape, order) in enumerate(
            [((), "acq_rel"), ((6,), "relaxed"), ((256,), "release")]
        ):
            i = (ir.iota(*shape) if shape else ir.constant(0, ir.I32)) + 16 * part
            data = [ir.load(at(operands, i + k, dtype), dtype) for k in range(1 + (kind == "cas"))]
            found = ir.atomic(kind, at(memory, i, dtype, i < 240), *data, order=order)
            ir.store(at(old, i, dtype), found)

    check(
        update,
        *(random_array(320, dtype, seed) for seed in range(3)),
        thread_mapping=ThreadMapping(64),
    )


@pytest.mark.parametrize("dtype", [ir.I8, ir.U16, ir.F16, ir.BF16, ir.F32, ir.F64], ids=str)
@pytest.mark.parametrize("kind", ["add", "max"])
def test_colliding_atomics(check, dtype, kind):
    def update(memory, operands):
        values = ir.load(whole(operands, (4, 64), dtype), dtype)
        access = at(memory, ir.coordinates((4, 64), 1), dtype)
        ir.atomic(kind, access, values, order="relaxed")

    check(update, random_array(64, dtype), random_array((8, 256), dtype), programs=8)


@pytest.mark.parametrize("thread_mapping", [None, ThreadMapping(128)], ids=str)
def test_a_lock_guards_a_tile(check, thread_mapping):
    def add_up(lock, total):
        zero, one = ir.constant(0, ir.I32), ir.constant(1, ir.I32)
        flag, tile = at(lock, zero, ir.I32), at(total, ir.iota(128), ir.I32)
        ir.while_([], lambda _: ir.equal(ir.atomic("cas", flag, one, zero), 1), lambda _: [])
        ir.store(tile, ir.load(tile, ir.I32) + ir.program_id(0))
        ir.atomic("exchange", flag, zero)

    check(
        add_up,
        np.zeros(1, np.int32),
        np.zeros(128, np.int32),
        programs=40,
        thread_mapping=thread_mapping,
    )


@every_mapping
def test_volatile_loads_and_barriers(check, thread_mapping):
    def relay(source, target):
        few = ir.load(whole(source, (2,), ir.I64), ir.I64, volatile=True)
        ir.emit("barrier")
        ir.store(whole(target, (8, 2), ir.I64), few)

    check(relay, np.arange(6), np.zeros(48, np.int64), programs=3, thread_mapping=thread_mapping)


@every_mapping
@pytest.mark.usefixtures("layouts")
def test_scratch(check, thread_mapping):
    def histogram(source, target):
        first, second = (ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=128).result for _ in "ab")
        bins, ones = ir.iota(32), ir.constant(1, ir.I32, (100,))
        values = ir.load(whole(source, (100,), ir.I32), ir.I32) + 3
        ir.store(ir.Access.view(first, (32,), 0, [4], [0], [32]), bins)
        ir.atomic("add", at(first, values, ir.I32), ones, order="relaxed", scope="block")
        ir.store(at(second, 31 - bins, ir.I32), ir.load(at(first, bins, ir.I32), ir.I32))
        anywhere = ir.select(bins < 9, source, ir.select(bins < 20, first, second))
        ir.store(whole(target, (32,), ir.I32), ir.load(at(anywhere, bins, ir.I32), ir.I32))

    check(
        histogram,
        random_array(300, ir.I32),
        np.zeros(96, np.int32),
        programs=3,
        thread_mapping=thread_mapping,
    )


def test_programs_may_go_their_own_ways(check):
    def count(target):
        program = ir.program_id(0)
        ir.if_(ir.equal(program, 2), lambda: ir.emit("halt").results)
        (x,) = ir.for_(0, program, 1, [ir.iota(4)], lambda i, x: [ir.scan_with("add", x[0], 0)])
        ir.store(whole(target, (4,), ir.I32), x + ir.num_programs(0))

    check(count, np.zeros(44, np.int32), programs=11)
