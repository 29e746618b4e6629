"""The functions of CUDA's libdevice, on every target."""

from anytile.triton._language.libdevice import FUNCTIONS as _FUNCTIONS

__all__ = sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)
