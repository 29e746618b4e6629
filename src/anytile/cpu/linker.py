"""Builds and loads native code, and the shared routines that it calls, each when first needed."""

import ctypes
import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

from anytile import ir, llvm
from anytile.compiler import Remember
from anytile.cpu import interrupts, pool, routines, waits

ROUTINES = routines.ROUTINES | pool.ROUTINES | interrupts.ROUTINES | waits.ROUTINES
_IMPORTS = {"memmove": ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0} | interrupts.IMPORTS


class Code(NamedTuple):
    name: str
    text: str  # LLVM's
    data: bytes
    routines: tuple[str, ...]  # those that it calls


def routines_of(function: ir.Function) -> tuple[str, ...]:
    called = dict.fromkeys(op.attrs["symbol"] for op in function.body.walk() if op.name == "call")
    return tuple(name for name in called if name in ROUTINES)


def build(machine: llvm.Machine, function: ir.Function, info: llvm.LineInfo | None = None) -> Code:
    text = llvm.build_text(machine, [function], info)
    invokes = "@anytile_invoke(" in text
    data = llvm.build_object(machine, text, pool.INVOKE if invokes else "")
    return Code(function.name, text, data, routines_of(function))


def routine(name: str) -> ir.Function:
    """It has an i64 parameter for each of its Python function's."""
    names = inspect.signature(ROUTINES[name]).parameters
    function = ir.Function(name, [ir.Parameter(x, ir.I64) for x in names])
    with ir.building(function) as params:
        ROUTINES[name](*params)
    return function


class Linker:
    def __init__(self, machine: llvm.Machine, remember: Remember) -> None:
        self._machine = machine
        self._remember = remember
        self.address_of = cache(self._load_routine)

    def _load_routine(self, name: str) -> int:
        """For good, as a worker thread may be parked inside it."""
        return self.load_for_good(name, partial(routine, name), {})

    def load_for_good(
        self, key: str, define: Callable[[], ir.Function], imports: Mapping[str, int]
    ) -> int:
        machine = self._machine
        code = self._remember(f"{machine} {key}", lambda: build(machine, define()))
        return self.load(code, imports)[code.name]

    def load(self, code: Code, imports: Mapping[str, int] | None = None) -> llvm.Library:
        routines = {name: self.address_of(name) for name in code.routines}
        return llvm.load_object(code.data, [code.name], {**_IMPORTS, **routines, **(imports or {})})
