"""Kernels, and their arguments."""

from anytile.triton._host.binding import compute_cache_key, find_paths_if, get_iterable_path
from anytile.triton._host.jit import (
    ConstexprFunction,
    JITFunction,
    KernelInterface,
    constexpr_function,
    jit,
)
from anytile.triton._host.parameters import KernelParam, type_canonicalisation_dict
from anytile.triton._host.wrappers import MockTensor, TensorWrapper, reinterpret
