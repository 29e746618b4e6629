"""Keeps a program's own Triton launches in Dynamo's graph, where they mean the same there."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import cast

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.variables import (
    ConstantVariable,
    ListVariable,
    SymNodeVariable,
    TensorVariable,
    UserFunctionVariable,
    VariableTracker,
)
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.functions import (
    DynamoTritonHOPifier,
    TMADescriptorStableVariable,
    TritonKernelVariable,
)
from torch.utils import _triton

from anytile import runtime
from anytile.compat.devices.callers import Function, replaces
from anytile.compat.inductor import copied_text, user_writes
from anytile.compat.inductor.symbolic import ADDRESSES, break_graph, guard_with, is_full_graph
from anytile.errors import AnytileError
from anytile.runtime import context
from anytile.triton._host.jit import JITFunction, KernelInterface
from anytile.triton._host.tuning import Autotuner, Heuristics
from anytile.triton._language.constants import unwrap
from anytile.triton._language.dtypes import dtype


def _layers(kernel: object) -> list[object]:
    """The decorators' objects, and last the jit function."""
    return (
        [kernel]
        if isinstance(kernel, JITFunction)
        else [kernel, *_layers(cast(Autotuner, kernel).fn)]
    )


def _stays_in_graph(kernel: object) -> bool:
    """Inductor launches a copy of a kernel's text, and Dynamo knows only the plain decorators.

    If that would change what a launch does, it breaks the graph, wherever a break is allowed.
    """
    if is_full_graph():
        return True
    if context.current.mode in (runtime.Mode.CHECKER, runtime.Mode.INTERPRETER):
        return False  # findings and breakpoints belong at the lines of the user's own file
    while type(kernel) in (Autotuner, Heuristics):
        kernel = cast(Autotuner | Heuristics, kernel).fn
    if type(kernel) is not JITFunction or kernel.pre_run_hooks or kernel._has_own_run:
        return False
    return copied_text.is_faithful(kernel)


def _trace_heuristics(kernel: KernelInterface, launch: Function) -> Function:
    """Dynamo knows the other decorators, but must trace this one to reach the kernel in it."""
    return launch if torch.compiler.is_dynamo_compiling() else runtime.hidden_from_dynamo(launch)


def _defaults(kernel: object, given: int) -> dict[str, object]:
    """Of the parameters after the first `given`, less those that a decorator or Dynamo sets."""
    *decorators, function = _layers(kernel)
    chosen = {"num_warps", "num_stages"}
    for x in decorators:
        if isinstance(x, Autotuner):
            chosen.update(*(config.kwargs for config in x.configs))
        elif isinstance(x, Heuristics):
            chosen.update(x.values)
    params = cast(JITFunction, function).params[given:]
    return {x.name: unwrap(x.default) for x in params if x.has_default and x.name not in chosen}


def _value_of(argument: VariableTracker) -> object:
    if argument.is_python_constant():
        return argument.as_python_constant()
    return argument.as_proxy().node.meta["example_value"]


def _refusal(
    kernel: JITFunction | Autotuner, variables: Mapping[str, VariableTracker]
) -> str | None:
    """Why this launch would not do in a graph what it does in eager code."""
    kinds = TensorVariable, SymNodeVariable, ConstantVariable
    plain = {name: _value_of(x) for name, x in variables.items() if type(x.realize()) in kinds}
    if any(isinstance(x, TMADescriptorStableVariable) for x in variables.values()):
        return None
    for name in variables.keys() - plain.keys():
        return f"`{name}` is no tensor, number or dtype"
    if others := plain.keys() - set(kernel.arg_names):
        return f"Inductor would drop the option `{min(others)}`"
    for x in cast(JITFunction, _layers(kernel)[-1]).params:
        if not x.is_constexpr and isinstance(plain.get(x.name), str | dtype):
            return f"`{x.name}` is not annotated as `tl.constexpr`"
    if any(isinstance(x, torch.SymFloat) for x in plain.values()):
        return "it would be compiled again for each value of a float"
    if not any(isinstance(x, torch.Tensor) for x in plain.values()):
        return "it is given no tensor"
    try:
        traces = user_writes.effects_of(kernel, plain, {})
    except AnytileError as error:  # The launch raises it again, as it runs.
        return f"it fails: {error}"
    if any(x.uses_addresses for x in traces):
        return ADDRESSES
    return None if any(x.written for x in traces) else "it writes to no tensor"


def _adapt_launches() -> None:
    @replaces(DynamoTritonHOPifier, "call_triton_kernel")
    def with_defaults(
        original: Function,
        hopifier: object,
        launch: TritonKernelVariable,
        args: Sequence[VariableTracker],
        kwargs: dict[str, VariableTracker],
        tx: object,
    ) -> object:
        defaults = _defaults(launch.kernel, len(args))
        built = {k: VariableTracker.build(tx, x) for k, x in defaults.items() if k not in kwargs}
        return original(hopifier, launch, args, kwargs | built, tx)

    @replaces(DynamoTritonHOPifier, "call_HOP")
    def add_node(
        original: Function,
        hopifier: object,
        launch: TritonKernelVariable,
        grids: object,
        arguments: dict[str, VariableTracker],
        *rest: object,
    ) -> object:
        tx = rest[-1]  # PyTorch 2.14 has two more before it
        function = cast(JITFunction, _layers(launch.kernel)[-1])
        for x in arguments.values():
            if isinstance(x, TMADescriptorStableVariable):  # its block is part of its type
                sizes = x.block_shape.unpack_var_sequence(tx)
                x.block_shape = ListVariable([launch.specialize_symbolic(n) for n in sizes])
        if not is_full_graph() and (reason := _refusal(launch.kernel, arguments)):
            break_graph(function.__name__, reason)
        # The graph holds a copy of each global, whereas an eager launch follows them.
        reads = [x for x in copied_text.reads_of(function) if x.is_copied]
        if reads := [x for x in reads if not isinstance(x.value, ModuleType)]:
            guard_with(lambda: all(map(copied_text.Read.holds, reads)), function.__name__)
        return original(hopifier, launch, grids, arguments, *rest)

    def reconstruct(launch: TritonKernelVariable, codegen: PyCodegen) -> None:
        """Makes `kernel[grid]` again, so that a graph can break at its call."""
        codegen.add_push_null(lambda: codegen.load_import_from("operator", "getitem"))
        codegen.foreach([launch.kernel_source, launch.grid])
        codegen.call_function(2, False)

    TritonKernelVariable.reconstruct = reconstruct


def install() -> None:
    @replaces(VariableBuilder, "_wrap")
    def wrap(original: Function, builder: VariableBuilder, value: object) -> object:
        if isinstance(value, JITFunction | Autotuner) and not _stays_in_graph(value):
            return builder.wrap_user_defined(value)
        return original(builder, value)

    @replaces(UserFunctionVariable, "call_function")
    def call(original: Function, callee: UserFunctionVariable, /, *args: object) -> object:
        if callee.fn in (JITFunction.run, Autotuner.run):
            break_graph("a Triton kernel", "Inductor cannot copy all that it uses")
        return original(callee, *args)

    # After a break, these run as they would without Dynamo, and so does all that they call.
    skip = eval_frame._FrameExecStrategy(*[eval_frame._FrameAction.SKIP] * 2)
    for kind in (JITFunction, Autotuner, Heuristics):
        eval_frame.set_code_exec_strategy(kind.run.__code__, skip)
    Heuristics._under_dynamo = _trace_heuristics  # type: ignore[method-assign, assignment]
    # Our descriptors need no TMA, so Dynamo may take `TensorDescriptor.from_tensor` anywhere.
    _triton.has_triton_tensor_descriptor_host_tma = lambda: True
    _adapt_launches()
    user_writes.install()
