"""Makes buffers and symbols: parameters' types, allocations and views."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from anytile.errors import CompileError
from anytile.tilelang._language import dtypes, moves
from anytile.tilelang._language.buffers import Buffer, Shape, Storage, sizes_of
from anytile.tilelang._language.builder import Pointer, current
from anytile.tilelang._language.dtypes import TypeName
from anytile.tilelang._language.expr import (
    Operand,
    Symbol,
    cast,
    expr,
    is_value,
)
from anytile.tilelang._language.linear import same
from anytile.tilelang._language.reductions import OPERATIONS, identity

_SCOPES = ("shared", "shared.dyn", "local", "local.var", "local.fragment")
_T = TypeVar("_T")


def ptr(dtype: TypeName | None = None, storage_scope: str = "global") -> Pointer:
    """The type of a parameter that is an array or an address, and of a table of addresses."""
    return Pointer("pointer", takes_integers=True)


def _element_type(kind: object) -> dtypes.dtype:
    return dtypes.INT64 if kind is ptr else dtypes.dtype(kind)


class _TensorType:
    """`Tensor(shape, dtype)`, or with brackets, is the type of a dense row-major parameter.

    Given another buffer's `data`, it is a view of that.
    """

    def __call__(
        self,
        shape: Shape,
        dtype: TypeName = "float32",
        data: Storage | Operand | None = None,
        strides: Shape | None = None,
        scope: str | None = None,
    ) -> Buffer:
        if data is not None and not isinstance(data, Storage):
            return make_tensor(data, shape, dtype, strides)
        return Buffer(shape, _element_type(dtype), data or Storage("global"), strides)

    def __getitem__(self, keys: Shape | tuple[Shape, TypeName]) -> Buffer:
        if not isinstance(keys, tuple) or all(map(is_value, keys)):
            return self(sizes_of(keys))
        return self(*keys)

    def from_ptr(
        self,
        pointer: Operand,
        shape: Shape,
        dtype: TypeName = "float32",
        strides: Shape | None = None,
    ) -> Buffer:
        return make_tensor(pointer, shape, dtype, strides)


class _StridedTensorType(_TensorType):
    """`StridedTensor(shape, strides, dtype)`. Strides count elements."""

    def __call__(  # type: ignore[override]
        self, shape: Shape, strides: Shape, dtype: TypeName = "float32", scope: str | None = None
    ) -> Buffer:
        return super().__call__(shape, dtype, strides=strides)


Tensor, StridedTensor = _TensorType(), _StridedTensorType()


def make_tensor(
    ptr: Operand, shape: Shape, dtype: TypeName = "float32", strides: Shape | None = None
) -> Buffer:
    """The tensor at a `T.ptr` parameter, or at an address."""
    if isinstance(ptr, Pointer) and ptr.buffer is None and current().launch is None:
        return ptr.declare(Tensor(shape, dtype, strides=strides))
    return make_tensor_from_addr(ptr, shape, dtype, strides)


def make_tensor_from_addr(
    addr: Operand,
    shape: Shape,
    dtype: TypeName = "float32",
    strides: Shape | None = None,
    storage_scope: str = "global",
) -> Buffer:
    """The tensor at an address. Only its own shape limits where it reads and writes."""
    address = current().let(cast(addr, dtypes.INT64))
    return Buffer(shape, _element_type(dtype), Storage("global", address), strides)


def _each_name(names: str, make: Callable[[str], _T]) -> _T | tuple[_T, ...]:
    made = tuple(make(name) for name in re.split(r"[\s,]+", names) if name)
    return made if len(made) != 1 or "," in names else made[0]


def _size(name: str, kind: TypeName) -> Symbol:
    return Symbol(name, kind, (0, dtypes.dtype(kind)._carrier.highest))


def dynamic(name: str, dtype: TypeName = "int32") -> Symbol | tuple[Symbol, ...]:
    """A size or a stride that each call reads from its arguments. "m, n" gives two."""
    return _each_name(name, lambda one: _size(one, dtype))


def const(name: str, dtype: TypeName = "int32") -> object:
    """Like `dynamic`, in a `@tilelang.jit` function, but each value gets its own kernel."""
    builder = current()

    def one(name: str) -> object:
        if builder.constants is None:
            return builder.wanted_constants.setdefault(name, _size(name, dtype))
        if name not in builder.constants:
            raise CompileError("T.const can only be used in a @tilelang.jit function")
        return builder.constants[name]

    return _each_name(name, one)


def empty(*shape: Shape | TypeName, dtype: TypeName = "float32") -> Buffer:
    """An output, which each call allocates. The function must return it."""
    sizes = list(shape)
    if len(sizes) == 2 and not is_value(sizes[1]):
        dtype = sizes.pop()
    current().outputs.append(pointer := Pointer("buffer"))
    return pointer.declare(Tensor(sizes_of(sizes[0] if len(sizes) == 1 else sizes), dtype))


def alloc_global(shape: Shape, dtype: TypeName, scope: str = "global") -> Buffer:
    """A workspace that all blocks share, which each call allocates."""
    return current().workspace(shape, dtype)


def alloc_buffer(shape: Shape, dtype: TypeName = "float32", scope: str = "global") -> Buffer:
    """A buffer of any scope."""
    if scope == "global":
        return alloc_global(shape, dtype)
    if scope not in _SCOPES:
        raise CompileError(f"the scope {scope!r} names hardware, and is not supported")
    return current().declare(Buffer(shape, _element_type(dtype), Storage(scope)))


def alloc_shared(shape: Shape, dtype: TypeName, scope: str = "shared.dyn") -> Buffer:
    """A buffer that the threads of a block share."""
    return alloc_buffer(shape, dtype, scope)


def alloc_fragment(shape: Shape, dtype: TypeName, scope: str = "local.fragment") -> Buffer:
    """A buffer that is spread over the threads of a block."""
    return alloc_buffer(shape, dtype, scope)


def alloc_local(shape: Shape, dtype: TypeName, scope: str = "local") -> Buffer:
    """A buffer for each thread."""
    return alloc_buffer(shape, dtype, scope)


def alloc_var(
    dtype: TypeName, init: Operand | str | None = None, scope: str = "local.var"
) -> Buffer:
    """A variable for each thread. Unlike a binding, it changes when it is assigned to."""
    if isinstance(init, str):
        return alloc_var(dtype, scope=init)
    variable = alloc_buffer(1, dtype, scope)
    if init is not None:
        variable[0] = init
    return variable


def alloc_reducer(
    shape: Shape, dtype: TypeName, op: str = "sum", replication: object = None
) -> Buffer:
    """A fragment that the iterations of a parallel loop may all accumulate into."""
    if op not in OPERATIONS or op.startswith("abs"):
        raise ValueError(f"there is no reducer {op!r}")
    reducer = alloc_fragment(shape, dtype)
    if reducer.dtype.bits < 8 or reducer.dtype._is_coded:
        raise TypeError(f"there is no reducer of {reducer.dtype}")
    if op.startswith("bit") and reducer.dtype._is_float:
        raise ValueError(f"the reducer {op!r} needs integers, not {reducer.dtype}")
    reducer.data.reduction = OPERATIONS[op]
    moves.fill(reducer, identity(OPERATIONS[op], reducer.dtype))
    return reducer


def view(
    src: Buffer,
    shape: Shape | None = None,
    dtype: TypeName | None = None,
    strides: Shape | None = None,
) -> Buffer:
    """The same memory, with another shape or type."""
    if not isinstance(src, Buffer):
        raise TypeError(f"expected a whole buffer, not {src!r:.80}")
    result = Buffer(src.shape if shape is None else shape, dtype or src.dtype, src.data, strides)
    is_static = isinstance(result._bits, int) and isinstance(src._bits, int)
    if strides is None and is_static and not same(result._bits, src._bits):
        raise ValueError(
            f"`{src}` has another size than shape {list(result.shape)} of {result.dtype}"
        )
    return result


def reshape(src: Buffer, shape: Shape) -> Buffer:
    """The same memory, with another shape."""
    return view(src, shape)


def annotate_safe_value(safe_value_map: Mapping[Buffer, Operand]) -> None:
    """Sets what a read outside each of these tensors gives, in place of zero."""
    for buffer, given in safe_value_map.items():
        if not (buffer.data.is_global and (value := expr(given)).is_host):
            raise ValueError("a safe value is for a global tensor, and is known on the host")
        if current().kernel.safe_values.setdefault(buffer.data, value) is not value:
            raise ValueError(f"`{buffer.name}` can have only one safe value in a kernel")
