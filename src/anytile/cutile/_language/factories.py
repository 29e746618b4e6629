"""Makes tiles from nothing, and from where a block stands in its grid."""

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import operands
from anytile.cutile._language.arithmetic import add, mul
from anytile.cutile._language.casts import convert
from anytile.cutile._language.context import BadArgument, operation
from anytile.cutile._language.dtypes import DType, Kind, int32
from anytile.cutile._language.operands import Ints, Operand, TypeName
from anytile.cutile._language.tile import Tile


def _grid_axis(axis: int) -> int:
    if (number := operands.constant_int(axis, "axis")) not in (0, 1, 2):
        raise BadArgument("axis", f"a grid's axes are 0, 1 and 2, not {number}")
    return number


@operation
def bid(axis: int) -> Tile:
    """This block's index along an axis of the grid, as an int32."""
    return Tile(ir.program_id(_grid_axis(axis)))


@operation
def num_blocks(axis: int) -> Tile:
    """The grid's size along an axis, as an int32."""
    return Tile(ir.num_programs(_grid_axis(axis)))


def _filled(shape: Ints, value: Operand, dtype: TypeName) -> Tile:
    element = convert(operands.scalar(value, "fill_value"), operands.dtype(dtype))
    return Tile(ir.broadcast(element._value, operands.shape(shape)), element.dtype)


@operation
def full(shape: Ints, fill_value: Operand, dtype: TypeName) -> Tile:
    """A tile that holds one scalar, cast to `dtype`, everywhere."""
    return _filled(shape, fill_value, dtype)


@operation
def zeros(shape: Ints, dtype: TypeName) -> Tile:
    """A tile of zeros."""
    return _filled(shape, 0, dtype)


@operation
def ones(shape: Ints, dtype: TypeName) -> Tile:
    """A tile of ones."""
    return _filled(shape, 1, dtype)


@operation
def arange(size: int, /, *, dtype: TypeName, start: Operand = 0, step: Operand = 1) -> Operand:
    """The row `start + i * step`, for `size` values of `i` from 0, computed in `dtype`."""
    (count,) = operands.shape(operands.constant_int(size, "size"), "size")
    to = operands.dtype(dtype)
    counted_in = to if to._kind is Kind.INTEGER else int32
    row: Operand = convert(Tile(ir.iota(count, counted_in._ir)), to)
    if isinstance(step := operands.known(operands.operand(step, "step")), Tile) or step != 1:
        row = mul(row, convert(step, to))
    if isinstance(start := operands.known(operands.operand(start, "start")), Tile) or start != 0:
        row = add(row, convert(start, to))
    return row


def _stacked(value: object, dtype: DType, path: str) -> ir.Value:
    if not isinstance(value, tuple | list):
        if not isinstance(value, Tile | int | float) or operands.tile(value).shape:
            raise TileTypeError(f"Expected scalar elements at {path}, or tuples of them")
        return convert(value, dtype)._value
    rows = [_stacked(item, dtype, f"{path}[{i}]") for i, item in enumerate(value)]
    if len({row.shape for row in rows}) != 1:
        problem = "has non-uniform inner shapes" if rows else "is empty"
        raise TileTypeError(f"Tuple {problem} at {path}")
    shape = (len(rows), *rows[0].shape)
    position, result = ir.coordinates(shape, 0), ir.broadcast(rows[0], shape)
    for i, row in enumerate(rows[1:], 1):
        result = ir.select(ir.equal(position, i), row, result)
    return result


@operation
def astile(value: object, /, *, dtype: TypeName) -> Tile:
    """A tile of a scalar, or of nested tuples of scalars, each cast to `dtype`."""
    if not isinstance(value, tuple | list | int | float) and getattr(value, "shape", None) != ():
        raise operands.wrong("value", "a scalar or (possibly nested) tuple of scalars", value)
    return Tile(_stacked(value, operands.dtype(dtype), "value"), operands.dtype(dtype))


@operation
def assume_divisible_by(x: Operand, divisor: int) -> Operand:
    """Gives `x`. The claim is checked if `x` is a constant, and is never relied on."""
    value = operands.integers(operands.scalar(x, "x"), "x")
    if (divisor := operands.constant_int(divisor, "divisor")) < 1:
        raise BadArgument("divisor", f"it must be positive, not {divisor}")
    if isinstance(value, ir.Constant) and value.value % divisor:
        raise TileTypeError(f"{value.value} is not divisible by {divisor}")
    return x
