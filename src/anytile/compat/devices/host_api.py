"""Stand-ins for `torch.cuda` and the other host calls that name a GPU, on a machine with none."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from anytile.compat.aliases import after_import
from anytile.compat.devices import places, streams, tensors
from anytile.compat.devices.callers import caller_is_user, show_users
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


def _properties(device: Any = None) -> DeviceProperties:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return DeviceProperties(max(torch.get_num_threads(), _LEAST_MULTIPROCESSORS), memory)


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _set_device(device: Any) -> None:
    if places.is_gpu(device) and device != -1 and (place := places.named(device)):
        places.gpu.index = place.index


class _DeviceScope:
    """`torch.cuda.device`. Libraries keep one and enter it many times."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __enter__(self) -> None:
        if not is_dynamo_compiling():
            self._outer = places.gpu.index
            _set_device(self._device)

    def __exit__(self, *exception: object) -> None:
        if not is_dynamo_compiling():
            places.gpu.index = self._outer


class _DeviceOf(_DeviceScope):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(None if is_dynamo_compiling() else places.known(tensor))


def _trace_device_scopes() -> None:
    """Dynamo would take our class for PyTorch's, and call CUDA in its place."""
    managers = sys.modules["torch._dynamo"].variables.ctx_manager
    getattr(managers, "_device_context_manager_map", {}).pop(_DeviceScope, None)


class _Graph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise DeviceError("CUDA graphs need a GPU: work on the CPU cannot be captured and replayed")


@contextlib.contextmanager
def _no_range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(tensors.real_device(device))


def _default_device() -> torch.device:
    return places.named(torch.utils._device.CURRENT_DEVICE) or torch.get_default_device()


_NOTHING = _constant(None)
_COMMON: dict[str, Any] = {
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
_ACCELERATOR: dict[str, Any] = {
    "current_accelerator": _constant(torch.device("cuda")),
    "current_device_index": lambda: places.gpu.index,
    "set_device_index": _set_device,
}
_CUDA: dict[str, Any] = {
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
    # The host and the GPU draw from one generator.
    **dict.fromkeys(["manual_seed", "manual_seed_all"], torch.default_generator.manual_seed),
    **dict.fromkeys(["seed", "seed_all"], torch.default_generator.seed),
    "initial_seed": torch.initial_seed,
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]),
}


def _map_mixed_precision() -> None:
    """Makes a user's request for the GPU's mixed precision one for the CPU's."""
    start_autocast, start_scaler = torch.autocast.__init__, torch.amp.GradScaler.__init__

    @functools.wraps(start_autocast)
    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        # PyTorch's own code turns the GPU's autocast off in places, and must not touch the CPU's.
        if places.is_gpu(device_type) and (type(self) is not torch.autocast or caller_is_user()):
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        start_autocast(self, device_type, dtype, *args, **kwargs)

    @functools.wraps(start_scaler)
    def scaler(self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        start_scaler(self, tensors.real_device(device), *args, **kwargs)

    def for_the_cpu(decorator: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, device_type="cuda", **kwargs: decorator(
            *args, device_type=tensors.real_device(device_type), **kwargs
        )

    def autocast_dtype(device_type: str = "cuda") -> torch.dtype:
        active = places.is_gpu(device_type) and torch.is_autocast_enabled("cpu")
        return torch.get_autocast_dtype("cpu" if active else device_type)

    torch.autocast.__init__, torch.amp.GradScaler.__init__ = autocast, scaler
    decorators = {
        name: for_the_cpu(getattr(torch.amp, name)) for name in ("custom_fwd", "custom_bwd")
    }
    show_users(torch.amp, **decorators)
    show_users(torch.cuda.amp, **decorators)
    show_users(
        torch,
        is_autocast_enabled=lambda device_type="cuda": torch._C.is_autocast_enabled(
            tensors.real_device(device_type)
        ),
        get_autocast_dtype=autocast_dtype,
        get_autocast_gpu_dtype=autocast_dtype,
    )


def _restore(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """Loads a saved storage onto the host or the GPU, and declines any other place."""
    if place := places.named(location):
        setattr(storage, places.MARK, place)
        return storage
    return None


def install() -> None:
    # PyTorch's own code makes none of these without a GPU, so everyone may have ours.
    torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph = (
        streams.Stream,
        streams.Event,
        _Graph,
    )
    torch.cuda.device, torch.cuda.device_of = _DeviceScope, _DeviceOf
    after_import("torch._dynamo", _trace_device_scopes)
    torch.cuda.default_generators = (torch.default_generator,)
    torch.cuda.get_rng_state = lambda device=None: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda new_state, device=None: torch.set_rng_state(new_state)
    torch.Generator = Generator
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
    _map_mixed_precision()
    torch.serialization.register_package(0, _NOTHING, _restore)
