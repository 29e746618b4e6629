"""The device mapping takes this module for users' code, so it sees the GPU that stands in."""

from anytile import forks


def program_uses_gpu() -> bool:
    return forks.imported("torch").cuda.is_initialized()
