import numpy as np
import pytest

from anytile import ir, passes
from tests.support.building import function, load, named, store

SHAPE = 16, 4


def counting(live):
    def count(x, out, n):
        rows, columns = (ir.coordinates(SHAPE, axis) for axis in range(2))

        def add(start, carried):
            total, weight = carried
            mask = ir.broadcast(live(rows, columns + start, n), SHAPE)
            value = load(x, rows * 64 + columns + start, mask)
            more = ir.if_(ir.equal(start, 0), lambda: [one], lambda: [weight + 2])[0]
            return [total + value * more, ir.select(mask, more, weight)]

        zero, one = (ir.constant(x, ir.F32, SHAPE) for x in (0, 1))
        total, weight = ir.for_(0, n, 4, [zero, zero], add)
        store(out, rows * 4 + columns, total + weight)

    return count


MASKS = {
    (): lambda i, j, n: ir.TRUE,
    (4,): lambda i, j, n: j < n,
    (16,): lambda i, j, n: i < n,
    SHAPE: lambda i, j, n: (i < 11) & (j < n),
}


@pytest.mark.parametrize("shape", MASKS, ids=str)
def test_a_count_is_carried_only_along_the_axes_of_its_mask(shape):
    traced = function(counting(MASKS[shape]), x=ir.MEMORY, out=ir.MEMORY, n=ir.I32)
    (loop,) = named(passes.compact_carried(traced), "for")
    assert [x.shape for x in loop.results] == [SHAPE, shape]


@pytest.mark.parametrize("shape", MASKS, ids=str)
def test_it_counts_the_same(agrees, shape):
    x = np.arange(1024, dtype=np.float32) % 7
    for n in (0, 10, 48):
        agrees(counting(MASKS[shape]), (1,), x, np.zeros(64, np.float32), n)
