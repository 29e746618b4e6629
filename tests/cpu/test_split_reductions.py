"""A long loop that only reduces runs in parts, which threads share in a small grid."""

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.triton.language as tl
from anytile import ir, runtime, triton
from anytile.cpu import threads
from anytile.cpu.split_reductions import PARTS, Split, find_split
from anytile.errors import OutOfBoundsError, OutOfBoundsWarning
from tests.support.building import at, function, kernel, load, store

LONG = 1 << 19


def parts_of(variant):
    return variant.artifact.binary.layout.parts


def summed(total):
    return ir.reduce_with("add", total, 0)


LOOPS = {
    "a sum": (lambda total, x, out: total + x, summed, True),
    "squares": (lambda total, x, out: ir.fma(x, x, total), summed, True),
    "a masked sum": (lambda total, x, out: ir.select(x > 0, total + x, total), summed, True),
    "maxima": (lambda total, x, out: ir.maximum(total, x), lambda total: total, True),
    "sums that are kept apart": (lambda total, x, out: total + x, lambda total: total, False),
    "sums that are used twice": (lambda total, x, out: total + x, lambda x: x / summed(x), False),
    "a decay": (lambda total, x, out: ir.fma(total, x, x), summed, False),
    "a restart": (lambda total, x, out: ir.select(x > 0, total + x, x), summed, False),
    "a limit": (lambda total, x, out: ir.select(total < 9, total + x, total), summed, False),
    "a store": (lambda total, x, out: store(out, ir.iota(8), x) or total + x, summed, False),
}


@pytest.mark.parametrize("stores_first", [False, True])
@pytest.mark.parametrize(("step", "finish", "is_split"), LOOPS.values(), ids=LOOPS)
def test_only_a_reduction_is_split(step, finish, is_split, stores_first):
    def body(x, out, n):
        if stores_first:
            ir.atomic("add", at(out, n), ir.constant(1, ir.F32))
        zero, lanes = ir.constant(0, ir.F32, (8,)), ir.iota(8)
        (total,) = ir.for_(0, n, 8, [zero], lambda i, xs: [step(*xs, load(x, i + lanes), out)])
        store(out, lanes, finish(total))

    split = find_split(function(body, x=ir.MEMORY, out=ir.MEMORY, n=ir.I32))
    assert bool(split) == (is_split and not stores_first)
    assert not split or ir.verify(split.rewritten())


@pytest.mark.parametrize("seed", range(16))
def test_generated_loops_agree_with_the_interpreter(seed, monkeypatch, teams):
    """The numbers are small integers, so that every order gives one sum."""
    monkeypatch.setattr(Split, "pays", lambda *_: True)
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    dtype, shape = pick(np.float32, np.float64, np.int32), pick((5,), (64,), (512,), (3, 128))
    is_masked, is_backwards, propagates = (pick(False, True) for _ in range(3))
    second = pick("xor", "and", "or", "min") if dtype is np.int32 else pick("fma", "min", "max")
    attrs = {"propagate_nan": propagates} if second in ("min", "max") else {}
    width, stride = shape[-1], pick(1, 1, 2)

    @kernel
    def statistics(x, out, first, n):
        (i, j, k), (w, h) = map(ir.program_id, range(3)), map(ir.num_programs, range(2))
        program, columns = (k * h + j) * w + i, ir.coordinates(shape, len(shape) - 1)
        rows = program + (ir.coordinates(shape, 0) if len(shape) > 1 else 0)
        scale = load(x, program)

        def step(index, carried):
            total, other, of_sums, offset, count = carried
            y = load(x, rows + (offset + columns) * stride, offset + columns < n)
            added = ir.select(y > -3, total + y, total) if is_masked else total + y
            if second == "fma":
                other = ir.fma(y, y, other)
            else:
                other = ir.elementwise(second, other, y, **attrs)
            of_sums += ir.reduce_with("add", y * ir.cast(index & 3, y.dtype), len(shape) - 1)
            return [added, other, of_sums, offset + width, count + (n & 3)]

        zero = ir.constant(0, ir.I32)
        initial = [
            ir.constant(0, x.dtype, shape),
            *(ir.broadcast(scale, s) for s in (shape, shape[:-1])),
        ]
        bounds = (first + n, first, -width) if is_backwards else (first, first + n, width)
        total, other, of_sums, *counts = ir.for_(*bounds, [*initial, zero, zero + 7], step)
        name = "add" if second == "fma" else second
        results = [
            ir.reduce_with("add", total, len(shape) - 1),
            ir.reduce_with(name, other, len(shape) - 1, **attrs),
            of_sums,
            *counts,
        ]
        for place, result in enumerate(results):
            index = program * 16 + place * 3 + (ir.iota(3) if result.shape else 0)
            store(out, index, load(out, index) + ir.cast(result, out.dtype))

    for grid, trips in [((1,), 37), ((2, 3, 2), 16), ((3, 5), 3), ((2,), 0), ((4, 2, 2), 17)]:
        n = max(trips * width - 2, 0)
        x = generator.integers(-4, 5, n * stride + 32).astype(dtype)
        if trips == 16 and dtype is not np.int32:
            x[20] = np.nan
        found, expected = np.ones((2, 16 * PARTS), dtype)
        first = pick(-9, 2**31 - 1 - n)  # where the index after the last would wrap
        assert parts_of(statistics.launch(grid, (x, found, first, n))) == PARTS
        with runtime.interpreting():
            statistics.launch(grid, (x, expected, first, n))
        np.testing.assert_array_equal(found, expected)
    assert teams == [3] * 5


@triton.jit
def row_sums(x, out, n, pitch, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    pointers, total = x + tl.program_id(0) * pitch + lanes, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        total += tl.load(pointers, start + lanes < n, 0.0)
        pointers += BLOCK
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("block", [32, 4096])
def test_the_bits_depend_on_neither_the_threads_nor_the_grid(block, monkeypatch, teams):
    x, results = np.random.default_rng(0).random(LONG + 77, np.float32), set()
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        for rows in (1, PARTS - 1, PARTS):
            row_sums[(rows,)](x, out := np.zeros(rows, np.float32), len(x), 0, block)
            results.update(out.tolist())
    assert teams == [2] * 3 + [5] * 3
    assert [*results] == [pytest.approx(x.sum(dtype=np.float64), rel=2e-7)]


def test_a_split_sum_is_no_less_accurate():
    x, (split, whole) = np.full(LONG, 0.1, np.float32), np.zeros((2, 1), np.float32)
    row_sums[(1,)](x, split, LONG, 0, 32)
    whole[0] = x.reshape(-1, 32).cumsum(0)[-1].sum(dtype=np.float64)  # in the kernel's own order
    exact = x.sum(dtype=np.float64)
    assert abs(split[0] - exact) < abs(whole[0] - exact) / 4


def test_a_short_loop_is_left_whole(teams):
    row_sums[(1,)](np.ones(LONG, np.float32), out := np.zeros(1, np.float32), LONG - 1, 0, 1024)
    assert out[0] == LONG - 1 and not teams


def test_a_loop_along_several_rows_is_split(teams):
    @ct.kernel
    def sums(x, out):
        view = x.tiled_view((2, 1024), padding_mode=ct.PaddingMode.ZERO)
        total = ct.zeros((2, 1024), ct.float32)
        for step in range(view.num_tiles(1)):
            total += view.load((ct.bid(0), step))
        out.tiled_view(2).store(ct.bid(0), ct.sum(total, axis=1))

    x = np.random.default_rng(0).integers(-4, 5, (3, LONG + 5)).astype(np.float32)
    ct.launch(None, (2,), sums, (x, out := np.zeros(3, np.float32)))
    assert teams and (out == x.sum(1)).all()


def test_the_sum_may_replace_what_it_read(teams):
    row_sums[(1,)](x := np.ones(LONG, np.float32), x, LONG, 0, 1024)
    assert teams and x[0] == LONG


def test_its_accesses_are_tested(teams):
    x, out = np.ones(LONG, np.float32), np.zeros(1, np.float32)
    with pytest.warns(OutOfBoundsWarning, match="reads outside `x`"):
        row_sums[(1,)](x, out, LONG + 4096, 0, 1024)
    assert out[0] == LONG
    with pytest.raises(OutOfBoundsError, match="writes outside `out`"):
        row_sums[(2,)](x, out, LONG, 0, 1024)
    assert teams == [3, 3]
