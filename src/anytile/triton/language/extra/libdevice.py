"""The functions of CUDA's libdevice, on every target."""

from anytile.triton._language.libdevice import FUNCTIONS

__all__ = sorted(FUNCTIONS)
globals().update(FUNCTIONS)
