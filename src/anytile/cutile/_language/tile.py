"""The tile. The modules that define its operators and methods attach them with `method`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from anytile import frontend, ir
from anytile.cutile._exception import TileStaticEvalError, TileTypeError
from anytile.cutile._language import fields
from anytile.cutile._language.context import current
from anytile.cutile._language.dtypes import OF_IR, DType, Kind
from anytile.frontend import Function


class Tile(frontend.Traced):
    """An immutable array of static shape. A scalar is a tile of shape `()`."""

    __array_ufunc__ = None  # so that NumPy's scalars leave `scalar * tile` to the tile

    def __init__(self, value: ir.Value, dtype: DType | None = None) -> None:
        self._value = value
        self.dtype = dtype or OF_IR[value.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    def _values(self) -> Sequence[ir.Value]:
        return [self._value]

    def _with_values(self, values: Sequence[ir.Value]) -> Tile:
        return Tile(values[0], self.dtype)

    def _number(self) -> ir.Number | None:
        """The value of a scalar, if it is known at compile time."""
        value, is_float = self._value, self.dtype._kind >= Kind.FLOAT
        if self.shape or not isinstance(value, ir.Constant) or is_float != value.dtype.is_float:
            return None
        return bool(value.value) if value.dtype is ir.BOOL else value.value

    def _known(self, wanted: str) -> ir.Number:
        if (number := self._number()) is None:
            context = current.get()
            raise (TileStaticEvalError if context and context.static else TileTypeError)(
                f"{self._describe()} is not known at compile time, so Python cannot use it as "
                f"{wanted}",
                hint="use .astype(...) or ct.where, or make the parameter a ct.Constant",
            )
        return number

    def __bool__(self) -> bool:
        return bool(self._known("a condition"))

    def __int__(self) -> int:
        return int(self._known("an integer"))

    def __float__(self) -> float:
        return float(self._known("a float"))

    def __index__(self) -> int:
        if self.dtype._kind > Kind.INTEGER:
            raise TileTypeError(f"{self._describe()} cannot be an index")
        return int(self._known("an index"))

    def __hash__(self) -> int:
        """By identity, `x in {1, 2}` would be false whatever `x` held."""
        return hash(self._known("a key"))

    def __iter__(self) -> NoReturn:
        raise TileTypeError("a tile cannot be iterated over", hint="ct.extract takes a part of it")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TileTypeError("a tile is immutable", hint="ct.insert and ct.where make a new one")

    def _describe(self) -> str:
        return f"<tile[{self.dtype}, {self.shape}]>"

    def __repr__(self) -> str:
        number = self._number()
        return repr(number) if isinstance(number, float) else fields.mark(self, "")

    def __format__(self, specification: str) -> str:
        return fields.mark(self, specification)


def method(name: str | None = None) -> Callable[[Function], Function]:
    """Makes a function a method of `Tile` too: under its own name, if none is given."""

    def attach(function: Function) -> Function:
        setattr(Tile, name or function.__name__, function)
        return function

    return attach
