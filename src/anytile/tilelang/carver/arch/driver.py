"""Facts about the GPU, or about the card that is stood in for."""

from typing import TYPE_CHECKING

from anytile.tilelang._host.devices import device_properties
from anytile.tilelang._language.scheduler import get_num_sms

if TYPE_CHECKING:
    from torch.cuda import _CudaDeviceProperties

__all__ = [
    "get_cuda_device_properties",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_registers_per_block",
    "get_shared_memory_per_block",
]

_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


def get_cuda_device_properties(device_id: int = 0) -> "_CudaDeviceProperties":
    return device_properties(device_id)


def get_device_name(device_id: int = 0) -> str:
    return device_properties(device_id).name


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return device_properties(device_id).shared_memory_per_block // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    return device_properties(device_id).shared_memory_per_multiprocessor // _UNITS[format]


def get_registers_per_block(device_id: int = 0) -> int:
    return device_properties(device_id).regs_per_multiprocessor
