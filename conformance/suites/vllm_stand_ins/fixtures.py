"""In place of vLLM's `conftest.py`, which imports the whole engine."""

import sys
from types import ModuleType

import pytest
import torch
import vllm.platforms

# vLLM looks for a GPU through NVML, and its CUDA platform imports the C++ that is not built here.
for _name in ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C"):
    sys.modules[_name] = ModuleType(_name)
for _name in (
    *(f"cutlass_scaled_mm_supports_{types}" for types in ("fp4", "fp8", "block_fp8")),
    "cutlass_group_gemm_supported",
):
    setattr(torch.ops._C, _name, lambda capability: False)
vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"


@pytest.fixture(autouse=True)
def _restore_defaults():
    yield
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)
    if torch.distributed.is_initialized():
        from vllm.distributed import cleanup_dist_env_and_memory

        cleanup_dist_env_and_memory()


@pytest.fixture
def default_vllm_config():
    from vllm.config import VllmConfig, set_current_vllm_config

    with set_current_vllm_config(config := VllmConfig()):
        yield config


@pytest.fixture
def dist_init(default_vllm_config, tmp_path):
    """A group of this process alone. NCCL needs a GPU."""
    from vllm import distributed

    distributed.init_distributed_environment(1, 0, (tmp_path / "store").as_uri(), 0, "gloo")
    distributed.initialize_model_parallel(1, 1)


@pytest.fixture
def kv_cache_factory():
    from vllm.utils import torch_utils

    return torch_utils.create_kv_caches_with_random


@pytest.fixture
def kv_cache_factory_flashinfer():
    from vllm.utils import torch_utils

    return torch_utils.create_kv_caches_with_random_flash


@pytest.fixture
def workspace_init():
    from vllm.v1.worker import workspace

    workspace.init_workspace_manager(torch.device("cuda"))
    yield
    workspace.reset_workspace_manager()
