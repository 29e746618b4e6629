"""Tiles of output that leave by TMA."""

import re
from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, llvm, passes
from anytile.cuda import Overrides, Target, ThreadMapping, arch_of
from anytile.cuda.pipelines.stores import outputs_of
from anytile.cuda.ptx.asm import asm, special
from anytile.explain.targets import describe
from tests.cuda.harness import build, compile_for, random_array, whole
from tests.cuda.test_pipelining import operand

PLAN = {"persistent_blocks": 2, "store_bytes": 8192, "producer": True}


def products(
    dtype=ir.F16,
    shape=(64, 128),
    by_columns=False,
    finish=lambda c, x: x,
    rows=None,
    write=ir.store,
):
    """Each program's tile lies beside the last one's, in rows that are wider than all of them."""
    m, n = shape

    def body(a, b, c, depth, pitch):
        def add(step, sums):
            first = step + ir.program_id(0) * 16
            x = operand(a, ir.F16, (m, 32), first, 1024, 256, depth_axis=1, fastest=1)
            y = operand(b, ir.F16, (32, n), step, 1024, n, depth_axis=0, fastest=1)
            return [ir.dot(x, y, sums[0])]

        (sums,) = ir.for_(0, depth, 32, [ir.constant(0, ir.F32, shape)], add)
        strides = [ir.as_i64(pitch) * dtype.size, dtype.size][:: -1 if by_columns else 1]
        start = ir.as_i64(ir.program_id(0)) * (128 * dtype.size)
        out = ir.Access.view(c, shape, start, strides, [0, 0], [rows() if rows else m, n])
        write(out, ir.cast(finish(c, sums), dtype))

    a, b = random_array((m, 256), ir.F16), random_array((128, n), ir.F16, 1)
    return body, a, b, np.zeros((128, 672), dtype.numpy), 96, 672


@pytest.mark.parametrize(
    ("dtype", "shape", "by_columns", "threads"),
    [
        (ir.F16, (64, 128), False, 128),
        (ir.BF16, (128, 32), False, 256),
        (ir.F32, (64, 64), False, 128),
        (ir.I8, (64, 64), False, 128),
        (ir.F16, (64, 32), True, 128),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [4096, 16384, 65536])
def test_every_tile_is_stored(check, dtype, shape, by_columns, threads, size):
    body, *arguments = products(dtype, shape, by_columns)
    assert outputs_of(build(body, arguments))
    check(
        body,
        *arguments,
        programs=5,
        thread_mapping=ThreadMapping(threads),
        plan=PLAN | {"store_bytes": size},
    )


def test_partial_tiles_come_between_whole_ones(check):
    body, *arguments = products(rows=lambda: 64 - (ir.program_id(0) & 2) * 7)
    assert outputs_of(build(body, arguments))
    check(body, *arguments, programs=5, plan=PLAN)


def test_an_array_that_is_read_is_left_to_the_threads():
    def accumulate(c, x):
        return x + ir.cast(ir.load(whole(c, x.shape, ir.F16), ir.F16), ir.F32)

    body, *arguments = products(finish=accumulate)
    assert not outputs_of(build(body, arguments))


@pytest.mark.parametrize("plan", [{}, PLAN], ids=["default", "persistent"])
@pytest.mark.parametrize("columns", [1, 512])
def test_a_tile_of_one_element_is_left_to_the_threads(check, columns, plan):
    """It is the result of an inner product, or else an operand that the loop keeps."""
    depth = 512 // columns

    def body(a, b, c, count):
        x = ir.load(whole(a, (1, depth), ir.F16), ir.F16)

        def add(step, sums):
            view = whole(b, (depth, columns), ir.F16)
            y = ir.load(replace(view, start=ir.as_i64(step) * 1024), ir.F16)
            return [ir.dot(x, y, sums[0])]

        (sums,) = ir.for_(0, count, 1, [ir.constant(0, ir.F32, (1, columns))], add)
        ir.store(whole(c, sums.shape, ir.F32), sums)

    a, b = random_array((3, depth), ir.F16), random_array((4, 512), ir.F16, 1)
    check(body, a, b, np.zeros((3, columns), np.float32), 4, programs=3, plan=plan)


def _add(out, tile):
    ir.atomic("add", out, tile, order="relaxed")


@pytest.mark.parametrize(
    "rows", [None, lambda: 64 - (ir.program_id(0) & 2) * 7], ids=["whole", "cut"]
)
def test_atomic_sums_leave_by_tma(check, rows):
    def twice(out, tile):
        ir.for_(0, 2, 1, [], lambda *_: _add(out, tile))

    body, *arguments = products(ir.F32, (64, 64), rows=rows, write=twice)
    assert [x.adds for x in outputs_of(build(body, arguments)).values()] == [True]
    check(body, *arguments, programs=5, plan=PLAN)


def test_the_rows_of_an_atomic_sum_may_lie_on_one_another(check):
    *kernel, _ = products(ir.F32, (64, 64), write=_add)
    assert outputs_of(build(kernel[0], [*kernel[1:], 0]))
    check(*kernel, 0, programs=3, plan=PLAN)


def test_an_atomic_that_orders_memory_is_left_to_the_threads():
    body, *arguments = products(ir.F32, write=lambda *x: ir.atomic("add", *x, order="acq_rel"))
    assert not outputs_of(build(body, arguments))


def overwriting():
    """A program stores four tiles in one place, and every other one is cut short."""

    def write(out, tile):
        def store(turn, _):
            highs = ir.cast(64 - (turn & 1) * 9, ir.I32), out.highs[1]
            ir.store(replace(out, highs=highs), tile + ir.cast(turn, tile.dtype))

        ir.for_(0, 4, 1, [], store)

    return products(shape=(64, 64), write=write)


def test_the_last_of_a_programs_stores_to_one_place_stands(check):
    check(*overwriting(), programs=3, plan=PLAN)


@pytest.mark.usefixtures("layouts")
def test_a_tile_in_any_layout_is_stored(check):
    check(*products(finish=lambda c, x: x + 1), programs=3, plan=PLAN | {"stages": 1})


def test_llvm_moves_no_pure_shuffle_into_a_branch():
    def body(x):
        (first,) = asm(
            "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [special("%tid.x")], [ir.U32], pure=True
        )
        ir.if_(special("%tid.x") < 1, lambda: asm("st.global.u32 [$0], $1;", [x, first]))

    function = ir.Function("kernel", [ir.Parameter("x", ir.I64)])
    with ir.building(function) as params:
        body(*params)
    ptx = llvm.build_ptx(arch_of(90).machine, function, 32)
    assert ptx.index("shfl") < ptx.index("bra")


def test_no_shuffle_lies_in_a_branch_that_one_thread_takes():
    body, *arguments = products(ir.F32, (64, 32))
    hints = passes.Hints(overrides=Overrides(**PLAN))
    ptx = compile_for(arch_of(90), build(body, arguments), hints).text
    branches = re.findall(r"elect\.sync _\|%p.*?bra\s+(\S+);(.*?)\n\$L", ptx, re.DOTALL)
    assert branches and "bulk_group" in ptx and not any("shfl" in code for _, code in branches)


@pytest.mark.parametrize(
    ("kernel", "name", "ending"),
    [
        (products(), "store", "by TMA"),
        (products(ir.F32, (64, 64), write=_add), "atomic", "by TMA"),
        (products(ir.I8, (64, 64), by_columns=True), "store", "1 byte at a time"),
    ],
    ids=["store", "sum", "no boxes"],
)
def test_explain_says_how_a_tile_leaves(kernel, name, ending):
    function, hints = build(kernel[0], kernel[1:]), passes.Hints(overrides=Overrides(**PLAN))
    (text,) = describe(Target(arch_of(90)), function, hints).layouts[None, name]
    assert text.endswith(ending)
