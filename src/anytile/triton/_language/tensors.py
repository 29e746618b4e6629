"""`tensor`, the run-time value of a kernel, and the checks that functions make of their arguments.

The other modules give `tensor` its operators and methods.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.frontend import Function, UserValue
from anytile.triton._language import dtypes
from anytile.triton._language.constants import constexpr, map_tuple, unwrap

Key = TypeVar("Key")
T = TypeVar("T")

_MAKE_IT_CONSTANT = "annotate the parameter or variable that it comes from as tl.constexpr"


class tensor(frontend.Traced):
    """A scalar or a tile. The `handle` of pointers is their offsets in `_base`, in bytes.

    `_base` is a scalar, unless the pointers may reach different arrays.
    """

    _literal: ir.Number | None = None  # the number, with all its digits, that an assignment gave it

    def __init__(
        self, handle: ir.Value, type: dtypes.dtype | None = None, base: ir.Value = ir.ABSOLUTE
    ) -> None:
        self.handle = handle
        self.dtype = type.scalar if type else dtypes.FROM_IR[handle.dtype]
        self._base = base

    def _values(self) -> Sequence[ir.Value]:
        return (self.handle, self._base) if self.dtype.is_ptr() else (self.handle,)

    def _with_values(self, values: Sequence[ir.Value]) -> tensor:
        return tensor(values[0], self.dtype, *values[1:])

    def _shown(self, arrays: Sequence[np.ndarray]) -> object:
        """Pointers show as their addresses."""
        return arrays[0] + arrays[1] if self.dtype.is_ptr() else arrays[0]

    @property
    def shape(self) -> ir.Shape:
        return self.handle.shape

    @property
    def numel(self) -> int:
        return self.handle.count

    @property
    def type(self) -> dtypes.dtype:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    def __repr__(self) -> str:
        return str(self.type)

    def __index__(self) -> int:
        return operator.index(static(self))

    def __int__(self) -> int:
        return int(static(self))

    def __float__(self) -> float:
        return float(static(self))

    def __bool__(self) -> bool:
        return bool(static(self))

    def __hash__(self) -> int:
        """By identity, `x in {1, 2}` would be false whatever `x` held."""
        return hash(static(self, "a key of a set or a dictionary"))

    def __iter__(self) -> NoReturn:
        raise CompileError(f"cannot iterate over {self}", hint="only tuples and ranges iterate")

    def __setitem__(self, index: object, value: object) -> None:
        hint = "tl.where gives a changed copy, and tl.store writes to memory"
        raise CompileError(f"cannot assign to part of {self}", hint=hint)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> UserValue: ...  # what the other modules attach


Operand = tensor | ir.Number
Operands = Operand | Sequence[Operand]  # one for each axis
Ints = int | Sequence[int]  # sizes or axes, which are known when the kernel is compiled


def builtin(function: Function) -> Function:
    """Marks a function that builds IR, and so can be called only while a kernel is compiled."""

    @functools.wraps(function)
    def checked(
        *args: object,
        _semantic: object = None,
        _builder: object = None,
        _generator: object = None,
        **kw: object,
    ) -> object:
        if not ir.is_building():
            raise ValueError(f"{function.__name__}() can be called only in a @triton.jit function")
        try:
            return function(*map(unwrap, args), **{key: unwrap(x) for key, x in kw.items()})
        except TypeError as error:
            names = ", ".join(inspect.signature(function).parameters)
            raise CompileError(str(error), hint=f"{function.__name__} takes {names}") from error

    return checked  # type: ignore[return-value]


def method(function: Function) -> Function:
    """A `builtin` that is also a method of `tensor`."""
    setattr(tensor, function.__name__, function := builtin(function))
    return function


def literal_type(value: ir.Number) -> dtypes.dtype:
    if isinstance(value, bool):
        return dtypes.int1
    if isinstance(value, float):
        is_tiny, is_huge = 0 < abs(value) < 2**-126, ir.F32.largest_finite < abs(value) < 1e999
        return dtypes.float64 if is_tiny or is_huge else dtypes.float32
    for dtype in (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64):
        if dtype._ir.lowest <= value <= dtype._ir.highest:
            return dtype
    raise CompileError(f"the integer {value} does not fit in 64 bits", hint="write it as a float")


def to_tensor(x: object) -> tensor:
    """A number as a scalar of its own type, or a tensor as it is."""
    if isinstance(x, tensor):
        return x
    if isinstance(x, constexpr):
        return to_tensor(x.value)
    if isinstance(x, int | float):
        return tensor(ir.constant(x, literal_type(x)._ir))
    hint = "guard its use with `if ... is not None`" if x is None else "pass one of those"
    raise CompileError(f"expected a tensor or a number, not {describe(x)}", hint=hint)


def describe(x: object) -> str:
    return "a tuple" if isinstance(x, tuple) else repr(x)


def known(x: object) -> UserValue:
    """`x`, with Python's numbers in place of the scalars whose values are known."""
    if isinstance(x, tuple):
        return map_tuple(known, x)
    if isinstance(x, tensor) and isinstance(x.handle, ir.Constant) and x.type in _PLAIN_TYPES:
        return bool(x.handle.value) if x.dtype.is_bool() else x.handle.value
    return x


_PLAIN_TYPES = set(dtypes.FROM_IR.values())


def static(x: object, what: str = "this value") -> UserValue:
    if isinstance(x := known(x), tensor):
        message = f"{what} must be known when the kernel is compiled, but is a run-time {x}"
        raise CompileError(message, hint=_MAKE_IT_CONSTANT)
    return x


def static_int(x: object, what: str) -> int:
    if not isinstance(x := static(x, what), int):
        raise CompileError(f"{what} must be an integer, not {describe(x)}", hint="// divides them")
    return int(x)


def as_tuple(x: object) -> tuple[UserValue, ...]:
    """Takes `f(a, b)` and `f((a, b))` alike, and one value for a tuple of one."""
    if not isinstance(x := unwrap(x), tuple):
        return (x,)
    return x[0] if len(x) == 1 and isinstance(x[0], tuple) else x


def as_shape(sizes: object) -> ir.Shape:
    return ir.check_shape(tuple(static_int(n, "a tile's size") for n in as_tuple(sizes)))


def as_axis(axis: object, rank: int) -> int:
    if not -rank <= (axis := static_int(axis, "an axis")) < rank:
        hint = f"use one from {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise CompileError(f"invalid axis {axis} for a tensor of rank {rank}", hint=hint)
    return axis % rank


def choice(what: str, value: Key, table: Mapping[Key, T]) -> T:
    if (value := static(value, what)) not in table:
        options = ", ".join(repr(key) for key in table if key)
        raise CompileError(f"{what} cannot be {value!r}", hint=f"use one of {options}")
    return table[value]


def rearranged(x: tensor, move: Callable[[ir.Value], ir.Value]) -> tensor:
    """Applies an operation that only moves elements, to pointers too."""
    return tensor(move(x.handle), x.dtype, move(x._base) if x._base.shape else x._base)


def broadcast_to_shape(x: tensor, shape: ir.Shape) -> tensor:
    return x if x.shape == shape else rearranged(x, lambda v: ir.broadcast(v, shape))
