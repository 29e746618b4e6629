"""Compiling functions."""

from anytile.tilelang._host.jit import JITImpl, jit
from anytile.tilelang._host.kernel import JITKernel, compile, par_compile

__all__ = ["JITImpl", "JITKernel", "compile", "jit", "par_compile"]
