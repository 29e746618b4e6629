"""The seeded run, and the proof that it can fail: faults planted in a copy of the compiler."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

import anytile
from fuzz.campaign import Campaign
from fuzz.generator import generate
from fuzz.worker import Failure


def outcomes(campaign, seeds):
    results = list(campaign.run(seeds))
    failed = [x for x in results if isinstance(x.outcome, Failure)]
    assert not failed, "\n".join(x.script.read_text() if x.script else str(x) for x in failed)
    return Counter(x.outcome for x in results)


def test_every_way_agrees_with_numpy(tmp_path):
    assert outcomes(Campaign(tmp_path), range(54)) == {"agreed": 54}


def test_damaged_kernels_are_refused_at_their_line(tmp_path):
    assert outcomes(Campaign(tmp_path, mutates=True), range(90))["refused"] > 60


@pytest.mark.gpu
def test_the_card_agrees_with_numpy(tmp_path):
    assert outcomes(Campaign(tmp_path, "cuda"), range(30)) == {"agreed": 30}


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Workers then import a copy of the compiler, with one change. Gives the copy's folder."""

    def change(file, old, new):
        source, copy = Path(anytile.__file__).parent, tmp_path / "faulty" / "anytile"
        shutil.copytree(source, copy, copy_function=shutil.copy)  # Wine 8 lacks `CopyFile2`
        text = (copy / file).read_text()
        assert old in text
        (copy / file).write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(copy.parent)
        return copy.parent

    return change


def first_failure(campaign, op):
    seeds = [seed for seed in range(240) if any(x.op == op for x in generate(seed)[0].body.walk())]
    with closing(campaign.run(seeds)) as results:
        return next(x for x in results if isinstance(x.outcome, Failure))


@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "old", "new", "op", "way"),
    [
        ("cutile/_language/arithmetic.py", 'a, b, "down")', 'a, b, "zero")', "idiv", "interpreter"),
        ("cpu/dot.py", "else x * y + accumulator", "else x * y - accumulator", "dot", "x86-64"),
        ("cpu/combining.py", "else lane < distance", "else lane <= distance", "scan", "x86-64"),
        ("cuda/compiler.py", "insert_barriers(threads,", "(threads,", "reduce", "threads"),
    ],
)
def test_a_planted_fault_is_found_and_shrunk(plant, tmp_path, file, old, new, op, way):
    faulty = plant(file, old, new)
    found = first_failure(Campaign(tmp_path, shrinking_seconds=600), op)
    assert found.outcome.way == way
    kernel = found.script.read_text().partition("def kernel")[2].partition("def launch")[0]
    assert kernel.count("\n") < 30

    def status(**changes):
        return subprocess.run([sys.executable, found.script], env=os.environ | changes).returncode

    assert (status(PYTHONPATH=str(faulty)), status()) == (1, 0)


def test_an_error_that_has_lost_its_line_is_found(plant, tmp_path):
    plant("errors.py", "return self.with_traceback(None)", "self.location = None; return self")
    with closing(Campaign(tmp_path, mutates=True, shrinking_seconds=0).run(range(6))) as results:
        assert any(isinstance(x.outcome, Failure) for x in results)
