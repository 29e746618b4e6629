"""Compiles for one architecture of GPU. It needs no card."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from anytile import forks, ir, passes
from anytile.compiler import Remember, Resources
from anytile.cuda.arch import Arch
from anytile.cuda.operations import TensorMap
from anytile.cuda.plan import Overrides, Plan
from anytile.errors import DeviceError
from anytile.gpu.launches import LaunchKind, launch_kind
from anytile.passes.analysis.intervals import Interval

if TYPE_CHECKING:
    from anytile.cuda.compiler import Lowered


@dataclass(frozen=True)
class Binary:
    name: str
    text: str  # PTX
    parameters: str  # a format of `struct`
    plan: Plan
    shared_bytes: int  # for each program
    cooperative: bool
    tensor_maps: tuple[TensorMap, ...]
    cubin: bytes = field(default=b"", compare=False, repr=False)  # if it was assembled ahead
    resources: Resources | None = field(default=None, compare=False)  # those of the cubin


@dataclass(frozen=True)
class Target:
    arch: Arch
    tests_guards = False
    runs_warp_roles = True

    def __str__(self) -> str:
        return f"an {self.arch} GPU"

    @property
    def identity(self) -> str:
        return repr(self.arch)

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> LaunchKind | None:
        return launch_kind(function, ranges, self.arch.multiprocessors)

    def lower(self, function: ir.Function, hints: passes.Hints) -> "Lowered":
        with forks.delayed():
            from anytile.cuda.compiler import plan_and_lower
            from anytile.cuda.handwritten.compiler import lower_roles

        if roles := ir.roles_of(function):
            return lower_roles(function, roles, hints, self.arch)
        given = hints.overrides if isinstance(hints.overrides, Overrides) else Overrides()
        return plan_and_lower(function, hints, self.arch, given)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return self.emit(self.lower(function, hints), hints.cooperative)

    def emit(self, lowered: "Lowered", cooperative: bool = False) -> Binary:
        with forks.delayed():
            from anytile import llvm
            from anytile.cuda.ptx.instructions import tensor_maps
            from anytile.cuda.ptx.module import build_ptx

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
        _, report = _assemble(_ptxas(), self.arch.ptx_target, binary.text)
        registers = re.findall(r"Used (\d+) registers", report)
        spills = re.findall(r"(\d+) bytes spill stores", report)
        return Resources(int(registers[0]), sum(map(int, spills)), binary.shared_bytes)

    def assembled(self, binary: Binary, remember: Remember) -> Binary:
        """With its machine code, unless there is no ptxas that can make it, as the driver can."""
        target = self.arch.ptx_target if self.arch.is_specific else str(self.arch)
        try:
            ptxas = _ptxas()
            key = repr((ptxas, ptxas.stat().st_mtime_ns, target, binary.text))
            cubin, report = remember(key, partial(_assemble, ptxas, target, binary.text))
        except DeviceError:
            return binary
        # As the driver would count them: spills by the memory that they take.
        registers = int(re.findall(r"Used (\d+) registers", report)[0])
        local = max(map(int, re.findall(r"(\d+) bytes stack frame", report)), default=0)
        return replace(
            binary, cubin=cubin, resources=Resources(registers, local, binary.shared_bytes)
        )


@forks.delayed()
def _ptxas() -> Path:
    from anytile import llvm

    return llvm.toolkit_file("ptxas")


def _assemble(ptxas: Path, target: str, ptx: str) -> tuple[bytes, str]:
    """The cubin, and the assembler's report."""
    command = [str(ptxas), "-v", "-lineinfo", f"-arch={target}", "kernel.ptx", "-o", "kernel.cubin"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx.encode())
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        report = done.stdout + done.stderr  # it writes to the first on Windows
        if done.returncode:
            raise DeviceError(f"ptxas failed: {report.strip()}")
        return Path(folder, "kernel.cubin").read_bytes(), report
