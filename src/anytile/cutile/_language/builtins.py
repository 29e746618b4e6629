"""What Python's own functions and operators mean when they meet a tile."""

import builtins
import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from anytile import frontend, ir
from anytile.cutile._exception import TileTypeError, TileValueError
from anytile.cutile._language import operands, printing
from anytile.cutile._language.arithmetic import maximum, minimum
from anytile.cutile._language.casts import truth
from anytile.cutile._language.math import bitwise_not
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile
from anytile.frontend import UserValue


@dataclass(frozen=True)
class Range:
    """A `range` with a bound that only the device knows."""

    start: Operand
    stop: Operand
    step: Operand


def _range(*bounds: UserValue) -> range | Range:
    if not any(isinstance(operands.known(x), Tile) for x in bounds):
        for bound in bounds:
            operands.signed_scalar(bound, "bound of range()")
    if not any(isinstance(x, Tile) for x in bounds):
        return range(*bounds)
    complete = slice(*bounds)
    start, step = complete.start, complete.step
    return Range(0 if start is None else start, complete.stop, 1 if step is None else step)


def device_range(iterable: object) -> frontend.DeviceRange | None:
    if not isinstance(iterable, range | Range):
        return None
    given = (iterable.start, iterable.stop, iterable.step)
    bounds = [operands.signed_scalar(x, "bound of range()") for x in given]
    if ir.equals(bounds[2], 0):
        raise TileValueError("the step of range() must not be zero")
    dtype = ir.I64 if any(x.dtype is ir.I64 for x in bounds) else ir.I32
    start, stop, step = (ir.cast(x, dtype) for x in bounds)
    return frontend.DeviceRange(start, stop, step, Tile)


def _extreme(
    builtin: Callable[..., object], of_pair: Callable[..., object]
) -> Callable[..., object]:
    def apply(*args: UserValue, **kwargs: object) -> object:
        items = tuple(args[0]) if len(args) == 1 else args
        if kwargs or not any(isinstance(x, Tile) for x in items):
            return builtin(items, **kwargs)
        return functools.reduce(of_pair, items)

    return apply


def _bool(x: object = False) -> Operand:
    x = operands.known(x)
    return Tile(truth(x)) if isinstance(x, Tile) else bool(x)


def _opposite(x: object) -> Operand:
    return bitwise_not(_bool(x))


FUNCTIONS: dict[object, Callable[..., object]] = {
    builtins.range: _range,
    builtins.min: _extreme(min, minimum),
    builtins.max: _extreme(max, maximum),
    builtins.bool: _bool,
    builtins.print: printing.print,
    operator.not_: _opposite,
}


def _equal(a: object, b: object) -> Operand:
    """`a == b` as one boolean, which is a scalar tile if only the device knows it."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and _opposite(_any(map(_unequal, a, b)))
    result = operands.known(a == b)
    if isinstance(result, Tile) and result.shape:
        raise TileTypeError("comparing tuples, and `in`, are not supported for non-scalar elements")
    return result


def _unequal(a: object, b: object) -> Operand:
    return _opposite(_equal(a, b))


def _any(conditions: Iterable[Operand]) -> Operand:
    result: Operand = False
    for condition in conditions:
        if condition is True:
            return True
        result = operands.known(operator.or_(result, condition))
    return result


def _is_in(item: object, container: Iterable[object]) -> Operand:
    return _any(_equal(item, each) for each in container)


# The operators that look inside a tuple, for when there are tiles in it or beside it.
TUPLE_OPERATORS: dict[object, Callable[..., object]] = {
    operator.eq: _equal,
    operator.ne: _unequal,
    frontend.is_in: _is_in,
    frontend.is_not_in: lambda item, container: _opposite(_is_in(item, container)),
}
