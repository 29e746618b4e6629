"""Private. The target for NVIDIA GPUs: plans a kernel, compiles it to PTX, and launches it.

`compiler` lists the passes, and docs/cuda.md describes them. A launch from a warm cache needs
neither them nor LLVM nor the simulator. All are slow to import, so each waits for its first use.
"""

from typing import TYPE_CHECKING

from anytile import forks
from anytile.cuda.arch import Arch, arch_for_card, arch_of, named_arch
from anytile.cuda.driver.api import device_of
from anytile.cuda.driver.backend import Backend
from anytile.cuda.plan import Loader, Overrides, Plan
from anytile.cuda.target import Binary, Target
from anytile.gpu.thread_mapping import ThreadMapping

if TYPE_CHECKING:
    from anytile.cuda.simulator.backend import SimulatedBackend, SimulatedTarget
else:

    def __getattr__(name: str) -> object:
        if name not in ("SimulatedBackend", "SimulatedTarget"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(forks.imported(f"{__name__}.simulator.backend"), name)
