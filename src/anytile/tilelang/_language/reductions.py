"""Tile operations that combine elements: reductions, scans and matrix products."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from anytile.errors import CompileError
from anytile.frontend import named
from anytile.tilelang._language import moves
from anytile.tilelang._language.buffers import Buffer, Elements, Region, region_of
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import BOOL, FLOAT32, dtype
from anytile.tilelang._language.expr import (
    Axis,
    Expr,
    Operand,
    Size,
    apply,
    cast,
    common,
    constant,
    expr,
    node,
    select,
    truth,
)
from anytile.tilelang._language.hints import check_hints
from anytile.tilelang._language.linear import same

_MAX_EXTENT = 1 << 24
OPERATIONS = {
    "sum": "add",
    "abssum": "add",
    "max": "max",
    "absmax": "max",
    "min": "min",
    "bitand": "and",
    "bitor": "or",
    "bitxor": "xor",
}


def identity(name: str, kind: dtype) -> Expr:
    """The value that the IR's operation `name` leaves others unchanged by."""
    carrier = kind._carrier
    low, high = (-math.inf, math.inf) if kind._is_float else (carrier.lowest, carrier.highest)
    return constant({"max": low, "min": high, "and": -1, "mul": 1}.get(name, 0), kind)


def _axes(region: Region) -> tuple[list[Axis], list[Expr]]:
    """An axis for each of the region's, and where each index is inside the region."""
    extents = [expr(moves.clipped(region, axis)) for axis in range(len(region.shape))]
    if any(extent.bounds[1] > _MAX_EXTENT for extent in extents):
        raise ValueError(f"the shape {list(region.shape)} is too large or has no known bound")
    axes = [Axis(max(extent.bounds[1], 1)) for extent in extents]
    return axes, [axis.index() < extent for axis, extent in zip(axes, extents, strict=True)]


@contextmanager
def _over(axes: Sequence[Axis], inside: Sequence[Expr]) -> Iterator[None]:
    builder = current()
    with builder.over(axes, "tile"), builder.when(_all(inside)):
        yield


def _all(conditions: Sequence[Expr]) -> Expr:
    result = expr(True)
    for condition in conditions:
        result &= condition
    return result


def _dimension(region: Region, dim: int) -> int:
    if not -len(region.shape) <= dim < len(region.shape):
        raise ValueError(f"dim {dim} is out of range for shape {list(region.shape)}")
    return dim % len(region.shape)


def _check_shape(region: Region, shape: Sequence[Size], role: str) -> None:
    """Unit axes do not count."""
    long, wanted = ([n for n in sizes if not same(n, 1)] for sizes in (region.shape, shape))
    if len(long) != len(wanted) or not all(map(same, long, wanted)):
        raise ValueError(f"{role} must have shape {list(shape)}, not {list(region.shape)}")


def _matching(region: Region, axes: Sequence[Axis], shape: Sequence[Size]) -> Expr:
    return region.along([a.index() for a, n in zip(axes, shape, strict=True) if not same(n, 1)])


def _computable(kind: dtype) -> dtype:
    return FLOAT32 if kind._is_coded else dtype(kind._stored_as) if kind.bits < 8 else kind


def _element(region: Region, axes: Sequence[Axis], kind: dtype) -> Expr:
    """An element that is cast to `kind`, in the type that such are combined in."""
    value = region.at([axis.index() for axis in axes])
    return cast(value if kind._is_coded else cast(value, kind), _computable(kind))


def combined(op: str, name: str, value: Expr, axis: Axis, **attrs: Hashable) -> Expr:
    """A "reduce" or a "scan" of `value` along `axis`."""
    if value.dtype is BOOL:
        name = {"add": "or", "max": "or", "min": "and"}.get(name, name)
    if name not in ("min", "max"):
        attrs.pop("propagate_nan", None)
    binds, reads = (axis, []) if op == "reduce" else (None, [axis])
    return node(op, value.dtype, [value], reads, binds=binds, name=name, axis=axis, **attrs)


def reduce(
    buffer: Elements,
    out: Elements,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Mapping[str, object] | None = None,
) -> None:
    """Reduces `buffer` along `dim` into `out`, which lacks that axis or has it with size 1.

    Elements are first cast to the type of `out`. Unless `clear`, the old `out` is merged in, once.
    A maximum or minimum passes over NaNs, unless `nan_propagate`. `batch` is a hint.
    """
    source, target = region_of(buffer), region_of(out)
    if reduce_type not in OPERATIONS:
        raise ValueError(f"there is no reduction {reduce_type!r}")
    if batch < 1:
        raise ValueError(f"`batch` must be at least 1, not {batch}")
    if reduce_type.startswith("bit") and target.dtype._is_float:
        raise ValueError(f"reduce_{reduce_type} needs integers, not {target.dtype}")
    name, dim, kind = OPERATIONS[reduce_type], _dimension(source, dim), _computable(target.dtype)
    shape = [size for axis, size in enumerate(source.shape) if axis != dim]
    _check_shape(target, shape, f"the output of reducing shape {list(source.shape)} along {dim}")
    propagates = bool(nan_propagate or (annotations or {}).get("nan_propagate"))
    attrs = {"propagate_nan": propagates} if name in ("min", "max") else {}

    axes, inside = _axes(source)
    value, neutral = _element(source, axes, target.dtype), identity(name, kind)
    if reduce_type.startswith("abs"):
        neutral = constant(0, kind)
        value = abs(value) if value.bounds[0] < 0 else value
    along, is_inside = axes.pop(dim), inside.pop(dim)
    result = combined("reduce", name, select(is_inside, value, neutral), along, **attrs)
    element = _matching(target, axes, shape)
    if attrs and kind._is_float and not propagates:
        result = apply(name, result, neutral)  # for a row of nothing but NaNs
    if not clear:
        result = apply(name, cast(element, kind), result, **attrs)
    with _over(axes, inside):
        current().store(element, result)


def _extreme(reduce_type: str, summary: str) -> Callable[..., None]:
    @named(f"reduce_{reduce_type}", f"{summary} along `dim`. `reduce` describes the parameters.")
    def reduction(
        buffer: Elements,
        out: Elements,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Mapping[str, object] | None = None,
    ) -> None:
        reduce(buffer, out, reduce_type, dim, clear, batch, nan_propagate, annotations)

    return reduction


def _plain(reduce_type: str, summary: str) -> Callable[..., None]:
    @named(f"reduce_{reduce_type}", f"{summary} along `dim`. `reduce` describes the parameters.")
    def reduction(
        buffer: Elements,
        out: Elements,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        annotations: Mapping[str, object] | None = None,
    ) -> None:
        reduce(buffer, out, reduce_type, dim, clear, batch, annotations=annotations)

    return reduction


reduce_max = _extreme("max", "The maximum")
reduce_min = _extreme("min", "The minimum")
reduce_absmax = _extreme("absmax", "The greatest magnitude")
reduce_sum = _plain("sum", "The sum")
reduce_bitand = _plain("bitand", "The bitwise and")
reduce_bitor = _plain("bitor", "The bitwise or")
reduce_bitxor = _plain("bitxor", "The bitwise exclusive or")


def reduce_abssum(
    buffer: Elements, out: Elements, dim: int = -1, batch: int = 1, annotations: object = None
) -> None:
    """The sum of the magnitudes along `dim`."""
    reduce(buffer, out, "abssum", dim, True, batch)


def _scan(name: str, src: Elements, dst: Elements | None, dim: int, reverse: bool) -> None:
    source, target = region_of(src), region_of(src if dst is None else dst)
    dim, kind = _dimension(source, dim), _computable(target.dtype)
    _check_shape(target, source.shape, "the output of a scan")
    axes, inside = _axes(source)
    value = _element(source, axes, target.dtype)
    value = select(inside[dim], value, identity(name, kind))
    result = combined("scan", name, value, axes[dim], reverse=bool(reverse))
    with _over(axes, inside):
        current().store(_matching(target, axes, source.shape), result)


def cumsum(
    src: Elements,
    dst: Elements | None = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: object = None,
) -> None:
    """The running sum along `dim`, in place unless there is a `dst`."""
    _scan("add", src, dst, dim, reverse)


def cummax(
    src: Elements,
    dst: Elements | None = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: object = None,
) -> None:
    """The running maximum along `dim`, in place unless there is a `dst`."""
    _scan("max", src, dst, dim, reverse)


def _of_all(name: str, buffer: Elements) -> Expr:
    region = region_of(buffer)
    axes, inside = _axes(region)
    result = select(_all(inside), truth(region.at([a.index() for a in axes])), name == "and")
    for axis in reversed(axes):
        result = combined("reduce", name, result, axis)
    return result


def any_of(buffer: Elements) -> Expr:
    """Whether any element of a buffer or a region is not zero."""
    return _of_all("or", buffer)


def all_of(buffer: Elements) -> Expr:
    """Whether no element of a buffer or a region is zero."""
    return _of_all("and", buffer)


def reducer_init(reducer: Buffer, init: Operand | None = None) -> None:
    """Starts a reduction, from `init` or else from its operation's identity."""
    if reducer.data.reduction is None:
        raise TypeError("expected a buffer from T.alloc_reducer")
    moves.fill(reducer, identity(reducer.data.reduction, reducer.dtype) if init is None else init)


def finalize_reducer(
    reducer: Buffer, dst: Elements | None = None, batch: int = 1, annotations: object = None
) -> None:
    """Ends a reduction. The result is in `dst`, or else stays in `reducer`."""
    if dst is not None:
        moves.copy(reducer, dst)


class GemmWarpPolicy(enum.IntEnum):
    """A hint of how warps share out a product."""

    Square = 0
    FullRow = 1
    FullCol = 2


def matrix(x: Elements, name: str, transposed: bool) -> tuple[Region, int, int]:
    region = region_of(x)
    shape = list(region.shape)
    if (
        len(shape) < 2
        or not all(isinstance(n, int) and n > 0 for n in shape)
        or math.prod(shape[:-2]) > 1
    ):
        raise ValueError(f"`{name}` must be a matrix of constant shape, not of shape {shape}")
    rows, columns = map(int, shape[-2:])
    return (region, columns, rows) if transposed else (region, rows, columns)


def gemm(
    A: Elements,
    B: Elements,
    C: Elements,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Operand = False,
    k_pack: int = 1,
    mbar: object = None,
    annotations: object = None,
    **hints: object,
) -> None:
    """`C += A @ B`, or `C = A @ B` if `clear_accum`. A GPU may round float32 inputs to tf32."""
    if mbar is not None:
        raise CompileError("`mbar` is for Blackwell's tensor memory, which is not supported")
    check_hints(hints)
    left, rows, depth = matrix(A, "A", transpose_A)
    right, *right_shape = matrix(B, "B", transpose_B)
    total, *total_shape = matrix(C, "C", False)
    if right_shape[0] != depth or total_shape != [rows, right_shape[1]]:
        raise ValueError(
            f"cannot multiply shapes {[rows, depth]} and {right_shape} into {total_shape}"
        )
    m, k, n = Axis(rows), Axis(depth), Axis(right_shape[1])

    def element(region: Region, *axes: Axis) -> Expr:
        return region.at([0] * (len(region.shape) - 2) + [axis.index() for axis in axes])

    a = element(left, *((k, m) if transpose_A else (m, k)))
    b = element(right, *((n, k) if transpose_B else (k, n)))
    target = element(total, m, n)
    if a.dtype._is_float != b.dtype._is_float or BOOL in (a.dtype, b.dtype, target.dtype):
        raise TypeError(f"cannot multiply {a.dtype} and {b.dtype} into {target.dtype}")
    if a.dtype._is_float != target.dtype._is_float or target.dtype.bits < 16:
        raise TypeError(f"a product of {a.dtype} cannot accumulate in {target.dtype}")
    if a.dtype._is_coded or b.dtype._is_coded or a.dtype._carrier.bits != b.dtype._carrier.bits:
        a, b = common(a, b)
    start = select(clear_accum, constant(0, target.dtype), target)
    with _over([m, n], []):
        product = node("dot", target.dtype, [a, b, start], [m, n], binds=k, axes=(m, k, n))
        current().store(target, product)
