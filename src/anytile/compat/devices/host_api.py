"""Stand-ins for `torch.cuda` and the other host calls that name a GPU, on a machine with none."""

import contextlib
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace

import torch
from torch.compiler import is_dynamo_compiling

from anytile import cards, system
from anytile.compat.devices import cuda_graphs, npu, places, streams, tensors
from anytile.compat.devices.callers import Function, caller_is_user, replaces, show_users

_CUDA_VERSION = "12.8"


class DeviceProperties:
    """The card's, but for the memory: programs fill what they are told of, and it is the host's."""

    max_threads_per_block = 1024
    max_threads_per_multi_processor = 2048
    shared_memory_per_block = 48 << 10
    is_integrated = is_multi_gpu_board = pci_bus_id = pci_device_id = pci_domain_id = 0
    uuid = uuid.UUID(int=0)

    def __init__(self, card: cards.Card) -> None:
        self.name = self.gcnArchName = card.name
        self.major, self.minor = card.capability
        self.total_memory = system.physical_memory()
        self.multi_processor_count = card.multiprocessors
        self.warp_size = card.warp_size
        self.regs_per_multiprocessor = card.registers
        self.shared_memory_per_block_optin = card.shared_per_block
        self.shared_memory_per_multiprocessor = card.shared_per_multiprocessor
        self.L2_cache_size = card.l2_cache
        self.clock_rate, self.memory_clock_rate = card.clock, card.memory_clock
        self.memory_bus_width = card.memory_bus_bits
        if card.backend == "npu":
            self.cube_core_num, self.vector_core_num = (card.multiprocessors * n for n in (1, 2))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"DeviceProperties({fields})"


class _Version(ModuleType):
    """Libraries tell an NVIDIA build of PyTorch by `torch.version.cuda`."""

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        return _CUDA_VERSION if name == "cuda" and value is None and caller_is_user() else value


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


@contextlib.contextmanager
def _no_range(*args: object, **kwargs: object) -> Iterator[None]:
    yield


def _profile_the_host(start: Function, /, *args: object, **kwargs: object) -> None:
    """The GPU's work is done on the host, and a profiler with nothing to watch is an error."""
    if kwargs.get("use_device") == "cuda":
        kwargs |= {"use_device": None, "use_cpu": True}
    start(*args, **kwargs)


def _default_device() -> torch.device:
    device = tensors.default_device()
    return places.named(device) or device or places.HOST


def _device_module(device: str | torch.device | None = None) -> ModuleType:
    if device is None:
        return npu.module if cards.shown.backend == "npu" else torch.cuda
    return getattr(torch, torch.device(device).type)


_NOTHING = _constant(None)
_SUCCESS = _constant(0)  # CUDA's status
_COMMON: dict[str, Function] = {
    "is_available": _constant(True),
    "device_count": _constant(1),
    "current_stream": streams.current_stream,
    "set_stream": streams.set_stream,
    "synchronize": _NOTHING,
    "empty_cache": _NOTHING,
    "reset_peak_memory_stats": _NOTHING,
    "reset_accumulated_memory_stats": _NOTHING,
    "memory_stats": lambda *args, **kwargs: defaultdict(int),
    **dict.fromkeys(["memory_allocated", "max_memory_allocated"], _constant(0)),
    **dict.fromkeys(["memory_reserved", "max_memory_reserved"], _constant(0)),
}
_ACCELERATOR: dict[str, Function] = {
    "current_accelerator": _constant(torch.device("cuda")),
    "current_device_index": lambda: places.gpu.index,
    "current_device_idx": lambda: places.gpu.index,
    "set_device_index": _set_device,
    "set_device_idx": _set_device,
    "empty_host_cache": _NOTHING,
}
_CUDA: dict[str, Function] = {
    "init": places.announce,
    "is_initialized": lambda: places.gpu.used,
    "current_device": lambda: places.gpu.index,
    "set_device": _set_device,
    "is_bf16_supported": _constant(True),
    "is_tf32_supported": _constant(True),
    "reset_max_memory_allocated": _NOTHING,
    "set_per_process_memory_fraction": _NOTHING,
    "ipc_collect": _NOTHING,
    "can_device_access_peer": _constant(False),
    "cudart": _constant(SimpleNamespace(cudaProfilerStart=_SUCCESS, cudaProfilerStop=_SUCCESS)),
    "memory_summary": _constant("There is no GPU, so its memory is not counted."),
    "_record_memory_history": _NOTHING,
    "get_allocator_backend": _constant("native"),
    "memory_snapshot": lambda *args, **kwargs: [],
    "stream": streams.stream,
    "default_stream": streams.default_stream,
    "is_current_stream_capturing": cuda_graphs.is_capturing,
    "get_sync_debug_mode": _constant(0),
    "set_sync_debug_mode": _NOTHING,
}


def _show_where_present(module: ModuleType, stand_ins: dict[str, Function]) -> None:
    """Some of the names are in recent releases of PyTorch alone."""
    show_users(module, **{name: x for name, x in stand_ins.items() if hasattr(module, name)})


def _describe(card: cards.Card) -> None:
    properties = DeviceProperties(card)
    memory = _constant((properties.total_memory,) * 2)
    cuda = {
        **_COMMON,
        **_CUDA,
        "get_device_properties": _constant(properties),
        "get_device_name": _constant(card.name),
        "get_device_capability": _constant(card.capability),
        "get_arch_list": lambda: [f"sm_{card.arch}"],
        "mem_get_info": memory,
        "_sleep": lambda cycles: time.sleep(cycles / card.clock / 1e3),
    }
    if card.backend == "npu":
        vars(npu.module).update({name: cuda.pop(name) for name in ("is_available", "device_count")})
    else:
        sys.modules["torch.version"].__class__ = _Version
        cuda |= {"_is_compiled": _constant(True), "_device_count_nvml": _constant(1)}
        show_users(torch.backends.cuda, is_built=_constant(True))
    for module in (torch.cuda, torch.cuda.memory):
        _show_where_present(module, cuda)
    _show_where_present(torch.accelerator, {**_COMMON, **_ACCELERATOR, "get_memory_info": memory})


def install() -> None:
    cuda_graphs.install()
    for name in ("_exchange_device", "_maybe_exchange_device"):
        replaces(torch.cuda, name)(lambda original, index: _exchange_device(index))
    vars(torch._C).update(
        _accelerator_exchangeDevice=_exchange_device,
        _accelerator_maybeExchangeDevice=_exchange_device,
        _cuda_getCurrentRawStream=lambda device: 0,
        _cuda_setStream=_NOTHING,
        _cuda_setDevice=_exchange_device,
    )
    replaces(torch.cuda.device, "__init__")(
        lambda start, scope, device: start(scope, _index(device))
    )
    torch.cuda.device_of = _device_of
    replaces(torch, "range")(tensors.create_unseen)
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    # A compiled function that synchronises calls this from within PyTorch.
    torch.accelerator.synchronize = lambda device=None: None
    show_users(torch, get_default_device=_default_device, get_device_module=_device_module)
    _describe(cards.shown)
    show_users(torch.backends.cuda, preferred_blas_library=_constant(torch._C._BlasBackend.Cublas))
    replaces(torch.autograd.profiler.profile, "__init__")(_profile_the_host)
    show_users(torch.autograd.profiler, emit_nvtx=_no_range)
    show_users(torch.cuda.profiler, start=_NOTHING, stop=_NOTHING, profile=_no_range)
    show_users(
        torch.cuda.nvtx,
        range=_no_range,
        **dict.fromkeys(["mark", "range_push", "range_pop", "range_start", "range_end"], _NOTHING),
    )
