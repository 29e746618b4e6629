"""The target that compiles for one GPU, and launches on it."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from anytile import ir, llvm, passes
from anytile.cuda.compiler import build_ptx, lower_to_threads
from anytile.cuda.cost_model import mapping_for
from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.driver.executable import Binary, Executable
from anytile.cuda.ptx.instructions import tensor_maps
from anytile.errors import DeviceError
from anytile.gpu.thread_mapping import ThreadMapping

OLDEST_SM = 80


def compile_for(
    sm: int, function: ir.Function, hints: passes.Hints, mapping: ThreadMapping | None = None
) -> Binary:
    """Needs no GPU."""
    program = lower_to_threads(function, hints, sm, mapping)
    parameters = "".join(x.dtype.numpy.char for x in program.function.parameters)
    name, text = llvm.symbol_name(function.name), build_ptx(program, sm)
    return Binary(
        name,
        text,
        parameters,
        program.mapping,
        program.shared_bytes,
        hints.cooperative,
        tensor_maps(program.producer or program.function),
    )


class Target:
    guards_views = False
    array_words = 1

    def __init__(self, index: int) -> None:
        self.device = driver.Device(index)
        if self.device.sm < OLDEST_SM:
            message = (
                f"GPU {index} is an sm_{self.device.sm}, and sm_{OLDEST_SM} or later is needed"
            )
            raise DeviceError(message)
        self.identity = f"cuda sm_{self.device.sm}"

    def mapping(self, function: ir.Function, sizes: tuple[int, ...]) -> str | None:
        return mapping_for(function, sizes, self.device.multiprocessors)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return compile_for(self.device.sm, function, hints)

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
