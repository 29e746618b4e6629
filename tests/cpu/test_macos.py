"""Builds the objects that macOS would load, and reads what they define and need."""

import struct
from dataclasses import replace

import pytest

from anytile import ir, llvm, passes, system
from anytile.cpu import interrupts, kernel, linker, mapping
from tests.support import kernels

MACS = {
    "apple silicon": (llvm.Machine("arm64-apple-darwin23.0.0", "apple-m1", ("neon",)), 0x100000C),
    "intel": (replace(llvm.MACHINES["haswell"], triple="x86_64-apple-darwin23.0.0"), 0x1000007),
}
# LLVM calls these of libSystem's on its own.
_APPLES = {"bzero", "__bzero", "memset_pattern16", "__sincosf_stret", "__sincos_stret"}
_LC_SYMTAB, _EXTERNAL, _DEFINED = 2, 1, 0xE


def external_symbols(data, processor):
    """Those that are defined, and those that are not, without Mach-O's underscore."""
    magic, found, _, _, commands = struct.unpack_from("<5I", data)
    assert (magic, found) == (0xFEEDFACF, processor)
    at, symbols = 32, (set(), set())
    for _ in range(commands):
        command, size, table, count, names = struct.unpack_from("<5I", data, at)
        for i in range(count if command == _LC_SYMTAB else 0):
            start, kind = struct.unpack_from("<IB", data, table + 16 * i)
            if kind & _EXTERNAL:
                name = data[names + start :].partition(b"\0")[0].decode()
                symbols[not kind & _DEFINED].add(name.removeprefix("_"))
        at += size
    return symbols


@pytest.mark.parametrize("name", MACS)
def test_objects_need_only_what_macos_has(name):
    machine, processor = MACS[name]
    functions = [*map(linker.routine, ("anytile_work", "anytile_share", "anytile_poll"))]
    for seed in range(300, 303):
        prepared, _ = passes.prepare(kernels.trace(seed))
        finished = passes.finish(prepared, frozenset(), tests_guards=True)
        functions.append(kernel.lower(finished, machine, mapping.Mapping())[0])
    allowed = {*llvm.C_LIBRARY, *_APPLES, *system.NATIVES, *interrupts.IMPORTS}
    for function in functions:
        code = linker.build(machine, ir.verify(function))
        defined, needed = external_symbols(code.data, processor)
        assert llvm.symbol_name(function.name) in defined
        assert needed <= {*allowed, *code.routines}
        # Apple keeps this register for itself.
        assert "x18" not in llvm.build_assembly(machine, code.text).replace("0x18", "")
