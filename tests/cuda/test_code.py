"""What kernels compile to: the choices that their speed rests on, and that ptxas takes it."""

import re
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Overrides, Target, ThreadMapping, arch_of, compiler, cost_model
from anytile.errors import CompileError
from anytile.gpu import launches
from anytile.gpu.launches import LaunchKind, launch_kind
from tests.cuda.harness import assemble, build, random_array, whole
from tests.cuda.test_pipelining import matmul, operand


def compiled(body, *arguments, sm=90, spills=False, **hints):
    """The binary, and how often each instruction occurs in it."""
    function = build(body, arguments or [np.zeros(1)] * 2)
    binary, report = assemble(function, sm, hints=passes.Hints(**hints))
    assert spills or (" 0 bytes spill stores" in report and "serialized" not in report), report
    return binary, Counter(re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.:]+)", binary.text, re.M))


def mapped(shape, dtype, compute):
    def body(source, target):
        result = compute(ir.load(whole(source, shape, dtype), dtype))
        ir.store(whole(target, result.shape, result.dtype), result)

    return body


def row_sum(tile, by_column=False):
    def body(source, target, length):
        row, stride = ir.as_i64(ir.program_id(0)), ir.as_i64(length) * 4

        def add(start, sums):
            across, along = (4, stride) if by_column else (stride, 4)
            first = row * across + ir.as_i64(start) * along
            view = ir.Access.view(source, (tile,), first, [along], [0], [length - start])
            return [sums[0] + ir.load(view, ir.F32)]

        (sums,) = ir.for_(0, length, tile, [ir.constant(0, ir.F32, (tile,))], add)
        ir.store(whole(target, (), ir.F32), ir.reduce_with("add", sums, 0))

    return body, np.zeros(1), np.zeros(1), 4096


def test_a_gather_of_adjacent_elements_is_wide():
    def body(source, target, n):
        i = ir.program_id(0) * 1024 + ir.iota(1024)
        access = (ir.Access.gather(x, ir.as_i64(i) * 4, i < n) for x in (source, target))
        ir.store(*reversed([ir.load(next(access), ir.F32), next(access)]))

    _, wide = compiled(body, np.zeros(1), np.zeros(1), 4096)
    _, narrow = compiled(body, np.zeros(1), np.zeros(1), 4099)
    assert (wide["ld.global.nc.v4.u32"], wide["st.global.v4.u32"], wide["bar.sync"]) == (2, 2, 0)
    assert narrow["ld.global.nc.u32"] == 8


def test_small_programs_share_a_warp_and_keep_loads_in_flight():
    binary, counts = compiled(*row_sum(32))
    assert binary.plan.mapping == ThreadMapping(8, 16)
    assert counts["ld.global.nc.v4.u32"] == 4 + 1


def test_a_sparse_grid_gets_more_threads():
    usual, sparse = (compiled(*row_sum(256), launch_kind=x)[0] for x in (None, LaunchKind.SPARSE))
    assert usual.plan.mapping.threads < sparse.plan.mapping.threads


def test_programs_that_are_adjacent_in_memory_are_interleaved():
    assert compiled(*row_sum(1024, by_column=True))[0].plan.mapping == ThreadMapping(
        8, 32, interleaved=True
    )


def test_a_long_row_is_read_once_by_a_cluster_or_again_in_strips():
    body = mapped((2**17,), ir.F32, lambda x: x / ir.reduce_with("add", x, 0))
    assert compiled(body)[0].plan.mapping.blocks == 8
    assert compiled(body, sm=80)[0].plan.mapping.blocks == 1


@pytest.mark.parametrize("size", [2**13, 2**16])
def test_programs_that_wait_for_each_other_take_no_more_threads_than_they_must(size):
    normalise = mapped((size,), ir.F32, lambda x: x / ir.reduce_with("add", x, 0))

    def after_a_barrier(source, target, flag):
        ir.while_([], lambda _: ir.load(whole(flag, (), ir.I32), ir.I32, volatile=True) < 1, list)
        normalise(source, target)

    waiting = compiled(after_a_barrier, *[np.zeros(1)] * 3, spills=True)[0].plan.mapping
    assert waiting == ThreadMapping(max(128, size // 128))
    assert compiled(normalise)[0].plan.mapping.threads > waiting.threads


def test_pairs_are_split_in_registers():
    def swap(x):
        first, second = (ir.slice_along(x, 1, start, 1) for start in range(2))
        return ir.concatenate(second, -first, 1)

    binary, counts = compiled(mapped((512, 2), ir.F32, swap))
    assert binary.shared_bytes == 0
    assert not any("shfl" in name for name in counts)


@pytest.mark.parametrize(
    ("sm", "choice", "instructions"),
    [
        (80, None, ["mma.sync", "ldmatrix", "cp.async.cg"]),
        (90, None, ["wgmma.mma_async.sync.aligned.m64n256k16", "cp.async.bulk.tensor"]),
        (90, LaunchKind.WILD_STRIDES, ["wgmma.mma_async", "cp.async.cg"]),
    ],
)
def test_products_use_the_tensor_cores(sm, choice, instructions):
    binary, _ = compiled(*matmul(ir.F16, 128, 256, 32, depth=256), sm=sm, launch_kind=choice)
    assert all(name in binary.text for name in instructions)


def test_a_negative_argument_rules_out_tensor_maps():
    body, *arguments = matmul(ir.F16, 64, 16, 16)
    choices = [
        launch_kind(build(body, arguments), [(n, n) for n in (9, 1, 1, 64, x)], 1)
        for x in (0, -272)
    ]
    assert choices == [None, LaunchKind.WILD_STRIDES]


def test_a_loop_that_reduces_gets_fewer_threads_only_in_a_full_grid():
    def body(source, target, n):
        def add(step, sums):
            view = ir.Access.view(source, (4096,), ir.as_i64(step) * 4, [4], [0], [4096])
            return [sums[0] + ir.reduce_all("add", ir.load(view, ir.F32))]

        ir.store(whole(target, (), ir.F32), *ir.for_(0, n, 4096, [ir.constant(0, ir.F32)], add))

    function = build(body, [np.zeros(1), np.zeros(1), 4096])
    choices = (
        launch_kind(function, [(programs, programs), (1, 1), (1, 1)], 1) for programs in (4, 16, 17)
    )
    plans = (
        cost_model.choose_plan(function, passes.Hints(launch_kind=x), arch_of(90), Overrides())
        for x in choices
    )
    assert [plan.mapping for plan in plans] == [
        ThreadMapping(512),
        ThreadMapping(512),
        ThreadMapping(256),
    ]


def test_stages_give_way_to_shared_memory():
    binary, _ = compiled(*matmul(ir.F16, 64, 64, 256, depth=256), num_stages=9)
    assert binary.shared_bytes // (64 << 10) == 3


def test_nested_loops_lose_a_stage_at_each_attempt(monkeypatch):
    def body(a, b, c, depth, pitch):
        def product(k, sums, nested=lambda sums: sums):
            def add(step, sums):
                x = operand(a, ir.F16, (128, k), step, depth, pitch, depth_axis=1, fastest=1)
                y = operand(b, ir.F16, (k, 128), step, depth, pitch, depth_axis=0, fastest=1)
                return nested([ir.dot(x, y, sums[0])])

            return ir.for_(0, depth, k, sums, add)

        (total,) = product(16, [ir.constant(0, ir.F32, (128, 128))], lambda x: product(32, x))
        ir.store(whole(c, (128, 128), ir.F32), total)

    monkeypatch.setattr(compiler, "lower", lower := mock.Mock(wraps=compiler.lower))
    function = build(body, [*[np.zeros(1)] * 3, 256, 272])
    Target(arch_of(80)).lower(function, passes.Hints(num_warps=8, num_stages=7))
    assert lower.call_count == 2


def test_a_launch_of_a_new_size_does_not_count_registers_again(monkeypatch):
    body, *arguments = matmul(ir.F16, 64, 64, 32)
    monkeypatch.setattr(launches, "overflows_registers", count := mock.Mock(return_value=False))
    function = build(body, arguments)
    for size in range(33, 99, 2):
        launch_kind(function, [(x, x) for x in (size, 1, 1, size, 272)], 1)
    assert count.call_count == 1


def test_sums_that_cannot_even_spill_are_refused_with_their_size():
    with pytest.raises(CompileError, match="needs 4,096 bytes, and may have 2,048"):
        compiled(*matmul(ir.F16, 1024, 1024, 16, depth=256), cooperative=True)  # so in one part


@pytest.mark.long
@pytest.mark.parametrize(("m", "n"), [(256, 256), (512, 256), (64, 2048)])
def test_sums_too_large_for_registers_still_assemble(m, n):
    binary, _ = compiled(*matmul(ir.F16, m, n, 16, depth=256), spills=True)
    assert "wgmma" in binary.text


@pytest.mark.parametrize(("a", "b"), [(ir.U8, ir.I8), (ir.I8, ir.U8), (ir.U8, ir.U8)], ids=str)
def test_bytes_of_mixed_signs_do_without_wgmma(a, b):
    def body(left, right, out):
        x, y = ir.load(whole(left, (64, 32), a), a), ir.load(whole(right, (32, 16), b), b)
        ir.store(whole(out, (64, 16), ir.I32), ir.dot(x, y, ir.constant(0, ir.I32, (64, 16))))

    binary, _ = compiled(body, *[np.zeros(1)] * 3)
    assert ("wgmma" in binary.text, "mma.sync" in binary.text) == (a is b, a is not b)


def test_a_factor_in_registers_leaves_the_assembler_room():
    def body(q, k, v, out, length):
        query = ir.load(whole(q, (512, 16), ir.F16), ir.F16)

        def add(step, sums):
            key, value = (
                operand(x, ir.F16, (64, width), step, length, pitch, depth_axis=0, fastest=fastest)
                for x, width, pitch, fastest in ((k, 16, 16, 1), (v, 64, 512, 0))
            )
            scores = ir.dot(query, ir.permute(key, (1, 0)), zero)
            return [ir.dot(ir.cast(scores, ir.F16), value, *sums)]

        zero = ir.constant(0, ir.F32, (512, 64))
        ir.store(whole(out, (512, 64), ir.F32), *ir.for_(0, length, 64, [zero], add))

    arguments = *[np.zeros(1)] * 4, 256
    binary, _ = compiled(body, *arguments, spills=True, num_warps=32, num_stages=1)
    assert "wgmma" in binary.text


def test_a_histogram_counts_where_it_loaded():
    def body(source, target):
        bins, keys = ir.scratch(1024), ir.load(whole(source, (256, 4), ir.U8), ir.U8)
        access = ir.Access.gather(bins, ir.as_i64(keys) * 4)
        ir.atomic("add", access, ir.constant(1, ir.I32), order=ir.Order.RELAXED)
        ir.store(
            whole(target, (256,), ir.I32), ir.load(ir.Access.dense(bins, ir.I32, (256,)), ir.I32)
        )

    assert compiled(body)[0].shared_bytes == 1024


def test_a_tile_that_two_dots_read_is_in_shared_memory_once(check):
    def body(x, y, target):
        a, b = (ir.load(whole(base, (64, 128), ir.F16), ir.F16) for base in (x, y))
        scores = ir.dot(a, ir.permute(b, (1, 0)), ir.constant(0, ir.F32, (64, 64)))
        total = ir.dot(ir.cast(scores, ir.F16), b, ir.constant(0, ir.F32, (64, 128)))
        part = ir.cast(ir.slice_along(total, 0, 0, 32) * 0.0 + 1, ir.F16)
        last = ir.dot(part, ir.permute(a, (1, 0)), ir.constant(0, ir.F32, (32, 64)))
        ir.store(whole(target, (64, 128), ir.F32), total + ir.reduce_all("add", last))

    arguments = (
        *(random_array((64, 128), ir.F16, i) for i in (0, 1)),
        np.zeros((64, 128), np.float32),
    )
    check(body, *arguments)
    threads = Target(arch_of(90)).lower(build(body, arguments), passes.Hints()).threads
    sizes = [op.attrs["bytes"] for op in threads.body.walk() if op.name == "shared_address"]
    assert sizes[:3].count(64 * 128 * 2) == 2


def test_a_kernel_that_unpacks_gives_each_thread_more():
    def widen(x):
        return ir.cast(ir.reshape(ir.broadcast_in_dim(x, (1024, 8), (0,)), (8192,)), ir.F16)

    unpacks, copies = mapped((1024,), ir.I32, widen), mapped((8192,), ir.F16, lambda x: x + 1)
    assert compiled(unpacks)[0].plan.mapping.threads == 128
    assert compiled(copies)[0].plan.mapping.threads > 128
