"""Exports a kernel for signatures that are written by hand, as an object file with a C header."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import BinaryIO

from anytile import forks, ir, runtime
from anytile.cutile._exception import TileUnsupportedFeatureError
from anytile.cutile._host.execution import kernel as _Kernel
from anytile.cutile._host.parameters import Parameter
from anytile.cutile._language.dtypes import OF_IR, DType, bool_, float32, int32, int64
from anytile.runtime import context
from anytile.runtime.arguments import ALIGNMENT
from anytile.runtime.rehearsals import Launch, Rehearsal

__all__ = [
    "ArrayConstraint",
    "CallingConvention",
    "ConstantConstraint",
    "KernelSignature",
    "ScalarConstraint",
    "TupleConstraint",
    "export_kernel",
]

_ByAxis = Sequence[int | None] | int | None

# A signature is traced on made-up arguments. Sizes up to about these get the faster code.
_USUAL_GRID, _USUAL_SIZE, _WIDE_SIZE = (1024, 1024, 1), 8192, 1 << 32
_SCALARS = {bool_: True, int32: _USUAL_SIZE + 1, int64: _WIDE_SIZE + 1, float32: 0.5}
_STORAGE_BYTES = 1 << 44


@dataclass(frozen=True)
class CallingConvention:
    """Accepted and ignored. An exported function is called as its header says."""

    version: int

    @staticmethod
    def cutile_python_v1() -> CallingConvention:
        """The first version."""
        return CallingConvention(1)

    @staticmethod
    def cutile_python_v2() -> CallingConvention:
        """The second version."""
        return CallingConvention(2)

    @staticmethod
    def cutile_python_v3() -> CallingConvention:
        """The third version."""
        return CallingConvention(3)


@dataclass(frozen=True)
class ScalarConstraint:
    """A number that is passed: a `bool_`, `int32`, `int64` or `float32`."""

    dtype: DType


@dataclass(frozen=True)
class ConstantConstraint:
    """The value of a parameter that is annotated as a constant."""

    value: object


@dataclass(frozen=True)
class TupleConstraint:
    """A tuple, with a constraint for each item."""

    items: Sequence[object]


@dataclass(frozen=True)
class ArrayConstraint:
    """An array. The code makes use of constants that are 1, and of divisors of 16 or more."""

    dtype: DType
    ndim: int
    _: KW_ONLY
    index_dtype: DType = int32
    stride_lower_bound_incl: _ByAxis = 0
    alias_groups: Sequence[str] = ()
    may_alias_internally: bool = False
    stride_constant: _ByAxis = None
    shape_constant: _ByAxis = None
    stride_divisible_by: _ByAxis = 1
    shape_divisible_by: _ByAxis = 1
    base_addr_divisible_by: int = 1


@dataclass(frozen=True)
class KernelSignature:
    """A constraint for each parameter. `symbol` names the C function."""

    parameters: Sequence[object]
    calling_convention: CallingConvention
    symbol: str | None = None

    def with_symbol(self, symbol: str | None) -> KernelSignature:
        """The same, under another name."""
        return replace(self, symbol=symbol)

    @staticmethod
    def from_kernel_args(
        kernel: _Kernel,
        kernel_args: Sequence[object],
        calling_convention: CallingConvention,
        *,
        symbol: str | None = None,
    ) -> KernelSignature:
        """What a launch on these arguments would assume, but that no arrays overlap."""
        parameters = [*map(_constraint_of, _paired(kernel._parameters, kernel_args), kernel_args)]
        return KernelSignature(parameters, calling_convention, symbol)


def _paired(parameters: Sequence[Parameter], given: Sequence[object]) -> Sequence[Parameter]:
    if len(given) != len(parameters):
        raise TypeError(f"the kernel has {len(parameters)} parameters, not {len(given)}")
    return parameters


def _constraint_of(parameter: Parameter, value: object) -> object:
    def constants(numbers: Sequence[int], static: Sequence[int]) -> list[int | None]:
        fixed = {axis % len(numbers) for axis in static}
        return [x if x == 1 or axis in fixed else None for axis, x in enumerate(numbers)]

    def divisors(numbers: Sequence[int]) -> list[int]:
        return [1 if x % ALIGNMENT else ALIGNMENT for x in numbers]

    if parameter.constant or value is None:
        return ConstantConstraint(value)
    if isinstance(value, tuple):
        return TupleConstraint([_constraint_of(*pair) for pair in parameter._with_items(value)])
    if isinstance(value, int | float):
        integer = int32 if value == ir.I32.wrap(int(value)) and not parameter.wide else int64
        return ScalarConstraint({bool: bool_, float: float32}.get(type(value), integer))
    array, declared = runtime.as_array(value), parameter.array
    return ArrayConstraint(
        OF_IR[array.dtype],
        len(array.shape),
        index_dtype=declared.index_dtype,
        stride_constant=constants(array.strides, declared.static_stride_dims),
        shape_constant=constants(array.shape, declared.static_shape_dims),
        stride_divisible_by=divisors(array.strides),
        shape_divisible_by=divisors(array.shape),
        base_addr_divisible_by=divisors([array.address])[0],
    )


class _Examples:
    """Makes up arguments that have just the facts that their constraints promise."""

    def __init__(self, constraints: Sequence[object]) -> None:
        self._numbers = itertools.count(1)
        self._aliases: list[set[str]] = []  # groups that share an array share a storage
        for array in _arrays_in(constraints):
            touched = [x for x in self._aliases if not x.isdisjoint(array.alias_groups)]
            self._aliases = [x for x in self._aliases if x not in touched]
            self._aliases.append(set(array.alias_groups).union(*touched))

    def of(self, parameter: Parameter, constraint: object) -> object:
        name = parameter.name
        if isinstance(constraint, TupleConstraint | tuple) and not parameter.constant:
            items = constraint if isinstance(constraint, tuple) else tuple(constraint.items)
            return tuple([self.of(*pair) for pair in parameter._with_items(items)])
        if not isinstance(constraint, ArrayConstraint | ScalarConstraint):
            value = _constant_in(constraint)
            if not parameter.constant and value is not None:
                raise TypeError(f"`{name}` is given a constant, so annotate it as ct.Constant")
            return value
        if parameter.constant:
            raise TypeError(f"`{name}` is a constant, so its constraint must be its value")
        if isinstance(constraint, ArrayConstraint):
            return self._array(parameter, constraint)
        if constraint.dtype not in _SCALARS:
            raise TypeError(f"`{name}` cannot be passed as a {constraint.dtype}")
        return _SCALARS[constraint.dtype]

    def _array(self, parameter: Parameter, it: ArrayConstraint) -> runtime.Array:
        def numbers(
            constants: _ByAxis, divisors: _ByAxis, static: Sequence[int]
        ) -> tuple[int, ...]:
            fixed, divisor = (
                list(x) if isinstance(x, Sequence) else [x] * it.ndim for x in (constants, divisors)
            )
            if len(fixed) != it.ndim or len(divisor) != it.ndim:
                raise ValueError(f"the constraint of `{parameter.name}` needs {it.ndim} axes")
            if any(fixed[axis] is None for axis in static):
                raise ValueError(f"a static axis of `{parameter.name}` needs a constant")
            usual = _WIDE_SIZE if it.index_dtype is int64 else _USUAL_SIZE
            free = [usual + 1 if (x or 1) % ALIGNMENT else usual for x in divisor]
            return tuple(y if x is None else x for x, y in zip(fixed, free, strict=True))

        declared, dtype, number = parameter.array, it.dtype._ir, next(self._numbers)
        if OF_IR.get(dtype) is not it.dtype:
            raise TypeError(f"`{parameter.name}` cannot be exported as an array of {it.dtype}")
        shape = numbers(it.shape_constant, it.shape_divisible_by, declared.static_shape_dims)
        strides = numbers(it.stride_constant, it.stride_divisible_by, declared.static_stride_dims)
        shared = (i for i, x in enumerate(self._aliases) if not x.isdisjoint(it.alias_groups))
        low = (1 + next(shared, len(self._aliases) + number)) * _STORAGE_BYTES
        address = low + number * ALIGNMENT
        address += dtype.size if it.base_addr_divisible_by % ALIGNMENT else 0
        high = low + _STORAGE_BYTES
        return runtime.Array(address, low, high, True, runtime.HOST, dtype, shape, strides)


def _constant_in(constraint: object) -> object:
    if isinstance(constraint, TupleConstraint | tuple):
        items = constraint if isinstance(constraint, tuple) else constraint.items
        return tuple(map(_constant_in, items))
    return constraint.value if isinstance(constraint, ConstantConstraint) else constraint


def _arrays_in(constraints: Sequence[object]) -> Iterator[ArrayConstraint]:
    for x in constraints:
        if isinstance(x, TupleConstraint | tuple):
            yield from _arrays_in(x if isinstance(x, tuple) else x.items)
        elif isinstance(x, ArrayConstraint):
            yield x


def export_kernel(
    kernel: _Kernel,
    signatures: Sequence[KernelSignature],
    output_file: BinaryIO | str | bytes | os.PathLike[str],
    *,
    gpu_code: str | None = None,
    output_format: str = "object",
    bytecode_version: str | None = None,
    debug_info: str = "line",
) -> str:
    """Writes an object file, as `anytile export` does, and gives the text of its C header.

    `gpu_code` is any target of that command, such as "sm_90" or "aarch64".
    """
    if output_format != "object":
        raise TileUnsupportedFeatureError(
            f"anytile cannot export {output_format!r}, as its kernels are not launched as cuTile's",
            hint='with output_format="object", the file has a C function that launches the kernel',
        )
    if not isinstance(kernel, _Kernel):
        raise TypeError(f"expected a @ct.kernel, not {type(kernel).__name__}")
    if not signatures:
        raise ValueError("there are no signatures to export")
    with forks.delayed():
        from anytile import export
    target, launches = export.target_named(gpu_code or "cpu"), export.Launches()
    for signature in signatures:
        constraints, rehearsed = signature.parameters, list[Launch]()
        example_of = _Examples(constraints).of
        examples = [*map(example_of, _paired(kernel._parameters, constraints), constraints)]
        with context.inspecting(lambda *given: given[-1]):  # for the variant's signature
            kernel._start(None, Rehearsal(_USUAL_GRID, rehearsed), examples)
        launches.add_example(rehearsed[0].variant, rehearsed[0].sizes, signature.symbol)
    library = export.build_library("cutile", launches.launched.values(), target)
    if isinstance(output_file, str | bytes | os.PathLike):
        Path(os.fsdecode(output_file)).write_bytes(library.code)
    else:
        output_file.write(library.code)
    return export.header_of(library)
