"""Private. The target for NVIDIA GPUs: plans a kernel, compiles it to PTX, and launches it.

`compiler` lists the passes, and docs/cuda.md describes them.
"""

from anytile.cuda.arch import Arch, arch_of
from anytile.cuda.driver.api import device_of
from anytile.cuda.driver.executable import Binary
from anytile.cuda.plan import Loader, Overrides, Plan
from anytile.cuda.simulator.target import SimulatedTarget
from anytile.cuda.target import Target, compile_for
from anytile.gpu.thread_mapping import ThreadMapping
