"""What an exported function makes of calls that its launches did not make."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import cpu, export, llvm, tilelang, triton
from anytile.errors import CompileError
from anytile.export.status import Status
from tests.export.harness import Loaded, aligned, needs_gcc, recorded

pytestmark = needs_gcc
OFFSET = 0


@triton.jit
def scale(x, y, out, n, BLOCK: tl.constexpr, HOW: tl.constexpr = "*/ add"):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(x + i, i < n), tl.load(y + i, i < n)
    tl.store(out + i, a * b if HOW == "mul" else a + b, i < n)


@triton.jit(debug=True)
def numbers(out, small, large, real, flag):
    assert real > 0
    tl.store(out, tl.where(flag, small + large + real + OFFSET, 0))


@ct.kernel
def double(x):
    ct.store(x, (ct.bid(0),), 2 * ct.load(x, (ct.bid(0),), (16,)))


@tilelang.jit
def fill(x):
    x: T.Tensor[(64,), T.float32]
    with T.Kernel(2) as at:
        for i in T.Parallel(32):
            x[at * 32 + i] = 1


@tilelang.jit
def numbéring(height):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(x: T.Tensor((rows, 3), T.float32)):
        with T.Kernel(T.ceildiv(rows, height)) as at:
            for i, j in T.Parallel(height, 3):
                x[at * height + i, j] = at * height + i

    return main


def program():
    global OFFSET
    x, y, out = (aligned(64) for _ in range(3))
    scale[(2,)](x, y, out, 64, 32)
    scale[(1,)](x, y, out, 64, 64, "mul")
    scale[(1,)](x, y, x, 16, 16)
    for OFFSET in (0, 100):  # noqa: B007
        numbers[(1,)](aligned(1, np.float64), 2, 1 << 40, 0.5, True)
    ct.launch(None, (4,), double, (x,))
    fill(x)
    numbéring(4)(x[:48].reshape(16, 3))


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    return Loaded(recorded(program), cpu.Target(llvm.host()), tmp_path_factory.mktemp("export"))


def arrays(n):
    x, y, out = (aligned(n) for _ in range(3))
    x[:], y[:] = np.arange(n), 3
    return x, y, out


@pytest.mark.parametrize("n", [0, 16, 48, 64, 80, 1 << 18])
def test_constants_pick_the_variant_at_any_size(call, n):
    x, y, out = arrays(n)
    assert call("scale", -(-n // 32), 1, 1, x, y, out, n, 32, 0) == 0 and (out == x + 3).all()
    assert call("scale", -(-n // 64), 1, 1, x, y, out, n, 64, 1) == 0 and (out == x * 3).all()
    assert "#define k_scale_HOW_mul 1" in call.header


@triton.jit
def long_sums(x, out):
    total = tl.zeros((64,), tl.float32)
    for start in range(0, 1 << 19, 64):
        total += tl.load(x + tl.program_id(0) + start + tl.arange(0, 64))
    tl.store(out + tl.program_id(0), tl.sum(total))


def test_a_split_reduction_has_the_bits_that_it_has_in_python(tmp_path):
    x, expected = aligned((1 << 19) + 20), aligned(20)
    x[:] = np.random.default_rng(0).random(len(x))
    launches = recorded(lambda: long_sums[(20,)](x, expected))
    call = Loaded(launches, cpu.Target(llvm.host()), tmp_path)
    for rows in (1, 15, 20):
        assert call("long_sums", rows, 1, 1, x, out := aligned(20)) == 0
        assert (out[:rows] == expected[:rows]).all() and not out[rows:].any()


def test_each_broken_assumption_has_its_status_and_writes_nothing(call):
    x, y, out = arrays(128)
    for status, grid, arguments in [
        (Status.BAD_GRID, (-1, 1, 1), (x, y, out, 64, 32, 0)),
        (Status.BAD_GRID, (1 << 31, 1, 1), (x, y, out, 64, 32, 0)),
        (Status.BAD_GRID, (1 << 30,) * 3, (x, y, out, 64, 32, 0)),
        (Status.BAD_CONSTANT, (2, 1, 1), (x, y, out, 64, 8, 0)),
        (Status.BAD_CONSTANT, (2, 1, 1), (x, y, out, 64, 32, 1)),
        (Status.BAD_SIZE, (2, 1, 1), (x, y, out, 63, 32, 0)),
        (Status.BAD_SIZE, (2, 1, 1), (x, y, out, 1 << 32, 32, 0)),
        (Status.MISALIGNED, (2, 1, 1), (x[1:], y, out, 64, 32, 0)),
        (Status.MISALIGNED, (2, 1, 1), (0, 256, y, out, 64, 32, 0)),
        (Status.OVERLAP, (2, 1, 1), (out[:64], y, out[60:], 64, 32, 0)),
        (Status.OVERLAP, (2, 1, 1), (x, out[60:], out[:64], 64, 32, 0)),
        (Status.OVERLAP, (1, 1, 1), (x, y, out, 16, 16, 0)),
    ]:
        assert call("scale", *grid, *arguments) == status and not out.any()


def test_arrays_may_be_one_where_a_launch_had_them_so_or_neither_is_written(call):
    x, y, out = arrays(64)
    assert call("scale", 2, 1, 1, x, x, out, 64, 32, 0) == 0 and (out == 2 * x).all()
    assert call("scale", 4, 1, 1, x, y, x, 64, 16, 0) == 0 and (x == np.arange(64) + 3).all()


def test_an_access_outside_an_array_is_reported_and_does_no_harm(call):
    x, y, out = arrays(64)
    assert call("scale", 2, 1, 1, x, y, out[:40], 64, 32, 0) == Status.OUT_OF_BOUNDS_WRITE
    assert out[39] == 42 and not out[40:].any()
    assert call("scale", 2, 1, 1, x[:40], y, out, 64, 32, 0) == Status.OUT_OF_BOUNDS_READ
    assert call("scale", 2, 1, 1, x, y, out, 64, 32, 0) == 0


def test_numbers_assertions_and_a_changed_global(call):
    out = aligned(1, np.float64)
    assert call("numbers", 1, 1, 1, out, 3, 32, 0.5, True) == 0 and out == 35.5
    assert call("numbers", 1, 1, 1, out, 3, 32, -0.5, True) == Status.ASSERTION_FAILED
    assert call("numbers_2", 1, 1, 1, out, 3, 32, 0.5, True) == 0 and out == 135.5
    assert call("numbers", 1, 1, 1, out, 3, 32, 0.5, False) == 0 and out == 0


def test_shapes_must_fit_their_arrays(call):
    x = aligned(128)
    assert call("double", 8, 1, 1, x[:127], 128, 1) == Status.BAD_SIZE
    assert call("double", 4, 1, 1, x, 64, 2) == Status.BAD_SIZE
    assert call("fill", 2, 1, 1, x[:63]) == Status.BAD_SIZE
    assert call("fill", 1, 1, 1, x) == Status.BAD_GRID
    assert call("fill", 2, 1, 1, x) == call("double", 8, 1, 1, x, 128, 1) == 0
    assert x.tolist() == [2] * 64 + [0] * 64


def test_a_tilelang_kernel_has_its_factorys_name_and_tests_its_dynamic_grid_and_shapes(call):
    x = aligned(128)
    assert "Its grid must be ceildiv(rows, 4), 1, 1." in call.header
    assert "#define k_numbering_height (4)" in call.header
    for status, grid, size, rows in [
        (Status.BAD_GRID, (7, 1, 1), 128, 32),
        (Status.BAD_GRID, (8, 2, 1), 128, 32),
        (Status.BAD_SIZE, (8, 1, 1), 95, 32),
        (Status.BAD_GRID, (1, 1, 1), 128, -16),
    ]:
        assert call("numbering", *grid, x[:size], rows) == status and not x.any()
    assert call("numbering", 8, 1, 1, x[:96], 32) == Status.OK
    assert x.tolist() == [i // 3 for i in range(96)] + [0] * 32


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_may_call(call):
    def is_right(_):
        x, y, out = arrays(1 << 18)
        return call("scale", 1 << 13, 1, 1, x, y, out, 1 << 18, 32, 0) == 0 and (out == x + 3).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(16)))
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(0 if is_right(0) else 1)
    assert os.waitpid(child, 0)[1] == 0


def printing(x):
    tl.device_print("x", tl.load(x))  # here


def waiting(x):
    while tl.atomic_cas(x, 0, 1) == 1:  # here
        pass


@pytest.mark.parametrize(("function", "reason"), [(printing, "a print"), (waiting, "may wait")])
def test_what_cannot_be_exported_says_why_at_its_line(function, reason):
    launches = recorded(lambda: triton.jit(function)[(1,)](aligned(1, np.int32)))
    with pytest.raises(CompileError, match=rf"test_calls.py:\d+: .*{reason}.*\n.*# here"):
        export.build_library("k", launches, cpu.Target(llvm.host()))
