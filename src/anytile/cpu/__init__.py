"""Private. The CPU target: lowers tile IR to loops over vectors, and runs them on threads."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any

from anytile import ir, llvm, passes
from anytile.cpu import pool, threads
from anytile.cpu.kernel import lower
from anytile.cpu.launch import Binary, Executable
from anytile.cpu.routines import access_routines

_MEMMOVE = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0


def build_routines(machine: llvm.Machine) -> tuple[bytes, list[str]]:
    """The object that all kernels share, and the names in it."""
    functions = [*access_routines(), *pool.pool_routines()]
    return llvm.build_object(machine, functions, pool.INVOKE), [f.name for f in functions]


class Target:
    """`remember(key, make)` may give what `make()` gave in an earlier process."""

    guards_views = True
    array_words = 4

    def __init__(self, remember: Callable[[str, Callable[[], Any]], Any]) -> None:
        self.machine = llvm.host()
        self.identity = repr(self.machine)
        self._remember = remember

    @cached_property
    def _routines(self) -> tuple[llvm.Library, dict[str, int]]:
        code, names = self._remember(self.identity, lambda: build_routines(self.machine))
        library = llvm.load_object(code, names, {"memmove": _MEMMOVE})
        return library, {name: library[name] for name in names}

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        lowered, layout = lower(function, self.machine)
        code = llvm.build_object(self.machine, [lowered])
        return Binary(llvm.symbol_name(lowered.name), code, layout, hints.cooperative)

    def load(self, binary: Binary) -> Executable:
        return Executable(binary, *self._routines)

    def shared_buffer(self, size: int) -> tuple[Any, int]:
        memory, address = threads.aligned_bytes(size)
        memory[:] = 0
        return memory, address

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
