"""What each target makes of a kernel. None of it needs the device."""

import math
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from anytile import cpu, ir, llvm, passes
from anytile.cpu.kernel import lower
from anytile.cpu.mapping import choose_mapping
from anytile.cuda.compiler import ThreadProgram, build_ptx, lower_to_threads
from anytile.cuda.cost_model import mapping_for
from anytile.cuda.target import OLDEST_SM
from anytile.errors import DeviceError, Location
from anytile.gpu.layouts.linear import Layout, axis_bits
from anytile.llvm.machines import gpu

# Of the A100, A10, Orin, L40, H100 and B200. A mapping depends on whether a grid fills them.
_MULTIPROCESSORS = {80: 108, 86: 72, 87: 16, 89: 142, 90: 132, 100: 148}


class Compiled(NamedTuple):
    facts: dict[str, str]
    layouts: dict[tuple[Location | None, str], list[str]]  # by an operation's place and name
    assembly: str


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Cpu:
    machine: llvm.Machine
    guards_views = cpu.Target.guards_views

    def __str__(self) -> str:
        return f"the CPU ({self.machine.cpu if self.machine.is_x86 else 'aarch64'})"

    def mapping(self, function: ir.Function, sizes: Sequence[int]) -> Any:
        return choose_mapping(function, sizes[:3])

    def compile(self, function: ir.Function, hints: passes.Hints) -> Compiled:
        lowered, layout = lower(function, self.machine, hints.mapping)
        assembly = llvm.build_assembly(self.machine, [lowered])
        widths: dict[Location | None, int] = defaultdict(int)
        for op in lowered.body.walk():
            if op.name in ("read", "write"):
                lanes = max(x.count for x in (*op.operands, *op.results))
                widths[op.location] = max(widths[op.location], lanes)
        # A load has no loop of its own: its lanes are read by the loop that uses them.
        layouts = {
            (op.location, op.name): [
                f"a loop over {_counted(widths[op.location], 'lane')} at a time"
            ]
            for op in function.body.walk()
            if op.name in ("store", "reduce", "scan", "dot") and widths[op.location] > 1
        }
        pattern = r"%[xyz]mm(\d+)" if self.machine.is_x86 else r"(?<=[ {])[vqds](\d+)\b"
        streams = any(op.attrs.get("streaming") for op in lowered.body.walk())
        batch = f"{layout.batch} neighbouring programs run as one, along a new last axis"
        facts = {
            "vectors": f"{self.machine.vector_bytes * 8} bits"
            + "; stores pass the cache by, as the output is large" * streams,
            "batching": batch if layout.batch > 1 else "none: a thread runs one program at a time",
            "registers": _counted(len(set(re.findall(pattern, assembly))), "vector register"),
            "arena": f"{layout.arena_bytes:,} bytes a thread, for the tiles that are kept",
        }
        return Compiled(facts, layouts, assembly)


@dataclass(frozen=True)
class Gpu:
    sm: int
    multiprocessors: int
    guards_views = False

    def __str__(self) -> str:
        return f"an sm_{self.sm} GPU"

    def mapping(self, function: ir.Function, sizes: Sequence[int]) -> Any:
        return mapping_for(function, sizes, self.multiprocessors)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Compiled:
        program = lower_to_threads(function, hints, self.sm)
        ptx, mapping = build_ptx(program, self.sm), program.mapping
        together = (
            f"up to {mapping.programs} programs share a block" if mapping.programs > 1 else "none"
        )
        rings = f", {program.ring_bytes:,} of them to pipeline loads" * bool(program.ring_bytes)
        facts = {
            "threads": f"{mapping.threads} a program"
            + f", and {mapping.helpers} more that only start its loads" * bool(mapping.helpers)
            + f", in a cluster of {mapping.blocks} blocks" * (mapping.blocks > 1)
            + f"; chosen for this launch ({hints.mapping})" * bool(hints.mapping),
            "batching": together + ", their threads interleaved" * mapping.interleaved,
            "registers": self._registers(ptx),
            "shared": f"{program.shared_bytes:,} bytes a program{rings}",
        }
        return Compiled(facts, _thread_layouts(program), ptx)

    def _registers(self, ptx: str) -> str:
        """Only the assembler knows them."""
        try:
            ptxas = llvm.toolkit_file("ptxas")
        except DeviceError as error:
            return f"unknown without ptxas: {error.hint}"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx)
            command = [str(ptxas), "-v", f"-arch={gpu(self.sm).cpu}", "kernel.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode or not (used := re.search(r"Used (\d+) registers", done.stderr)):
            raise DeviceError(f"ptxas failed: {done.stderr.strip()}")
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr)))
        return f"{used[1]} a thread, " + (
            f"and {spilled:,} bytes spilled" if spilled else "no spills"
        )


def _spread(layout: Layout, shape: ir.Shape) -> str:
    def held(bits: Sequence[int]) -> str:
        axes = (axis_bits(shape, axis) for axis in range(len(shape)))
        return "x".join(str(1 << len(set(bits).intersection(axis))) for axis in axes)

    copies = 1 << layout.threads.count(0)
    text = f"{held(layout.threads)} threads hold {held(layout.registers)} each"
    return text + f", in {copies} copies" * (copies > 1)


def _thread_layouts(program: ThreadProgram) -> dict[tuple[Location | None, str], list[str]]:
    plan, found = program.plan, defaultdict(list)
    boxes = {op.location for op in plan.function.body.walk() if op.name == "copy_box"}
    for op in plan.function.body.walk():
        name, shape = op.name, max((x.shape for x in op.operands), key=math.prod, default=())
        if name == "dot":
            text = f"{plan.units[op].name.lower()}; {_spread(plan[op], op.result.shape)}"
        elif name in ("reduce", "scan"):
            text = _spread(plan[op], shape)
        elif name in ("copy_to_ring", "copy_box"):
            means = "the tensor engine (TMA)" if op.location in boxes else "asynchronous copies"
            name, text = "load", f"pipelined through shared memory, by {means}"
        elif name in ir.ACCESSES and shape:
            footprint = plan.footprints[op]
            size = footprint.size << len(footprint.vector_in(plan[op]))
            text = f"{_spread(plan[op], shape)}, and move {_counted(size, 'byte')} at a time"
        else:
            continue
        found[op.location, name].append(text)
    return {key: list(dict.fromkeys(texts)) for key, texts in found.items()}


Target = Cpu | Gpu


def target_named(name: str) -> Target:
    if name == "cpu" or name in llvm.MACHINES:
        return Cpu(llvm.MACHINES.get(name) or llvm.host())
    match = re.fullmatch(r"sm_(\d{2,3})a?", "sm_90" if name == "cuda" else name)
    if not match or (sm := int(match[1])) < OLDEST_SM:
        known = ", ".join(["cpu", *llvm.MACHINES, "cuda"])
        raise ValueError(f"there is no target {name}: choose {known}, or sm_{OLDEST_SM} and later")
    return Gpu(sm, _MULTIPROCESSORS.get(sm, _MULTIPROCESSORS[90]))


def target_that_ran(target: Any) -> Target:
    """For an interpreter, the target that it stands in for."""
    if device := getattr(target, "device", None):
        return Gpu(device.sm, device.multiprocessors)
    return target_named(f"sm_{target.sm}" if hasattr(target, "sm") else "cpu")
