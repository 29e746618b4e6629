"""`anytile profile`, and `--html` for it, `check` and `explain`, as a user runs them."""

import json
import os
import re
import subprocess
import sys

import pytest

PROGRAM = """\
import sys
import numpy as np
import triton, triton.language as tl

@triton.jit
def spread(x, out, NOTE: tl.constexpr):
    i = tl.program_id(0) * 1000 + tl.arange(0, 1024)
    a = tl.load(x + i * 16)  # [bold]\x1b[31m </script><b>
    tl.store(out + i, a + tl.program_id(0))

x, out = np.ones(1 << 20, np.float32), np.zeros(1 << 16, np.float32)
for _ in range(3):
    spread[(64,)](x, out, "<i>")
print("done", sys.argv[1:])
if "fail" in sys.argv:
    raise ValueError("the program's own")
"""


@pytest.fixture
def anytile(tmp_path):
    (folder := tmp_path / "déjà vu").mkdir()
    (folder / "program.py").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    (folder / "idle.py").touch()

    def run(line, **options):
        command = [sys.executable, "-m", "anytile", *line.split()]
        environment = {"COLUMNS": "120", "PYTHONIOENCODING": "utf-8"}
        options |= {"cwd": folder, "env": os.environ | environment, "timeout": 120}
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    run.folder = folder
    return run


def test_the_report_ends_with_what_to_change(anytile):
    done = anytile("profile --html page.html program.py fail")
    assert done.returncode == 1 and "the program's own" in done.stderr
    assert done.stdout.startswith("done ['fail']\n") and "\x1b" not in done.stdout
    assert re.search(r"spread +3 +[\d.]+ [um]s +[\d.]+ [um]s +524 kB +65.5 k +<?\d+%", done.stdout)
    first = r"source\n +\d+% +" if sys.platform == "linux" else ""  # elsewhere lines are not timed
    assert re.search(rf"{first}262 kB +8 +a = tl.load.*# \[bold\]", done.stdout)
    assert re.search(r"1\. program.py:8, in spread\s+This load of `x` uses 6%", done.stdout)
    page = (anytile.folder / "page.html").read_text(encoding="utf-8")
    assert "&lt;/script&gt;&lt;b&gt;" in page and "<i>&#39;" not in page and "<svg" in page


def test_json_has_stdout_to_itself(anytile):
    done = anytile("profile --json -t sm_80 - one", input=PROGRAM)
    (kernel,), (advice, *_) = (json.loads(done.stdout)[x] for x in ("kernels", "advice"))
    assert (done.returncode, done.stderr) == (0, "done ['one']\n")
    assert (kernel["calls"], kernel["bytes"], kernel["target"]) == (3, 1 << 19, "an sm_80 GPU")
    assert kernel["lines"][0]["sectors_wasted"] == 7 << 13 and advice["line"] == 8
    assert kernel["lines"][0]["source"].startswith("a = tl.load")


def test_a_thread_that_outlives_the_script_is_waited_for(anytile):
    late = """
import concurrent.futures, threading
(idle := concurrent.futures.ThreadPoolExecutor()).submit(int)
def work():
    threading.main_thread().join()
    spread[(64,)](x, out, "<i>")
threading.Thread(target=work).start()
"""
    done = anytile("profile --json -t sm_80 -", input=PROGRAM + late)
    assert json.loads(done.stdout)["kernels"][0]["calls"] == 4 and done.returncode == 0


def test_the_checkers_page_has_the_finding_on_its_line(anytile):
    done = anytile("check --html page.html -m program")
    page = (anytile.folder / "page.html").read_text(encoding="utf-8")
    assert done.returncode == 1 and "1 race) in 3 launches" in done.stderr
    assert re.search(r'data-line="9".*?<p class="note finding"><b>race</b>', page, re.S)
    assert '"racing":' in page


@pytest.mark.long
def test_explains_page_has_the_remarks_and_the_listings(anytile):
    done = anytile("explain --html page.html -t cuda --asm program.py")
    page = (anytile.folder / "page.html").read_text(encoding="utf-8")
    assert done.returncode == 0 and "spread on an sm_90 GPU" in done.stdout
    assert re.search(r"<b>view</b> load x: f32\[1024\]\nstride 16", page)
    assert "<summary>Tile IR" in page and ".entry spread(" in page


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("profile idle.py", 1, "launched no kernel"),
        ("profile -k other program.py", 1, "no kernel is named other; the program launched spread"),
        ("profile -t haswell program.py", 2, "only this machine's CPU can be timed"),
        ("profile --html program.py idle.py", 2, "program.py is a program"),
        ("check --html . program.py", 2, "is a folder"),
        ("explain --html missing/page.html program.py", 2, "its folder is missing"),
    ],
)
def test_what_cannot_be_done_is_said(anytile, line, status, message):
    done = anytile(line)
    assert done.returncode == status and message in done.stderr
    assert "def spread" in (anytile.folder / "program.py").read_text(encoding="utf-8")
