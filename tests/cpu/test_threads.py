import gc
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anytile import ir, passes, runtime
from anytile.cpu import threads
from tests.support.building import at, kernel, load, store


@kernel
def number(out):
    x, y, z = map(ir.program_id, range(3))
    program = x + ir.num_programs(0) * (y + ir.num_programs(1) * z)
    i = program * 1024 + ir.iota(1024)
    store(out, i, load(out, i) + i)


def check_numbering(grid):
    out = np.zeros(int(np.prod(grid)) * 1024, np.int32)
    number.launch(grid, [out])
    np.testing.assert_array_equal(out, np.arange(len(out)))


@pytest.mark.parametrize("grid", [(1,), (777,), (5, 61), (1, 1, 300), (7, 9, 11), (0, 5)])
def test_each_program_runs_once(grid):
    check_numbering(grid)


def test_a_repeated_launch_follows_the_thread_count(monkeypatch, teams):
    out = np.zeros(777 * 1024, np.int32)
    for done, count in enumerate([2, 1, 3, 2, 3], 1):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        number.launch((777,), [out])
        np.testing.assert_array_equal(out, done * np.arange(len(out)))
    assert teams == [2, 3, 2, 3]


def test_launches_come_from_many_threads():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check_numbering, [(100 + i,) for i in range(64)]))


@pytest.mark.parametrize(
    "start", ["", pytest.param("import torch; torch.ones(1 << 22).sum()", marks=pytest.mark.torch)]
)
@pytest.mark.posix
def test_launches_work_before_and_after_a_fork(start):
    script = f"""
        import os
        {start}
        from tests.cpu.test_threads import check_numbering
        for _ in range(2):
            if (child := os.fork()) == 0:
                check_numbering((999,))
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            check_numbering((999,))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=120)


@pytest.mark.posix
def test_a_child_can_compile_while_its_parent_was_compiling(monkeypatch):
    entered, release, prepare = threading.Event(), threading.Event(), passes.prepare

    def stalled(*arguments):
        if not entered.is_set():
            entered.set()
            release.wait()
        return prepare(*arguments)

    def compile_anew():
        kernel(lambda x: store(x, ir.iota(4), ir.iota(4))).launch((1,), [np.zeros(4)])
        assert gc.isenabled()

    monkeypatch.setattr(passes, "prepare", stalled)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(compile_anew)
        entered.wait()
        child = multiprocessing.get_context("fork").Process(target=compile_anew, daemon=True)
        child.start()
        child.join(60)
        release.set()
        pending.result()
    assert child.exitcode == 0


def wait_for(flags, index, value):
    def is_early(_):
        return ir.load(at(flags, index), ir.I32, volatile=True) < value

    ir.while_((), is_early, lambda _: ())


def test_a_program_may_wait_for_an_earlier_one():
    @kernel
    def chain(flags, ballast):
        me = ir.program_id(0)
        wait_for(flags, me, 1)
        ir.atomic("exchange", at(flags, me + 1), load(flags, me) + 1)
        store(ballast, ir.iota(4096), me, me < 0)

    flags = np.array([1] + [0] * 500, np.int32)
    chain.launch((500,), (flags, np.zeros(4096, np.float32)))
    np.testing.assert_array_equal(flags, np.arange(1, 502))


@pytest.mark.skipif(sys.platform != "linux", reason="it borrows PyTorch's OpenMP")
def test_a_launch_that_needs_few_threads_leaves_pytorch_its_others(torch):
    @kernel
    def number(out):
        i = ir.program_id(0) * 32768 + ir.iota(32768)
        store(out, i, i)

    def threads_after(programs):
        out = np.zeros(programs * 32768, np.int32)
        number.launch((programs,), (out,))
        np.testing.assert_array_equal(out, np.arange(len(out)))
        return set(os.listdir("/proc/self/task"))

    earlier = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with runtime.interpreting(""):
            first, _, last = map(threads_after, (8, 2, 8))
    finally:
        torch.set_num_threads(earlier)
    assert last <= first
