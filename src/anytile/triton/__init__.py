"""Triton, with its Ascend dialect: `import anytile.triton as triton`."""

from anytile.triton import backends, compiler, errors, knobs, language, runtime, testing, tools
from anytile.triton._errors import CompilationError, InterpreterError, OutOfResources, TritonError
from anytile.triton._host.ahead_of_time import compile
from anytile.triton._host.driver import set_allocator
from anytile.triton._host.integers import cdiv, next_power_of_2
from anytile.triton._host.jit import JITFunction, KernelInterface, constexpr_function, jit
from anytile.triton._host.tuning import Config, autotune, heuristics
from anytile.triton._host.wrappers import MockTensor, TensorWrapper, reinterpret
from anytile.triton._language.aggregates import aggregate, must_use_result

__version__ = "3.9.0"
