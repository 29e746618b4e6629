"""AMX's code runs on the processor if that can run it, and otherwise on `amx_model.c`."""

import ctypes
import itertools
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import cpu, ir, llvm, runtime, system, triton
from anytile.cpu import batch_reduce
from anytile.export.status import Status
from anytile.llvm import machines
from anytile.runtime import backends
from tests.cpu.test_dot import put, tile
from tests.export.harness import Loaded, needs_gcc, recorded
from tests.support.building import kernel

pytestmark = [needs_gcc, pytest.mark.skipif(not llvm.host().is_x86, reason="needs x86-64")]
FEATURES = "amx-tile", "amx-bf16", "amx-int8"
BF16 = ml_dtypes.bfloat16


def with_amx(machine):
    absent = tuple(x for x in machine.absent if x not in FEATURES)
    return replace(machine, features=machine.features + FEATURES, absent=absent)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    built = tmp_path_factory.mktemp("amx") / "model.so"
    source = Path(__file__).with_name("amx_model.c")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-lm", "-o", built], check=True)
    return ctypes.CDLL(str(built))


@pytest.fixture
def amx(model, monkeypatch):
    """Launches are compiled for AMX. It gives the model's count of products, which may be idle."""
    products, faults, configured = (
        ctypes.c_long.in_dll(model, x) for x in ("products", "faults", "configured")
    )
    products.value = faults.value = 0
    backend = cpu.Backend(cpu.Target(with_amx(llvm.host())), lambda key, make: make())
    monkeypatch.setitem(backends._backends, (runtime.Device.of(runtime.HOST), True), backend)
    system.request_amx()
    model.install()
    with runtime.interpreting(runtime.Mode.SIMULATOR):  # whose back end it stands in for
        yield products
    model.uninstall()
    assert (faults.value, configured.value) == (0, 0)


def uses_amx(variant):
    return variant.artifact.binary.layout.uses_amx


def numbers(seed, dtype, *shape):
    """Every order of adding their products gives the same sum."""
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).itemsize == 1:
        return generator.integers(0, 256, shape).astype(dtype)
    return generator.integers(-40, 40, shape).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right"), [(BF16, BF16), *itertools.product([np.int8, np.uint8], repeat=2)]
)
@pytest.mark.parametrize(
    ("batch", "m", "k", "n", "is_transposed"),
    [((), 16, 32, 16, False), ((2,), 48, 192, 80, False), ((), 80, 96, 48, True)],
)
def test_products_are_exact(amx, left, right, batch, m, k, n, is_transposed):
    @kernel
    def product(a, b, out):
        y = ir.permute(tile(b, (n, k)), (1, 0)) if is_transposed else tile(b, (*batch, k, n))
        put(out, ir.dot(tile(a, (*batch, m, k)), y, tile(out, (*batch, m, n))))

    a, b = numbers(0, left, *batch, m, k), numbers(1, right, *batch, k, n)
    out = numbers(2, np.float32 if left is BF16 else np.int32, *batch, m, n)
    if left is not BF16:
        out[..., 0, :] = 2**31 - 1  # so that sums wrap
    expected = (out.astype(np.int64) + a.astype(np.int64) @ b.astype(np.int64)).astype(out.dtype)
    assert uses_amx(product.launch((1,), (a, b.T.copy() if is_transposed else b, out)))
    np.testing.assert_array_equal(out, expected)


@triton.jit
def matmul(a, b, c, m, n, k, b_row, b_column, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        at = start + tl.arange(0, BK)
        x = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        y = tl.load(b + at[:, None] * b_row + columns % n * b_column, at[:, None] < k, 0)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def multiplied(a, b, *tile):
    (m, k), n = a.shape, b.shape[1]
    c = np.ones((m, n), np.float32 if a.dtype == BF16 else np.int32)
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    matmul[grid](a, b, c, m, n, k, *(x // b.itemsize for x in b.strides), *tile)
    return c


@pytest.mark.parametrize(
    ("dtype", "order", "tile"),
    [(BF16, "C", (64, 64, 64)), (BF16, "F", (32, 64, 16)), (np.int8, "F", (64, 32, 128))],
)
def test_a_matmul_with_tails_on_several_threads(amx, dtype, order, tile):
    a, b = numbers(3, dtype, 131, 150), np.asarray(numbers(4, dtype, 150, 139), order=order)
    np.testing.assert_array_equal(multiplied(a, b, *tile), a.astype(np.int64) @ b.astype(np.int64))
    assert amx.value or system.request_amx()


@pytest.mark.parametrize("order", ["C", pytest.param("F", marks=pytest.mark.long)])
def test_slots_are_reused_by_later_programs_but_not_by_later_launches(amx, order, monkeypatch):
    monkeypatch.setattr(batch_reduce, "_MOST_SLOTS", 4)
    monkeypatch.setattr("anytile.cpu.threads.thread_count", lambda: 1)
    b = np.asarray(numbers(0, BF16, 160, 64), order=order)
    for k in (96, 128, 150):  # fewer steps than slots, as many, and more
        a = numbers(k, BF16, 192, k)
        for _ in range(2):
            b *= -1
            expected = a.astype(np.float32) @ b[:k].astype(np.float32)
            np.testing.assert_array_equal(multiplied(a, b[:k], 64, 32, 32), expected)


def tile_at(array, shape, i):
    start = ir.as_i64(i) * (shape[0] * shape[1] * 2)
    return ir.load(ir.Access.dense(array.base, ir.BF16, shape, start), ir.BF16)


@pytest.mark.parametrize(("is_even", "chunks"), [(True, [1, 8, 8, 20]), (False, [1, 1, 2, 20])])
def test_a_thread_takes_neighbours_that_are_equally_long(amx, is_even, chunks, monkeypatch):
    @kernel
    def product(a, b, out, steps):
        def step(i, sums):
            return [ir.dot(tile_at(a, (64, 256), i), tile_at(b, (256, 64), i), sums[0])]

        stop = steps if is_even else steps + ir.program_id(1)
        put(out, ir.for_(0, stop, 1, [tile(out, (64, 64))], step)[0])

    monkeypatch.setattr("anytile.cpu.threads.thread_count", lambda: 16)
    x, out = np.zeros(1, BF16), np.zeros(1, np.float32)
    executable = product.launch((0,), (x, x, out, 2)).executable
    assert [executable.division(n)[1] for n in (32, 256, 1024, 10_000)] == chunks


def test_an_operand_that_the_kernel_writes_is_packed_by_each_program(amx, monkeypatch):
    @kernel
    def product(a, b, out, steps):
        def step(i, sums):
            return [ir.dot(tile_at(a, (64, 32), i), tile_at(b, (32, 32), i), sums[0])]

        put(out, ir.for_(0, steps, 1, [tile(out, (64, 32))], step)[0])
        put(b, -tile(b, (32, 32)))

    monkeypatch.setattr("anytile.cpu.threads.thread_count", lambda: 1)
    a, b = numbers(0, BF16, 2, 64, 32), numbers(1, BF16, 2, 32, 32)
    out, expected = np.zeros((64, 32), np.float32), 2 * a[1].astype("f") @ b[1].astype("f")
    product.launch((2,), (a, b, out, 2))
    np.testing.assert_array_equal(out, expected)


def test_infinity_and_nan_reach_only_their_own_sums(amx):
    a, b = numbers(5, BF16, 64, 64), numbers(6, BF16, 64, 64)
    a[3, 5], b[7, 9], b[8, 40] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a.astype(np.float32)[:, :, None] * b.astype(np.float32)).sum(1)
    np.testing.assert_array_equal(multiplied(a, b, 64, 64, 64), expected)


def test_dots_of_several_depths_and_accumulators_share_a_kernel(amx):
    @kernel
    def chained(a, b, c, out, steps):
        x, y, z = tile(a, (32, 16)), tile(b, (16, 64)), tile(c, (64, 32))
        first = ir.dot(x, y, ir.constant(0, ir.BF16, (32, 64)))
        start = ir.constant(0.5, ir.F32, (32, 32))
        put(out, ir.for_(0, steps, 1, [start], lambda _, xs: [ir.dot(first, z, xs[0] * 2)])[0])

    arrays = [numbers(x[1], BF16, *x) // 8 for x in ((32, 16), (16, 64), (64, 32))]
    arrays = [x.astype(BF16) for x in arrays]
    native, interpreted = (np.zeros((32, 32), np.float32) for _ in range(2))
    assert uses_amx(chained.launch((1,), (*arrays, native, 3)))
    with runtime.interpreting():
        chained.launch((1,), (*arrays, interpreted, 3))
    np.testing.assert_array_equal(native, interpreted)


@pytest.mark.parametrize(("m", "k", "n"), [(8, 32, 16), (16, 8, 16), (16, 32, 24)])
def test_other_shapes_keep_the_vector_instructions(amx, m, k, n):
    @kernel
    def product(a, b, out):
        put(out, ir.dot(tile(a, (m, k)), tile(b, (k, n)), tile(out, (m, n))))

    a, b, out = numbers(7, BF16, m, k), numbers(8, BF16, k, n), np.zeros((m, n), np.float32)
    assert not uses_amx(product.launch((1,), (a, b, out)))
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32))


def test_a_kernel_goes_on_after_a_signal_handler_has_released_the_registers(amx):
    @kernel
    def until_set(flag, a, out):
        x, where = tile(a, (16, 32)), ir.Access.dense(flag.base, flag.dtype, ())

        def step(_):
            idle = ir.for_(0, 1 << 22, 1, [out_of(flag)], lambda i, xs: [xs[0] * 3 + 1])
            put(out, ir.dot(x, ir.permute(x, (1, 0)), ir.constant(0, ir.F32, (16, 16))))
            ir.store(ir.Access.dense(flag.base, flag.dtype, (), 4), idle[0])

        def out_of(flag):
            return ir.load(where, flag.dtype, volatile=True)

        ir.while_((), lambda _: ir.equal(out_of(flag), 0), step)

    def handle(*_):
        multiplied(square, square, 64, 64, 64)
        flag[0] = 1

    flag, a, square = np.ones(2, np.int32), numbers(9, BF16, 16, 32), numbers(9, BF16, 64, 64)
    out = np.zeros((16, 16), np.float32)
    until_set.launch((1,), (flag, a, out))
    flag[0], earlier = 0, signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    until_set.launch((1,), (flag, a, out))
    signal.signal(signal.SIGVTALRM, earlier)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ a.T.astype(np.float32))


@pytest.mark.parametrize("is_granted", [True, False])
def test_a_processor_has_amx_only_if_the_system_grants_it(is_granted, monkeypatch):
    found = dict.fromkeys(("avx2", *FEATURES), True)
    monkeypatch.setattr(machines.binding, "get_host_cpu_features", lambda: found)
    monkeypatch.setattr(system, "request_amx", lambda: is_granted)
    machine = machines._native.__wrapped__()
    assert [machine.has(x) for x in FEATURES] == [is_granted] * 3
    assert ("amx-bf16" in machine.absent) != is_granted


@pytest.mark.long
@pytest.mark.parametrize("is_granted", [True, False])
def test_an_exported_library_asks_for_amx(amx, is_granted, tmp_path):
    answer = "(n != 158 || a != 0x1023 || b != 18)" if is_granted else "1"
    hidden = '__attribute__((visibility("hidden")))'
    (tmp_path / "system.c").write_text(
        f"{hidden} long syscall(long n, long a, long b) {{ return -{answer}; }}"
    )
    a, b = numbers(10, BF16, 64, 64), numbers(11, BF16, 64, 64)
    launches, target = recorded(lambda: multiplied(a, b, 64, 64, 64)), with_amx(llvm.host())
    library = Loaded(launches, cpu.Target(target), tmp_path, tmp_path / "system.c")
    c = np.zeros((64, 64), np.float32)
    status = library("matmul", 1, 1, 1, a, b, c, 64, 64, 64, 64, 1)
    assert status == (Status.OK if is_granted else Status.NO_AMX)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32) * is_granted)
