"""The description of a device."""

from anytile.triton._host.backends import BaseBackend
from anytile.triton._host.driver import GPUTarget
