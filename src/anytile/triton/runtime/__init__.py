"""Launching and tuning kernels."""

from anytile.triton._errors import InterpreterError, OutOfResources
from anytile.triton._host.jit import JITFunction, KernelInterface
from anytile.triton._host.tuning import Autotuner, Config, Heuristics, autotune, heuristics
from anytile.triton._host.wrappers import MockTensor, TensorWrapper, reinterpret
from anytile.triton.runtime import autotuner, cache, errors, jit
from anytile.triton.runtime.driver import driver
