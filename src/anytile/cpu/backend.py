"""Loads and runs binaries on this machine's processor."""

import numpy as np
from numpy.typing import NDArray

from anytile.compiler import Remember, Resources
from anytile.cpu import threads
from anytile.cpu.launch import Binary, Executable
from anytile.cpu.linker import Linker
from anytile.cpu.target import Target


class Backend:
    array_words = 4

    def __init__(self, target: Target, remember: Remember) -> None:
        self.target = target
        self.linker = Linker(target.machine, remember)

    def load(self, binary: Binary) -> Executable:
        return Executable(binary, self.linker, reports_out_of_bounds=True)

    def measure(self, binary: Binary) -> Resources:
        return self.target.measure(binary)

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        memory, address = threads.aligned_bytes(size)
        memory[:] = 0
        return memory, address

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
