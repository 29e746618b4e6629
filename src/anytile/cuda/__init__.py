"""Private. The target for NVIDIA GPUs: lays tiles out over threads, and launches the result.

`pipeline` lists the passes, and docs/cuda.md describes them.
"""

from anytile.cuda.driver import device_of
from anytile.cuda.executable import Binary
from anytile.cuda.simulation.target import SimulatedTarget
from anytile.cuda.target import Target, compile_for
from anytile.cuda.team import Team
