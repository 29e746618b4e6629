"""A dry run counts what the launch does, and neither it nor a replay leaves a trace."""

import time
import warnings
from collections import Counter

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import ir, profiler, runtime
from anytile.errors import KernelAssertionError, OutOfBoundsError, OutOfBoundsWarning
from anytile.interpreter import Interpreter
from anytile.profiler.survey import Survey
from tests.support import hardware, kernels


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(x, marks=pytest.mark.long) for x in range(3, 100))]
)
def test_generated_kernels_keep_their_results_and_count_as_interpreted(seed, profile, monkeypatch):
    found, moved, lanes = [], Counter(), Interpreter._lanes

    def counting(interpreter, op):
        addresses, touching, live = lanes(interpreter, op)
        if not ir.is_scratch(op.operands[0]):
            moved[op.name] += int(np.sum(live)) * op.operands[-1].dtype.size
        return addresses, touching, live

    def launch(interpreter, function, *rest, whole=Interpreter.launch):
        whole(interpreter, Survey(function).function, *rest)  # which has no unused load

    (kernel,) = profile(lambda: found.extend(kernels.launch(seed)), draws=seed % 2).kernels
    monkeypatch.setattr(Interpreter, "_lanes", counting)
    monkeypatch.setattr(Interpreter, "launch", launch)
    with runtime.interpreting():
        for got, wanted in zip(found, kernels.launch(seed), strict=True):
            np.testing.assert_array_equal(got, wanted)
    assert kernel.bytes_accessed == moved.total() + moved["atomic"]


@triton.jit
def matmul(a, b, c, K, N: tl.constexpr):
    rows, i = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, 16)
    total = tl.zeros((16, N), tl.float32)
    for k in range(0, K, 16):
        x = tl.load(a + rows[:, None] * K + k + i[None, :])
        y = tl.load(b + (k + i[:, None]) * N + tl.arange(0, N)[None, :])
        total = tl.dot(x, y, total)
    tl.store(c + rows[:, None] * N + tl.arange(0, N)[None, :], total)


def test_the_figures_of_a_matmul(profile):
    a, b, c = (np.ones(shape, np.float32) for shape in ((64, 48), (48, 32), (64, 32)))
    (kernel,) = profile(lambda: [matmul[(4,)](a, b, c, 48, 32) for _ in range(3)]).kernels
    assert (kernel.calls, kernel.grid, kernel.operations) == (3, (4,), 2 * 64 * 48 * 32)
    assert kernel.bytes == a.nbytes + b.nbytes + c.nbytes == kernel.bytes_accessed - 3 * b.nbytes
    assert kernel.memory_share == pytest.approx(kernel.bytes / kernel.seconds_per_call / 1e12)
    assert {x.source[:5]: (x.bytes, x.operations) for x in kernel.lines if x.operations} == {
        "total": (0, kernel.operations)
    }


@triton.jit
def take_tickets(counter, lengths, lock, out):
    ticket = tl.atomic_add(counter, 1)
    while ticket < 10:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        i = tl.arange(0, 16)
        tl.store(out + i, tl.load(out + i) + 1, mask=i < tl.load(lengths + ticket))
        tl.atomic_xchg(lock, 0)
        ticket = tl.atomic_add(counter, 1)


def test_a_kernel_that_is_steered_by_its_own_writes(profile):
    counter, lock, out = (np.zeros(n, np.int32) for n in (1, 1, 16))
    lengths = np.arange(10, dtype=np.int32)
    (kernel,) = profile(lambda: take_tickets[(3,)](counter, lengths, lock, out), draws=True).kernels
    assert counter[0] == 13 and out.tolist() == [*range(9, 0, -1), *[0] * 7]
    (store,) = (y for x in kernel.lines for y in x.accesses if y.kind == "store")
    assert store.bytes == 4 * lengths.sum() and store.live == 45 / 160


@triton.jit
def through_a_table(table, CHASES: tl.constexpr):
    pointer = tl.load(table).to(tl.pointer_type(tl.int32))
    at = tl.load(pointer) if CHASES else 1
    tl.store(pointer + at, tl.load(pointer + at) + 1)
    tl.store(pointer, 1)


@pytest.mark.parametrize("chases", [False, True])
def test_memory_behind_a_raw_pointer_is_written_once(profile, chases):
    x = np.array([1, 5], np.int32)
    table = np.array([x.ctypes.data], np.int64)
    (kernel,) = profile(lambda: through_a_table[(1,)](table, chases)).kernels
    assert x.tolist() == [1, 6] and kernel.bytes == (None if chases else 20)
    assert any("raw pointers" in gap for gap in kernel.gaps) == chases


@triton.jit(debug=True)
def noisy(x, read, written):
    tl.device_print("hello")
    tl.device_assert(read >= 0, "negative")
    tl.store(x + written, tl.load(x + read))


def test_what_a_launch_reports_is_reported_once(profile, capsys):
    x = np.zeros(4, np.float32)
    with warnings.catch_warnings(record=True, action="always") as caught:
        profile(lambda: noisy[(1,)](x, 100, 2))
    assert [w.category for w in caught] == [OutOfBoundsWarning]
    assert capsys.readouterr().out.count("hello") == 1
    with pytest.raises(OutOfBoundsError):
        profile(lambda: noisy[(1,)](x, 2, 100))
    with pytest.raises(KernelAssertionError):
        profile(lambda: noisy[(1,)](x, -3, 2))


@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


def test_a_tuners_trials_are_left_out(profile):
    configs = [triton.Config({"BLOCK": size}) for size in (32, 64)]
    tuned, x = triton.autotune(configs, [], restore_value=["x"])(double), np.ones(32, np.float32)
    (kernel,) = profile(lambda: tuned[(1,)](x, 32)).kernels
    assert kernel.calls == 1 and x[0] == 2


def test_many_sizes_are_all_timed_but_not_all_studied():
    x = np.ones(4096, np.float32)
    with profiler.recording(samples=False) as recorder:
        for n in (*range(3, 61, 2), 4095):
            double[(triton.cdiv(n, 64),)](x, n, 64)
    (watched,) = recorder.watched.values()
    assert len(watched.series) == 9 and watched.others.calls == 21


@pytest.mark.long
@pytest.mark.parametrize("n", [1 << 10, 1 << 16, 1 << 22, 1 << 25])
def test_a_launch_is_slowed_by_under_a_fifth(n):
    def seconds():
        before = time.perf_counter()
        double[(n // 1024,)](x, n, 1024)
        return time.perf_counter() - before

    x, plain, profiled = np.zeros(n, np.float32), [], []
    with profiler.recording():
        for _ in range(200):
            profiled.append(seconds())
            with runtime.context.plainly():
                plain.append(seconds())
    assert np.median(profiled) < 1.2 * np.median(plain)


def test_warp_roles_are_counted_without_the_turns_that_they_take(profile, monkeypatch):
    # Without samples, the advice follows from the counts alone, and not from the machine's load.
    monkeypatch.setattr("anytile.profiler.recorder._REPLAY_SECONDS", 0)
    agrees = []
    found = profile(lambda: agrees.append(hardware.CASES["exchange"](hardware.call)), draws=True)
    (kernel,) = found.kernels
    assert agrees == [True] and not found.advice
    assert (kernel.bytes, kernel.operations) == (2 * 64 * 32 * 4, 0)
    assert [x.array for x in kernel.pictures] == ["x", "y"]
