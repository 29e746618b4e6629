"""The disk cache of traces: it must see every edit, and spare the rest."""

import enum
import functools
import json
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import anytile
import anytile.triton.language as tl
from anytile import passes, runtime, triton
from anytile.runtime import cache
from anytile.triton.language.extra import libdevice

EDITED = """
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import triton

NUMBER = {n}

@T.macro
def storing(out):
    out[0] = {n}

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


MATH = libdevice


def test_a_reused_trace_sees_another_module_take_the_place_of_ours(traces, monkeypatch):
    def flooring(out, x):
        tl.store(out, MATH.floor(x))

    for _ in range(2):
        assert launch(kernel := triton.jit(flooring), 1.5) == 1
    assert len(traces) == 1
    monkeypatch.setitem(globals(), "MATH", types.SimpleNamespace(floor=tl.ceil))
    assert launch(kernel, 1.5) == 2


def calling(out, F: tl.constexpr):
    tl.store(out, F())


def reading(out, F: tl.constexpr):
    tl.store(out, F.value[0])


@pytest.mark.parametrize(
    ("function", "holding"),
    [
        (calling, lambda x: functools.partial(sum, x)),
        (reading, lambda x: enum.Enum("E", {"A": x}).A),
    ],
)
def test_a_reused_trace_guards_what_a_constant_argument_holds(function, holding, traces):
    argument = holding(items := [1])
    for _ in range(2):
        assert launch(kernel := triton.jit(function), argument) == 1
    assert len(traces) == 1
    items[0] = 2
    assert launch(kernel, argument) == 2


def test_a_process_whose_anytile_was_edited_under_it_shares_nothing(tmp_path, monkeypatch):
    (source := tmp_path / "__init__.py").touch()
    monkeypatch.setattr(anytile, "__file__", str(source))
    identity = cache.compiler_identity.__wrapped__
    assert identity() != identity()
    for seconds in (0, 1 << 32):  # a file server's clock may be ahead
        os.utime(source, (seconds, seconds))
        assert identity() == identity()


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
    folders = "triton/_language", "cutile/_language", "tilelang/_language", "numerics", "ir"
    files = [x for name in folders for x in (root / name).glob("*.py")]
    found = {(x.name, y) for x in files for y in re.findall(state, x.read_text())}
    assert found == {
        ("products.py", 'os.environ.get("TRITON_F32_DEFAULT")'),
        ("policy.py", "dialects"),
        ("operators.py", "dialects"),
        ("scheduler.py", "cards"),  # whose readers are listed as impure
    }


def test_a_reused_trace_needs_no_parsing(traces, monkeypatch):
    for _ in range(2):
        monkeypatch.setattr("anytile.frontend.summaries._known", {})
        monkeypatch.setitem(globals(), "helper", triton.jit(helper.fn))
        assert launch(triton.jit(scaling)) == 6 and len(traces) == 1
        monkeypatch.setattr("anytile.frontend.source.definition_in", None)


def test_a_gpus_back_end_imports_no_compiler():
    slow = {"llvmlite.binding", "anytile.cuda.compiler", "anytile.cuda.simulator"}
    text = f"import sys, anytile.triton, anytile.cuda; assert not {slow} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", text], check=True)
