"""Tells PyTorch what a program's Triton kernel writes, which it would parse from Triton's IR."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import sympy  # type: ignore[import-untyped]
import torch
from torch._higher_order_ops import triton_kernel_wrap

from anytile import runtime
from anytile.runtime.writes import uses_addresses, writes_of
from anytile.triton._host import launching
from anytile.triton._host.jit import JITFunction
from anytile.triton._host.parameters import type_canonicalisation_dict
from anytile.triton._host.signatures import ASTSource, Key, TypedKernel
from anytile.triton._host.tuning import Autotuner

Arguments = Mapping[str, object]
# For each argument that stands for a descriptor: ("stable", (its block's shape,)).
Descriptors = Mapping[str, tuple[str, tuple[Sequence[int]]]]


class Effects(NamedTuple):
    written: set[str]  # by the names of the arguments
    uses_addresses: bool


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


def _effects(kernel: JITFunction, arguments: Arguments, descriptors: Descriptors) -> Effects:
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
    function = typed.traced(launching.parse_options(kernel.__name__, False, {}))
    arrays, is_complete = writes_of(function)
    names = {x.partition("[")[0] for x in arrays}  # a descriptor's array is named as `x[0]`
    return Effects(names if is_complete else set(arguments), uses_addresses(function))


def _number_type(value: object) -> str | None:
    if isinstance(value, bool):
        return "i1"
    if isinstance(value, int):  # a launch makes a constant of 1, and the kernel may rely on that
        return None if value == 1 else "i32" if abs(value) < 1 << 31 else "i64"
    return "fp32" if isinstance(value, float) else None


def effects_of(
    kernel: JITFunction | Autotuner, arguments: Arguments, descriptors: Descriptors
) -> list[Effects]:
    """Under each of the kernel's configurations."""
    choices: list[Arguments] = [{}]
    inner: object = kernel
    if isinstance(kernel, Autotuner):
        choices, inner = [x.all_kwargs() for x in kernel.configs], kernel.fn
    assert isinstance(inner, JITFunction)
    return [_effects(inner, {**arguments, **x}, descriptors) for x in choices]


def written_tensors(
    kernel: JITFunction | Autotuner, arguments: Arguments, descriptors: Descriptors
) -> list[str]:
    written = {name for x in effects_of(kernel, arguments, descriptors) for name in x.written}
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


def install() -> None:
    answers: dict[str, Callable[..., object]] = {
        "identify_mutated_tensors": written_tensors,  # as in PyTorch 2.11
        "identify_accessed_tensors": _accessed_tensors,  # as in 2.13
    }
    vars(triton_kernel_wrap).update(answers)
