"""The original's home of `JITKernel`."""

from anytile.tilelang._host.kernel import JITKernel

__all__ = ["JITKernel"]
