"""The device mapping takes this module for users' code, so it sees the GPU that stands in."""

from typing import TYPE_CHECKING

from anytile import cards, forks

if TYPE_CHECKING:
    from torch.cuda import _CudaDeviceProperties


def program_uses_gpu() -> bool:
    return forks.imported("torch").cuda.is_initialized()


def device_properties(index: int) -> "_CudaDeviceProperties":
    return forks.imported("torch").cuda.get_device_properties(index)


def capability() -> tuple[int, int]:
    """An H100's, where PyTorch shows no GPU."""
    cuda = forks.imported("torch").cuda
    return cuda.get_device_capability() if cuda.is_available() else cards.H100.capability
