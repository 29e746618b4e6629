"""The disk cache of traces: it must see every edit, and spare the rest."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anytile
import anytile.triton.language as tl
from anytile import passes, runtime, triton

EDITED = """
import anytile.triton.language as tl
from anytile import triton

NUMBER = {n}

def cdiv(x, y):
    return 2

@triton.jit
def inner():
    return {n}

@triton.jit
def outer():
    return inner()

@triton.jit
def annotated():
    x: {annotation} = 0
    return 1 if isinstance(x, tl.constexpr) else 2
"""


@pytest.fixture(autouse=True)
def traces(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "cache"))
    seen, build = [], runtime.Kernel._build
    monkeypatch.setattr(runtime.Kernel, "_build", lambda *xs: seen.append(1) or build(*xs))
    return seen


def test_a_second_process_sees_each_edit_and_traces_nothing_else(tmp_path):
    def run(n):
        annotation = "tl.constexpr" if n == 1 else "tl.tensor"
        (tmp_path / "edited.py").write_text(EDITED.format(n=n, annotation=annotation))
        (tmp_path / "number.txt").write_text(str(n))
        command = [sys.executable, "-B", Path(__file__).with_name("edited_program.py"), str(n)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        results, traced = json.loads(done.stdout)
        assert len(results) > 40 and results == dict.fromkeys(results, n)
        return set(results), set(traced)

    for n in (1, 2):
        names, traced = run(n)
        assert traced == names
    assert run(1)[1] == {x for x in names if x.startswith("doubt")}


SCALE, TABLE = 2, [0]


@triton.jit
def helper(x):
    return x * SCALE + TABLE[0]


def scaling(out, x):
    tl.store(out, helper(x))


def launch(kernel, x=3):
    kernel[(1,)](out := np.zeros(1, np.int32), x)
    return out.item()


def test_a_reused_trace_is_guarded_in_memory(traces, monkeypatch):
    def reused():
        launch(triton.jit(scaling))
        traces.clear()
        launch(kernel := triton.jit(scaling))
        assert not traces
        return kernel

    kernel = reused()
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert launch(kernel) == 15
    kernel = reused()
    monkeypatch.setitem(globals(), "TABLE", table := [1])
    assert launch(kernel) == 16
    kernel = reused()
    table[0] = 2
    assert launch(kernel) == 17
    kernel = reused()
    monkeypatch.setitem(globals(), "helper", triton.jit(lambda x: x))
    assert launch(kernel) == 3
    kernel = reused()
    helper.src = "def helper(x):\n    return -x\n"
    assert launch(kernel) == -3


def test_a_warm_launch_runs_no_pass_and_other_sizes_need_no_trace(traces, monkeypatch):
    launch(triton.jit(scaling))
    with monkeypatch.context() as patch:
        patch.setattr(passes, "prepare", pytest.fail)
        assert launch(kernel := triton.jit(scaling)) == 6
    assert launch(kernel, 7) == 14 and len(traces) == 1


def test_the_default_precision_is_part_of_the_key(monkeypatch):
    def product(x):
        at = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
        tl.store(at, tl.dot(tl.load(at), tl.load(at)))

    texts = []
    for name in ("tf32", "ieee"):
        monkeypatch.setenv("TRITON_F32_DEFAULT", name)
        texts.append(triton.jit(product)[(1,)](np.zeros(256, np.float32)).asm["anytile"])
    assert ["tf32" in x for x in texts] == [True, False]


def test_what_prints_is_traced_each_time(capsys):
    def printing(out, x):
        tl.static_print("traced")

    def printing_later(out, x):
        tl.device_print("ran", x)

    for function in [printing, printing_later] * 2:
        launch(triton.jit(function))
    assert re.findall("traced|ran", capsys.readouterr().out) == ["traced", "ran"] * 2


def test_a_reused_assertion_still_fails_at_its_line(traces):
    def asserting(out, x):
        assert x > 5, "too small"

    for _ in range(2):
        with pytest.raises(anytile.errors.KernelAssertionError, match=r"py:\d+.*too small"):
            launch(triton.jit(asserting, debug=True))
    assert len(traces) == 1


def test_the_languages_read_nothing_that_a_fingerprint_lacks():
    """A new way to read the process's state must go into the language's `settings` too."""
    root, state = Path(anytile.__file__).parent, r"\bos\.\S+|\b(?:knobs|cards|dialects|driver)\b"
    folders = "triton/_language", "cutile/_language", "numerics", "ir"
    files = [x for name in folders for x in (root / name).glob("*.py")]
    found = {(x.name, y) for x in files for y in re.findall(state, x.read_text())}
    assert found == {
        ("products.py", 'os.environ.get("TRITON_F32_DEFAULT")'),
        ("policy.py", "dialects"),
    }
