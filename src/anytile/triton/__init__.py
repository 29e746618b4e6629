"""Triton, with its Ascend dialect: `import anytile.triton as triton`."""

from anytile.triton import knobs, language
from anytile.triton._errors import CompilationError, InterpreterError, OutOfResources, TritonError
from anytile.triton._host.integers import cdiv, next_power_of_2
from anytile.triton._host.jit import JITFunction, KernelInterface, constexpr_function, jit
from anytile.triton._host.wrappers import MockTensor, TensorWrapper, reinterpret

__version__ = "3.6.0"
