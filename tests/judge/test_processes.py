"""The judge's children: which of them runs what, and that none outlives it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from anytile.judge import catalog
from anytile.judge.judging import Judge
from anytile.judge.messages import Ready, Reason
from anytile.judge.process import Limits
from tests.judge.support import edited, reasons_of, text_of

pytestmark = pytest.mark.long

ROW_SUM = catalog.find("row-sum")
SOLUTION = ROW_SUM.solution("triton").read_text()


def test_with_a_gpu_the_cases_run_both_checked_and_there(tmp_path, monkeypatch):
    def submit(name, source):
        (tmp_path / name).write_text(source)
        return judge.submit(ROW_SUM, tmp_path / name)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with Judge(Limits(120)) as judge:
        judge._child().ready()
        monkeypatch.setattr(judge._child(), "ready", lambda: Ready("stand-in"))
        verdict = submit("undefined.py", edited(SOLUTION, {", other=0.0": ""}))
        assert reasons_of(verdict)[0] == Reason.FINDING and not verdict.last.gpu
        only_there = "    if 'CUDA_VISIBLE_DEVICES' not in __import__('os').environ: out += 1\n"
        verdict = submit("there.py", SOLUTION + only_there)
        assert reasons_of(verdict) == [Reason.WRONG] and "on the stand-in" in text_of(verdict)
        verdict = submit("right.py", SOLUTION)
        assert verdict.accepted and "performance on the stand-in" in text_of(verdict)


def _is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def _wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_child_ends_when_the_judge_is_killed(tmp_path):
    marker = tmp_path / "pid"
    source = f"import os\nos.symlink(str(os.getpid()), {str(marker)!r})\nwhile True: pass\n"
    (path := tmp_path / "solution.py").write_text(source)
    judge = subprocess.Popen([sys.executable, "-m", "anytile", "judge", "submit", "row-sum", path])
    _wait_until(marker.is_symlink)
    judge.kill()
    judge.wait()
    _wait_until(lambda: not _is_running(os.readlink(marker)))
