"""Chooses the device and the stream of a launch, and the back end that runs it there."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import ModuleType
from typing import Any, Protocol, TypeVar, cast, runtime_checkable  # noqa: TID251

import numpy as np
from numpy.typing import NDArray

from anytile import forks
from anytile.compiler import Resources, Target
from anytile.errors import LaunchError
from anytile.runtime.arrays import HOST, is_tensor
from anytile.runtime.cache import remembered
from anytile.runtime.context import Mode, Start

Binary = TypeVar("Binary")


class DeviceKind(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


@dataclass(frozen=True)
class Device:
    kind: DeviceKind
    index: int = 0

    @staticmethod
    def of(ordinal: int) -> "Device":
        """A launch reads where an array is as PyTorch numbers it: a GPU's index, or `HOST`."""
        return Device(DeviceKind.CPU) if ordinal == HOST else Device(DeviceKind.CUDA, ordinal)

    def __str__(self) -> str:
        return self.kind if self.kind is DeviceKind.CPU else f"{self.kind}:{self.index}"


class Executable(Protocol):
    def bind(self, x: int, y: int, z: int, *words: float) -> Start: ...


class Backend(Protocol[Binary]):
    """Loads and runs a target's binaries on one device."""

    @property
    def target(self) -> Target[Binary]: ...

    @property
    def array_words(self) -> int:
        """How many words pass an array: its address, and on a host its bounds too."""

    def load(self, binary: Binary) -> Executable: ...

    def measure(self, binary: Binary) -> Resources: ...

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Zeroed memory that both Python and a kernel reach, and its address for the kernel."""

    def synchronize(self, stream: int) -> None:
        """Waits for what has been started."""


@runtime_checkable
class Streams(Protocol):
    """What the back end of a device that runs beside the host has too."""

    def is_capturing(self, stream: int) -> bool: ...

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what `first` has been given so far."""

    def synchronize_all(self) -> None: ...


SomeBackend = Backend[Any]  # each device's loads the binaries of its own target
_backends: dict[tuple[Device, bool], SomeBackend] = {}


def backend_of(device: Device, mode: Mode = Mode.NATIVE) -> SomeBackend:
    """Threads that race to make it get the same one."""
    key = device, device.kind is DeviceKind.CPU and mode is Mode.SIMULATOR
    return _backends.get(key) or _backends.setdefault(key, _open(*key))


@forks.delayed()
def _open(device: Device, simulates: bool) -> SomeBackend:
    # Imported here, as LLVM and the driver take long to load.
    if device.kind is DeviceKind.CUDA or simulates:
        from anytile import cuda

        return cuda.SimulatedBackend() if simulates else cuda.Backend(device.index)
    from anytile import cpu, llvm

    return cpu.Backend(cpu.Target(llvm.host()), remembered)


def wait_for_gpus() -> None:
    """Waits for every stream of each GPU that a kernel has been launched on."""
    for backend in list(_backends.values()):
        if isinstance(backend, Streams):
            backend.synchronize_all()


def _torch_on_gpu() -> ModuleType | None:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda._initialized and torch.version.cuda else None


def common_device(arrays: Sequence[tuple[str, int, object, int]]) -> int:
    """The device for arrays, as (name, device, array, bytes), that do not plainly share one."""
    if not arrays:
        return torch._C._cuda_getDevice() if (torch := _torch_on_gpu()) else HOST
    names: dict[int, str] = {}
    for name, device, array, size in arrays:
        if device != HOST or (size and not (is_tensor(array) and array.is_pinned())):
            names.setdefault(device, name)
    if len(names) > 1:
        places = (f"`{n}` on {Device.of(d)}" for d, n in names.items())
        raise LaunchError(f"its arrays must be on one device, but it has {' and '.join(places)}")
    return next(iter(names))


def _find_current_stream(device: int) -> int:
    global current_stream
    if torch := _torch_on_gpu():
        current_stream = torch._C._cuda_getCurrentRawStream
    return current_stream(device) if torch else 0


# PyTorch's, whose own function takes this place once it has started on a GPU.
current_stream: Callable[[int], int] = _find_current_stream


def stream_handle(stream: object, device: int = 0) -> int:
    """The driver's handle for a stream of any library; for None, of PyTorch's current one."""
    if type(stream) is int:
        return stream
    if stream is None:
        return current_stream(device)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return int(cast(int, getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))))
    except (TypeError, ValueError):
        raise LaunchError(f"expected a CUDA stream, not {type(stream).__name__}") from None
