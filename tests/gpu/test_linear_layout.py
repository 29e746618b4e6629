"""The algebra of layouts, and the orders in shared memory that are derived from it."""

import random

import pytest

from anytile.gpu.linear_layout import (
    Layout,
    apply,
    axis_bits,
    bits_below,
    independent,
    inverse,
    span,
)
from anytile.gpu.shared_memory.tiles import order_between


def test_axes_own_runs_of_bits():
    assert [axis_bits((4, 1, 8), axis) for axis in range(3)] == [(8, 16), (), (1, 2, 4)]


def test_dealing():
    assert Layout.dealt(bits_below(64), 2, 3) == Layout((1, 2, 32), (4, 8, 16))
    few = Layout.dealt(bits_below(4), 1, 3)
    assert (few, few.copy_mask) == (Layout((1,), (2, 0, 0)), 0b110)


@pytest.mark.parametrize("seed", range(20))
def test_inverse(seed):
    rng = random.Random(seed)
    basis = independent(rng.randrange(256) for _ in range(60))
    assert sorted(span(basis)) == list(range(256))
    assert {bit: apply(basis, n) for bit, n in inverse(basis).items()} == {
        x: x for x in bits_below(256)
    }


@pytest.mark.parametrize("seed", range(50))
def test_words_are_exchanged_without_bank_conflicts(seed):
    rng, bits = random.Random(seed), bits_below(4096)
    orders = (rng.sample(bits, len(bits)) for _ in range(2))
    source, target = (Layout.of(order[7:], order[:7]) for order in orders)
    order = order_between(source, target, 4, lane_bits=5)
    places = inverse(order)
    for layout in (source, target):
        vector = next(i for i in range(3) if i == 2 or order[i] not in layout.registers)
        together = [*order[:vector], *layout.threads[: 5 - vector]]
        assert len({position % 32 for position in span(places[x] for x in together)}) == 32
