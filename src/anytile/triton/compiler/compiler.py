"""Compiling ahead of a launch."""

from anytile.triton._host.ahead_of_time import compile
from anytile.triton._host.backends import make_backend
from anytile.triton._host.compiled import CompiledKernel
from anytile.triton._host.signatures import ASTSource
