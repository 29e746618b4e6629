"""What each target makes of a kernel. None of it needs the device."""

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
from anytile.cuda.arch import OLDEST, Arch, arch_of
from anytile.cuda.compiler import plan_and_lower
from anytile.cuda.plan import Overrides
from anytile.cuda.ptx.module import build_ptx
from anytile.errors import DeviceError, Location
from anytile.gpu.layouts.linear import Layout, axis_bits
from anytile.gpu.planning import launch_kind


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
    arch: Arch
    guards_views = False

    def __str__(self) -> str:
        return f"an {self.arch} GPU"

    def mapping(self, function: ir.Function, sizes: Sequence[int]) -> Any:
        return launch_kind(function, sizes, self.arch.multiprocessors)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Compiled:
        lowered = plan_and_lower(function, hints, self.arch, Overrides())
        plan, mapping = lowered.plan, lowered.plan.mapping
        ptx = build_ptx(lowered.threads, plan, self.arch)
        threads, batching = f"{mapping.threads} a program", "none"
        shared = f"{lowered.shared_bytes:,} bytes a program"
        if plan.producer:
            threads += (
                f", and {plan.producer_threads} more for a producer warp that starts its loads"
            )
        if mapping.blocks > 1:
            threads += f", in a cluster of {mapping.blocks} blocks"
        if hints.mapping:
            threads += f"; chosen for this launch ({hints.mapping.value})"
        if mapping.programs > 1:
            batching = f"up to {mapping.programs} programs share a block"
        if mapping.interleaved:
            batching += ", their threads interleaved"
        if lowered.stage_bytes:
            shared += f", {lowered.stage_bytes:,} of them to pipeline loads"
        facts = {
            "threads": threads,
            "batching": batching,
            "registers": self._registers(ptx),
            "shared": shared,
        }
        return Compiled(facts, _thread_layouts(lowered.distributed), ptx)

    def _registers(self, ptx: str) -> str:
        """Only the assembler knows them."""
        try:
            ptxas = llvm.toolkit_file("ptxas")
        except DeviceError as error:
            return f"unknown without ptxas: {error.hint}"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx)
            command = [str(ptxas), "-v", f"-arch={self.arch.ptx_target}", "kernel.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode or not (used := re.search(r"Used (\d+) registers", done.stderr)):
            raise DeviceError(f"ptxas failed: {done.stderr.strip()}")
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr)))
        return f"{used[1]} a thread, " + (
            f"and {spilled:,} bytes spilled" if spilled else "no spills"
        )


def _spread(tile: ir.Value) -> str:
    layout = tile.layout
    assert isinstance(layout, Layout)

    def held(bits: Sequence[int]) -> str:
        axes = (axis_bits(tile.shape, axis) for axis in range(len(tile.shape)))
        return "x".join(str(1 << len(set(bits).intersection(axis))) for axis in axes)

    copies = 1 << layout.threads.count(0)
    text = f"{held(layout.threads)} threads hold {held(layout.registers)} each"
    return f"{text}, in {copies} copies" if copies > 1 else text


def _thread_layouts(function: ir.Function) -> dict[tuple[Location | None, str], list[str]]:
    """`function` is block IR that is laid out."""
    found = defaultdict(list)
    by_tma = {op.location for op in function.body.walk() if op.name == "tma_load"}
    for op in function.body.walk():
        name = op.name
        if name == "dot_start":
            name, text = "dot", f"{op.attrs['unit'].name.lower()}; {_spread(op.result)}"
        elif name in ("reduce", "scan"):
            text = _spread(op.operands[0])
        elif name in ("copy_to_shared", "tma_load"):
            loader = "TMA" if op.location in by_tma else "cp.async"
            name, text = "load", f"pipelined through shared memory, by {loader}"
        elif name in ir.ACCESSES and (offsets := ir.Access.split(op.operands)[0].offsets).shape:
            size = op.operands[-1].dtype.size << len(op.attrs["vector"])
            text = f"{_spread(offsets)}, and move {_counted(size, 'byte')} at a time"
        else:
            continue
        found[op.location, name].append(text)
    return {key: list(dict.fromkeys(texts)) for key, texts in found.items()}


Target = Cpu | Gpu


def target_named(name: str) -> Target:
    if name == "cpu" or name in llvm.MACHINES:
        return Cpu(llvm.MACHINES.get(name) or llvm.host())
    match = re.fullmatch(r"sm_(\d{2,3})a?", "sm_90" if name == "cuda" else name)
    if not match or int(match[1]) < OLDEST.capability:
        known = ", ".join(["cpu", *llvm.MACHINES, "cuda"])
        raise ValueError(f"there is no target {name}: choose {known}, or {OLDEST} and later")
    return Gpu(arch_of(int(match[1])))


def target_that_ran(target: Any) -> Target:
    """For an interpreter, the target that it stands in for."""
    return Gpu(target.arch) if hasattr(target, "arch") else target_named("cpu")
