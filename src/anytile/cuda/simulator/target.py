"""A target that lowers kernels as for a GPU, and interprets their threads on host arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytile import ir, passes
from anytile.cuda.arch import Arch, arch_of
from anytile.cuda.compiler import Lowered, plan_and_lower
from anytile.cuda.plan import Overrides
from anytile.cuda.simulator.roles import RoleInterpreter
from anytile.gpu.planning import LaunchKind, launch_kind
from anytile.interpreter import Region, arguments_in, report_out_of_bounds


@dataclass(frozen=True)
class Simulation:
    source: ir.Function
    lowered: Lowered

    @property
    def text(self) -> str:
        return str(self.lowered.threads)

    def bind(self, *sizes_and_words: Any) -> Callable[[int], None]:
        return lambda stream: self.launch(*sizes_and_words)

    def launch(self, x: int, y: int, z: int, *words: Any) -> None:
        # A pointer made from an integer may reach any array of the process.
        bases = {x for op in self.source.body.walk() for x in op.operands if x.dtype is ir.MEMORY}
        is_bounded = not any(isinstance(x, ir.Constant) for x in bases)
        lowered = self.lowered
        interpreter = RoleInterpreter(lowered.plan.mapping, lowered.shared_bytes, is_bounded)
        interpreter.launch(lowered.threads, (x, y, z), arguments_in(self.source, words))
        report_out_of_bounds(interpreter.out_of_bounds)


class SimulatedTarget:
    guards_views = False
    array_words = len(Region._fields)

    def __init__(self, arch: Arch | None = None, overrides: Overrides = Overrides()) -> None:
        self.arch, self.overrides = arch or arch_of(90), overrides
        self.identity = ""  # its results are not worth keeping on disk

    def mapping(self, function: ir.Function, sizes: tuple[int, ...]) -> LaunchKind | None:
        """As for a GPU so small that a test's grids fall on both sides."""
        return launch_kind(function, sizes, multiprocessors=1)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Simulation:
        lowered = plan_and_lower(function, hints, self.arch, self.overrides)
        lowered.verify()
        return Simulation(function, lowered)

    def load(self, binary: Simulation) -> Simulation:
        return binary

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        buffer = np.zeros(size, np.uint8)
        return buffer, buffer.ctypes.data

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
