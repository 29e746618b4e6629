"""Checks the arguments of operations, and gives them in the form that the operation needs."""

from collections.abc import Sequence
from enum import Enum
from typing import TypeVar

from anytile import frontend, ir, runtime
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language.context import BadArgument
from anytile.cutile._language.dtypes import DType, Kind, dtype_of_number, dtype_of_spelling
from anytile.cutile._language.tile import Tile

Operand = Tile | ir.Number  # A Python number takes its type from what it meets.
Operands = Operand | Sequence[Operand]  # one for each axis
Ints = int | Sequence[int]  # sizes or axes, which are known at compile time
TypeName = DType | type  # NumPy's and PyTorch's are taken too
T = TypeVar("T")
Choice = TypeVar("Choice", bound=Enum)


def wrong(what: str, wanted: str, value: object) -> BadArgument:
    if isinstance(value, Tile):
        found = value._describe()
    elif value is None or isinstance(value, frontend.Traced):
        found = str(value)
    else:
        found = type(value).__name__
    hint = "pass it to the kernel as an argument" if runtime.is_array(value) else None
    return BadArgument(what, f"Expected {wanted}, but given value has type {found}", hint)


def operand(x: object, what: str = "x") -> Operand:
    if not isinstance(x, Tile | int | float):
        raise wrong(what, "a tile or a number", x)
    return x


def tile(x: object, what: str = "x") -> Tile:
    if isinstance(x := operand(x, what), Tile):
        return x
    return Tile(ir.constant(x, dtype_of_number(x)._ir))


def loose_type(x: Operand) -> DType | ir.Number:
    return x.dtype if isinstance(x, Tile) else x


def scalar(x: object, what: str) -> Operand:
    if not isinstance(x, Tile | int | float) or tile(x).shape:
        raise wrong(what, "a scalar", x)
    return x


def integers(x: object, what: str) -> ir.Value:
    if (x := tile(x, what)).dtype._kind is not Kind.INTEGER:
        raise wrong(what, "an integer scalar or tile", x)
    return x._value


def signed_scalar(x: object, what: str) -> ir.Value:
    if not (x := tile(scalar(x, what))).dtype._ir.is_signed:
        raise wrong(what, "a signed integer scalar", x)
    return x._value


def as_tuple(x: object) -> tuple[object, ...]:
    return tuple(x) if isinstance(x, tuple | list) else (x,)


def tile_index(index: object, rank: int, owner: str) -> list[ir.Value]:
    if len(items := as_tuple(index)) != rank:
        raise BadArgument(
            "index", f"its size, {len(items)}, does not match the {owner} rank {rank}"
        )
    return [signed_scalar(item, "index") for item in items]


def known(x: T) -> T | ir.Number:
    """The Python number for a scalar that is known at compile time. Anything else is kept."""
    number = x._number() if isinstance(x, Tile) else None
    return x if number is None else number


def constant_int(x: object, what: str) -> int:
    if not isinstance(x := known(x), int) or isinstance(x, bool):
        raise wrong(what, "an integer constant", x)
    return int(x)


def constant_bool(x: object, what: str) -> bool:
    if not isinstance(x := known(x), bool):
        raise wrong(what, "a boolean constant", x)
    return x


def constant_ints(x: object, what: str) -> tuple[int, ...]:
    items = [known(item) for item in as_tuple(x)]
    for item in items:
        if isinstance(item, Tile):
            error = wrong(what, "a constant integer tuple", item)
            error.hint = "annotate the kernel's parameter with ct.Constant[int]"
            raise error
    return tuple(constant_int(item, what) for item in items)


def shape(
    x: object, what: str = "shape", rank: int | None = None, or_scalar: bool = True
) -> ir.Shape:
    """With `or_scalar`, `()` is taken for any rank."""
    sizes = constant_ints(x, what)
    if rank not in (None, len(sizes)) and (sizes or not or_scalar):
        raise BadArgument(what, f"Expected {what} length to be {rank}, got {len(sizes)}")
    for position, size in enumerate(sizes):
        if size < 1:
            raise BadArgument(what, f"size #{position} of {what} {sizes} is not positive")
    return sizes


def axis(x: object, rank: int, what: str = "axis") -> int:
    if not -rank <= (number := constant_int(x, what)) < rank:
        raise BadArgument(what, f"Axis {number} is out of range for rank {rank}")
    return number % rank


def permutation(x: object, rank: int, what: str) -> list[int]:
    order = [axis(item, rank, what) for item in constant_ints(x, what)]
    for item in order:
        if order.count(item) > 1:
            problem = f"Axis order must be a permutation, but axis {item} is used at least twice"
            raise BadArgument(what, problem)
    if len(order) != rank:
        raise BadArgument(what, f"it lists {len(order)} axes, but the rank is {rank}")
    return order


def dtype(x: object) -> DType:
    if found := dtype_of_spelling(x):
        return found
    raise wrong("dtype", "a dtype", x)


def choice(x: object, kind: type[Choice], what: str) -> Choice:
    if isinstance(x, str) and x in kind.__members__:
        return kind[x]
    if not isinstance(x, kind):
        raise wrong(what, f"a ct.{kind.__name__}", x)
    return x


def broadcast(x: ir.Value, to: Sequence[int], what: str, target: str) -> ir.Value:
    pairs = zip(reversed(x.shape), reversed(to), strict=False)
    if len(x.shape) > len(to) or any(size not in (1, wanted) for size, wanted in pairs):
        raise TileTypeError(f"{what} shape {x.shape} is not broadcastable to {target} {tuple(to)}")
    return ir.broadcast(x, tuple(to))
