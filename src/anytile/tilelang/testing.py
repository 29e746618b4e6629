"""Helpers for tests. Without a GPU, the CPU stands in for the chosen card."""

import operator
import random
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from anytile.tilelang._host.profiler import torch_assert_close
from anytile.tilelang.contrib import nvcc

__all__ = [
    "main",
    "requires_cdna",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "requires_cuda_or_cdna",
    "requires_gfx950",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "set_random_seed",
    "torch_assert_close",
]

_Test = Callable[..., object]
_Decorator = Callable[[_Test], _Test]


def _only_if(is_met: bool, need: str) -> _Decorator:
    def decorate(test: _Test) -> _Test:
        """Skips the test where its need is not met."""
        import pytest

        return pytest.mark.skipif(not is_met, reason=f"Requires {need}")(test)

    return decorate


requires_cuda = requires_cuda_or_cdna = requires_llvm = _only_if(True, "a target")
requires_rocm = requires_cdna = requires_gfx950 = _only_if(False, "ROCm")
requires_metal = _only_if(False, "Metal")


def requires_package(*packages: str) -> _Decorator:
    """Skips the test unless all the packages are installed."""
    return _only_if(all(map(find_spec, packages)), " and ".join(packages))


def requires_cuda_compute_version(
    major_version: int, minor_version: int = 0, mode: str = "ge"
) -> _Decorator:
    """Skips the test unless the device's capability compares by `mode` with this one."""
    capability = nvcc.parse_compute_version(nvcc.get_target_compute_version())
    is_met = getattr(operator, mode)(capability, (major_version, minor_version))
    return _only_if(is_met, f"CUDA compute {mode} {major_version}.{minor_version}")


requires_cuda_compute_version_eq = partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_ge = partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = partial(requires_cuda_compute_version, mode="lt")


def set_random_seed(seed: int = 42) -> None:
    """Seeds Python, NumPy and PyTorch."""
    import torch

    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


def main() -> None:
    """Runs pytest on the calling file, and exits."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
