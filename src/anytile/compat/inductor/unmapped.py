"""Spares Inductor the device mapping, on a machine with a GPU.

There the mapping only respells "npu", but its torch function mode adds a call of Python to each of
PyTorch's. Inductor makes millions of those as it compiles, and its graphs make some for each node.
"""

import sys

import torch

from anytile import dialects
from anytile.compat.devices.callers import Function, replaces
from anytile.compat.devices.npu import NpuIsCuda

__tracebackhide__ = True


def _call(function: Function, /, *args: object, **kwargs: object) -> object:
    """Dynamo has run the program's calls before any graph exists, so "npu" has been seen by now."""
    is_alone = not dialects.ascend and torch._C._len_torch_function_stack() == 1
    if not (is_alone and type(torch._C._get_function_stack_at(0)) is NpuIsCuda):
        return function(*args, **kwargs)
    mode = torch._C._pop_torch_function_stack()
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._push_on_torch_function_stack(mode)


def install() -> None:
    if not torch.cuda.device_count():
        return
    compiler = sys.modules["torch._inductor.compile_fx"]
    replaces(compiler, "_compile_fx_inner")(_call)  # a backward graph is compiled as it first runs
    replaces(compiler.CompiledFxGraph, "__call__")(_call)
    replaces(compiler, "compile_fx")(_call)
