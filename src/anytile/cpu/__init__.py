"""Private. The CPU target: lowers tile IR to loops over vectors, and runs them on threads."""

from collections.abc import Sequence
from typing import Any

from anytile import ir, llvm, passes
from anytile.cpu import threads
from anytile.cpu.kernel import lower
from anytile.cpu.launch import Binary, Executable
from anytile.cpu.linker import ROUTINES, Linker, Remember, build
from anytile.cpu.mapping import Mapping, choose_mapping


class Target:
    guards_views = True
    array_words = 4

    def __init__(self, remember: Remember) -> None:
        self.machine = llvm.host()
        self.identity = repr(self.machine)
        self._linker = Linker(self.machine, remember)

    def mapping(self, function: ir.Function, sizes: Sequence[int]) -> Mapping:
        return choose_mapping(function, sizes[:3])

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        lowered, layout = lower(function, self.machine, hints.mapping or Mapping())
        return Binary(build(self.machine, lowered), layout)

    def load(self, binary: Binary, reports_out_of_bounds: bool = True) -> Executable:
        return Executable(binary, self._linker, reports_out_of_bounds)

    def shared_buffer(self, size: int) -> tuple[Any, int]:
        memory, address = threads.aligned_bytes(size)
        memory[:] = 0
        return memory, address

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
