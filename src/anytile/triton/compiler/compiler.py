"""Compiling ahead of a launch."""

from anytile.triton._host.ahead_of_time import ASTSource, compile
from anytile.triton._host.compiled import CompiledKernel
