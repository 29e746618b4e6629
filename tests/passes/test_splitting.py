import random

import numpy as np
import pytest

from anytile import ir, passes
from tests.support.building import at, function, load, named, store

SIZE = 1 << 13


def numbers(seed=0):
    values = np.random.default_rng(seed).integers(-9, 9, SIZE).astype(np.float32)
    values[::1001] = np.nan
    return values


def biased(period, mask=lambda i, n: ir.TRUE):
    def add_bias(x, out, n):
        i = ir.program_id(0) * 256 + ir.iota(256)
        total = load(x, i, mask(i, n)) + load(x, ir.remainder(i, period))
        store(out, i, total * load(x, ir.quotient(i, period)), mask(i, n))

    return add_bias


def loads_of(build, programs=100):
    traced = function(build, x=ir.MEMORY, out=ir.MEMORY, n=ir.I32)
    sizes = [(x, x) for x in (programs, 1, 1, 5000)]
    prepared, _ = passes.prepare(traced, passes.sign_prover(traced).proven(sizes))
    finished = passes.finish(prepared, passes.Prover(prepared, False).proven(sizes), False)
    accesses = (ir.Access.split(op.operands)[0] for op in named(finished, "load"))
    return [(x.shape, sorted(x.gathered_axes)) for x in accesses]


def test_a_period_that_divides_the_tile_is_loaded_once():
    assert loads_of(biased(64)) == [((4, 64), []), ((64,), []), ((4,), [0])]


def test_any_other_period_leaves_a_gather_of_rows():
    assert loads_of(biased(96)) == [((8, 32), []), ((8, 32), [0]), ((8,), [0])]


def test_a_mask_on_the_period_stays_a_bound():
    assert loads_of(biased(64, lambda i, n: i < 6400))[0] == ((4, 64), [])


@pytest.mark.parametrize(
    ("build", "programs"),
    [(biased(49), 100), (biased(64, lambda i, n: i < n), 100), (biased(64), 1 << 24)],
    ids=["odd period", "ragged mask", "index may wrap"],
)
def test_what_would_lose_or_be_wrong_is_left_flat(build, programs):
    assert {shape for shape, _ in loads_of(build, programs)} == {(256,)}


@pytest.mark.parametrize("seed", range(24))
def test_generated_indices(agrees, seed):
    choices = random.Random(seed)
    size, rows = choices.choice([64, 128, 256]), choices.choice([1, 1, 4])
    periods = [choices.choice([8, 16, 24, 32, 48, 96, 160]) for _ in range(2)]
    rounding, dtype = choices.choice(["zero", "down"]), choices.choice([ir.I32, ir.I64, ir.U32])
    shift = choices.choice([0, 0, 0, 64, 3, -256, 2**31 - 256])
    limit, ending = choices.choice([480, 480, 477, 0, 9999]), choices.randrange(3)

    def body(x, out, n):
        flat = ir.program_id(0) * size + ir.iota(size)
        i = ir.broadcast_in_dim(ir.cast(flat + shift, dtype), (size, rows), [0])
        place = ir.broadcast_in_dim(flat, i.shape, [0]) * rows + ir.coordinates(i.shape, 1)
        inner, outer = ir.remainder(i, periods[0], rounding), ir.quotient(i, periods[1], rounding)
        live = ir.broadcast_in_dim(flat < limit, i.shape, [0])

        def add(step, carried):
            index = ir.as_i64(inner) + ir.as_i64(ir.remainder(outer, 5)) * 200 + step + 2048
            term = load(x, index + ir.coordinates(i.shape, 1, ir.I64) * 7, live)
            return [carried[0] + term + ir.cast(inner, ir.F32)]

        (total,) = ir.for_(0, ir.as_i64(n), 1, [load(x, place)], add)
        if ending == 0:
            store(out, place, total, live)
        elif ending == 1:
            store(out, place, ir.scan_with("add", total, 0))
        else:
            ir.atomic("add", at(out, ir.as_i64(inner) + 256, live), total, order="relaxed")

    agrees(body, (5,), numbers(seed), numbers(), choices.choice([0, 1, 3]))
