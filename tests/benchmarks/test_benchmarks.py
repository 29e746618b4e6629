import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.results import Result, Run

ROOT = Path(__file__).parents[2]

FAULTY_CASES = """
import os, time, types

def case(name, kernel, right=True):
    return types.SimpleNamespace(
        name=name, kernel=kernel, torch=lambda: time.sleep(0.02), agrees=lambda: right,
        bytes=4096, flops=0,
    )

def cases(device, shrink):
    yield case("wrong", lambda: None, right=False)
    yield case("raises", lambda: 1 / 0)
    yield case("dies", lambda: os._exit(3))
    yield case("fast", lambda: time.sleep(0.001))

LANGUAGES = {"triton": cases}
"""


def bench(tmp_path, *args):
    output = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "--device", "cpu", "--json", output, *args]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert output.exists(), done.stderr
    return done, json.loads(output.read_text())["results"]


def test_every_workload_is_right_when_shrunk(tmp_path):
    done, results = bench(tmp_path, "--shrink", "64", "--no-time")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(result["language"] == "triton" for result in results) == 22


def test_a_bad_case_fails_the_run_without_stopping_it(tmp_path):
    (tmp_path / "cases.py").write_text(FAULTY_CASES)
    done, results = bench(tmp_path, "--workloads", tmp_path, "--language", "Triton")
    assert done.returncode == 1
    assert {result["name"]: result["error"] for result in results} == {
        "wrong": "wrong result",
        "raises": "ZeroDivisionError: division by zero",
        "dies": "crashed, or ran out of time",
        "fast": None,
    }
    assert "FAILED triton wrong: wrong result" in done.stdout
    seconds = results[-1]["seconds"]
    assert 0.001 <= seconds["anytile"] < seconds["torch"] and "copy" in seconds


@pytest.mark.parametrize(
    "row, figures",
    [
        ("first", "2.0 GB/s 2.00 0.50 1.00 10 ms"),
        ("product", "3 TFLOP/s 0.50"),
        ("mean of 2 memory-bound", "4.00 0.50 3.00 20 ms"),
    ],
)
def test_the_tables_arithmetic(capsys, row, figures):
    def memory_bound(name, torch, triton, first_call):
        seconds = {"anytile": 1, "torch": torch, "copy": 0.5, "triton": triton}
        return Result("triton", name, 2 * 10**9, 0, None, seconds, {"anytile": first_call})

    results = [
        memory_bound("first", 2, 1, 0.01),
        memory_bound("second", 8, 9, 0.03),
        Result("triton", "product", flops=6 * 10**12, seconds={"anytile": 2, "torch": 1}),
    ]
    report.show(Run(1, results=results))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"triton {row} {figures}" in lines
