"""Reductions and scans. They keep the dtype, except that booleans count as int32."""

from collections.abc import Callable, Sequence

from anytile import frontend, ir
from anytile.cutile._exception import TileError, TileSyntaxError, TileTypeError
from anytile.cutile._language import operands, rounding
from anytile.cutile._language.casts import convert, numeric, widen
from anytile.cutile._language.context import BadArgument, operation
from anytile.cutile._language.dtypes import Kind, bool_, int32
from anytile.cutile._language.operands import Ints, Operand, Operands
from anytile.cutile._language.tile import Tile
from anytile.cutile._numeric_semantics import RoundingMode
from anytile.errors import CompileError
from anytile.frontend import named

Tiles = Tile | tuple[Tile, ...]
Reduction = Callable[..., Tile]


def _arithmetic(x: Operand, what: str) -> Tile:
    if (x := operands.tile(x)).dtype._kind is Kind.RESTRICTED_FLOAT:
        raise TileTypeError(
            f"Non-arithmetic dtype {x.dtype} is unsupported for {what}",
            hint="cast it with .astype(ct.float32)",
        )
    return convert(x, int32) if x.dtype is bool_ else x


def _combiner(
    name: str, x: Tile, *options: object, **attrs: object
) -> tuple[ir.Value, ir.Combiner]:
    """`x` in the type that it accumulates in, and the operation `name` on that."""
    build = rounding.builder(name, x.dtype, *options, **attrs)
    wide = ir.widened(x._value)
    return wide, lambda left, right: [build(left[0], right[0])]


def _narrowed(value: ir.Value, like: Tile, rounding_mode: RoundingMode | None = None) -> ir.Value:
    mode = operands.choice(rounding_mode or RoundingMode.RN, RoundingMode, "rounding_mode")
    return ir.cast(value, like.dtype._ir, rounding.DIRECTIONS.get(mode, "nearest"))


def _axes(axis: Ints | None, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    axes = sorted(operands.axis(each, rank) for each in operands.as_tuple(axis))
    for each in axes:
        if axes.count(each) > 1:
            raise BadArgument("axis", f"Repeated reduction axis {each}")
    return axes


def _reduced_shape(shape: ir.Shape, axes: Sequence[int], keepdims: bool) -> ir.Shape:
    keeps = operands.constant_bool(keepdims, "keepdims")
    return tuple(1 if i in axes else size for i, size in enumerate(shape) if keeps or i not in axes)


def _reduce(
    name: str,
    x: Operand,
    axis: Ints | None,
    keepdims: bool,
    rounding_mode: RoundingMode | None,
    flush: bool,
    **attrs: object,
) -> Tile:
    x = _arithmetic(x, "reduction")
    axes = _axes(axis, x.ndim)
    value, combine = _combiner(name, x, rounding_mode, flush, **attrs)
    for done, each in enumerate(axes):
        (value,) = ir.reduce([value], each - done, combine)
    shape = _reduced_shape(x.shape, axes, keepdims)
    return Tile(ir.reshape(_narrowed(value, x, rounding_mode), shape))


def _total(name: str, in_ir: str) -> Reduction:
    @operation
    @named(name, f"The {name} along an axis, a tuple of axes, or by default all of them.")
    def apply(
        x: Operand,
        /,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        rounding_mode: RoundingMode | None = None,
        flush_to_zero: bool = False,
    ) -> Tile:
        return _reduce(in_ir, x, axis, keepdims, rounding_mode, flush_to_zero)

    return apply


def _extreme(name: str) -> Reduction:
    @operation
    @named(name, f"The {name} along axes, as for `sum`. A NaN loses, unless `propagate_nan`.")
    def apply(
        x: Operand,
        /,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        flush_to_zero: bool = False,
        propagate_nan: bool = False,
    ) -> Tile:
        propagates = operands.constant_bool(propagate_nan, "propagate_nan")
        return _reduce(name, x, axis, keepdims, None, flush_to_zero, propagate_nan=propagates)

    return apply


def _position(name: str) -> Reduction:
    @operation
    @named(f"arg{name}", f"The first index of the {name} along `axis`, or in the flattened tile.")
    def apply(
        x: Operand,
        /,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        propagate_nan: bool = False,
    ) -> Tile:
        x = operands.tile(x)
        value = numeric(convert(x, int32) if x.dtype is bool_ else x)
        if axis is None:
            value, along = ir.reshape(value, (value.count,)), 0
        else:
            along = operands.axis(axis, x.ndim)
        propagates = operands.constant_bool(propagate_nan, "propagate_nan")
        _, index = ir.arg_extreme(name, value, along, propagates)
        return Tile(ir.reshape(index, _reduced_shape(x.shape, _axes(axis, x.ndim), keepdims)))

    return apply


def _running(name: str, in_ir: str) -> Reduction:
    @operation
    @named(f"cum{name}", f"The running {name} along `axis`, each element included.")
    def apply(
        x: Operand,
        /,
        axis: int = 0,
        *,
        reverse: bool = False,
        rounding_mode: RoundingMode | None = None,
        flush_to_zero: bool = False,
    ) -> Tile:
        x = _arithmetic(x, "scans")
        value, combine = _combiner(in_ir, x, rounding_mode, flush_to_zero)
        backwards = operands.constant_bool(reverse, "reverse")
        (value,) = ir.scan([value], operands.axis(axis, x.ndim), combine, backwards)
        return Tile(_narrowed(value, x, rounding_mode))

    return apply


sum, prod = _total("sum", "add"), _total("prod", "mul")
min, max = _extreme("min"), _extreme("max")
argmin, argmax = _position("min"), _position("max")
cumsum, cumprod = _running("sum", "add"), _running("prod", "mul")


def _custom(
    build: Callable[..., Sequence[ir.Value]],
    x: Tiles,
    axis: int,
    func: Callable[..., object],
    identity: Operands,
) -> tuple[list[Tile], int]:
    """Calls `build` as `ir.reduce` is called. The identity is checked, but is not needed."""
    tiles = [operands.tile(each) for each in operands.as_tuple(x)]
    identities = operands.as_tuple(identity)
    if not tiles or len(identities) != len(tiles):
        raise BadArgument("identity", f"it has {len(identities)} values, for {len(tiles)} tiles")
    for each in identities:
        if not isinstance(operands.known(each), int | float):
            raise operands.wrong("identity", "a scalar constant", each)
    trace = frontend.current_trace.get()
    assert trace is not None

    def combine(left: Sequence[ir.Value], right: Sequence[ir.Value]) -> list[ir.Value]:
        pairs = zip([*left, *right], tiles * 2, strict=True)
        results = operands.as_tuple(
            trace.policy.call(func, [Tile(v, t.dtype) for v, t in pairs], {})
        )
        if len(results) != len(tiles):
            raise BadArgument("func", f"it returns {len(results)} values, for {len(tiles)} tiles")
        what = "result of the combining function"
        return [
            widen(operands.scalar(result, what), tile.dtype, what)
            for result, tile in zip(results, tiles, strict=True)
        ]

    shape = ir.broadcast_shapes(*(tile.shape for tile in tiles))
    axis = operands.axis(axis, len(shape))
    try:
        values = build([ir.broadcast(tile._value, shape) for tile in tiles], axis, combine)
    except TileError:
        raise
    except CompileError as error:  # The IR refuses what is not arithmetic.
        raise TileSyntaxError(error.message, error.location, error.hint) from None
    return [Tile(value, tile.dtype) for value, tile in zip(values, tiles, strict=True)], axis


@operation
def reduce(
    x: Tiles,
    /,
    axis: int,
    func: Callable[..., object],
    identity: Operands,
    *,
    keepdims: bool = False,
) -> Tiles:
    """Reduces a tile, or a tuple of them, by an associative and commutative `func`.

    `func` takes a scalar of each tile, then another of each, and gives one of each.
    """
    results, axis = _custom(ir.reduce, x, axis, func, identity)
    if operands.constant_bool(keepdims, "keepdims"):
        shape = (*results[0].shape[:axis], 1, *results[0].shape[axis:])
        results = [Tile(ir.reshape(each._value, shape), each.dtype) for each in results]
    return tuple(results) if isinstance(x, tuple | list) else results[0]


@operation
def scan(
    x: Tiles,
    /,
    axis: int,
    func: Callable[..., object],
    identity: Operands,
    *,
    reverse: bool = False,
) -> Tiles:
    """The running `reduce`. `func` need not commute: it takes what has gone before first."""
    backwards = operands.constant_bool(reverse, "reverse")
    results, _ = _custom(lambda *args: ir.scan(*args, reverse=backwards), x, axis, func, identity)  # type: ignore[misc]
    return tuple(results) if isinstance(x, tuple | list) else results[0]
