"""Starts the processes in which the device mapping is tested."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch


def test_the_mapping_on_a_machine_with_no_gpu():
    cases = Path(__file__).with_name("without_a_gpu.py")
    done = subprocess.run(
        [sys.executable, "-m", "anytile", "run", "-m", "pytest", "-q", "--tb=short", cases],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_installing_after_torch_maps_devices_and_says_so_once(python):
    done = python(
        """
        import os, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch, anytile
        from torch import zeros
        early = torch.ones(2)
        anytile.install()
        assert not early.is_cuda and early.cpu() is early
        print("host only so far", file=sys.stderr)
        early.cuda().zero_()
        assert early.tolist() == [1, 1] and zeros(1, device="npu").is_cuda
        """
    )
    notice = 'anytile: there is no GPU, so "cuda" and "npu" mean the CPU'
    assert done.stderr.splitlines() == ["host only so far", notice]


def test_with_a_gpu_npu_means_cuda_and_cuda_is_untouched(python):
    python(
        """
        import torch, anytile
        from torch._subclasses import FakeTensorMode
        is_available, torch.cuda.device_count = torch.cuda.is_available, lambda: 1
        anytile.install()
        import torch_npu
        assert torch.cuda.is_available is torch_npu.npu.is_available is is_available
        assert torch.device("npu:1") == torch.device("cuda:1")
        with FakeTensorMode():
            assert torch.empty(2, device="npu:0").device == torch.device("cuda:0")
            assert torch.empty(2).device == torch.device("cpu")
        double = torch.compile(lambda x: (x + x).to("cpu"), backend="eager", fullgraph=True)
        assert double(torch.ones(1)).item() == 2
        """
    )
