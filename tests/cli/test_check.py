"""`anytile check` runs a program, and reports what its processes found."""

import json
import os
import signal
import subprocess
import sys

import pytest

from anytile.check import Finding
from anytile.errors import Location
from tests.support.interrupting import INTERRUPTIBLE, press_ctrl_c

KERNEL = """\
import sys, numpy as np, triton, triton.language as tl

@triton.jit
def fill(x_ptr, flag_ptr):
    tl.store(x_ptr + tl.arange(0, 8), 1)
    while tl.atomic_add(flag_ptr, 0) != 0:
        pass

def launch(count, flag=0):
    fill[(1,)](np.zeros(count, np.int32), np.full(1, flag, np.int32))
"""
KEYS = """kind rule message hint count file line column end_column source caller related
related_message kernel program lane argument index"""
COMMAND = [sys.executable, "-m", "anytile", "check"]


@pytest.fixture
def check(tmp_path):
    def run(program, *args):
        (tmp_path / "test_it.py").write_text(KERNEL + program)
        return subprocess.run(
            [*COMMAND, *args], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )

    return run


def test_a_finding_is_printed_once_and_sets_the_status(check, tmp_path):
    done = check("launch(7); launch(7); print(sys.argv[1:])", "test_it.py", "--json", "-m")
    assert (done.returncode, done.stdout) == (1, "['--json', '-m']\n")
    assert "--json goes to the program" in done.stderr
    assert done.stderr.strip().splitlines()[-7:] == [
        f"{tmp_path / 'test_it.py'}:5: out-of-bounds: this writes `x_ptr` at offset 7, outside its "
        "7 elements",
        "    tl.store(x_ptr + tl.arange(0, 8), 1)",
        "    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
        "  in kernel `fill`, program 0, lane 7, 2 times",
        "  hint: mask the lanes that are outside, or check the offsets and the grid",
        "",
        "anytile: 1 finding (1 out-of-bounds) in 2 launches",
    ]


def test_without_one_the_status_is_the_programs(check):
    done = check("launch(8); sys.exit(7)", "test_it.py")
    assert done.returncode == 7 and "no findings in 1 launch" in done.stderr


def test_json_is_alone_on_stdout_and_outlives_a_crash(check):
    done = check(
        "print('hello', flush=True); launch(6); import os; os.abort()", "--json", "test_it.py"
    )
    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    aborted = (3, 0xC0000409 - 2**32) if sys.platform == "win32" else (128 + signal.SIGABRT,)
    assert done.returncode == 1 and report["status"] in aborted
    assert "hello" in done.stderr and finding["source"] == "tl.store(x_ptr + tl.arange(0, 8), 1)"
    keys = "kind", "line", "argument", "index", "program", "lane", "count"
    assert [finding[key] for key in keys] == ["out-of-bounds", 5, "x_ptr", [6], [0], [6], 2]


def test_tests_that_pass_in_other_processes_are_checked(check):
    done = check("def test_it(): launch(7)", "-m", "pytest", "-n", "1")
    assert done.returncode == 1 and "1 passed" in done.stdout and "test_it.py:5" in done.stderr


@pytest.mark.parametrize(
    "args",
    [
        ["absent.py"],
        ["--for", "absent", "test_it.py"],
        ["--for=absent", "--for=triton", "test_it.py"],
    ],
)
def test_a_bad_command_is_one_sentence(check, args):
    done = check("", *args)
    (sentence,) = done.stderr.splitlines()
    assert done.returncode == 2 and "absent" in sentence


def test_a_kernel_that_hangs_can_be_interrupted_and_keeps_its_findings(tmp_path):
    program = (
        "launch(8); import threading\nthreading.Timer(0.5, print, ['hung']).start()\nlaunch(7, 1)"
    )
    (tmp_path / "hang.py").write_text(KERNEL + program)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*COMMAND, "hang.py"],
        cwd=tmp_path,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        **pipes,
        **INTERRUPTIBLE,
    ) as process:
        process.stdout.readline()
        press_ctrl_c(process)
        try:
            said = process.communicate(timeout=20)[1]
        finally:
            process.terminate()
    assert "KeyboardInterrupt" in said and "hang.py:5: out-of-bounds" in said


def test_a_piped_script_is_checked():
    done = subprocess.run(
        [*COMMAND, "-"], input=KERNEL + "launch(7)", capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 1 and ">:5: out-of-bounds" in done.stderr
    assert "    tl.store(x_ptr + tl.arange(0, 8), 1)" in done.stderr.splitlines()


def test_a_line_is_quoted_though_its_file_is_gone(check):
    done = check("launch(7); import os; os.remove(__file__)", "--json", "test_it.py")
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["source"] == "tl.store(x_ptr + tl.arange(0, 8), 1)"


def test_every_finding_has_the_same_keys_in_json():
    placed, unplaced = (Finding("race", "", x).as_json() for x in (Location("k.py", 1), None))
    assert sorted(placed) == sorted(unplaced) == sorted(KEYS.split())
    assert Finding.from_json(unplaced).location is None
