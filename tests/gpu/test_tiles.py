"""Shapes, reductions, scans and products, under every kind of thread mapping and layout."""

from functools import partial

import numpy as np
import pytest

from anytile import ir
from anytile.cuda import ThreadMapping
from tests.cuda.harness import whole

MAPPINGS = [
    None,
    ThreadMapping(1, 32),
    ThreadMapping(8, 4),
    ThreadMapping(32, 2),
    ThreadMapping(128),
    ThreadMapping(16, 8, interleaved=True),
]
MAPPINGS += [ThreadMapping(128, blocks=4)]
every_mapping = pytest.mark.parametrize(
    "thread_mapping", MAPPINGS, ids=lambda x: x and f"{x.threads}x{x.programs}x{x.blocks}"
)
pytestmark = pytest.mark.usefixtures("layouts")


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_every_type_is_transposed(check, dtype):
    check.tiles(lambda x: [ir.permute(x, (1, 0))], (dtype, (16, 32)))
    check.tiles(
        lambda x: [ir.permute(x, (2, 0, 1))], (dtype, (3, 5, 6)), thread_mapping=ThreadMapping(64)
    )


@every_mapping
@pytest.mark.parametrize(
    ("source", "target"), [((8, 16), (4, 32)), ((6, 10), (4, 15)), ((4, 2, 7), (8, 7)), ((1,), ())]
)
def test_reshape(check, thread_mapping, source, target):
    check.tiles(lambda x: [ir.reshape(x, target)], (ir.I16, source), thread_mapping=thread_mapping)


@every_mapping
def test_broadcast(check, thread_mapping):
    def outer(rows, columns, scalar):
        wide = ir.broadcast_in_dim(rows, (12, 16), (0,)) * columns + scalar
        return [wide + ir.coordinates((12, 16), 0), ir.permute(wide, (1, 0))]

    check.tiles(
        outer, (ir.I32, (12,)), (ir.I32, (16,)), (ir.I32, ()), thread_mapping=thread_mapping
    )


@every_mapping
def test_take(check, thread_mapping):
    def gather(x, rows, columns):
        picked = ir.take(x, [rows * 2, columns * 3])
        return [picked, ir.concatenate(x, x + 1, 1), ir.slice_along(x, 1, 1, 4, step=2)]

    check.tiles(
        gather, (ir.F16, (5, 8)), (ir.I32, (3, 20)), (ir.I32, (20,)), thread_mapping=thread_mapping
    )


@every_mapping
@pytest.mark.parametrize("dtype", [ir.BOOL, ir.BF16, ir.I64], ids=str)
def test_take_of_whole_bits(check, thread_mapping, dtype):
    def pick(x):
        slices = [
            ir.slice_along(x, 1, *how) for how in [(1, 8, 2), (8, 8), (4, 4), (-16, 32), (99, 2)]
        ]
        i, j = (ir.coordinates((16, 4), axis) for axis in range(2))
        return [
            *slices,
            ir.concatenate(x, x, 0),
            ir.take(x, [j, i]),
            ir.take(x, [j, i >> 1]),
            ir.take(x, [j ^ 1, i ^ 4]),
            ir.take(x, [j >> 1 ^ 1, i ^ 16]),
        ]

    check.tiles(pick, (dtype, (4, 16)), thread_mapping=thread_mapping, programs=2)


@every_mapping
@pytest.mark.parametrize("shape", [(4, 16), (1, 128)], ids=str)
def test_a_sorting_network(check, thread_mapping, shape):
    def network(x):
        own = ir.coordinates(shape, 1)

        def step(level, carried):
            other = own ^ (ir.elementwise("shl", 3, level) - 1 & shape[1] - 1)
            pair = carried[0], ir.take(carried[0], [ir.coordinates(shape, 0), other])
            return [ir.select(own < other, ir.minimum(*pair), ir.maximum(*pair))]

        first = ir.constant(1, ir.I32)
        return ir.for_(first, 6, 2, [x], lambda n, x: ir.for_(n, -1, -1, x, step))

    check.tiles(network, (ir.I64, shape), thread_mapping=thread_mapping, programs=2)


@every_mapping
@pytest.mark.parametrize("shape", [(128,), (100,), (8, 32), (3, 7, 5)], ids=str)
def test_reductions(check, thread_mapping, shape):
    def reductions(x):
        axes = range(len(shape))
        sums = [ir.reduce_with("add", x, axis) for axis in axes]
        return [*sums, *ir.arg_extreme("max", x, axes[-1]), ir.reduce_all("min", x + 9)]

    check.tiles(reductions, (ir.F32, shape), thread_mapping=thread_mapping)


@every_mapping
@pytest.mark.parametrize("propagates", [False, True])
def test_the_first_extreme_wins_among_ties_and_nans(check, thread_mapping, propagates):
    def extremes(x):
        x = ir.select(ir.equal(x, 0) | (ir.coordinates(x.shape, 1) < 2), np.nan, x)
        pairs = ("min", 0), ("max", 1)
        return [y for name, axis in pairs for y in ir.arg_extreme(name, x, axis, propagates)]

    check.tiles(extremes, (ir.F32, (16, 32)), thread_mapping=thread_mapping, programs=1)


@every_mapping
@pytest.mark.parametrize("axes", [(0, 0), (1, 0), (2, 1), (2, 0)], ids=str)
def test_reductions_of_reductions(check, thread_mapping, axes):
    def twice(x):
        first = partial(ir.reduce_with, x=x, axis=axes[0])
        pairs = ("add", "add"), ("max", "min")
        return [ir.reduce_with(outer, first(inner), axes[1]) for inner, outer in pairs]

    check.tiles(twice, (ir.I32, (3, 8, 6)), thread_mapping=thread_mapping, programs=1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "threads"), [((1001,), 64), ((3, 131), 32)], ids=str)
def test_scans_of_unaligned_rows(check, shape, threads, reverse):
    def scans(a, b):
        return ir.scan([a | 1, b], len(shape) - 1, _compose, reverse)

    check.tiles(scans, (ir.I32, shape), (ir.I32, shape), thread_mapping=ThreadMapping(threads))


def _compose(first, second):
    """Of maps `x -> a * x + b`: associative, and far from commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@every_mapping
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((256,), 0), ((8, 20), 1), ((24, 4), 0)], ids=str)
def test_scans(check, thread_mapping, shape, axis, reverse):
    def scans(a, b):
        composed = ir.scan([a | 1, b], axis, _compose, reverse)
        return [*composed, ir.scan_with("add", b, axis, reverse)]

    check.tiles(scans, (ir.I32, shape), (ir.I32, shape), thread_mapping=thread_mapping, programs=2)


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_every_type_is_combined(check, dtype):
    def combine(x):
        greatest = ir.reduce([x], 0, lambda a, b: [ir.select(a[0] < b[0], b[0], a[0])])
        return [*greatest, ir.scan_with("or" if dtype is ir.BOOL else "max", x, 1, reverse=True)]

    check.tiles(combine, (dtype, (6, 40)), thread_mapping=ThreadMapping(64), programs=1)


@pytest.mark.parametrize(
    ("a", "b", "total", "precision"),
    [
        (ir.F16, ir.F16, ir.F32, "ieee"),
        (ir.F16, ir.F16, ir.F16, "ieee"),
        (ir.BF16, ir.BF16, ir.F32, "ieee"),
        (ir.F16, ir.BF16, ir.F32, "ieee"),
        (ir.F8E4M3, ir.F8E5M2, ir.F32, "ieee"),
        (ir.F32, ir.F32, ir.F32, "tf32"),
        (ir.F32, ir.F32, ir.F32, "ieee"),
        (ir.F64, ir.F64, ir.F64, "ieee"),
        (ir.I8, ir.I8, ir.I32, "ieee"),
        (ir.U8, ir.I8, ir.I32, "ieee"),
        (ir.I32, ir.I32, ir.I64, "ieee"),
    ],
    ids=str,
)
def test_products_of_every_type(check, a, b, total, precision):
    def product(x, y, z):
        return [ir.dot(x, y, z, precision)]

    check.tiles(product, (a, (32, 64)), (b, (64, 16)), (total, (32, 16)), programs=1)


@pytest.mark.parametrize("threads", [32, 256])
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"), [((), 16, 8, 16), ((), 1, 3, 5), ((), 20, 36, 24), ((3,), 16, 16, 32)]
)
def test_products_of_any_shape(check, threads, batch, m, n, k):
    def product(a, b, total):
        swap = (*range(len(batch)), len(batch) + 1, len(batch))
        return [ir.dot(ir.permute(a, swap), ir.permute(b, swap), total)]

    types = (ir.F16, (*batch, k, m)), (ir.F16, (*batch, n, k)), (ir.F32, (*batch, m, n))
    check.tiles(product, *types, programs=1, thread_mapping=ThreadMapping(threads))


def test_chained_products(check):
    def attend(q, k, v):
        scores = ir.dot(q, ir.permute(k, (1, 0)), ir.constant(0, ir.F32, (64, 32)))
        scores -= ir.broadcast_in_dim(ir.reduce_with("max", scores, 1), scores.shape, (0,))
        return [ir.dot(ir.cast(scores, ir.F16), v, ir.constant(0, ir.F32, (64, 16)))]

    check.tiles(attend, (ir.F16, (64, 16)), (ir.F16, (32, 16)), (ir.F16, (32, 16)), programs=1)


@every_mapping
def test_carried_tiles(check, thread_mapping):
    def iterate(x):
        def step(i, carried):
            a, b = carried
            flipped = ir.if_(i < 2, lambda: [ir.permute(a, (1, 0))], lambda: [a + b])[0]
            return flipped, b + ir.reduce_with("max", flipped, 0)

        a, b = ir.for_(ir.constant(0, ir.I32), 4, 1, [x, ir.iota(8)], step)
        return ir.while_(
            [a, b, ir.constant(0, ir.I32)],
            lambda c: c[2] < 2,
            lambda c: (*step(c[2], c[:2]), c[2] + 1),
        )

    check.tiles(iterate, (ir.I32, (8, 8)), thread_mapping=thread_mapping)


@pytest.mark.parametrize("dtype", [ir.F16, ir.BF16, ir.F8E4M3, ir.F8E5M2], ids=str)
def test_narrow_floats_in_pairs_round_as_they_do_alone(check, dtype):
    def body(x, y, wide, *outputs):
        a, b = (ir.load(whole(base, (1024,), dtype), dtype) for base in (x, y))
        narrowed = ir.cast(ir.load(whole(wide, (1024,), ir.F32), ir.F32), dtype)
        results = a + b, a - b, a * b, narrowed, ir.cast(a, ir.F16), ir.cast(a, ir.BF16)
        results += ir.fma(a, b, -narrowed), ir.cast(a, ir.I8), ir.cast(b, ir.U8)
        for base, result in zip(outputs, results, strict=True):
            ir.store(whole(base, (1024,), ir.F32), ir.cast(result, ir.F32))

    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 256, 4096 * dtype.size, np.uint8).view(dtype.numpy) for _ in range(2))
    wide = rng.integers(0, 2**32, 4096, np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        check(body, x, y, wide, *np.zeros((9, 4096), np.float32), programs=4)


def test_a_saturated_half_is_not_the_low_half_of_its_word(check):
    def body(x, out):
        word = ir.load(whole(x, (64,), ir.U32), ir.U32)
        halves = ir.cast(word, ir.U16, saturate=True), ir.cast(word >> 16, ir.U16)
        low, high = (ir.broadcast_in_dim(half, (64, 2), [0]) for half in halves)
        pairs = ir.select(ir.equal(ir.coordinates((64, 2), 1), 0), low, high)
        ir.store(whole(out, (64, 2), ir.U16), pairs)

    words = np.arange(64, dtype=np.uint32) * 4099
    check(body, words, np.zeros((64, 2), np.uint16), thread_mapping=ThreadMapping(32))


def test_tf32x3_keeps_twice_the_bits_and_infinities(check):
    def body(x, y, out):
        a, b = (ir.load(whole(base, (16, 16), ir.F32), ir.F32) for base in (x, y))
        ir.store(
            whole(out, (16, 16), ir.F32), ir.dot(a, b, ir.constant(0, ir.F32, (16, 16)), "tf32x3")
        )

    rng = np.random.default_rng(0)
    long = rng.integers(-(2**19), 2**19, (16, 16)).astype(np.float32)
    long[3, 5], long[4, 2] = np.inf, np.nan
    short = rng.choice(np.float32([-1, 1]), (16, 16))
    for pair in ((long, short), (short, long)):
        check(body, *pair, np.zeros((16, 16), np.float32))
