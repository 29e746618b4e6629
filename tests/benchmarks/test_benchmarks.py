"""Whole runs, through the command line."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import runner
from benchmarks.results import Job, Run, Suite

ROOT = Path(__file__).parents[2]

PRELUDE = """
import os, time, types, torch

def case(name, kernel, right=True):
    return types.SimpleNamespace(
        name=name, kernel=kernel, torch=lambda: time.sleep(0.02), bytes=4096, flops=0,
        agrees=lambda: (kernel(), right)[1],
    )

LANGUAGES = {"triton": lambda device, shrink: cases()}
"""

FAULTY_CASES = """
def cases():
    yield case("wrong", lambda: None, right=False)
    yield case("raises", lambda: 1 / 0)
    yield case("dies", lambda: os._exit(3))
    yield case("fine", lambda: None)
"""

KNOWN_CASES = """
from benchmarks.workloads.triton_kernels import add

def cases():
    x, out = torch.ones(10**7), torch.empty(10**7)
    yield case("compiles", lambda: add[(611,)](x, x, out, 10**7, 2**14))
    yield case("hungry", lambda: torch.ones(10**7))
    yield case("parallel", lambda: time.sleep(0.01 / torch.get_num_threads()))
"""


def bench(tmp_path, *args, cases=None):
    if cases:
        (tmp_path / "cases.py").write_text(PRELUDE + cases)
        args = *args, "--workloads", tmp_path, "--suite", "Triton"
    output = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "--device", "cpu", "--json", output, *args]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert output.exists(), done.stderr
    return done, Run.load(output).results


def test_every_case_is_right_when_shrunk(tmp_path):
    done, results = bench(tmp_path, "--shrink", "64", "--no-time")
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {"launch": 2, "triton": 21, "cutile": 4, "tilelang": 3, "dots": 14, "sweep": 65}
    assert Counter(result.suite for result in results) == counts | {"serving": 8}


def test_a_bad_case_fails_the_run_without_stopping_it(tmp_path):
    done, results = bench(tmp_path, "--no-time", cases=FAULTY_CASES)
    assert done.returncode == 1
    assert {result.name: result.error for result in results} == {
        "wrong": "wrong result",
        "raises": "ZeroDivisionError: division by zero",
        "dies": "crashed, or ran out of time",
        "fine": None,
    }
    assert "FAILED under anytile: triton wrong: wrong result" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured through /proc")
def test_each_measure_finds_what_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    done, (compiles, hungry, parallel) = bench(tmp_path, "--shrink", "64", cases=KNOWN_CASES)
    assert done.returncode == 0, done.stdout + done.stderr
    assert compiles.first_call["anytile"] > 0 and "disk" in compiles.first_call
    assert "anytile" not in hungry.first_call
    assert compiles.memory["64"] < 20e6 < hungry.memory["64"]
    assert 0.005 <= parallel.seconds["anytile"] < parallel.seconds["torch"]
    assert parallel.one_thread["anytile"] >= 0.01 and "copy" in parallel.seconds
    assert "<svg" in (tmp_path / "results.svg").read_text()


def test_a_gpu_times_alone_and_meets_first_calls_before_compiling_ahead():
    job = Job("speed", "anytile", tuple(Suite), "", "cuda", "", 1, 1)
    *firsts, ahead, ours, theirs = runner.plan(job, ["anytile", "triton"])
    assert [[job.measure for job in step] for step in firsts] == [["cold_call"]] * 2
    for compiler in ("anytile", "triton"):
        shards = [job for job in ahead if job.compiler == compiler]
        assert [job.shard for job in shards] == list(range(shards[0].shards))
    assert ours == [job]
    assert [job.suites for job in theirs] == [("launch", "triton", "dots", "sweep")]
