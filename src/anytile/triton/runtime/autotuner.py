"""Choosing a kernel's configuration."""

from anytile.triton._errors import OutOfResources, PTXASError
from anytile.triton._host.tuning import Autotuner, Config, Heuristics, autotune, heuristics
