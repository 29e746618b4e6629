"""Private. The target for NVIDIA GPUs: lays tiles out over threads, and launches the result.

`pipeline` lists the passes, and docs/cuda.md describes them.
"""

from anytile.cuda.driver.api import device_of
from anytile.cuda.driver.executable import Binary
from anytile.cuda.simulator.target import SimulatedTarget
from anytile.cuda.target import Target, compile_for
from anytile.gpu.thread_mapping import ThreadMapping
