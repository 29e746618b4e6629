"""Compiles a kernel before any launch of it, for a device that need not be in this machine."""

from dataclasses import dataclass
from typing import cast

from anytile import forks, ir, passes
from anytile.compiler import Assumptions, Compiler, Resources, Target
from anytile.runtime.backends import Device, backend_of
from anytile.runtime.cache import remembered
from anytile.runtime.variant import uncollected

# A launch that fills a GPU, and in which no offset wraps.
_USUAL_GRID = (1, 4096), (1, 4), (1, 1)
_USUAL_INTEGER = 1, 4096


@dataclass(frozen=True)
class Precompiled:
    """The code for launches of usual sizes. It pickles.

    A launch still proves its own views. If they come to this code, it finds it in the disk cache.
    """

    capability: int | None  # of a GPU, as 90 for sm_90; None for this machine's CPU
    binary: object

    def resources(self, gpu: Device | None) -> Resources:
        """`gpu` is one of that capability, if there is any. Its driver spares us an assembler."""
        return (backend_of(gpu) if gpu else _target(self.capability)).measure(self.binary)


@forks.delayed()
def _target(capability: int | None) -> Target[object]:
    # Imported here, as LLVM takes long to load.
    if capability is None:
        from anytile import cpu, llvm

        return cast(Target[object], cpu.Target(llvm.host()))
    from anytile import cuda

    return cast(Target[object], cuda.Target(cuda.arch_of(capability)))


@uncollected()
def precompile(function: ir.Function, capability: int | None, hints: passes.Hints) -> Precompiled:
    integers = [x.dtype for x in function.parameters if x.dtype.is_integer]
    least, most = _USUAL_INTEGER
    ranges = *_USUAL_GRID, *[(least, min(most, x.highest)) for x in integers]
    compiler = Compiler(function, _target(capability), hints, remembered)
    artifact = compiler.compile(Assumptions(function.parameters, ranges))
    return Precompiled(capability, artifact.binary)
