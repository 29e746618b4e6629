"""A `take` stays within a thread or a warp if it can, and writes shared memory only once."""

import numpy as np
import pytest

from anytile import cuda, ir, passes
from anytile.cuda import ThreadMapping
from tests.cuda.harness import build, whole

INDICES = {
    "next": lambda i, x: i + 1,
    "within a warp": lambda i, x: i & -32 | i * 3 & 31,
    "of one lane": lambda i, x: i & -32 | 5,
    "of another register": lambda i, x: i + 64,
    "from data": lambda i, x: i + x * 9,
}


@pytest.mark.parametrize("name", INDICES)
@pytest.mark.parametrize("dtype", [ir.BOOL, ir.F16, ir.I64], ids=str)
@pytest.mark.parametrize(
    ("length", "mapping"),
    [(32, ThreadMapping(32, 2)), (8, ThreadMapping(8, 4)), (256, ThreadMapping(64))],
)
def test_takes_near_and_far(check, name, dtype, length, mapping):
    def compute(tile, data):
        return [ir.take(tile, [INDICES[name](ir.iota(length), data)])]

    check.tiles(compute, (dtype, (length,)), (ir.I32, (length,)), thread_mapping=mapping)


def in_a_loop(source, target, n):
    tile = ir.load(whole(source, (128,), ir.I32), ir.I32)

    def step(i, carried):
        taken = [ir.take(x, [ir.iota(128) + i]) for x in (tile, *carried)]
        return [taken[0] + taken[1] + ir.take(tile, [ir.iota(128) - i])]

    (total,) = ir.for_(0, n, 1, [tile], step)
    ir.store(whole(target, (128,), ir.I32), total + ir.take(tile, [total & 127]))


@pytest.mark.parametrize("n", [0, 3])
def test_a_tile_that_a_loop_keeps_is_written_once(check, n):
    arguments = np.arange(128, dtype=np.int32), np.zeros(128, np.int32), n
    check(in_a_loop, *arguments, thread_mapping=ThreadMapping(128))
    hints = passes.Hints(overrides=cuda.Overrides(ThreadMapping(128)))
    lowered = cuda.Target(cuda.arch_of(90)).lower(build(in_a_loop, arguments), hints)
    assert sum(op.name == "shared_address" for op in lowered.threads.body.walk()) == 2
