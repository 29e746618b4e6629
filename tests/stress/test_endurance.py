"""Long runs, many processes, and refusals. Each runs in processes of its own."""

import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import AnytileError

resource = pytest.importorskip("resource")


def start(call, **environment):
    script = f"import tests.stress.test_endurance as here; here.{call}"
    command, environment = [sys.executable, "-c", script], os.environ | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output_of(call, **environment):
    child = start(call, **environment)
    output = child.communicate()[0]
    assert child.returncode == 0
    return output


def peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


@triton.jit
def fill(x, n, VALUE: tl.constexpr):
    i = tl.arange(0, 64)
    tl.store(x + i, VALUE, i < n)


def check_fill(n, value):
    x = np.full(64, -1)
    fill[(1,)](x, n, value)
    assert x[0] == value


def print_growth(count, launch):
    """Of the peak, over the second half of the launches."""
    for i in range(count):
        if i == count // 2:
            halfway = peak_megabytes()
        launch(i)
    print(peak_megabytes() - halfway)


@pytest.mark.long
@pytest.mark.parametrize(
    "launches",
    ["10**6, lambda i: here.check_fill(i + 1, 7)", "2000, lambda i: here.check_fill(9, i)"],
)
def test_memory_stays_bounded(launches, tmp_path):
    assert float(output_of(f"print_growth({launches})", ANYTILE_CACHE_DIR=str(tmp_path))) < 8


def fill_the_cache(seed, dies):
    if dies:  # with half of an entry written
        replace = os.replace

        def die(source, destination):
            os.truncate(source, os.path.getsize(source) // 2)
            if seed % 4 == 0:  # as after a power cut
                replace(source, destination)
            os.kill(os.getpid(), 9)

        os.replace = die
    for value in random.Random(seed).sample(range(12), 12):
        check_fill(9, value)


def test_sixteen_processes_share_a_cache_though_some_are_killed_in_mid_write(tmp_path):
    folder = {"ANYTILE_CACHE_DIR": str(tmp_path)}
    dying = [start(f"fill_the_cache({i}, True)", **folder) for i in range(0, 12, 2)]
    living = [start(f"fill_the_cache({i}, False)", **folder) for i in range(10)]
    for child in dying + living:
        child.communicate()
    assert [child.returncode for child in living] == [0] * 10
    assert -9 in [child.returncode for child in dying]
    output_of("fill_the_cache(0, False)", **folder)


@triton.jit
def huge_tile(x):
    i = tl.arange(0, 1 << 20)
    tl.store(x, tl.sum(i[:, None] + i[None, :]))


@triton.jit
def long_unrolling(x):
    for i in tl.static_range(10**9):
        tl.store(x, i)


@triton.jit
def nested_unrolling(x):
    for i in tl.static_range(1000):
        for j in tl.static_range(1000):
            tl.store(x + i, j)


@triton.jit
def endless_recursion(x):
    endless_recursion(x + 1)


@triton.jit
def doubling_recursion(x, DEPTH: tl.constexpr = 60):
    if DEPTH:
        doubling_recursion(x, DEPTH - 1)
        doubling_recursion(x + 1, DEPTH - 1)


def print_refusal(name, grid):
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    began = time.process_time()
    with pytest.raises(AnytileError) as refusal:
        globals()[name][grid](np.zeros(1))
    print(time.process_time() - began, refusal.value.message)


@pytest.mark.parametrize(
    ("name", "grid", "cause"),
    [
        ("huge_tile", (1,), "16,777,216"),
        ("long_unrolling", (1,), "unrolled"),
        ("nested_unrolling", (1,), "unrolled"),
        ("endless_recursion", (1,), "128"),
        ("doubling_recursion", (1,), "calls"),
        ("huge_tile", (2**31,), "grid"),
        ("huge_tile", (2**30, 2**30, 2**30), "grid"),
    ],
)
def test_past_a_limit_the_refusal_takes_under_2_seconds_and_2_gigabytes(name, grid, cause):
    output = output_of(f"print_refusal({name!r}, {grid})", OPENBLAS_NUM_THREADS="1")
    seconds, message = output.split(maxsplit=1)
    assert float(seconds) < 2
    assert cause in message
