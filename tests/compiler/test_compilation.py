"""Compiling needs only a function and data, and gives data."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
from anytile import compiler, cpu, cuda, ir, llvm, passes, runtime
from anytile.compiler import Assumptions

TARGETS = [
    cpu.Target(llvm.MACHINES["haswell"]),
    cpu.Target(llvm.MACHINES["aarch64"]),
    cuda.Target(cuda.arch_of(80)),
    cuda.Target(cuda.arch_of(90)),
]
HOPPER = TARGETS[-1]


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def softmax(x, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    powers = tl.exp(tl.load(x + i))
    tl.store(x + i, powers / tl.sum(powers))


def traced(launch):
    found = []

    def note(variant, sizes, make):
        found.append(variant.function)
        return lambda *words: lambda stream: None

    with runtime.watching(note), runtime.interpreting():
        launch()
    return found[0]


def aligned(size):
    room = np.zeros(size + 4, np.float32)
    return room[-room.ctypes.data % 16 // 4 :][:size]


@pytest.fixture
def function():
    return traced(lambda: double[(1,)](aligned(1024), aligned(1024), 1024, 1024))


def artifact_of(function, target, assumptions=None):
    return compiler.compile(
        function, assumptions or Assumptions.of_types(function), target, passes.Hints()
    )


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_the_same_inputs_give_the_same_artifact_and_stay_as_they_were(function, target):
    before = str(function)
    first, second = (artifact_of(function, target) for _ in range(2))
    assert first == second == pickle.loads(pickle.dumps(first))
    assert str(function) == before


def test_an_artifact_from_types_alone_runs_after_pickling(function):
    backend = runtime.backend_of(runtime.Device.of(runtime.HOST))
    artifact = pickle.loads(pickle.dumps(artifact_of(function, backend.target)))
    x, out = aligned(3008), aligned(3008)
    x[:] = np.arange(3008)
    words = [
        w for a in (x, out) for w in (a.ctypes.data, a.ctypes.data, a.ctypes.data + a.nbytes, True)
    ]
    backend.load(artifact.binary).bind(3, 1, 1, *words, 3008)(0)
    np.testing.assert_array_equal(out, 2 * x)


def test_the_code_follows_the_assumptions(function):
    usual = Assumptions(function.parameters, ((1, 1000), (1, 1), (1, 1), (0, 1 << 20)))
    unaligned = usual._replace(parameters=tuple(replace(x, divisor=1) for x in usual.parameters))
    aliased = usual._replace(parameters=tuple(replace(x, group=0) for x in usual.parameters))
    texts = [artifact_of(function, HOPPER, x).binary.text for x in (usual, unaligned, aliased)]
    assert [("ld.global.nc" in x, ".v4." in x) for x in texts] == [
        (True, True),
        (True, False),
        (False, True),
    ]
    with pytest.raises(ValueError, match="traced for other types"):
        artifact_of(
            function,
            HOPPER,
            usual._replace(parameters=(*usual.parameters[:2], ir.Parameter("n", ir.I64))),
        )


def test_ranges_that_come_to_the_same_code_share_it(function):
    memo = compiler.Compiler(function, HOPPER, passes.Hints())
    tiny, small, large = (
        memo.compile(Assumptions.of_launch(function, (x, 1, 1, 1024))) for x in (1, 700, 5000)
    )
    assert small.binary is large.binary
    assert (small.assumptions.ranges[0], large.assumptions.ranges[0]) == ((700, 700), (5000, 5000))
    assert tiny.binary.text != large.binary.text  # A grid that leaves SMs idle has its own plan.


def _prints_in_triton(x):
    @triton.jit(debug=True)
    def kernel(x):
        tl.device_print("x", tl.load(x))
        tl.device_assert(tl.load(x) > 0, "positive")

    kernel[(1,)](x)


def _prints_in_cutile(x):
    @ct.kernel
    def kernel(x):
        ct.printf("%5.1f", ct.load(x, 0, 4))

    ct.launch(None, (1,), kernel, (x,))


def _prints_in_tilelang(x):
    @T.prim_func
    def kernel(x: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            T.print(x[0])

    tilelang.compile(kernel)(x)


@pytest.mark.parametrize("launch", [_prints_in_triton, _prints_in_cutile, _prints_in_tilelang])
def test_an_artifact_with_prints_pickles(launch):
    artifact = artifact_of(traced(lambda: launch(aligned(4))), HOPPER)
    report = pickle.loads(pickle.dumps(artifact)).reports[0]
    tiles = [np.full(shape, 7, dtype.numpy) for dtype, shape in report.tiles]
    assert artifact.writes_log and "7" in report.render((0, 0, 0), tiles)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_resources_are_measured(function, target):
    large = traced(lambda: softmax[(1,)](aligned(16384), 16384))
    little, much = (target.measure(artifact_of(x, target).binary) for x in (function, large))
    assert 0 < little.registers < much.registers
    assert little.shared_bytes < much.shared_bytes


def test_spills_are_measured(function):
    large = traced(lambda: softmax[(1,)](aligned(16384), 16384))
    starved = passes.Hints(overrides=cuda.Overrides(cuda.ThreadMapping(32)))
    binary = compiler.compile(large, Assumptions.of_types(large), HOPPER, starved).binary
    assert HOPPER.measure(binary).spill_bytes > 0
    assert HOPPER.measure(artifact_of(function, HOPPER).binary).spill_bytes == 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("warps", [1, 32])
def test_tritons_occupancy_formula_always_finds_room(torch, device, warps):
    limits = triton.runtime.driver.active.utils.get_device_properties(0)
    small, large = (
        softmax.warmup(torch.zeros(size, device=device), size, num_warps=warps, grid=(1,))
        for size in (16, 1 << 15)
    )
    assert small.metadata.shared < large.metadata.shared and small.n_regs != large.n_regs
    for kernel in (small, large):
        assert limits["max_num_regs"] // (kernel.n_regs * limits["warpSize"] * warps) > 0
        assert limits["max_shared_mem"] // kernel.metadata.shared > 0
