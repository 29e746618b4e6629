"""Compiles for one kind of processor, which need not be this machine's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from anytile import ir, llvm, passes
from anytile.compiler import Resources
from anytile.cpu.kernel import Layout, lower
from anytile.cpu.launch import Binary
from anytile.cpu.linker import build
from anytile.cpu.mapping import Mapping, choose_mapping
from anytile.passes.analysis.intervals import Interval


@dataclass(frozen=True)
class Target:
    machine: llvm.Machine
    tests_guards = True

    def __str__(self) -> str:
        return f"the CPU ({self.machine.cpu if self.machine.is_x86 else 'aarch64'})"

    @property
    def identity(self) -> str:
        return repr(self.machine)

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> Mapping:
        return choose_mapping(function, self.machine, ranges)

    def lower(self, function: ir.Function, hints: passes.Hints) -> tuple[ir.Function, Layout]:
        mapping = hints.launch_kind
        return lower(function, self.machine, mapping if isinstance(mapping, Mapping) else Mapping())

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return self.emit(*self.lower(function, hints))

    def emit(self, lowered: ir.Function, layout: Layout) -> Binary:
        return Binary(build(self.machine, lowered), layout)

    def assembly(self, binary: Binary) -> str:
        return llvm.build_assembly(self.machine, binary.code.text)

    def measure(self, binary: Binary) -> Resources:
        assembly = self.assembly(binary)
        register = r"%[xyz]mm(\d+)" if self.machine.is_x86 else r"(?<=[ {])[vqds](\d+)\b"
        spills = re.findall(r"(\d+)-byte (?:Folded )?Spill", assembly)
        used = len(set(re.findall(register, assembly)))
        return Resources(used, sum(map(int, spills)), binary.layout.arena_bytes)
