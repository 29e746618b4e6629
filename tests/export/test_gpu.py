"""An exported GPU kernel must tell the driver just what a launch does. `driver.c` listens."""

import ctypes
import struct
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import compiler, cuda, triton
from anytile.cuda.driver import api, executable, tensor_maps
from anytile.export.status import Status
from anytile.runtime import Variant
from tests.export.harness import Loaded, aligned, needs_gcc, recorded

pytestmark = needs_gcc
TARGET = cuda.Target(cuda.arch_of(90))


@triton.jit
def scale(x, n, factor):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(x + i, tl.load(x + i, i < n) * factor, i < n)


@triton.jit
def matmul(a, b, c, n):
    rows, columns = (tl.program_id(axis) * 128 + tl.arange(0, 128) for axis in (0, 1))
    total, k = tl.zeros((128, 128), tl.float32), tl.arange(0, 64)
    for at in range(0, n, 64):
        left = tl.load(a + rows[:, None] * n + (at + k))
        total += tl.dot(left, tl.load(b + (at + k)[:, None] * n + columns))
    tl.store(c + rows[:, None] * n + columns, total.to(tl.float16))


class Card:
    multiprocessors = TARGET.arch.multiprocessors

    def current(self):
        return nullcontext(SimpleNamespace(CUresult=int))


@pytest.mark.parametrize(
    ("kernel", "grid", "arrays", "numbers"),
    [
        (scale, (2, 1, 1), 1, [100, 0.5]),
        (scale, (1 << 16, 1, 1), 1, [1 << 22, 0.5]),
        (matmul, (32, 32, 1), 3, [4096]),
    ],
)
def test_the_driver_gets_what_a_launch_gives_it(
    kernel, grid, arrays, numbers, tmp_path, monkeypatch
):
    monkeypatch.setattr(Variant, "_make_binder", lambda *_: lambda *_: lambda stream: None)
    arrays = [aligned(64, np.float16) for _ in range(arrays)]
    (launched,) = recorded(lambda: triton.jit(kernel.fn)[grid](*arrays, *numbers))
    call = Loaded([launched], TARGET, tmp_path, Path(__file__).with_name("driver.c"))
    function, driver = launched.variant.function, call.library
    assumptions = compiler.Assumptions.of_launch(function, *launched.extents)
    binary = compiler.compile(function, assumptions, TARGET, launched.variant.hints).binary
    assert bool(binary.tensor_maps) == (kernel is matmul)

    def variable(kind, name):
        return kind.in_dll(driver, name)

    def noted():
        names = {"config": 32, "arguments": 64 * 128, "stream": 8}
        fields = [variable(ctypes.c_char * size, name) for name, size in names.items()]
        found = [x.raw for x in fields]
        for x in fields:
            x.raw = bytes(len(x))
        return found

    sizes = [*map(struct.calcsize, binary.parameters), *[128] * len(binary.tensor_maps)]
    variable(ctypes.c_int, "count").value = len(sizes)
    variable(ctypes.c_int * 64, "sizes")[: len(sizes)] = sizes
    handle = ctypes.addressof(variable(ctypes.c_int, "sizes"))
    monkeypatch.setattr(executable, "_loaded", lambda *_: (handle, None))
    monkeypatch.setattr(api, "raw", lambda name: driver[name])
    executable.Executable(Card(), binary).bind(*grid, *(x.ctypes.data for x in arrays), *numbers)(7)
    tensor_maps.encoded.cache_clear()
    expected = noted()
    for _ in range(2):
        assert call(kernel.__name__, 7, *grid, *arrays, *numbers) == 0 and noted() == expected
    assert variable(ctypes.c_int, "loads").value == 1
    assert variable(ctypes.c_char * 4, "image").raw == b"\x7fELF"
    assert call(kernel.__name__, 7, 1 << 20, 1 << 16, 1, *arrays, *numbers) == Status.BAD_GRID
    variable(ctypes.c_int, "failure").value = 700
    assert call(kernel.__name__, 7, *grid, *arrays, *numbers) == Status.DRIVER + 700
