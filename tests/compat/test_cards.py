"""The card that is stood in for, and how it is chosen."""

import os
import subprocess
import sys

import pytest

from anytile import cards, cuda
from anytile.errors import DeviceError

DESCRIBE = """
import importlib.util, torch, triton, tilelang
from tilelang.carver.arch import driver

active = triton.runtime.driver.active
target, properties = active.get_current_target(), active.utils.get_device_properties(0)
units = properties["multiprocessor_count"]
assert units == driver.get_num_sms()
if target.backend != "cpu":
    assert units == torch.cuda.get_device_properties(0).multi_processor_count
if torch.cuda.is_available():
    major, minor = torch.cuda.get_device_capability()
    assert target.arch == 10 * major + minor and torch.version.cuda
    assert tilelang.contrib.nvcc.get_target_compute_version() == f"{major}.{minor}"
    assert triton.testing.nvsmi(["clocks.max.sm"]) == [properties["sm_clock_rate"] // 1000]
    assert properties["max_shared_mem"] == driver.get_max_dynamic_shared_size_bytes() - 1024
facts = [target.backend, target.arch, torch.cuda.is_available(), hasattr(torch, "npu")]
facts.append(bool(importlib.util.find_spec("torch_npu")))
try:
    import torch_npu
    facts.append(torch.npu.is_available() and torch.ones(1, device="npu").is_npu)
except ImportError:
    facts.append(hasattr(torch.Tensor, "npu"))
print(*facts)
"""
DESCRIPTIONS = {
    (): "cuda 90 True False False True",
    ("--as", "H100"): "cuda 90 True False False False",
    ("--as=a100",): "cuda 80 True False False False",
    ("--as", "ascend_a2"): "npu Ascend910B3 False True True True",
    ("--as", "cpu"): "cpu 0 False False False False",
}


def run(*arguments, folder):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


@pytest.mark.torch
@pytest.mark.parametrize(
    "options",
    [x if i < 2 else pytest.param(x, marks=pytest.mark.long) for i, x in enumerate(DESCRIPTIONS)],
    ids=str,
)
def test_every_library_describes_the_same_card(tmp_path, options):
    (tmp_path / "main.py").write_text(DESCRIBE)
    done = run("anytile", "run", *options, "main.py", folder=tmp_path)
    assert done.stdout.strip() == DESCRIPTIONS[options], done.stderr


@pytest.mark.torch
def test_a_packages_probe_finds_no_npu_until_the_program_asks(python):
    probe = """
def has_npu():
    try:
        import torch_npu
    except ImportError:
        return False
    return True
"""
    python(
        f"""
        import anytile
        anytile.install()
        library = {{"__name__": "library.devices", "__package__": "library"}}
        exec({probe!r}, library)
        assert not library["has_npu"]()
        exec({probe!r})
        assert has_npu() and library["has_npu"]()
        """
    )


@pytest.mark.parametrize("card", [cards.H100, cards.A100])
def test_a_card_agrees_with_the_compilers_record(card):
    arch = cuda.arch_of(card.arch)
    assert card.multiprocessors == arch.multiprocessors
    assert card.shared_per_block == arch.shared_bytes


def test_an_unknown_card_is_refused_with_the_choices(tmp_path):
    with pytest.raises(DeviceError, match="'b200'; choose from h100, a100, ascend-a2, cpu"):
        cards.named("b200")
    done = run("anytile", "check", "--as", "b200", "main.py", folder=tmp_path)
    assert done.returncode == 2 and "cannot stand in for 'b200'" in done.stderr


def test_install_takes_a_card_and_children_inherit_it(python):
    python(
        """
        import anytile, pytest, subprocess, sys, types
        from anytile import cards
        anytile.install("a100")
        anytile.install()
        child = "from anytile import cards; assert cards.chosen is cards.A100"
        subprocess.check_call([sys.executable, "-c", child])
        sys.modules["torch"] = types.ModuleType("torch")
        anytile.install("A100")
        with pytest.raises(anytile.errors.AnytileError, match="too late"):
            anytile.install("h100")
        """
    )


TESTS = """
import numpy as np, triton, triton.language as tl
from anytile import cards
from anytile.errors import NeedsGpuError

@triton.jit
def clear(x):
    tl.store(x, 0)

def test_launching():
    x = np.ones(1)
    for grid in (1, 1, 0):
        clear[(grid,)](x)

def test_idle():
    assert cards.chosen is cards.A100

def test_graph():
    raise NeedsGpuError("graphs need a GPU")
"""


def test_pytest_counts_launches_and_says_if_there_were_none(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    done = run("pytest", "--as", "a100", "-rs", folder=tmp_path)
    assert "anytile: 2 launches of 1 kernel; 1 test passed without a launch" in done.stdout
    assert "2 passed, 1 skipped" in done.stdout and ": graphs need a GPU" in done.stdout
    done = run("anytile", "run", "--as", "a100", "-m", "pytest", "-k", "idle", folder=tmp_path)
    assert done.returncode == 0 and "anytile: no kernel was launched" in done.stdout
