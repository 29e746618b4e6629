"""The target that compiles for one GPU, and launches on it."""

import ctypes
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anytile import ir, llvm, passes
from anytile.cuda.arch import Arch, arch_of
from anytile.cuda.compiler import plan_and_lower
from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.driver.executable import Binary, Executable
from anytile.cuda.driver.tensor_maps import takes_tensor_maps
from anytile.cuda.plan import Overrides
from anytile.cuda.ptx.instructions import tensor_maps
from anytile.cuda.ptx.module import build_ptx
from anytile.gpu.planning import LaunchKind, launch_kind


def compile_for(
    arch: Arch, function: ir.Function, hints: passes.Hints, overrides: Overrides = Overrides()
) -> Binary:
    """Needs no GPU."""
    lowered = plan_and_lower(function, hints, arch, overrides)
    return Binary(
        llvm.symbol_name(function.name),
        build_ptx(lowered.threads, lowered.plan, arch),
        "".join(x.dtype.numpy.char for x in lowered.threads.parameters),
        lowered.plan,
        lowered.shared_bytes,
        hints.cooperative,
        tensor_maps(lowered.threads),
    )


class Target:
    guards_views = False
    array_words = 1

    def __init__(self, index: int) -> None:
        self.device = driver.Device(index)
        arch = arch_of(self.device.sm)
        has_tma = arch.has_tma and takes_tensor_maps(self.device)
        self.arch = replace(arch, multiprocessors=self.device.multiprocessors, has_tma=has_tma)
        self.identity = f"cuda {self.arch!r}"

    def mapping(self, function: ir.Function, sizes: tuple[int, ...]) -> LaunchKind | None:
        return launch_kind(function, sizes, self.arch.multiprocessors)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return compile_for(self.arch, function, hints)

    def load(self, binary: Binary) -> Executable:
        return Executable(self.device, binary)

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Zeroed host memory that the GPU can reach, and its address there. It is never freed."""
        with self.device.current() as api:
            flags = api.CU_MEMHOSTALLOC_DEVICEMAP | api.CU_MEMHOSTALLOC_PORTABLE
            host = int(checked(api.cuMemHostAlloc(size, flags), "allocating pinned memory"))
            address = checked(api.cuMemHostGetDevicePointer(host, 0), "mapping pinned memory")
        ctypes.memset(host, 0, size)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(host)), int(address)

    def is_capturing(self, stream: int) -> bool:
        with self.device.current() as api:
            status = checked(api.cuStreamIsCapturing(stream), "asking about a stream")
            return bool(status != api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what `first` has been given so far."""
        doing = "ordering two streams"
        with self.device.current() as api:
            flags = int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            event = checked(api.cuEventCreate(flags), doing)
            try:
                checked(api.cuEventRecord(event, first), doing)
                checked(api.cuStreamWaitEvent(then, event, 0), doing)
            finally:
                api.cuEventDestroy(event)

    def synchronize(self, stream: int) -> None:
        with self.device.current() as api:
            checked(api.cuStreamSynchronize(stream), "running a kernel")

    def synchronize_all(self) -> None:
        with self.device.current() as api:
            checked(api.cuCtxSynchronize(), "running a kernel")
