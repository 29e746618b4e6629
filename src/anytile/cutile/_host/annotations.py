"""What a kernel's parameters can be annotated with."""

from dataclasses import dataclass
from typing import Annotated, Protocol, TypeVar, get_args, get_origin

from anytile.cutile._language.dtypes import DType, int32, int64

T = TypeVar("T")


class _ScalarTile(Protocol):
    def __index__(self) -> int: ...


Scalar = int | float | _ScalarTile


class ConstantAnnotation:
    """Makes a parameter part of the kernel, which is compiled again for each value."""

    def __repr__(self) -> str:
        return "ConstantAnnotation()"


@dataclass(frozen=True, kw_only=True)
class ArrayAnnotation:
    """The type of an array's sizes and strides, and the axes along which they are constants."""

    index_dtype: DType = int32
    static_shape_dims: tuple[int, ...] = ()
    static_stride_dims: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.index_dtype not in (int32, int64):
            raise ValueError(f"`index_dtype` must be int32 or int64, not {self.index_dtype}")
        for axes in (self.static_shape_dims, self.static_stride_dims):
            if not isinstance(axes, tuple) or any(type(axis) is not int for axis in axes):
                raise TypeError(f"static dimensions must be a tuple of integers, not {axes!r}")


@dataclass(frozen=True, kw_only=True)
class ListAnnotation:
    """Gives every array of a list one `ArrayAnnotation`."""

    element: object

    def __post_init__(self) -> None:
        is_alias = get_origin(self.element) is Annotated
        metadata = get_args(self.element) if is_alias else [self.element]
        found = [x for x in metadata if isinstance(x, ArrayAnnotation)]
        if len(found) != 1:
            raise TypeError(f"`element` must be or hold one ArrayAnnotation, not {self.element!r}")
        object.__setattr__(self, "element", found[0])


class WideScalarAnnotation:
    """Makes an integer parameter an int64, whatever its value."""


Constant = Annotated[T, ConstantAnnotation()]
IndexedWithInt64 = Annotated[T, ArrayAnnotation(index_dtype=int64)]
ScalarInt64 = Annotated[T, WideScalarAnnotation()]
