"""The native function that repeats a launch, as Inductor's kernels get it."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import anytile.triton.language as tl
from anytile import runtime, triton
from anytile.errors import KernelAssertionError, OutOfBoundsError, OutOfBoundsWarning
from anytile.triton.backends.compiler import GPUTarget
from anytile.triton.compiler import ASTSource

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it borrows PyTorch's OpenMP")
APART, OUT_IS_A = None, ((0, 0), (1, 1), (0, 0))


@pytest.fixture(autouse=True)
def natively():
    with runtime.interpreting(""):
        yield


@triton.jit(debug=True)
def exchange(a, b, out, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(out + i, 1.0, i < n)
    total = tl.load(a + i, i < n) + tl.load(b + i, i < n)
    tl.device_assert(total >= 0, "it is negative")
    tl.store(out + i, total, i < n)


class Repeated:
    """`native` stands for `run`, which counts the calls that reach it."""

    def __init__(self, args, overlaps=None, kernel=exchange):
        types = {"a": "*fp32", "b": "*fp32", "out": "*fp32", "n": "i32"}
        aligned = {(i,): [["tt.divisibility", 16]] for i in range(3)}
        grid = triton.cdiv(args[-1], 16), 1, 1
        options = {"expected_launch": runtime.ExpectedLaunch(grid, {"n": args[-1]}, overlaps)}
        source, self.variables = ASTSource(kernel, types, attrs=aligned), {"mode": None}
        self.compiled, self.calls = triton.compile(source, GPUTarget("cpu", "", 32), options), -1
        self.run(*args, stream=0)
        caller = runtime.Caller(self.run, args, "stream", [(self.variables, "mode", None)])
        self.native = self.compiled._code.repeater(grid, args, caller)

    def run(self, *args, stream=None, other=None):
        self.calls += 1
        self.compiled[triton.cdiv(args[-1], 16), 1, 1](*args)


def arrays():
    made = {x: torch.arange(32.0) + 100 * i for i, x in enumerate("xyz")}
    return made | {"big": torch.arange(64.0)}


@pytest.mark.parametrize(
    ("first", "overlaps", "repeats"),
    [
        ("x y z", APART, {"y z x", "x x z", "x y big[32:]"}),
        ("x y x", OUT_IS_A, {"x y x", "big[4:] y big[4:]"}),
    ],
)
def test_it_takes_only_the_calls_that_its_code_is_right_for(first, overlaps, repeats):
    def pick(names, among):
        return [eval(x, None, among) for x in names.split()]

    it = Repeated([*pick(first, arrays()), 20], overlaps)
    others = "y z x", "x x z", "x y x", "x x x", "x y big[1:]", "big[:32] y big[16:48]"
    for names in (*others, "x y big[32:]", "big[4:] y big[4:]"):
        for n in (20, 19):
            native, interpreted, before = arrays(), arrays(), it.calls
            assert it.native(*pick(names, native), n, stream=0) is None
            assert (it.calls == before) == (names in repeats and n == 20), names
            with runtime.interpreting():
                it.native(*pick(names, interpreted), n, stream=0)
            assert it.calls > before
            torch.testing.assert_close(native, interpreted, rtol=0, atol=0)


def test_it_passes_on_any_other_call():
    x, y, z, _ = arrays().values()
    it = Repeated([x, y, z, 20])
    it.native(x, y, z, 20)
    it.native(x, y, z, 20, other=0)
    it.native(x, y, z, 20, stream=0, other=0)
    it.native(x.numpy(), y, z, 20, stream=0)
    it.native(x.int(), y, z, 20, stream=0)
    it.variables["mode"] = "another"
    it.native(x, y, z, 20, stream=0)
    assert it.calls == 6
    with pytest.raises(Exception, match="takes 4 arguments"):
        it.native(x, y, 20, stream=0)


def test_it_reports_as_any_launch_does():
    x, y, z, _ = arrays().values()
    it = Repeated([x, y, z, 20])
    with pytest.raises(OutOfBoundsError, match="outside `out`"):
        it.native(x, y, torch.zeros(8), 20, stream=0)
    with pytest.warns(OutOfBoundsWarning):
        it.native(x, torch.zeros(24)[8:], z, 20, stream=0)
    with pytest.raises(KernelAssertionError, match="it is negative"):
        it.native(-y, x, z, 20, stream=0)
    it.native(torch.nn.Parameter(x), y, z, 20, stream=0)
    assert not it.calls and torch.equal(z[:20], (x + y)[:20])


@pytest.mark.parametrize(
    "how", ["alone", "beside other callers", "in a fork", "with fewer threads"]
)
def test_a_large_launch_shares_its_programs(how):
    def adds(seed):
        x, out = (torch.from_numpy(np.full(1 << 17, seed, np.float32)) for _ in range(2))
        it.native(x, x, out, len(x), stream=0)
        return bool((out.numpy() == 2 * seed).all())

    earlier = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        it = Repeated([*(torch.ones(1 << 17) for _ in range(3)), 1 << 17])
        if how == "beside other callers":
            with ThreadPoolExecutor(3) as pool:
                assert all(pool.map(adds, range(30)))
        elif how == "in a fork":
            fork = multiprocessing.get_context("fork").Process
            child = fork(target=lambda: sys.exit(not (adds(3) and it.calls)), daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
        else:
            torch.set_num_threads(2 if how == "alone" else 1)
            assert adds(3) and it.calls == (how != "alone")
    finally:
        torch.set_num_threads(earlier)


@triton.jit
def long_sum(a, b, out, n):
    total = tl.zeros((1024,), tl.float32)
    for start in range(0, 1 << 19, 1024):
        total += tl.load(a + start + tl.arange(0, 1024))
    tl.store(out + tl.program_id(0), tl.sum(total))


def test_it_shares_out_a_split_reduction():
    x, y, z = torch.ones(1 << 19), torch.ones(16), torch.zeros(16)
    it = Repeated([x, y, z, 32], kernel=long_sum)
    assert it.compiled._code._precompiled.artifact.binary.layout.parts > 1
    for scale in (2, 3):
        it.native(scale * x, y, z, 32, stream=0)
        assert not it.calls and z[:3].tolist() == [scale << 19, scale << 19, 0]


@triton.jit
def waits(a, b, out, n):
    while tl.load(a, volatile=True) == 0:
        tl.store(out, 1.0)


def test_ctrl_c_stops_it():
    x, y, z = (torch.ones(16) for _ in range(3))
    it = Repeated([x, y, z, 16], kernel=waits)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        it.native(x - 1, y, z, 16, stream=0)
    it.native(x, y, z, 16, stream=0)
    assert not it.calls
