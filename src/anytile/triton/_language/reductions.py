"""Reductions and scans."""

from collections.abc import Callable

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend import named
from anytile.ir.builder import hoist
from anytile.triton._language import dtypes, elementwise
from anytile.triton._language.casts import convert, integer, number, truth
from anytile.triton._language.functions import floats
from anytile.triton._language.operators import PropagateNan, divide
from anytile.triton._language.state import launch_state
from anytile.triton._language.tensors import (
    Operand,
    as_axis,
    as_shape,
    as_tuple,
    method,
    tensor,
)

Tensors = tensor | tuple[tensor, ...]


def _axis(x: ir.Value, axis: int | None) -> int | None:
    """None stands for every axis."""
    return None if axis is None else as_axis(axis, len(x.shape))


def _result(value: ir.Value, source: ir.Value, axis: int | None, keep_dims: bool) -> tensor:
    if keep_dims:
        shape = tuple(1 if axis in (None, i) else n for i, n in enumerate(source.shape))
        value = ir.reshape(value, shape)
    return tensor(value)


def _reduce_by(name: str, x: ir.Value, axis: int | None, keep_dims: bool, **attrs: bool) -> tensor:
    if (axis := _axis(x, axis)) is None:
        return _result(ir.reduce_all(name, x, **attrs), x, axis, keep_dims)
    return _result(ir.reduce_with(name, x, axis, **attrs), x, axis, keep_dims)


def _flat_unless_along(x: ir.Value, axis: int | None) -> ir.Value:
    return ir.reshape(x, (x.count,)) if axis is None else x


def _operands(input: Tensors) -> list[ir.Value]:
    values = [number(x) for x in as_tuple(input)]
    if len({x.shape for x in values}) != 1:
        raise CompileError(
            f"cannot combine tensors of shapes {[list(x.shape) for x in values]}",
            hint="they must all have one shape",
        )
    return values


def _combined(
    tiles: ir.Values, function: Callable[..., object], by: Callable[..., ir.Values]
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

    if launch_state().debug:
        elementwise.probe(with_conditions, [*tiles, *tiles])
    results = by([*tiles, *[ir.broadcast(ir.TRUE, tiles[0].shape)] * len(assertions)], combine)
    here = ir.current_location()
    for assertion, holds in zip(assertions, results[count:], strict=True):
        ir.set_location(assertion.location)
        ir.emit("assert", [holds], **assertion.attrs)
    ir.set_location(here)
    return results[:count]


@method
def reduce(
    input: Tensors, axis: int | None, combine_fn: Callable[..., object], keep_dims: bool = False
) -> Tensors:
    """Combines the elements along `axis`, or all of them, two at a time by `combine_fn`.

    `combine_fn` must be associative and commutative. A tuple of tensors gives a tuple.
    """
    tiles = _operands(input)
    axis = _axis(tiles[0], axis)
    flat = [_flat_unless_along(x, axis) for x in tiles]
    values = _combined(flat, combine_fn, lambda xs, combine: ir.reduce(xs, axis or 0, combine))
    results = tuple(_result(x, tiles[0], axis, keep_dims) for x in values)
    return results if isinstance(input, tuple) else results[0]


@method
def associative_scan(
    input: Tensors, axis: int, combine_fn: Callable[..., object], reverse: bool = False
) -> Tensors:
    """Gives each element combined with all before it along `axis`, or with `reverse` after it.

    `combine_fn` must be associative. A tuple of tensors gives a tuple.
    """
    tiles = _operands(input)
    axis = as_axis(axis, len(tiles[0].shape))
    values = _combined(tiles, combine_fn, lambda xs, f: ir.scan(xs, axis, f, bool(reverse)))
    results = tuple(map(tensor, values))
    return results if isinstance(input, tuple) else results[0]


def _summable(input: Operand, dtype: dtypes.dtype | None) -> ir.Value:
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
def sum(
    input: Operand,
    axis: int | None = None,
    keep_dims: bool = False,
    dtype: dtypes.dtype | None = None,
) -> tensor:
    """The sum along `axis`, or of all elements. `keep_dims` keeps that axis, with size 1.

    It casts to `dtype` first. Without one, integers of under 32 bits are widened.
    """
    x = _summable(input, dtype)
    return _reduce_by(_operation("add", x), x, axis, keep_dims)


@method
def xor_sum(input: Operand, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The bitwise exclusive or of the integers along `axis`, or of all of them."""
    return _reduce_by("xor", integer(input, "the input of xor_sum"), axis, keep_dims)


@method
def reduce_or(input: Operand, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The bitwise or of the integers along `axis`, or of all of them."""
    return _reduce_by("or", integer(input, "the input of reduce_or"), axis, keep_dims)


def _scan_by(
    name: str, x: ir.Value, axis: int, reverse: bool, dtype: dtypes.dtype | None
) -> tensor:
    if dtype is None and x.dtype is ir.BF16:
        x = ir.widened(x)
    axis = as_axis(axis, len(x.shape))
    return tensor(ir.scan_with(_operation(name, x), x, axis, bool(reverse)))


@method
def cumsum(
    input: Operand, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None
) -> tensor:
    """The running sum along `axis`, each element included. `reverse` starts from the end.

    It casts to `dtype` first. Without one, bfloat16 and integers of under 32 bits are widened.
    """
    return _scan_by("add", _summable(input, dtype), axis, reverse, dtype)


@method
def cumprod(
    input: Operand, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None
) -> tensor:
    """The running product along `axis`, each element included. `reverse` starts from the end."""
    x = number(input) if dtype is None else _summable(input, dtype)
    return _scan_by("mul", x, axis, reverse, dtype)


def _comparable(input: Operand, keeps_narrow: bool) -> ir.Value:
    x = number(input)
    if x.dtype is ir.BF16 or (x.dtype.bits < 32 and not keeps_narrow):
        return ir.cast(x, ir.F32 if x.dtype.is_float else ir.I32)
    return x


def _with_index(
    name: str, input: Operand, axis: int | None, keep_dims: bool, propagates: bool = False
) -> tuple[tensor, ...]:
    axis = _axis(x := _comparable(input, keeps_narrow=True), axis)
    pair = ir.arg_extreme(name, _flat_unless_along(x, axis), axis or 0, propagates)
    return tuple(_result(value, x, axis, keep_dims) for value in pair)


def _extreme(name: str) -> Callable[..., Tensors]:
    summary = (
        f"The {name}imum along `axis`, or of all elements; with `return_indices`, its index too."
    )

    @method
    @named(name, f"{summary}\n\nIt ignores NaN. Types of under 32 bits are widened.")
    def function(
        input: Operand,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
        propagate_nan: bool | PropagateNan = False,
    ) -> Tensors:
        propagates = propagate_nan in (True, PropagateNan.ALL)
        if return_indices:
            return _with_index(name, input, axis, keep_dims, propagates)
        x = _comparable(input, keeps_narrow=False)
        return _reduce_by(name, x, axis, keep_dims, propagate_nan=propagates)

    return function


def _position(name: str) -> Callable[..., tensor]:
    @method
    @named(f"arg{name}", f"The lowest index of the {name}imum along `axis`, or in the flat tile.")
    def function(
        input: Operand,
        axis: int | None = None,
        tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> tensor:
        return _with_index(name, input, axis, keep_dims)[1]

    return function


max, min = _extreme("max"), _extreme("min")
argmax, argmin = _position("max"), _position("min")


@method
def softmax(
    x: Operand, dim: int | None = None, keep_dims: bool | None = None, ieee_rounding: bool = False
) -> tensor:
    """Along `dim`, which is the first axis by default. The result has the shape of `x`."""
    value, axis = ir.widened(*floats("softmax", x)), dim or 0
    powers = ir.elementwise("exp", value - _reduce_by("max", value, axis, True).handle)
    return divide(tensor(powers), _reduce_by("add", powers, axis, True), exact=bool(ieee_rounding))


@method
def histogram(input: Operand, num_bins: int, mask: Operand | None = None) -> tensor:
    """Counts each integer from 0 up to `num_bins`. Other values are left out."""
    values, (size,) = ir.cast(integer(input, "the input"), ir.I64), as_shape(num_bins)
    counted = (values >= 0) & (values < size) & (ir.TRUE if mask is None else truth(mask))
    bins = elementwise.scratch(size, ir.I32)
    ir.store(bins, ir.constant(0, ir.I32))
    hits = ir.Access.gather(bins.base, values * ir.I32.size, counted)
    ir.atomic("add", hits, ir.constant(1, ir.I32), order="relaxed", scope="block")
    return tensor(ir.load(bins, ir.I32))
