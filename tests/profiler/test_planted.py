"""Ten kernels that each have one slow line, which must come first, and be named in the advice."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
from anytile import profiler
from anytile.cpu import threads
from anytile.profiler import sampler

N, BLOCK = 1 << 16, 1024
GRID = (N // BLOCK,)


@triton.jit
def strided_load(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(y + i)
    b = tl.load(x + i * 32)  # slow
    c = tl.maximum(a * b + 1, 0)
    tl.store(out + i, c)


@triton.jit
def strided_store(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(y + i)
    b = tl.sqrt(a + 1)
    tl.store(x + i * 32, b)  # slow
    tl.store(out + i, a + b)


@triton.jit
def softmax_in_float64(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(y + i)
    a -= tl.max(a)
    e = tl.exp(a.to(tl.float64)).to(tl.float32)  # slow
    total = tl.sum(e)
    tl.store(out + i, e / total)


@triton.jit
def normalised(a):
    return (a.to(tl.float64) / tl.sqrt(a.to(tl.float64) * a + 1e-6)).to(tl.float32)  # slow


@triton.jit
def float64_in_a_helper(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(y + i)
    b = normalised(a)
    tl.store(out + i, b * 2 + a)


@triton.jit
def atomic_in_a_loop(x, y, out, BLOCK: tl.constexpr):
    for k in range(0, BLOCK, 64):
        a = tl.load(y + tl.program_id(0) * BLOCK + k + tl.arange(0, 64))
        square = a * a
        tl.atomic_add(out + tl.arange(0, 64), square)  # slow


@ct.kernel
def strided_gather(x, y, out):
    i = ct.bid(0) * BLOCK + ct.arange(BLOCK, dtype=ct.int32)
    a = ct.load(y, (ct.bid(0),), (BLOCK,))
    b = ct.gather(x, i * 32)  # slow
    ct.store(out, (ct.bid(0),), a * b + 1)


@ct.kernel
def tanh_in_float64(x, y, out):
    a = ct.load(y, (ct.bid(0),), (BLOCK,))
    inner = 0.8 * (a + 0.04 * a * a * a)
    gate = ct.tanh(inner.astype(ct.float64)).astype(ct.float32)  # slow
    ct.store(out, (ct.bid(0),), 0.5 * a * (1 + gate))


@ct.kernel
def atomic_for_each_step(x, y, out):
    for k in range(BLOCK // 64):
        a = ct.load(y, (ct.bid(0) * (BLOCK // 64) + k,), (64,))
        magnitude = ct.abs(a) + 1
        ct.atomic_add(out, ct.arange(64, dtype=ct.int32), magnitude)  # slow


Long, Short = T.Tensor((32 * N,), "float32"), T.Tensor((N,), "float32")


def strided_copy(x: Long, y: Short, out: Short):
    with T.Kernel(N // BLOCK) as bx:
        a, b = T.alloc_fragment((BLOCK,), "float32"), T.alloc_fragment((BLOCK,), "float32")
        T.copy(y[bx * BLOCK], a)
        for i in T.Parallel(BLOCK):
            b[i] = x[(bx * BLOCK + i) * 32]  # slow
        for i in T.Parallel(BLOCK):
            out[bx * BLOCK + i] = a[i] * b[i]


def atomic_in_a_serial_loop(x: Long, y: Short, out: Short):
    with T.Kernel(N // BLOCK) as bx:
        a = T.alloc_fragment((64,), "float32")
        for k in T.serial(BLOCK // 64):
            T.copy(y[bx * BLOCK + k * 64], a)
            for i in T.Parallel(64):
                T.atomic_add(out[i], a[i])  # slow


def in_triton(kernel, *arrays):
    kernel[GRID](*arrays, BLOCK)


def in_cutile(kernel, *arrays):
    ct.launch(None, GRID, kernel, arrays)


def in_tilelang(function, *arrays):
    tilelang.compile(T.prim_func(function))(*arrays)


PLANTED = [
    (in_triton, strided_load, "of each cache line"),
    (in_triton, strided_store, "of each cache line"),
    (in_triton, softmax_in_float64, "float64"),
    (in_triton, float64_in_a_helper, "float64"),
    (in_triton, atomic_in_a_loop, "is in a loop"),
    (in_cutile, strided_gather, "of each cache line"),
    (in_cutile, tanh_in_float64, "float64"),
    (in_cutile, atomic_for_each_step, "is in a loop"),
    (in_tilelang, strided_copy, "of each cache line"),
    (in_tilelang, atomic_in_a_serial_loop, "is in a loop"),
]
planted = pytest.mark.parametrize(
    ("launch", "kernel", "cause"), PLANTED, ids=[x.__name__ for _, x, _ in PLANTED]
)


def profile_of(launch, kernel, target=None):
    arrays = [np.random.default_rng(0).random(n, np.float32) for n in (32 * N, N, N)]
    with profiler.recording(samples=not target) as recorder:
        launch(kernel, *arrays)
    return profiler.summarise(recorder, profiler.gpu_named(target))


@pytest.mark.skipif(not sampler.IS_SUPPORTED, reason="lines are timed only on Linux")
@planted
def test_the_slow_line_is_first(launch, kernel, cause):
    profile = profile_of(launch, kernel)
    (first, *others), advice = profile.kernels[0].lines, profile.advice[0]
    assert first.source.endswith("# slow")
    assert first.time_share + sum(x.time_share for x in others) == pytest.approx(1)
    assert advice.line == first.line and cause in advice.text


@pytest.mark.skipif(not sampler.IS_SUPPORTED, reason="lines are timed only on Linux")
def test_lines_are_timed_though_other_threads_take_all_the_work(monkeypatch):
    def elsewhere(*job):
        with ThreadPoolExecutor(1) as other:
            other.submit(run_shared, *job).result()

    run_shared = threads.run_shared
    monkeypatch.setattr(threads, "run_shared", elsewhere)
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    first = profile_of(in_triton, softmax_in_float64).kernels[0].lines[0]
    assert first.source.endswith("# slow") and first.time_share > 0.5


@pytest.mark.long
@planted
def test_the_slow_line_is_first_for_a_gpu(launch, kernel, cause):
    profile = profile_of(launch, kernel, "cuda")
    first, cause = profile.kernels[0].lines[0], cause.replace("cache line", "32-byte sector")
    assert first.source.endswith("# slow")
    assert any(x.line == first.line and cause in x.text for x in profile.advice)
