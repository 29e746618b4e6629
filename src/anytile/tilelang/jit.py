"""Compiling functions."""

from anytile.tilelang._jit import JITImpl, jit
from anytile.tilelang._kernel import JITKernel, compile, par_compile

__all__ = ["JITImpl", "JITKernel", "compile", "jit", "par_compile"]
