"""Compiles for one architecture of GPU. It needs no card."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anytile import ir, llvm, passes
from anytile.compiler import Resources
from anytile.cuda.arch import Arch
from anytile.cuda.compiler import Lowered, plan_and_lower
from anytile.cuda.operations import TensorMap
from anytile.cuda.plan import Overrides, Plan
from anytile.cuda.ptx.instructions import tensor_maps
from anytile.cuda.ptx.module import build_ptx
from anytile.errors import DeviceError
from anytile.gpu.launches import LaunchKind, launch_kind
from anytile.passes.analysis.intervals import Interval


@dataclass(frozen=True)
class Binary:
    name: str
    text: str  # PTX
    parameters: str  # a format of `struct`
    plan: Plan
    shared_bytes: int  # for each program
    cooperative: bool
    tensor_maps: tuple[TensorMap, ...]


@dataclass(frozen=True)
class Target:
    arch: Arch
    tests_guards = False

    def __str__(self) -> str:
        return f"an {self.arch} GPU"

    @property
    def identity(self) -> str:
        return repr(self.arch)

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> LaunchKind | None:
        return launch_kind(function, ranges, self.arch.multiprocessors)

    def lower(self, function: ir.Function, hints: passes.Hints) -> Lowered:
        given = hints.overrides if isinstance(hints.overrides, Overrides) else Overrides()
        return plan_and_lower(function, hints, self.arch, given)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return self.emit(self.lower(function, hints), hints.cooperative)

    def emit(self, lowered: Lowered, cooperative: bool = False) -> Binary:
        threads = lowered.threads
        return Binary(
            llvm.symbol_name(threads.name),
            build_ptx(threads, lowered.plan, self.arch),
            "".join(x.dtype.numpy.char for x in threads.parameters),
            lowered.plan,
            lowered.shared_bytes,
            cooperative,
            tensor_maps(threads),
        )

    def measure(self, binary: Binary) -> Resources:
        command = [llvm.toolkit_file("ptxas"), "-v", f"-arch={self.arch.ptx_target}", "kernel.ptx"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(binary.text)
            done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True)
        if done.returncode or not (used := re.search(r"Used (\d+) registers", done.stderr)):
            raise DeviceError(f"ptxas failed: {done.stderr.strip()}")
        spills = re.findall(r"(\d+) bytes spill stores", done.stderr)
        return Resources(int(used[1]), sum(map(int, spills)), binary.shared_bytes)
