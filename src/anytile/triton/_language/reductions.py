"""Reductions and scans."""

from collections.abc import Callable
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.ir.builder import hoist
from anytile.triton._language import dtypes, elementwise
from anytile.triton._language.casts import convert, integer, number, truth
from anytile.triton._language.control import is_debugging
from anytile.triton._language.functions import floats
from anytile.triton._language.operators import PropagateNan, divide
from anytile.triton._language.tensors import as_axis, as_shape, as_tuple, method, tensor


def _axis(x: ir.Value, axis: Any) -> int | None:
    """None stands for every axis."""
    return None if axis is None else as_axis(axis, len(x.shape))


def _result(value: ir.Value, source: ir.Value, axis: int | None, keep_dims: bool) -> tensor:
    if keep_dims:
        shape = tuple(1 if axis in (None, i) else n for i, n in enumerate(source.shape))
        value = ir.reshape(value, shape)
    return tensor(value)


def _reduce_by(name: str, x: ir.Value, axis: Any, keep_dims: bool, **attrs: Any) -> tensor:
    if (axis := _axis(x, axis)) is None:
        return _result(ir.reduce_all(name, x, **attrs), x, axis, keep_dims)
    return _result(ir.reduce_with(name, x, axis, **attrs), x, axis, keep_dims)


def _flat_unless_along(x: ir.Value, axis: int | None) -> ir.Value:
    return ir.reshape(x, (x.count,)) if axis is None else x


def _operands(input: Any) -> list[ir.Value]:
    values = [number(x) for x in as_tuple(input)]
    if len({x.shape for x in values}) != 1:
        raise CompileError(
            f"cannot combine tensors of shapes {[list(x.shape) for x in values]}",
            hint="they must all have one shape",
        )
    return values


def _combined(
    tiles: ir.Values, function: Callable[..., Any], by: Callable[..., ir.Values]
) -> ir.Values:
    """`by(tiles, combine)` reduces or scans, which the IR allows only with arithmetic.

    So each assertion in `function` becomes a flag that is combined too, and is checked at the end.
    """
    count, on_values = len(tiles), elementwise.on_values(function)
    assertions: list[ir.Op] = []

    def with_conditions(operands: ir.Values) -> ir.Values:
        with ir.inside(block := ir.Block()):
            results = on_values(operands)
        assertions[:] = [op for op in block.ops if op.name == "assert"]
        block.ops = [op for op in block.ops if op.name != "assert"]
        hoist(block)
        return [*results, *[op.operands[0] for op in assertions]]

    def combine(left: ir.Values, right: ir.Values) -> ir.Values:
        """What is more than arithmetic is built as it stands, for the IR to refuse."""
        operands = [*left[:count], *right[:count]]
        found = elementwise.arithmetic_of(with_conditions, operands) or with_conditions(operands)
        at = len(found) - len(assertions)
        flags = zip(found[at:], left[count:], right[count:], strict=True)
        return [*found[:at], *[holds & a & b for holds, a, b in flags]]

    if is_debugging():
        elementwise.probe(with_conditions, [*tiles, *tiles])
    results = by([*tiles, *[ir.broadcast(ir.TRUE, tiles[0].shape)] * len(assertions)], combine)
    here = ir.current_location()
    for assertion, holds in zip(assertions, results[count:], strict=True):
        ir.set_location(assertion.location)
        ir.emit("assert", [holds], **assertion.attrs)
    ir.set_location(here)
    return results[:count]


@method
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """`combine_fn` must be associative and commutative. A tuple of tensors gives a tuple."""
    tiles = _operands(input)
    axis = _axis(tiles[0], axis)
    flat = [_flat_unless_along(x, axis) for x in tiles]
    values = _combined(flat, combine_fn, lambda xs, combine: ir.reduce(xs, axis or 0, combine))
    results = tuple(_result(x, tiles[0], axis, keep_dims) for x in values)
    return results if isinstance(input, tuple) else results[0]


@method
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    tiles = _operands(input)
    axis = as_axis(axis, len(tiles[0].shape))
    values = _combined(tiles, combine_fn, lambda xs, f: ir.scan(xs, axis, f, bool(reverse)))
    results = tuple(map(tensor, values))
    return results if isinstance(input, tuple) else results[0]


def _summable(input: Any, dtype: Any) -> ir.Value:
    if dtype is not None:
        return number(convert(input, dtypes.as_dtype(dtype)))
    x = number(input)
    if not x.dtype.is_float and x.dtype.bits < 32:
        return ir.cast(x, ir.integer_type(32, x.dtype.is_signed))
    return x


# On integers of one bit.
_FOR_BOOLEANS = {"add": "xor", "mul": "and"}


def _operation(name: str, x: ir.Value) -> str:
    return _FOR_BOOLEANS[name] if x.dtype is ir.BOOL else name


@method
def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> tensor:
    """Casts to `dtype` first. Without one, integers of under 32 bits are widened."""
    x = _summable(input, dtype)
    return _reduce_by(_operation("add", x), x, axis, keep_dims)


@method
def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return _reduce_by("xor", integer(input, "the input of xor_sum"), axis, keep_dims)


@method
def reduce_or(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return _reduce_by("or", integer(input, "the input of reduce_or"), axis, keep_dims)


def _scan_by(name: str, x: ir.Value, axis: int, reverse: bool, dtype: Any) -> tensor:
    if dtype is None and x.dtype is ir.BF16:
        x = ir.widened(x)
    axis = as_axis(axis, len(x.shape))
    return tensor(ir.scan_with(_operation(name, x), x, axis, bool(reverse)))


@method
def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: Any = None) -> tensor:
    """Casts to `dtype` first. Without one, bfloat16 and integers of under 32 bits are widened."""
    return _scan_by("add", _summable(input, dtype), axis, reverse, dtype)


@method
def cumprod(input: Any, axis: int = 0, reverse: bool = False, dtype: Any = None) -> tensor:
    x = number(input) if dtype is None else _summable(input, dtype)
    return _scan_by("mul", x, axis, reverse, dtype)


def _extreme(
    name: str, input: Any, axis: Any, with_index: bool, keep_dims: bool, propagate_nan: Any = None
) -> Any:
    x, propagates = number(input), propagate_nan in (True, PropagateNan.ALL)
    if x.dtype is ir.BF16 or (x.dtype.bits < 32 and not with_index):
        x = ir.cast(x, ir.F32 if x.dtype.is_float else ir.I32)
    if not with_index:
        return _reduce_by(name, x, axis, keep_dims, propagate_nan=propagates)
    axis = _axis(x, axis)
    pair = ir.arg_extreme(name, _flat_unless_along(x, axis), axis or 0, propagates)
    return tuple(_result(value, x, axis, keep_dims) for value in pair)


@method
def max(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
    propagate_nan: bool = False,
) -> Any:
    """Ignores NaN. Types of under 32 bits are widened."""
    return _extreme("max", input, axis, return_indices, keep_dims, propagate_nan)


@method
def min(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
    propagate_nan: bool = False,
) -> Any:
    """Ignores NaN. Types of under 32 bits are widened."""
    return _extreme("min", input, axis, return_indices, keep_dims, propagate_nan)


@method
def argmax(
    input: Any, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The lowest index of the greatest element."""
    return _extreme("max", input, axis, True, keep_dims)[1]


@method
def argmin(
    input: Any, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The lowest index of the least element."""
    return _extreme("min", input, axis, True, keep_dims)[1]


@method
def softmax(
    x: Any, dim: int | None = None, keep_dims: bool | None = None, ieee_rounding: bool = False
) -> tensor:
    """Along `dim`, which is the first axis by default. The result has the shape of `x`."""
    value, axis = ir.widened(*floats("softmax", x)), dim or 0
    powers = ir.elementwise("exp", value - _reduce_by("max", value, axis, True).handle)
    return divide(tensor(powers), _reduce_by("add", powers, axis, True), exact=bool(ieee_rounding))


@method
def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    """Counts each integer from 0 up to `num_bins`. Other values are left out."""
    values, (size,) = ir.cast(integer(input, "the input"), ir.I64), as_shape(num_bins)
    counted = (values >= 0) & (values < size) & (ir.TRUE if mask is None else truth(mask))
    bins = elementwise.scratch(size, ir.I32)
    ir.store(bins, ir.constant(0, ir.I32))
    hits = ir.Access.gather(bins.base, values * ir.I32.size, counted)
    ir.atomic("add", hits, ir.constant(1, ir.I32), order="relaxed", scope="block")
    return tensor(ir.load(bins, ir.I32))
