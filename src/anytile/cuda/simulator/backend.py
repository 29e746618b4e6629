"""Lowers kernels as for a GPU, and interprets their threads on host arrays."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from anytile import ir, passes
from anytile.compiler import Resources
from anytile.cuda.arch import Arch, arch_of, named_arch
from anytile.cuda.compiler import Lowered
from anytile.cuda.plan import Plan
from anytile.cuda.simulator.clusters import Cluster
from anytile.cuda.simulator.handwritten import launch_roles
from anytile.cuda.simulator.roles import RoleInterpreter
from anytile.cuda.target import Target
from anytile.interpreter import Region, arguments_in, report_out_of_bounds
from anytile.passes.analysis.intervals import Interval


@dataclass(frozen=True)
class Simulation:
    source: ir.Function
    lowered: Lowered

    @property
    def plan(self) -> Plan:
        return self.lowered.plan

    @property
    def text(self) -> str:
        return str(self.lowered.threads)

    def bind(self, x: int, y: int, z: int, *words: float) -> Callable[[int], None]:
        return lambda stream: self.launch(x, y, z, *words)

    def launch(self, x: int, y: int, z: int, *words: float) -> None:
        # A pointer made from an integer may reach any array of the process.
        bases = {x for op in self.source.body.walk() for x in op.operands if x.dtype is ir.MEMORY}
        is_bounded = not any(isinstance(x, ir.Constant) for x in bases)
        lowered = self.lowered
        if ir.roles_of(self.source):
            arguments = arguments_in(self.source, words)
            return report_out_of_bounds(launch_roles(lowered, is_bounded, (x, y, z), arguments))
        kind = Cluster if self.plan.multicast else RoleInterpreter
        interpreter = kind(lowered.plan.mapping, lowered.shared_bytes, is_bounded)
        grid, sizes = self.plan.launch_of(x, y, z)
        interpreter.launch(lowered.threads, grid, [*arguments_in(self.source, words), *sizes])
        return report_out_of_bounds(interpreter.out_of_bounds)


class SimulatedTarget:
    """Stops at thread IR, which it verifies."""

    identity = ""  # what it makes is not worth keeping on disk
    tests_guards = False
    runs_warp_roles = True

    def __init__(self, arch: Arch) -> None:
        # So small a GPU that a test's grids may fill it, or not.
        self.real = Target(replace(arch, multiprocessors=1))

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> Hashable:
        return self.real.launch_kind(function, ranges)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Simulation:
        lowered = self.real.lower(function, hints)
        lowered.verify()
        return Simulation(function, lowered)

    def measure(self, binary: Simulation) -> Resources:
        return self.real.measure(self.real.emit(binary.lowered))


class SimulatedBackend:
    array_words = len(Region._fields)

    def __init__(self) -> None:
        self.target = SimulatedTarget(named_arch() or arch_of(90))
        self.measure = self.target.measure

    def load(self, binary: Simulation) -> Simulation:
        return binary

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        buffer = np.zeros(size, np.uint8)
        return buffer, buffer.ctypes.data

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
