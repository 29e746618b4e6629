"""Sorting, by a bitonic network whose steps are a loop, so that its code does not grow."""

from collections.abc import Callable

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language.casts import number
from anytile.triton._language.shapes import sliced
from anytile.triton._language.tensors import as_axis, builtin, method, static_int, tensor


def _exchange(keys: ir.Value, axis: int, pattern: ir.Value) -> ir.Value:
    """Orders each pair of elements whose indices differ by the bits of `pattern`."""
    own = ir.coordinates(keys.shape, axis)
    other, size = own ^ pattern, keys.shape[axis]
    if size & (size - 1):  # as if the missing elements were the greatest, and so stayed put
        other = ir.select(other < size, other, own)
    theirs = ir.take_along(keys, axis, other)
    if keys.dtype.bits == 64:  # whose minimum is no one instruction
        return ir.select((keys < theirs) ^ (own < other), theirs, keys)
    return ir.select(own < other, ir.minimum(keys, theirs), ir.maximum(keys, theirs))


def _merge(keys: ir.Value, axis: int, levels: ir.Value, mirrors: bool) -> ir.Value:
    """Sorts runs of 2**levels elements: bitonic ones, or with `mirrors` pairs of sorted halves."""

    def step(level: ir.Value, carried: ir.Values) -> list[ir.Value]:
        bit = ir.elementwise("shl", 1, level)
        pattern = ir.select(ir.equal(level, levels - 1), 2 * bit - 1, bit) if mirrors else bit
        return [_exchange(carried[0], axis, pattern)]

    return ir.for_(levels - 1, -1, -1, [keys], step)[0]


def _sorted(keys: ir.Value, axis: int, levels: int) -> ir.Value:
    first = ir.constant(1, ir.I32)
    return ir.for_(first, levels + 1, 1, [keys], lambda n, x: [_merge(x[0], axis, n, True)])[0]


def _with_keys(
    x: tensor, dim: int | None, descending: bool, order: Callable[[ir.Value, int, int], ir.Value]
) -> tensor:
    """Runs `order` on integers that ascend as `x` should. NaN is the greatest value."""
    value = number(x)
    axis, dtype = as_axis(-1 if dim is None else dim, len(value.shape)), value.dtype
    signed = ir.integer_type(max(dtype.bits, 8))

    def reflect_negatives(bits: ir.Value) -> ir.Value:
        return ir.select(bits < 0, bits ^ signed.highest, bits)

    if dtype.is_float:
        keys = reflect_negatives(ir.bitcast(value, signed))
        keys = ir.select(ir.is_nan(value), signed.highest, keys)
    else:
        keys = ir.cast(value, signed) if dtype is ir.BOOL else value
    levels = (value.shape[axis] - 1).bit_length()
    keys = ~order(~keys, axis, levels) if descending else order(keys, axis, levels)
    return tensor(
        ir.bitcast(reflect_negatives(keys), dtype) if dtype.is_float else ir.cast(keys, dtype)
    )


@method
def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts along `dim`, which is the last axis by default. NaN is the greatest value."""
    return _with_keys(x, dim, descending, _sorted)


@builtin
def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts along `dim` elements that first rise and then fall, sooner than `sort` does."""

    def order(keys: ir.Value, axis: int, levels: int) -> ir.Value:
        if keys.shape[axis] != 1 << levels:  # with its padding, the run is no longer bitonic
            return _sorted(keys, axis, levels)
        return _merge(keys, axis, ir.constant(levels, ir.I32), False)

    return _with_keys(x, dim, descending, order)


@method
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The `k` greatest elements along `dim` in order, or the least if not `descending`."""
    ordered, k = sort(x, dim, descending), static_int(k, "k")
    axis = as_axis(-1 if dim is None else dim, len(ordered.shape))
    if not 0 < k <= ordered.shape[axis]:
        raise CompileError(f"{x} has no top {k}", hint=f"k must be from 1 to {ordered.shape[axis]}")
    return sliced(ordered, axis, 0, k)
