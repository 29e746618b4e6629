"""Persistent blocks, each of which loops over a share of the programs."""

from functools import partial

import numpy as np
import pytest

from anytile import ir, passes, runtime
from anytile.cuda import Overrides, arch_of, compiler
from anytile.gpu.launches import LaunchKind, launch_kind
from anytile.gpu.tiles.ordering import window_axis
from tests.cuda.harness import build, random_array, whole
from tests.cuda.test_pipelining import matmul, operand
from tests.gpu.test_ordering import BOUNDS, products
from tests.passes.conftest import agrees  # noqa: F401


def tiles_of_a_product(depth, programs):
    """Each program has its own rows and output, which it adds to. One of them does nothing."""

    def body(a, b, c, depth):
        def add(step, sums):
            rows = ir.as_i64(ir.program_id(0)) * 16 + ir.as_i64(step)
            x = operand(
                a,
                ir.F16,
                (64, 32),
                rows,
                rows + depth - ir.as_i64(step),
                512,
                depth_axis=1,
                fastest=1,
            )
            y = operand(b, ir.F16, (32, 32), step, depth, 32, depth_axis=0, fastest=1)
            return [ir.dot(x, y, sums[0])]

        def run():
            (sums,) = ir.for_(0, depth, 32, [ir.constant(0, ir.F32, (64, 32))], add)
            out = whole(c, (64, 32), ir.F32)
            ir.store(out, sums + ir.load(out, ir.F32) * ir.cast(ir.num_programs(0), ir.F32))

        depth = ir.as_i64(depth)
        ir.if_(ir.not_equal(ir.program_id(0), 2), run)

    a, b = random_array((64, 512), ir.F16), random_array((256, 32), ir.F16, 1)
    return body, a, b, random_array((programs, 64, 32), ir.F32, 2), depth


@pytest.mark.parametrize(("depth", "programs"), [(160, 5), (80, 7), (32, 1), (0, 4)])
@pytest.mark.parametrize("producer", [True, False])
def test_the_pipeline_runs_on_from_program_to_program(check, depth, programs, producer):
    plan = {"persistent_blocks": 2, "producer": producer}
    check(*tiles_of_a_product(depth, programs), programs=programs, plan=plan)


def test_every_program_of_three_axes_knows_its_place(agrees):  # noqa: F811
    def body(a, out):
        tile = ir.load(ir.Access.dense(a.base, ir.F16, (16, 16)), ir.F16)
        x, y, z = map(ir.program_id, range(3))
        number = x + ir.num_programs(0) * (y + ir.num_programs(1) * z)
        label = ir.cast(x + 10 * y + 100 * z + 1000 * ir.num_programs(2), ir.F32)
        total = ir.dot(tile, tile, ir.broadcast(label, (16, 16)))
        ir.store(ir.Access.dense(out.base, ir.F32, (16, 16), ir.as_i64(number) * 1024), total)

    with runtime.overriding(Overrides(persistent_blocks=5)):
        agrees(body, (3, 2, 4), random_array((16, 16), ir.F16), np.zeros((24, 256), np.float32))


def _numbered(bound, rows=lambda: 0, columns=lambda: 0):
    """Each program adds its label, once for each iteration, to a tile of its own."""

    def body(a, out):
        x, y, z = map(ir.program_id, range(3))

        def add(step, sums):
            starts = (ir.as_i64(step + find() & 1) * 512 for find in (rows, columns))
            tiles = [
                ir.load(ir.Access.dense(a.base, ir.F16, (16, 16), at), ir.F16) for at in starts
            ]
            return [ir.dot(*tiles, sums[0]) + ir.cast(x + 20 * y + 500 * z, ir.F32)]

        number = x + ir.num_programs(0) * (y + ir.num_programs(1) * z)
        place = ir.Access.dense(out.base, ir.F32, (16, 16), ir.as_i64(number) * 1024)
        ir.store(place, *ir.for_(0, bound(), 1, [ir.load(place, ir.F32)], add))

    return body


@pytest.mark.parametrize(
    ("grid", "axis"), [((5, 3, 1), 0), ((2, 4, 2), 1), ((1, 1, 1), 0)], ids=str
)
def test_long_and_short_programs_each_run_once(agrees, grid, axis):  # noqa: F811
    body, out = _numbered(lambda: ir.program_id(axis) + 1), np.zeros((16, 256), np.float32)
    with runtime.overriding(Overrides(persistent_blocks=3)):
        agrees(body, grid, random_array((32, 16), ir.F16), out)


@pytest.mark.parametrize("grid", [(18, 2, 1), (3, 2, 2)], ids=str)
def test_programs_in_bands_each_run_once(agrees, grid):  # noqa: F811
    body = _numbered(lambda: ir.num_programs(2), *(partial(ir.program_id, x) for x in (0, 1)))
    with runtime.overriding(Overrides(persistent_blocks=5)):
        agrees(body, grid, random_array((32, 16), ir.F16), np.zeros((36, 256), np.float32))


@pytest.mark.parametrize(
    ("grid", "is_even"), [((8, 256), True), ((8, 34), False), ((128, 16), False)], ids=str
)
def test_programs_are_paired_only_if_the_last_wave_wastes_little(grid, is_even):
    body, *arguments = products(BOUNDS["causal"][0])
    function = build(body, arguments)
    sizes = *grid, 1, *(x for x in arguments if isinstance(x, int))
    kind = launch_kind(function, [(x, x) for x in sizes], 132) or LaunchKind(0)
    assert (LaunchKind.EVEN_PAIRS in kind) == is_even


@pytest.mark.parametrize("is_loaded", [False, True])
def test_windows_are_paired_unless_data_gives_their_lengths(is_loaded):
    def window(i, n):
        width = ir.load(whole(ir.scratch(64), (), ir.I32), ir.I32) if is_loaded else n
        return ir.maximum(i - width, 0), i + 1

    body, *arguments = products(window)
    assert window_axis(build(body, arguments)) == (None if is_loaded else 0)


@pytest.mark.parametrize(("kind", "blocks"), [(None, 132), (LaunchKind.ONE_PER_SM, 0)])
def test_a_matmul_that_fills_an_sm_persists_in_a_grid_of_several_waves(kind, blocks):
    body, *arguments = matmul(ir.F16, 128, 256, 32, depth=256)
    hints = passes.Hints(8, 3, launch_kind=kind)
    lowered = compiler.plan_and_lower(build(body, arguments), hints, arch_of(90), Overrides())
    assert lowered.plan.producer and lowered.plan.persistent_blocks == blocks
