"""A program's own Triton kernels, inside a graph of Dynamo's.

PyTorch learns what a kernel writes by parsing Triton's IR. Here it is told, from anytile's.
"""

from collections.abc import Callable, Mapping, Sequence

import sympy  # type: ignore[import-untyped]
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.builder import VariableBuilder
from torch._higher_order_ops import triton_kernel_wrap

from anytile import runtime
from anytile.compat.devices.callers import Function, replaces
from anytile.runtime.writes import writes_of
from anytile.triton._host import launching
from anytile.triton._host.jit import JITFunction, KernelInterface
from anytile.triton._host.parameters import type_canonicalisation_dict
from anytile.triton._host.signatures import ASTSource, Key, TypedKernel
from anytile.triton._host.tuning import Autotuner, Heuristics

Arguments = Mapping[str, object]
# For each argument that stands for a descriptor: ("stable", (its block's shape,)).
Descriptors = Mapping[str, tuple[str, tuple[Sequence[int]]]]


def _element_type(value: object) -> str | None:
    """Of a tensor, as Dynamo or Inductor holds it."""
    from torch._inductor.ir import TensorBox

    if not isinstance(value, torch.Tensor | TensorBox):
        return None
    return type_canonicalisation_dict[runtime.dtype_named(value.dtype).numpy.name]


def _type_of(value: object, block: Sequence[int] | None) -> str | None:
    """None for a constant. A number of any width or value may be written alike."""
    if element := _element_type(value):
        return f"tensordesc<{element}{[*block]}>" if block else f"*{element}"
    if isinstance(value, torch.SymBool | sympy.logic.boolalg.BooleanFunction):
        return "i1"
    if isinstance(value, torch.SymInt) or (isinstance(value, sympy.Expr) and value.is_integer):
        return "i32"
    return "fp32" if isinstance(value, torch.SymFloat | sympy.Expr) else None


def _written(kernel: JITFunction, arguments: Arguments, descriptors: Descriptors) -> set[str]:
    blocks = {name: block for name, (_, (block,)) in descriptors.items()}
    types: dict[Key, str] = {}
    constants: dict[Key, object] = {}
    for x in (x for x in kernel.params if x.name in arguments):
        value = arguments[x.name]
        if not x.is_constexpr and (
            found := _type_of(value, blocks.get(x.name)) or _number_type(value)
        ):
            types[x.name] = x.annotation if x._slot().dtype else found
        else:
            constants[x.name] = int(value) if isinstance(value, sympy.Integer) else value
    typed = TypedKernel(ASTSource(kernel, types, constants))
    writes = writes_of(typed.traced(launching.parse_options(kernel.__name__, False, {})))
    # A descriptor's array is named as `x.base`.
    return {x.partition(".")[0] for x in writes.arrays} if writes.is_complete else set(arguments)


def _number_type(value: object) -> str | None:
    if isinstance(value, bool):
        return "i1"
    if isinstance(value, int):  # a launch makes a constant of 1, and the kernel may rely on that
        return None if value == 1 else "i32" if abs(value) < 1 << 31 else "i64"
    return "fp32" if isinstance(value, float) else None


def written_tensors(
    kernel: JITFunction | Autotuner, arguments: Arguments, descriptors: Descriptors
) -> list[str]:
    """Under any of the kernel's configurations."""
    choices: list[Arguments] = [{}]
    inner: object = kernel
    if isinstance(kernel, Autotuner):
        choices, inner = [x.all_kwargs() for x in kernel.configs], kernel.fn
    assert isinstance(inner, JITFunction)
    written = set[str]().union(*(_written(inner, {**arguments, **x}, descriptors) for x in choices))
    return [name for name, x in arguments.items() if name in written and _element_type(x)]


def _accessed_tensors(
    kernel: JITFunction | Autotuner, arguments: Arguments, descriptors: Descriptors
) -> object:
    from torch._inductor.dependencies import ReadWrites, StarDep
    from torch.utils._ordered_set import OrderedSet

    reads = OrderedSet(StarDep(name) for name, x in arguments.items() if _element_type(x))
    writes = OrderedSet(map(StarDep, written_tensors(kernel, arguments, descriptors)))
    accesses = ReadWrites(reads=reads, writes=writes, index_exprs=OrderedSet())
    return triton_kernel_wrap.TensorAccesses(accesses, can_fuse_epilogue=False)


@torch.compiler.assume_constant_result
def _is_full_graph() -> bool:
    """Inductor copies a kernel's text, and so loses its closure and most of its globals.

    So a launch still breaks the graph, and runs as it was written, wherever a break is allowed.
    """
    tx = InstructionTranslator.current_tx()
    return bool(tx.one_graph or tx.export)


def _trace_heuristics(kernel: KernelInterface, launch: Function) -> Function:
    """Dynamo knows the other decorators, but must trace this one to reach the kernel in it."""
    if torch.compiler.is_dynamo_compiling() and _is_full_graph():
        return launch
    return runtime.hidden_from_dynamo(launch)


def install() -> None:
    @replaces(VariableBuilder, "_wrap")
    def wrap(original: Function, builder: VariableBuilder, value: object) -> object:
        if isinstance(value, KernelInterface) and not _is_full_graph():
            return builder.wrap_user_defined(value)
        return original(builder, value)

    Heuristics._under_dynamo = _trace_heuristics  # type: ignore[method-assign, assignment]
    answers: dict[str, Callable[..., object]] = {
        "identify_mutated_tensors": written_tensors,  # as in PyTorch 2.11
        "identify_accessed_tensors": _accessed_tensors,  # as in 2.13
    }
    vars(triton_kernel_wrap).update(answers)
