import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anytile import ir, passes, runtime
from tests.support.building import at, kernel, load, store
from tests.support.interrupting import INTERRUPTIBLE, press_ctrl_c


def wait_for(flag):
    def is_clear(_):
        return ir.equal(ir.load(at(flag, ir.as_i64(0)), flag.dtype, volatile=True), 0)

    ir.while_((), is_clear, lambda _: ())


@kernel
def waits(flag, out):
    wait_for(flag)
    store(out, ir.iota(8), ir.iota(8))


@kernel
def last_waits(flag, out):
    """So the main thread may run out of programs while another is stuck."""
    i = ir.program_id(0) * 4096 + ir.iota(4096)
    store(out, i, ir.elementwise("sin", load(out, i)))
    ir.if_(ir.equal(ir.program_id(0), ir.num_programs(0) - 1), lambda: wait_for(flag))


@kernel
def nested(flag, out):
    def loop(depth, total):
        if not depth:
            return [total[0] * 3 + 1]
        return ir.for_(
            0, load(flag, ir.as_i64(0)) + 1000, 1, total, lambda _, x: loop(depth - 1, x)
        )

    store(out, ir.as_i64(0), loop(5, [ir.constant(1, ir.F32)])[0])


@kernel
def brief(flag, out):
    ir.atomic("add", at(flag, ir.as_i64(0)), ir.constant(1, ir.I32))


COOPERATIVE = runtime.Options(passes.Hints(cooperative=True))
LAUNCHES = {
    "endless": (waits, (1,), runtime.Options()),
    "on any one thread": (last_waits, (64,), runtime.Options()),
    "short loops, nested": (nested, (1,), runtime.Options()),
    "a huge grid": (brief, (1 << 30, 1 << 10), runtime.Options()),
    "cooperative": (waits, (3,), COOPERATIVE),
}


def launch_until_interrupted():
    for launched, grid, options in LAUNCHES.values():
        arguments = np.zeros(1, np.int32), np.zeros(64 * 4096, np.float32)
        launched.launch((0,), arguments, options)
        for _ in range(2):
            try:
                print("starting", flush=True)
                launched.launch(grid, arguments, options)
            except KeyboardInterrupt:
                print("stopped", flush=True)


@pytest.mark.parametrize("start", ["", pytest.param("import torch; ", marks=pytest.mark.torch)])
def test_ctrl_c_stops_a_kernel_within_a_second(start):
    script = f"{start}import tests.cpu.test_interrupts as t; t.launch_until_interrupted()"
    child = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, **INTERRUPTIBLE
    )
    with child, ThreadPoolExecutor(1) as reader:
        try:
            for name in sorted([*LAUNCHES] * 2, key=list(LAUNCHES).index):
                assert child.stdout.readline() == "starting\n"
                time.sleep(0.15)
                press_ctrl_c(child)
                assert reader.submit(child.stdout.readline).result(1) == "stopped\n", name
            assert child.wait(30) == 0
        finally:
            child.kill()


def test_a_handler_that_does_not_raise_may_launch_and_the_kernel_carries_on():
    flag, out = np.zeros(1, np.int32), np.zeros(8, np.float32)
    waits.launch((0,), (flag, out))
    outer = signal.signal(signal.SIGINT, lambda *_: brief.launch((5,), (flag, out)))
    try:
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        waits.launch((1,), (flag, out))
    finally:
        signal.signal(signal.SIGINT, outer)
    assert (flag[0], list(out)) == (5, list(range(8)))
