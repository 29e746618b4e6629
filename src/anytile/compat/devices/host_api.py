"""Stand-ins for `torch.cuda` and the other host calls that name a GPU, on a machine with none."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.compiler import is_dynamo_compiling

from anytile.compat.devices import places, streams, tensors
from anytile.compat.devices.callers import Function, replaces, show_users
from anytile.errors import DeviceError

# Persistent kernels divide the count by their cluster size, and must not get an empty grid.
_LEAST_MULTIPROCESSORS = 4


@dataclass(frozen=True)
class DeviceProperties:
    """The host's cores and memory, with an H100's limits, so that no feature gate is shut."""

    multi_processor_count: int
    total_memory: int
    name: str = "anytile CPU"
    major: int = 9
    minor: int = 0
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 * 1024
    shared_memory_per_block_optin: int = 227 * 1024
    shared_memory_per_multiprocessor: int = 228 * 1024
    L2_cache_size: int = 50 * 2**20
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = "anytile CPU"


def _properties(device: object = None) -> DeviceProperties:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return DeviceProperties(max(torch.get_num_threads(), _LEAST_MULTIPROCESSORS), memory)


def _constant(value: object) -> Function:
    return lambda *args, **kwargs: value


def _index(device: object) -> int:
    """As in PyTorch, -1 means no GPU."""
    place = places.named(device) if places.is_gpu(device) and device != -1 else None
    return place.index if place else -1


def _exchange_device(index: int) -> int:
    """What `torch.cuda.device` enters and leaves by, in compiled code too."""
    outer = places.gpu.index
    if index >= 0:
        places.gpu.index = index
    return outer


def _set_device(device: object) -> None:
    _exchange_device(_index(device))


def _device_of(tensor: torch.Tensor) -> torch.cuda.device:
    return torch.cuda.device(-1 if is_dynamo_compiling() else places.common([tensor]))


class _Graph:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise DeviceError("CUDA graphs need a GPU: work on the CPU cannot be captured and replayed")


@contextlib.contextmanager
def _no_range(*args: object, **kwargs: object) -> Iterator[None]:
    yield


def _default_device() -> torch.device:
    device = tensors.default_device()
    return places.named(device) or device or places.HOST


_NOTHING = _constant(None)
_COMMON: dict[str, Function] = {
    "is_available": _constant(True),
    "device_count": _constant(1),
    "current_stream": streams.current_stream,
    "set_stream": streams.set_stream,
    "synchronize": _NOTHING,
    "empty_cache": _NOTHING,
    "reset_peak_memory_stats": _NOTHING,
    "reset_accumulated_memory_stats": _NOTHING,
    **dict.fromkeys(["memory_allocated", "max_memory_allocated"], _constant(0)),
    **dict.fromkeys(["memory_reserved", "max_memory_reserved"], _constant(0)),
}
_ACCELERATOR: dict[str, Function] = {
    "current_accelerator": _constant(torch.device("cuda")),
    "current_device_index": lambda: places.gpu.index,
    "set_device_index": _set_device,
}
_CUDA: dict[str, Function] = {
    "init": places.announce,
    "is_initialized": lambda: places.gpu.used,
    "current_device": lambda: places.gpu.index,
    "set_device": _set_device,
    "get_device_properties": _properties,
    "get_device_name": _constant(DeviceProperties.name),
    "get_device_capability": _constant((DeviceProperties.major, DeviceProperties.minor)),
    "is_bf16_supported": _constant(True),
    "mem_get_info": lambda device=None: (_properties().total_memory,) * 2,
    "reset_max_memory_allocated": _NOTHING,
    "set_per_process_memory_fraction": _NOTHING,
    "ipc_collect": _NOTHING,
    "stream": streams.stream,
    "default_stream": streams.default_stream,
    "is_current_stream_capturing": _constant(False),
}


def install() -> None:
    # PyTorch's own code makes none of these without a GPU, so everyone may have ours.
    torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph = (
        streams.Stream,
        streams.Event,
        _Graph,
    )
    for name in ("_exchange_device", "_maybe_exchange_device"):
        replaces(torch.cuda, name)(lambda original, index: _exchange_device(index))
    replaces(torch.cuda.device, "__init__")(
        lambda start, scope, device: start(scope, _index(device))
    )
    torch.cuda.device_of = _device_of
    # A compiled function that synchronises calls this from within PyTorch.
    torch.accelerator.synchronize = lambda device=None: None
    show_users(torch, get_default_device=_default_device)
    show_users(torch.cuda, **_COMMON, **_CUDA)
    show_users(torch.accelerator, **_COMMON, **_ACCELERATOR)
    show_users(
        torch.cuda.nvtx,
        range=_no_range,
        **dict.fromkeys(["mark", "range_push", "range_pop", "range_start", "range_end"], _NOTHING),
    )
