"""Buffers, the storage that they view, and regions of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import EllipsisType
from typing import ClassVar, NoReturn

from anytile.tilelang._language.dtypes import INT32, INT64, TypeName, dtype
from anytile.tilelang._language.expr import (
    RUNNING,
    Axis,
    Expr,
    Operand,
    Size,
    State,
    cast,
    expr,
    node,
    plain,
    select,
)
from anytile.tilelang._language.linear import difference, linear, same

Shape = Size | Sequence[Size]
Key = Operand | slice | EllipsisType

VECTOR_RANK = 2.0**62


class Storage(State):
    """Memory: an argument's, a block's or a thread's. Its first buffer is `root`."""

    root: Buffer

    def __init__(self, scope: str, address: Expr | None = None) -> None:
        self.scope = scope
        self.address = address  # where it is made from an integer
        self.name = "buffer"
        self.reduction: str | None = None  # how a reducer combines

    @property
    def is_global(self) -> bool:
        return self.scope == "global"

    @property
    def is_private(self) -> bool:
        """Whether each thread has its own."""
        return self.scope in ("local", "local.var")

    @property
    def locality(self) -> int:
        return 0 if self.is_global else 1 if self.scope.startswith("shared") else 2


def sizes_of(shape: object) -> tuple[Size, ...]:
    sizes = []
    for size in map(plain, shape if isinstance(shape, tuple | list) else [shape]):
        if not (isinstance(size, int) or (isinstance(size, Expr) and size.dtype._is_integer)):
            raise TypeError(f"a size must be an integer, not {size!r:.80}")
        sizes.append(size)
    return tuple(sizes)


def dense_strides(shape: Sequence[Size]) -> tuple[Size, ...]:
    wide = [size if isinstance(size, int) else cast(size, INT64) for size in shape]
    return tuple(plain(math.prod(wide[axis + 1 :])) for axis in range(len(shape)))


@cache
def vector_axis(size: int) -> Axis:
    """The lanes of a slice that is used as a value. They are the last axis of any tile."""
    return Axis(size, rank=VECTOR_RANK + size)


class Buffer:
    __setitem__: ClassVar[
        Callable[[Buffer, Key | Sequence[Key], Operand], None]
    ]  # `moves` gives it this

    def __init__(
        self, shape: Shape, kind: TypeName, data: Storage, strides: Shape | None = None
    ) -> None:
        self.shape = sizes_of(shape)
        if any(isinstance(size, int) and size < 0 for size in self.shape):
            raise ValueError(f"a buffer's sizes cannot be negative: {list(self.shape)}")
        self.dtype = dtype(kind)
        self.data = data
        self._is_dense = strides is None
        self.strides = dense_strides(self.shape) if strides is None else sizes_of(strides)
        if len(self.strides) != len(self.shape):
            raise ValueError(f"shape {list(self.shape)} needs {len(self.shape)} strides")
        if not hasattr(data, "root"):
            data.root = self

    @property
    def name(self) -> str:
        return self.data.name

    def scope(self) -> str:
        return self.data.scope

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    @property
    def _bits(self) -> Size:
        return math.prod(self.shape) * self.dtype.bits

    @property
    def _may_be_out_of_bounds(self) -> bool:
        """Whether an index within the shape may still miss the memory."""
        root = self.data.root
        fits = self is root or (self._is_dense and same(self._bits, root._bits))
        return self.data.address is not None or not fits

    def _load(self, indices: Sequence[Operand]) -> Expr:
        parts = [*self.shape, *self.strides, self.data.address]
        reads = [leaf for part in parts if isinstance(part, Expr) for leaf in part.leaves]
        reads += [self.data, RUNNING] if self._may_be_out_of_bounds else [self.data]
        return node("load", self.dtype, [expr(i) for i in indices], reads, buffer=self)

    def _as_expr(self) -> Expr:
        if self.scope() != "local.var":
            raise TypeError(f"the buffer `{self.name}` is not a number: index it")
        return self._load([0])

    def __bool__(self) -> bool:
        return self.scope() != "local.var" or bool(self._as_expr())

    def __getitem__(self, key: Key | Sequence[Key]) -> Expr | Region:
        """An element, or a region if there are slices."""
        keys = list(key) if isinstance(key, tuple | list) else [key]
        if any(k is Ellipsis for k in keys):
            at = [k is Ellipsis for k in keys].index(True)
            keys[at : at + 1] = [slice(None)] * (len(self.shape) - len(keys) + 1)
        if len(keys) != len(self.shape):
            raise IndexError(f"`{self}` needs {len(self.shape)} indices, not {len(keys)}")
        pairs = list(zip(keys, self.shape, strict=True))
        if not any(isinstance(k, slice) for k in keys):
            return self._load([_from_the_end(k, size) for k, size in pairs])
        starts, extents = zip(*[_span(k, size) for k, size in pairs], strict=True)
        return Region(self, starts, extents)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"cannot iterate over the buffer `{self.name}`: loop over its indices")


def _integer(index: object) -> Expr:
    value = expr(index)
    if value.dtype._is_float:
        raise TypeError(f"an index must be an integer, not {value.dtype}")
    return value if value.dtype in (INT32, INT64) else cast(value, _index_type(value))


def _index_type(value: Expr) -> dtype:
    return INT32 if value.dtype.bits < 32 else INT64


def _from_the_end(index: object, size: Size) -> Expr:
    """An index that is sure to be negative counts from the end, as does a vector's lane."""
    value = _integer(index)
    if any(isinstance(x, Axis) and x is vector_axis(x.size) for x in value.leaves):
        return select(value < 0, value + size, value)
    return value + size if linear(value).bounds[1] < 0 else value


def _span(key: object, size: Size) -> tuple[Expr, Size]:
    if not isinstance(key, slice):
        return _from_the_end(key, size), 1
    if key.step is not None and not same(key.step, 1):
        raise ValueError("a slice of a buffer cannot have a step")
    start = _integer(0 if key.start is None else key.start)
    stop = _integer(size if key.stop is None else key.stop)
    start, stop = (x + size if x.is_constant and x.value < 0 else x for x in (start, stop))
    return start, plain(difference(stop, start))


@dataclass(frozen=True, eq=False)
class Region:
    buffer: Buffer
    starts: Sequence[Expr]
    shape: Sequence[Size]

    @property
    def dtype(self) -> dtype:
        return self.buffer.dtype

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if not same(size, 1)]

    @property
    def is_empty(self) -> bool:
        return any(isinstance(size, int) and size < 1 for size in self.shape)

    def at(self, indices: Sequence[Operand]) -> Expr:
        return self.buffer._load([a + b for a, b in zip(self.starts, indices, strict=True)])

    def along(self, indices: Sequence[Operand]) -> Expr:
        """An element, given an index for each of the long axes."""
        given = dict(zip(self.long_axes, indices, strict=True))
        return self.at([given.get(axis, 0) for axis in range(len(self.shape))])

    def _as_expr(self) -> Expr:
        sizes = [self.shape[axis] for axis in self.long_axes]
        if len(sizes) > 1 or not all(isinstance(size, int) for size in sizes):
            raise TypeError("only a slice of one axis, of constant length, can be used as a value")
        if self.is_empty:
            raise ValueError("an empty slice cannot be used as a value")
        return self.along([vector_axis(size).index() for size in sizes])

    def __add__(self, other: Operand) -> Expr:
        return self._as_expr() + other

    def __sub__(self, other: Operand) -> Expr:
        return self._as_expr() - other

    def __mul__(self, other: Operand) -> Expr:
        return self._as_expr() * other

    def __truediv__(self, other: Operand) -> Expr:
        return self._as_expr() / other


Elements = Buffer | Region | Expr  # a whole buffer, a slice of one, or one element


def element_of(x: object) -> Expr | None:
    """`x` as an element of a buffer, if it is one."""
    if isinstance(x, Buffer) and x.scope() == "local.var":
        return x._as_expr()
    return x if isinstance(x, Expr) and x.op == "load" else None


def region_of(x: object) -> Region:
    """A whole buffer, a slice of one, or one element."""
    if isinstance(x, Region):
        return x
    if isinstance(x, Buffer):
        return Region(x, [expr(0)] * len(x.shape), x.shape)
    if (element := element_of(getattr(x, "definition", x))) is None:
        raise TypeError(f"expected a buffer or a region of one, not {x!r:.80}")
    return Region(element.attrs["buffer"], element.args, [1] * len(element.args))
