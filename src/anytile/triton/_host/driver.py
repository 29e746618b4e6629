"""What libraries ask the driver about the device that their kernels will run on."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from anytile import forks
from anytile.triton._host.benchmarking import do_bench
from anytile.triton._host.devices import current_device, has_gpu

if TYPE_CHECKING:
    import torch

WARP_SIZE = 32
REGISTERS, SHARED_BYTES = 65536, 232448  # an H100's, for each multiprocessor and each block


@dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


@cache
def _torch() -> ModuleType:
    return forks.imported("torch")


class _Utilities:
    def get_device_properties(self, device: object = None) -> dict[str, int]:
        """On a CPU, a multiprocessor is a core, and the other limits are an H100's."""
        units, shared, clock, bus = os.cpu_count() or 1, SHARED_BYTES, 1_000_000, 64
        if has_gpu():
            gpu = _torch().cuda.get_device_properties(device)
            units, shared = gpu.multi_processor_count, gpu.shared_memory_per_block_optin
            clock, bus = (getattr(gpu, x, 0) for x in ("memory_clock_rate", "memory_bus_width"))
        return {
            **dict.fromkeys(("multiprocessor_count", "num_aicore", "num_vectorcore"), units),
            "max_shared_mem": shared,
            "max_num_regs": REGISTERS,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": clock,
            "mem_clock_rate": clock,
            "mem_bus_width": bus,
        }


class Driver:
    """Answers for PyTorch's current GPU, or for the CPU where there is none."""

    utils = _Utilities()

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_device(self) -> int:
        return max(current_device(), 0)

    def set_current_device(self, device: int) -> None:
        if has_gpu():
            _torch().cuda.set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        return _torch().cuda.current_stream(device).cuda_stream if has_gpu() else 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return _torch().cuda.get_device_capability(device) if has_gpu() else (0, 0)

    def get_current_target(self) -> GPUTarget:
        if not has_gpu():
            return GPUTarget("cpu", 0, WARP_SIZE)
        major, minor = self.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, WARP_SIZE)

    def get_active_torch_device(self) -> "torch.device":
        """A GPU wherever tensors can be made on one, as they can under the device mapping."""
        try:
            _torch().empty(0, device="cuda")
        except (AssertionError, RuntimeError):
            return _torch().device("cpu")
        return _torch().device(f"cuda:{self.get_current_device()}")

    def get_device_interface(self) -> ModuleType:
        return _torch().cuda

    def get_benchmarker(self) -> Callable[..., object]:
        return do_bench


class NvidiaDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        return has_gpu()


class CpuDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        return not has_gpu()


active = default = Driver()


def set_active(driver: Driver) -> None:
    """No launch depends on this, as a kernel runs where its arrays are."""
    global active
    active = driver


def set_allocator(allocator: object) -> None:
    """No kernel needs the global scratch memory that this would allocate."""
