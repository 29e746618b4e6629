"""Programs that wait for each other, natively, in the interpreter and under the checker."""

import inspect
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import ir, runtime, tilelang, triton
from anytile.cpu import threads
from anytile.errors import DeadlockError, KernelAssertionError
from anytile.interpreter import deadlocks
from tests.support import kernels

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(params=["one thread", "three threads", "interpreter", "checker"])
def programs(request, monkeypatch):
    """Chooses how launches run, and gives a size of grid to suit."""
    count = 3 if request.param == "three threads" else 1
    monkeypatch.setattr(threads, "thread_count", lambda: count)
    monkeypatch.setattr("anytile.cpu.launch.WORK_PER_THREAD", 1)
    others = {"interpreter": runtime.interpreting, "checker": runtime.checking}
    with others.get(request.param, nullcontext)():
        yield 20 if request.param in others else 132 * 32


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(deadlocks, "GRACE", 0.1)
    monkeypatch.setattr(deadlocks, "GRACE_BESIDE_THREADS", 0.1)


def zeros(*shape):
    return np.zeros(shape, np.int32)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


@triton.jit
def wait_until(counter, goal, how: tl.constexpr):
    if how == "atomic":
        while tl.atomic_add(counter, 0, sem="acquire") < goal:
            pass
    elif how == "break":
        while True:
            if tl.load(counter, volatile=True) >= goal:
                break
    elif how == "carried":
        seen = 0
        while seen < goal:
            seen = tl.load(counter, cache_modifier=".cg")
    elif how == "tile":
        while tl.min(tl.load(counter + tl.zeros((4,), tl.int32), volatile=True)) < goal:
            pass
    elif how == "bounded":
        for _ in range(1 << 30):
            if tl.atomic_max(counter, 0) >= goal:
                return
    else:
        done = False
        while not done:
            while tl.atomic_cas(counter + 1, 0, 1) == 1:
                pass
            done = tl.load(counter) >= goal
            tl.atomic_xchg(counter + 1, 0)


@triton.jit
def rotate(counter, rows, steps, how: tl.constexpr):
    """Each step reads a neighbour's row, which only a barrier on each side keeps whole."""
    me, n, lanes = tl.program_id(0), tl.num_programs(0), tl.arange(0, 8)
    total = tl.zeros((8,), tl.int32)
    for step in range(steps):
        row = tl.load(rows + (me + 1) % n * 8 + lanes)
        tl.atomic_add(counter, 1)
        wait_until(counter, (2 * step + 1) * n, how)
        tl.store(rows + me * 8 + lanes, row)
        total += row
        tl.atomic_add(counter, 1)
        wait_until(counter, (2 * step + 2) * n, how)
    tl.store(rows + me * 8 + lanes, total)


@pytest.mark.parametrize("how", ["atomic", "break", "carried", "tile", "bounded", "locked"])
def test_a_barrier_for_the_whole_grid(programs, how):
    programs = min(programs, 100) if how == "locked" else programs
    rows = np.arange(programs * 8, dtype=np.int32).reshape(-1, 8)
    expected = sum(np.roll(rows, -step, 0) for step in (1, 2, 3))
    rotate[(programs,)](zeros(2), rows, 3, how)
    np.testing.assert_array_equal(rows, expected)


@triton.jit
def chain(flags):
    me = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
    spins = 0
    while tl.load(flags + me + 1, volatile=True) == 0:
        spins += 1
    tl.store(flags + me, tl.load(flags + me + 1) + 1 + tl.minimum(spins, 0))


def test_each_program_waits_for_the_next(programs):
    flags = np.array([0] * programs + [1], np.int32)
    chain[(programs // 4, 4)](flags)
    np.testing.assert_array_equal(flags, np.arange(programs + 1, 0, -1))


def test_the_first_program_waits_for_more_than_fit_at_once(programs):
    @triton.jit
    def last_word(counter):
        if tl.program_id(0) == 0:
            wait_until(counter, tl.num_programs(0) - 1, "atomic")
            tl.store(counter + 1, tl.load(counter))
        else:
            tl.atomic_add(counter, 1)

    last_word[(programs * 50,)](counter := zeros(2))
    assert counter[1] == programs * 50 - 1


def test_a_barrier_in_cutile(programs):
    @ct.kernel
    def meet(arrived, seen):
        ct.atomic_add(arrived, 0, 1)
        while ct.atomic_add(arrived, 0, 0) < ct.num_blocks(0):
            pass
        ct.scatter(seen, ct.bid(0), ct.gather(arrived, 0))

    ct.launch(None, (programs,), meet, (zeros(1), seen := zeros(programs)))
    assert set(seen) == {programs}


def tilelang_barrier(programs, goal):
    @T.prim_func
    def meet(arrived: T.Tensor(1, "int32"), seen: T.Tensor(programs, "int32")):
        with T.Kernel(programs, threads=32) as block:
            if T.get_thread_binding() == 0:
                T.atomic_add(arrived[0], 1)
                while T.atomic_load(arrived[0], "acquire") < goal:
                    pass
                seen[block] = arrived[0]

    tilelang.compile(meet)(zeros(1), seen := zeros(programs))
    return seen


def test_a_barrier_in_tilelang(programs):
    assert set(tilelang_barrier(programs, programs)) == {programs}


def test_a_deadlock_is_raised_at_its_loop(programs, impatient):
    with pytest.raises(DeadlockError, match="memory has not changed") as caught:
        chain[(5,)](zeros(6))
    assert caught.value.location.line == line_of(chain.fn, "while")
    with pytest.raises(DeadlockError) as caught:
        tilelang_barrier(5, 6)
    assert caught.value.location.line == line_of(tilelang_barrier, "while")
    with pytest.raises(DeadlockError):
        rotate[(3,)](np.array([-1, 0], np.int32), zeros(3, 8), 2, "locked")


def test_a_barrier_for_too_many_programs_names_the_limit(programs, impatient, monkeypatch):
    for module in ("interpreter.deadlocks", "interpreter.program", "cpu.rounds", "check.schedule"):
        monkeypatch.setattr(f"anytile.{module}.MOST_RESIDENT", programs)
    with pytest.raises(DeadlockError, match=f"2 more cannot start.* {programs:,} programs"):
        rotate[(programs + 2,)](zeros(2), zeros(programs + 2, 8), 2, "atomic")


def test_a_failed_assertion_ends_the_wait_for_its_program(programs):
    @triton.jit(debug=True)
    def meet(counter):
        tl.device_assert(tl.program_id(0) != 9, "not nine")
        tl.atomic_add(counter, 1)
        wait_until(counter, tl.num_programs(0), "atomic")

    with pytest.raises(KernelAssertionError, match="not nine"):
        meet[(programs,)](zeros(1))


def test_a_lock_under_contention(programs, impatient):
    @triton.jit
    def count(lock, total, times):
        for _ in range(times):
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            tl.store(total, tl.load(total) + 1)
            tl.atomic_xchg(lock, 0)

    count[(programs,)](zeros(1), total := zeros(1), 20)
    assert total[0] == programs * 20


@triton.jit
def slow(flag, counts, how: tl.constexpr):
    i, lanes = tl.zeros((), tl.int64), tl.arange(0, 4)
    while tl.load(flag, volatile=True) == 0:
        if how == "in a register":
            i += 1
            tl.store(flag, 1, mask=i == 1 << 40)
        else:
            tl.store(counts + lanes, tl.load(counts + lanes) + 1)


@pytest.mark.parametrize("how", ["in a register", "in memory"])
def test_a_loop_that_makes_progress_may_run_long(programs, impatient, how):
    flag = zeros(1)
    slow[(0,)](flag, zeros(4), how)
    threading.Timer(0.5, flag.fill, [1]).start()
    slow[(2,)](flag, zeros(4), how)
    assert flag[0] == 1


def test_a_bounded_spin_gives_up(programs, impatient):
    @triton.jit
    def patient(flag, out, most):
        tries = 0
        while tries < most and tl.atomic_add(flag, 0) == 0:
            tries += 1
        tl.store(out + tl.program_id(0), tries)

    patient[(3,)](zeros(1), out := zeros(3), programs * 50)
    assert set(out) == {programs * 50}


def test_a_host_thread_may_end_a_wait(programs):
    flags = zeros(5)
    chain[(0,)](flags)
    threading.Timer(0.3, flags.__setitem__, [4, 1]).start()
    chain[(4,)](flags)
    assert flags.tolist() == [5, 4, 3, 2, 1]


@pytest.mark.parametrize(
    "seeds",
    [range(20), pytest.param(range(20, 150), marks=[pytest.mark.long, pytest.mark.timeout(0)])],
)
def test_generated_kernels_may_be_suspended_in_every_iteration(seeds, monkeypatch, tmp_path):
    def any_read(waits, loop):
        return [op for region in loop.regions for op in region.walk() if op.name == "load"]

    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ir.Waits, "_polls", any_read)
    for name in ("waits.ROUND_FUEL", "rounds.ROUND_FUEL", "rounds._LEAST_FUEL"):
        monkeypatch.setattr(f"anytile.cpu.{name}", 0)
    waiting = [seed for seed in seeds if ir.Waits(kernels.trace(seed)).loops]
    assert waiting
    for seed in waiting:
        kernels.check(seed)
