"""In place of vLLM's `conftest.py`, which imports the whole engine."""

import sys
from types import ModuleType

import pytest
import torch
import vllm.platforms

# vLLM looks for a GPU through NVML, and its CUDA platform imports the C++ that is not built here.
sys.modules["vllm._C_stable_libtorch"] = ModuleType("vllm._C_stable_libtorch")
vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"


@pytest.fixture(autouse=True)
def _restore_defaults():
    yield
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def default_vllm_config():
    from vllm.config import VllmConfig, set_current_vllm_config

    with set_current_vllm_config(config := VllmConfig()):
        yield config


@pytest.fixture
def workspace_init():
    from vllm.v1.worker import workspace

    workspace.init_workspace_manager(torch.device("cuda"))
    yield
    workspace.reset_workspace_manager()
