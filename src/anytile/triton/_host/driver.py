"""What libraries ask the driver about the device that their kernels will run on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from anytile import cards, forks
from anytile.triton._host.benchmarking import do_bench
from anytile.triton._host.devices import current_device, has_gpu

if TYPE_CHECKING:
    import torch

WARP_SIZE = 32
REGISTERS, SHARED_BYTES = 65536, 232448  # an H100's, for each multiprocessor and each block
_CACHE_BYTES = 256 << 20


@dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


@cache
def _torch() -> ModuleType:
    return forks.imported("torch")


def _card(device: object = None) -> cards.Card:
    if not has_gpu():  # Asking imports PyTorch, and with it comes the device mapping.
        return cards.shown
    gpu = _torch().cuda.get_device_properties(device)
    return cards.Card(
        gpu.name,
        "cuda",
        (gpu.major, gpu.minor),
        gpu.multi_processor_count,
        gpu.shared_memory_per_block_optin,
        gpu.shared_memory_per_multiprocessor,
        gpu.L2_cache_size,
        gpu.clock_rate,
        gpu.memory_clock_rate,
        gpu.memory_bus_width,
    )


class _Utilities:
    def get_device_properties(self, device: object = None) -> dict[str, int]:
        card = _card(device)
        units = card.multiprocessors
        return {
            "multiprocessor_count": units,
            "num_aicore": units,
            "num_vectorcore": 2 * units if card.backend == "npu" else units,
            "max_shared_mem": card.shared_per_block,
            "max_num_regs": card.registers,
            "warpSize": card.warp_size,
            "sm_clock_rate": card.clock,
            "mem_clock_rate": card.memory_clock,
            "mem_bus_width": card.memory_bus_bits,
        }


class Driver:
    """Answers for PyTorch's current GPU, or with none for the card that is stood in for."""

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
        return _torch().cuda.get_device_capability(device) if has_gpu() else cards.shown.capability

    def get_current_target(self) -> GPUTarget:
        if not has_gpu():
            return GPUTarget(cards.shown.backend, cards.shown.arch, WARP_SIZE)
        major, minor = self.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, WARP_SIZE)

    def get_active_torch_device(self) -> "torch.device":
        """A GPU wherever tensors can be made on one, as they can under the device mapping."""
        if not has_gpu() and cards.shown is cards.CPU:
            return _torch().device("cpu")
        return _torch().device(f"cuda:{self.get_current_device()}")

    def get_device_interface(self) -> ModuleType:
        return _torch().cuda

    def get_benchmarker(self) -> Callable[..., object]:
        return do_bench

    def get_empty_cache_for_benchmark(self) -> "torch.Tensor":
        """What `clear_cache` overwrites, to push all else out of a GPU's L2."""
        size = _CACHE_BYTES if has_gpu() else 0
        return _torch().empty(size, dtype=_torch().int8, device=self.get_active_torch_device())

    def clear_cache(self, cache: "torch.Tensor") -> None:
        cache.zero_()


class NvidiaDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        return has_gpu() or cards.shown is not cards.CPU


class CpuDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        return not NvidiaDriver.is_active()


active = default = Driver()


def machine_target() -> GPUTarget:
    """What kernels really run on, whichever card is stood in for."""
    return active.get_current_target() if has_gpu() else GPUTarget("cpu", 0, WARP_SIZE)


def set_active(driver: Driver) -> None:
    """No launch depends on this, as a kernel runs where its arrays are."""
    global active
    active = driver


def set_allocator(allocator: object) -> None:
    """No kernel needs the global scratch memory that this would allocate."""
