"""Private. The target for NVIDIA GPUs: plans a kernel, compiles it to PTX, and launches it.

`compiler` lists the passes, and docs/cuda.md describes them.
"""

from anytile.cuda.arch import Arch, arch_for_card, arch_of, named_arch
from anytile.cuda.driver.api import device_of
from anytile.cuda.driver.backend import Backend
from anytile.cuda.plan import Loader, Overrides, Plan
from anytile.cuda.simulator.backend import SimulatedBackend, SimulatedTarget
from anytile.cuda.target import Binary, Target
from anytile.gpu.thread_mapping import ThreadMapping
