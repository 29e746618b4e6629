"""Block IR written by hand, as a rewrite or a language that names hardware would build it."""

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, ThreadMapping
from anytile.cuda.operations import Channel, TensorMap
from anytile.cuda.pipelines.channels import advance
from anytile.gpu.block_ir import SharedBuffer
from tests.cuda import harness

TILE, STAGES, STEPS = (ir.F32, (16, 32)), 3, 4


def sums_through_one_channel(tensor_maps):
    """Two loops share a channel, which is still loading for the second while the first ends."""

    def body(source, target):
        kind = Channel([SharedBuffer(TILE, 1, STAGES)], 1, tensor_maps, feeds_wgmma=False)
        channel = ir.emit("channel", (), [(kind, ())]).result

        def tile_at(base, number):
            return ir.Access.view(
                base, TILE[1], ir.as_i64(number) * 2048, (128, 4), (0, 0), TILE[1]
            )

        def fill(iteration, number):
            tile = ir.load(tile_at(source, number), ir.F32)
            ir.emit("channel_fill", [channel, iteration, tile])

        def add(number, carried):
            iteration, total = carried
            following = advance(iteration, 1, STAGES)
            ir.emit("channel_wait", [channel, iteration])
            ir.if_(number < 2 * STEPS - 1, lambda: fill(following, number + 1))
            ir.emit("channel_commit", [channel])
            total += ir.emit("channel_read", [channel, iteration, ir.TRUE], [TILE], buffer=0).result
            ir.emit("channel_release", [channel, iteration, ir.TRUE])
            return following, total

        ir.emit("channel_open", [channel])
        fill(iteration := ir.constant(0, ir.U32), 0)
        ir.emit("channel_commit", [channel])
        for half in range(2):
            initial = iteration, ir.constant(0, *TILE)
            iteration, total = ir.for_(half * STEPS, (half + 1) * STEPS, 1, initial, add)
            ir.store(tile_at(target, half), total)
        ir.emit("channel_close", [channel])

    return body


@pytest.mark.parametrize(
    "run", [harness.simulate, pytest.param(harness.run_on_gpu, marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(
    "tensor_maps", [(), [TensorMap(4, 32, 16, None, 128)]], ids=["cp.async", "tma"]
)
def test_a_channel_outlives_a_loop(run, tensor_maps):
    if tensor_maps and run is harness.run_on_gpu and not harness.gpu().target.arch.has_tma:
        pytest.skip("this GPU has no TMA")
    tiles = harness.random_array((2, STEPS, *TILE[1]), ir.F32)
    source, target = harness.copies([tiles, np.zeros((2, *TILE[1]), np.float32)])
    function = harness.build(sums_through_one_channel(tensor_maps), [source, target])
    run(
        function,
        (1, 1, 1),
        [source, target],
        Overrides(ThreadMapping(128), unroll=1),
        passes.Hints(),
    )
    np.testing.assert_array_equal(target, tiles.sum(1))
