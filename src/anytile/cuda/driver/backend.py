"""Loads and runs binaries on one GPU."""

import ctypes
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anytile.compiler import Resources
from anytile.cuda.arch import arch_for_card
from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.driver.executable import Executable
from anytile.cuda.driver.tensor_maps import takes_tensor_maps
from anytile.cuda.target import Binary, Target


class Backend:
    array_words = 1

    def __init__(self, index: int) -> None:
        self.card = driver.Card(index)
        arch = arch_for_card(self.card.capability)
        has_tma = arch.has_tma and takes_tensor_maps(self.card)
        self.target = Target(
            replace(arch, multiprocessors=self.card.multiprocessors, has_tma=has_tma)
        )

    def measure(self, binary: Binary) -> Resources:
        """As the driver has assembled it, which may differ from what ptxas would do."""
        return self.load(binary).resources

    def load(self, binary: Binary) -> Executable:
        return Executable(self.card, binary)

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Zeroed host memory that the GPU can reach, and its address there. It is never freed."""
        with self.card.current() as api:
            flags = api.CU_MEMHOSTALLOC_DEVICEMAP | api.CU_MEMHOSTALLOC_PORTABLE
            host = int(checked(api.cuMemHostAlloc(size, flags), "allocating pinned memory"))
            address = checked(api.cuMemHostGetDevicePointer(host, 0), "mapping pinned memory")
        ctypes.memset(host, 0, size)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(host)), int(address)

    def is_capturing(self, stream: int) -> bool:
        with self.card.current() as api:
            status = checked(api.cuStreamIsCapturing(stream), "asking about a stream")
            return bool(status != api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what `first` has been given so far."""
        doing = "ordering two streams"
        with self.card.current() as api:
            flags = int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            event = checked(api.cuEventCreate(flags), doing)
            try:
                checked(api.cuEventRecord(event, first), doing)
                checked(api.cuStreamWaitEvent(then, event, 0), doing)
            finally:
                api.cuEventDestroy(event)

    def synchronize(self, stream: int) -> None:
        with self.card.current() as api:
            checked(api.cuStreamSynchronize(stream), "running a kernel")

    def synchronize_all(self) -> None:
        with self.card.current() as api:
            checked(api.cuCtxSynchronize(), "running a kernel")
