"""Products in loops: stages, `wgmma`, and the waits between them."""

import random
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import ThreadMapping
from anytile.gpu.launches import LaunchKind
from tests.cuda.harness import random_array, whole


@pytest.fixture(params=["tma", "cp.async"])
def loader(check, request):
    """With TMA, where the kernel allows it, and without."""
    return partial(
        check, launch_kind=LaunchKind.WILD_STRIDES if request.param == "cp.async" else None
    )


def operand(base, dtype, shape, step, depth, pitch, *, depth_axis, fastest, fill=0):
    """The tile at `step` along the depth of a matrix whose axis `fastest` is contiguous."""
    pitch, step = ir.as_i64(pitch), ir.as_i64(step)
    strides = [dtype.size if axis == fastest else pitch * dtype.size for axis in range(2)]
    highs = [
        ir.as_i64(depth) - step if axis == depth_axis else size for axis, size in enumerate(shape)
    ]
    access = ir.Access.view(base, shape, step * strides[depth_axis], strides, (0, 0), highs)
    return ir.load(access, dtype, ir.constant(fill, dtype))


def matmul(dtype, m, n, k, fastest=(1, 1), depth=None, pitch=272, fill=0):
    """Gives a kernel's body and its arguments."""
    total = ir.F32 if dtype.is_float else ir.I32

    def body(a, b, c, depth, pitch):
        def add(step, sums):
            shared = step, depth, pitch
            x = operand(a, dtype, (m, k), *shared, depth_axis=1, fastest=fastest[0], fill=fill)
            y = operand(b, dtype, (k, n), *shared, depth_axis=0, fastest=fastest[1], fill=fill)
            return [ir.dot(x, y, sums[0], "tf32")]

        (sums,) = ir.for_(0, depth, k, [ir.constant(0, total, (m, n))], add)
        ir.store(whole(c, (m, n), total), sums)

    factors = (random_array((272, 272), dtype, seed) for seed in range(2))
    depth = min(5 * k - 16, 256) if depth is None else depth
    return body, *factors, np.zeros((m, n), total.numpy), depth, pitch


@pytest.mark.parametrize("fastest", [(1, 1), (1, 0), (0, 1)], ids=str)
@pytest.mark.parametrize("dtype", [ir.F16, ir.BF16, ir.F32, ir.I8, ir.F8E4M3, ir.I16], ids=str)
def test_every_type_and_order(loader, dtype, fastest):
    loader(*matmul(dtype, 64, 32, 32, fastest))


@pytest.mark.parametrize("fastest", [(1, 1), (0, 0)], ids=str)
@pytest.mark.parametrize(
    ("m", "n", "k", "threads"),
    [
        (64, 16, 16, 128),
        (64, 16, 16, 256),
        (64, 32, 128, 256),
        (64, 64, 64, 512),
        (128, 128, 64, 128),
        (128, 256, 32, 256),
        (16, 64, 64, 128),
        (64, 64, 32, 32),
        (80, 24, 48, 128),
    ],
)
def test_shapes_and_threads(loader, m, n, k, threads, fastest):
    loader(*matmul(ir.F16, m, n, k, fastest), thread_mapping=ThreadMapping(threads))


@pytest.mark.parametrize("stages", [1, 2, 3, 5, 100])
@pytest.mark.parametrize("depth", [0, 16, 64, 256])
def test_any_number_of_stages_and_iterations(loader, stages, depth):
    loader(*matmul(ir.F16, 64, 16, 32, depth=depth), num_stages=stages)


@pytest.mark.parametrize(
    "options", [{"pitch": 101}, {"pitch": 0}, {"depth": 75}, {"fill": 1}], ids=str
)
def test_unusual_views(loader, options):
    loader(*matmul(ir.F16, 64, 16, 16, **options))


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 150))]
)
def test_generated_products(loader, seed):
    rng = random.Random(seed)
    dtype = rng.choice([ir.F16, ir.F16, ir.BF16, ir.F32, ir.I8, ir.U8, ir.F8E5M2])
    m, n, k = (
        rng.choice([16, 64, 64, 100, 128]),
        rng.choice([8, 16, 48, 64, 256]),
        rng.choice([16, 32, 40, 64]),
    )
    options = {"depth": rng.choice([0, 16, 48, 64, 77, 112]), "pitch": rng.choice([272, 272, 259])}
    kernel = matmul(dtype, m, n, k, (rng.randrange(2), rng.randrange(2)), **options)
    loader(*kernel, num_warps=rng.choice([1, 4, 4, 8, 16]), num_stages=rng.choice([1, 2, 3, 4]))


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("rows", [32, 128])
@pytest.mark.usefixtures("layouts")
def test_attention_with_a_page_table(loader, rows, steps):
    def attend(q, k, v, pages, out):
        query = ir.load(whole(q, (rows, 32), ir.F16), ir.F16)

        def add(step, carried):
            sums, table = carried
            page = ir.load(ir.Access.gather(pages, table), ir.I64)
            offsets = (ir.broadcast_in_dim(page, (16, 32), (0,)) * 32 + ir.iota(32, ir.I64)) * 2
            key, value = (ir.load(ir.Access.gather(x, offsets), ir.F16) for x in (k, v))
            scores = ir.dot(query, ir.permute(key, (1, 0)), ir.constant(0, ir.F32, (rows, 16)))
            scores -= ir.broadcast_in_dim(ir.reduce_with("max", scores, 1), scores.shape, (0,))
            return ir.dot(ir.cast(scores, ir.F16), value + 1, sums * 2), table + 128

        def block(_, sums):
            return ir.for_(0, steps, 1, [*sums, ir.iota(16, ir.I64) * 8], add)[:1]

        sums = ir.for_(0, 2, 1, [ir.constant(0, ir.F32, (rows, 32))], block)
        ir.store(whole(out, (rows, 32), ir.F32), *sums)

    arrays = [random_array((n, 32), ir.F16, seed) for seed, n in enumerate((rows, 64, 64))]
    pages = np.random.default_rng(0).permutation(64)
    loader(attend, *arrays, pages, np.zeros((rows, 32), np.float32))


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize(("dtype", "warps"), [(ir.F16, 4), (ir.F16, 16), (ir.I8, 8)], ids=str)
def test_batches_stored_in_any_order(check, dtype, warps, order):
    total, back = ir.F32 if dtype.is_float else ir.I32, [*map(order.index, range(3))]

    def tile(base, shape, step):
        stored = whole(base, tuple(shape[axis] for axis in order), dtype)
        return ir.permute(ir.load(replace(stored, start=step * 4096), dtype), back)

    def multiply(a, b, c):
        def add(step, sums):
            return [ir.dot(tile(a, (2, 64, 32), step), tile(b, (2, 32, 16), step), *sums)]

        sums = ir.for_(0, 3, 1, [ir.constant(0, total, (2, 64, 16))], add)
        ir.store(whole(c, (2, 64, 16), total), *sums)

    factors = (random_array(3 * 4096, dtype, seed) for seed in range(2))
    check(multiply, *factors, np.zeros((2, 64, 16), total.numpy), num_warps=warps)


@pytest.mark.parametrize("stages", [2, 4])
@pytest.mark.parametrize("first", [0, -8, -40])
def test_products_run_on_from_tiles_that_may_start_early(loader, first, stages):
    def gated(a, b, gates, ups, first):
        def tile(base, step, rows, low):
            start = ir.as_i64(step + low * 128) * 2
            access = ir.Access.view(base, (rows, 32), start, (256, 2), (-low, 0), (rows, 32))
            return ir.load(access, ir.F16)

        def add(step, sums):
            x = tile(a, step, 64, first + (step >> 2))
            y, z = (ir.permute(tile(b, step, 16, low), (1, 0)) for low in (0, 16))
            return ir.dot(x, y, sums[0]), ir.dot(x, y, ir.dot(x, z, sums[1]))

        sums = ir.for_(first * 0, 128, 32, [ir.constant(0, ir.F32, (64, 16))] * 2, add)
        for base, x in zip((gates, ups), sums, strict=True):
            ir.store(whole(base, (64, 16), ir.F32), x)

    factors = (random_array((96, 128), ir.F16, seed) for seed in range(2))
    loader(gated, *factors, *np.zeros((2, 64, 16), np.float32), first, num_stages=stages)


def test_a_loop_that_writes_its_factor_is_not_run_ahead(loader):
    def power(x, y, n):
        tile = whole(x, (64, 64), ir.F16)

        def square(step, _):
            a = ir.load(tile, ir.F16)
            product = ir.dot(a, a, ir.constant(0, ir.F32, (64, 64)))
            ir.store(whole(y, (64, 64), ir.F16), ir.cast(ir.remainder(product, 3), ir.F16))

        ir.for_(0, n, 1, [], square)

    x = random_array((64, 64), ir.F16)
    loader(power, x, x, 3, groups=[0, 0, 0])


@pytest.mark.parametrize("steps", [1, 5])
def test_products_overlap_each_other_and_the_arithmetic_between(loader, steps):
    def gradients(k, q, scales, first, second):
        key = ir.load(whole(k, (64, 16), ir.F16), ir.F16)
        zero = ir.constant(0, ir.F32, (64, 16))

        def add(step, sums):
            rows = ir.Access.view(q, (16, 16), step * 512, (32, 2), (0, 0), (16, 16))
            query = ir.load(rows, ir.F16)
            p = ir.dot(key, ir.permute(query, (1, 0)), zero)
            p *= ir.load(ir.Access.view(scales, (16,), step * 64, [4], [0], [16]), ir.F32)
            dv = ir.dot(ir.cast(p, ir.F16), query, sums[0])
            ds = p - ir.dot(key + 1, query, zero)
            return dv, ir.dot(ir.cast(ds, ir.F16), query, sums[1])

        for base, x in zip((first, second), ir.for_(0, steps, 1, [zero, zero], add), strict=True):
            ir.store(whole(base, (64, 16), ir.F32), x)

    factors = (random_array((80, 16), ir.F16, seed) for seed in range(2))
    loader(gradients, *factors, random_array(80, ir.F32), *np.zeros((2, 64, 16), np.float32))
