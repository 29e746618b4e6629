"""The suite of other people's kernels, on tiny libraries that stand in for theirs."""

import fcntl
import json
import math
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import cuda, ir, runtime
from anytile.runtime import launcher

ROOT = Path(__file__).parents[2]

# Both sides run on anytile and the CPU. The original is twice as slow, and its softmax is wrong.
TILEGYM = """
import os, sys, types
import torch
import anytile.cutile as ct
from anytile import compat
from benchmarks.libraries import profiling

is_original = sys.modules["cuda.tile"] is not ct
compat.aliases.after_import("torch", compat._adapt_torch) if is_original else None
profiling.spans_of = lambda call, count: [("double", 100.0 * (1 + is_original))] * count

@ct.kernel
def double(x, out):
    ct.store(out, (ct.bid(0), 0), ct.load(x, (ct.bid(0), 0), (1, 4096)) * 2)

def rms_norm(x, *_):
    ct.launch(None, (len(x),), double, (x, out := torch.empty_like(x)))
    return out

def set_backend(name):
    pass

ops = types.SimpleNamespace(
    rms_norm=rms_norm,
    softmax=lambda x: rms_norm(x) + is_original,
    silu_and_mul=lambda x: os._exit(7) if is_original else 1 / 0,
)
"""

EXAMPLE = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def make():
    @T.prim_func
    def negate(x: T.Tensor((256,), "float32"), out: T.Tensor((256,), "float32")):
        with T.Kernel(2) as block:
            for i in T.Parallel(128):
                out[block * 128 + i] = -x[block * 128 + i]
    return negate

def run_regression_perf():
    make().get_profiler().do_bench(backend="cupti")
    raise AssertionError("only the first call is wanted")
"""


def run(*arguments, **environment):
    command = [sys.executable, "-m", "benchmarks.libraries", *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.fixture
def suite(torch):
    from benchmarks import libraries
    from benchmarks.libraries import __main__  # noqa: F401

    return libraries


def test_compare_scores_records_and_outlives_failures(torch, tmp_path):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda" / "tile.py").write_text("import torch\ntorch.cuda.synchronize = int")
    (tmp_path / "tilegym.py").write_text(TILEGYM)
    record, figures = tmp_path / "record", tmp_path / "figures.json"
    options = "--path", tmp_path, "--cache", tmp_path / "cache", "--shrink", 8192
    cases = "-k", "tilegym rms", "-k", "tilegym softmax", "-k", "tilegym silu"
    done = run("compare", *options, *cases, "--record", record, "--json", figures)

    assert done.returncode == 1, done.stderr
    assert "cutile: capped mean 2.000, of 2 in 3" in done.stdout, done.stdout
    rows = {x["case"].split()[1]: x for x in json.loads(figures.read_text())}
    assert rows["rms"]["differences"] == [0]
    assert rows["softmax"]["differences"][0] > 0.1
    assert "ZeroDivisionError" in rows["silu"]["errors"]["anytile"]
    assert "status 7" in rows["silu"]["errors"]["original"]
    assert "double  100.0 us against 200.0" in run("show", record, "-k", "rms").stdout


def test_an_example_is_recorded_without_running(suite, tmp_path):
    (tmp_path / "topk").mkdir()
    (tmp_path / "topk" / "example_topk.py").write_text(EXAMPLE)
    done = run("record", tmp_path, "--examples", tmp_path, "-k", "topk gates")
    assert done.returncode == 0, done.stdout + done.stderr
    (launch,) = suite.launches.load(tmp_path, "tilelang topk gates")
    assert (launch.function.name, launch.grid) == ("negate", (2, 1, 1))
    assert (launch.read, launch.written) == ({0}, {1})


def add_gathered(x, indices, out, scale, n):
    i = tl.arange(0, 128)
    for start in range(0, n, 128):
        gathered = tl.load(x + tl.load(indices + start + i))
        tl.store(out + start + i, tl.load(out + start + i) + scale * gathered + 1.5)


@pytest.fixture
def recorded(suite, torch, monkeypatch):
    """A launch, made twice, that updates one half of a storage from the other."""
    monkeypatch.setattr(launcher, "generate", launcher.generate)  # which the recorder replaces
    recorder, kernel = suite.recording.Recorder(), triton.jit(add_gathered)
    both, indices = torch.rand(520) + 3, torch.randperm(256).int()

    def call():
        for _ in range(2):
            kernel[(1,)](both[:256], indices, both[257:], 0.5, 256)

    with runtime.watching(recorder.watch):
        (launch,) = pickle.loads(recorder.launches_of(call))
    return launch, indices


def test_a_record_keeps_aliasing_alignment_and_indices(suite, recorded):
    launch, indices = recorded
    x, given, out, *scalars = launch.arguments
    assert (x.storage, out.storage, out.offset, scalars) == (0, 0, 257 * 4, [0.5, 256])
    assert launch.positions == (0, 1)
    floats, integers = (suite.storages.make(it, 0, "cpu") for it in launch.storages)
    assert given.storage == 1 and integers.equal(indices)
    assert len(floats) == 520 and 3 <= floats.min() < floats.max() <= 4


def test_a_record_keeps_constants_interned(recorded):
    operands = [x for op in recorded[0].function.body.walk() for x in op.operands]
    constants = [x for x in operands if isinstance(x, ir.Constant)]
    assert constants and all(x is ir.constant(x.value, x.dtype, x.shape) for x in constants)


def test_replay_searches_and_notices_a_changed_result(suite, recorded, tmp_path):
    launch, figures = recorded[0], tmp_path / "figures.json"

    def replay(*options):
        suite.launches.save(tmp_path, "mamba step", suite.launches.dumps([launch]))
        files = "--expect", tmp_path / "expected", "--json", figures
        return run("replay", tmp_path, *files, *options, ANYTILE_INTERPRET="cuda")

    done = replay("--search")
    assert done.returncode == 0, done.stdout + done.stderr
    neighbours = json.loads(figures.read_text())[0]["trials"][1:]
    assert {x["difference"] for x in neighbours if not x["error"]} == {0}

    (op,) = (x for x in launch.function.body.walk() if any(ir.equals(y, 1.5) for y in x.operands))
    op.name = "sub"
    done = replay()
    assert done.returncode == 1 and "DIFFERS" in done.stdout


def test_the_best_plan_is_fast_by_a_margin_and_right(suite):
    def best(*others):
        figures = [(100, None), *others]
        trials = [suite.replaying.Trial(cuda.Overrides(), None, *x) for x in figures]
        return suite.replaying.Search(None, trials).best.time

    assert best((99, 0)) == 100
    assert best((50, 0.5), (80, 1e-4), (90, 0)) == 80


def test_each_launch_gets_its_least_time_though_spans_are_lost(suite):
    spans = [x for i in range(8) for x in (("a", 10 + i), ("b", 30 - i), ("a", 20))]
    assert suite.profiling.least(spans) == [("a", 10), ("b", 23), ("a", 20)]
    assert suite.profiling.least(spans[1:]) == [("a", 11), ("b", 23), ("a", 20)]


@pytest.mark.parametrize(
    ("got", "want", "difference"),
    [
        ([3, 5, math.nan, -math.inf], [3, 4, math.nan, -math.inf], 0.2),
        ([3, math.nan], [3, 4], math.inf),
        ([3, 4], [3, math.inf], math.inf),
        ([1], [0], math.inf),
        ([3], [3, 3], math.inf),
    ],
)
def test_differences(suite, got, want, difference):
    assert suite.samples.difference(np.array(got, float), np.array(want, float)) == difference


def test_the_mean_is_capped_and_reported_without_the_extra_cases_too(suite):
    row, kernel = suite.scores.Row, suite.scores.Kernel
    kernels = [kernel("long", 190, 95), kernel("short", 10, 5)]
    rows = [row("fla kda", 200, 100, kernels), row("fla gla", 1, 50), row("fla rope", 1, 8)]
    assert list(suite.scores.summary(rows)) == [
        "triton: capped mean 1.000, of 2 in 2",
        "triton, with the extra cases: capped mean 1.260, of 3 in 3",
        "1 under 0.95: fla kda 0.50",
        "Kernels of 50 us or more under 0.85:",
        "  0.50  fla kda: long, 190 us",
    ]


def test_overrides_are_read_as_they_are_written(suite):
    mapping, loader = cuda.ThreadMapping(64, 2), cuda.Loader.CP_ASYNC
    given = cuda.Overrides(mapping=mapping, loader=loader, producer=False, stages=3)
    assert suite.overrides.parse(suite.overrides.text_of(given).split()) == given
    for bad in ("stage=3", "stages=many", "loader=post"):
        with pytest.raises(ValueError, match=bad.partition("=")[0]):
            suite.overrides.parse([bad])


def test_the_card_is_free_only_while_a_process_compiles(suite, torch, tmp_path, monkeypatch):
    def is_free():
        with open(tmp_path / "lock") as lock:
            try:
                return not fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False

    card = suite.card
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(card.signal, "alarm", lambda seconds: None)
    monkeypatch.setattr(card, "_files", None)
    card.join(tmp_path)
    with card.shared():
        with card.released():
            assert is_free()
        assert not is_free()
    with card.alone(), card.released():
        assert not is_free()

    def start_a_kernel():
        with card.shared():
            started.set()

    started, thread = threading.Event(), threading.Thread(target=start_a_kernel)
    with card.Turns(tmp_path, 1).timing():
        thread.start()
        assert not started.wait(0.1)
    thread.join()
    assert started.is_set()
    for file in card._files:
        file.close()
