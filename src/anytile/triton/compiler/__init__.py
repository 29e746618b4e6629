"""Compiling ahead of a launch."""

from anytile.triton._errors import CompilationError
from anytile.triton.compiler import compiler, errors
from anytile.triton.compiler.compiler import ASTSource, CompiledKernel, compile, make_backend
