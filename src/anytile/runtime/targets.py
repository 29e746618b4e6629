"""Chooses the device, the target and the stream that a launch runs on.

A target compiles IR for one device, and starts it. `Variant` asks these of it:

    guards_views               whether its code tests a view's guard at run time
    mapping(function, sizes)   what sets a launch apart, if that is worth compiling for
    compile(function, hints)   a binary, which is kept on disk unless `identity` is empty
    identity                   what a binary depends on, beside its function and hints
    load(binary)               an object whose `bind(x, y, z, *words)` gives `start(stream)`
    array_words                how many words pass an array: its address, then a host's bounds
    shared_buffer(size)        memory that both Python and a kernel reach, and its address
    synchronize(stream)        waits for what has been started

A GPU's also orders streams, for `streams`. The interpreter's compiles nothing, and only binds.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, cast

from anytile import check, forks
from anytile.errors import LaunchError
from anytile.runtime.arrays import HOST, is_tensor_type
from anytile.runtime.cache import remembered

# What runs kernels on host arrays in place of the CPU target: "1" is the interpreter, "cuda" the
# interpreter of the CUDA target's threads, and `CHECKER` the CPU target with the checker on.
CHECKER = "check"
simulator = os.environ.get("ANYTILE_INTERPRET", "").strip().lower().removeprefix("0")
if os.environ.get(check.JOURNAL):
    simulator = CHECKER


@contextmanager
def interpreting(choice: str = "1") -> Iterator[None]:
    global simulator
    outer, simulator = simulator, choice
    try:
        yield
    finally:
        simulator = outer


@contextmanager
def checking(on_launch: check.LaunchWatcher | None = None) -> Iterator[check.Record]:
    """Checks the launches of every thread of this process, and gives what they were seen to do."""
    with interpreting(CHECKER), check.collecting(on_launch) as record:
        yield record


def target_of(device: int) -> Any:
    return _target(device, simulator if device == HOST and simulator != CHECKER else "")


_targets: dict[tuple[int, str], Any] = {}


def wait_for_gpus() -> None:
    """Waits for every stream of each GPU that a kernel has been launched on."""
    for (device, _), target in list(_targets.items()):
        if device != HOST:
            target.synchronize_all()


def _target(device: int, simulator: str) -> Any:
    """Threads that race to make it get the same one."""
    key = device, simulator
    return _targets.get(key) or _targets.setdefault(key, _make_target(device, simulator))


@forks.delayed()
def _make_target(device: int, simulator: str) -> Any:
    # Imported here, as LLVM and the driver take long to load.
    if device != HOST or simulator == "cuda":
        from anytile import cuda

        return cuda.SimulatedTarget() if simulator else cuda.Target(device)
    if simulator:
        from anytile.runtime.interpreted import InterpretedTarget

        return InterpretedTarget()
    from anytile import cpu

    return cpu.Target(remembered)


def _torch_on_gpu() -> ModuleType | None:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda._initialized and torch.version.cuda else None


def common_device(arrays: Sequence[tuple[str, int, Any, int]]) -> int:
    """The device for arrays, as (name, device, array, bytes), that do not plainly share one."""
    if not arrays:
        return torch._C._cuda_getDevice() if (torch := _torch_on_gpu()) else HOST
    names: dict[int, str] = {}
    for name, device, array, size in arrays:
        if device != HOST or (size and not (is_tensor_type(type(array)) and array.is_pinned())):
            names.setdefault(device, name)
    if len(names) > 1:
        places = (f"`{n}` on {'cpu' if d == HOST else f'cuda:{d}'}" for d, n in names.items())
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
    if stream is None:
        return current_stream(device)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return int(cast(int, getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))))
    except (TypeError, ValueError):
        raise LaunchError(f"expected a CUDA stream, not {type(stream).__name__}") from None
