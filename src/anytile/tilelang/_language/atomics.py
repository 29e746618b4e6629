"""Atomic operations on an element, or on each element of a region."""

from __future__ import annotations

from anytile import ir
from anytile.tilelang._language.buffers import Elements, region_of, vector_axis
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import BOOL
from anytile.tilelang._language.expr import (
    EVERY_LANE,
    RUNNING,
    Expr,
    Operand,
    cast,
    expr,
    node,
)
from anytile.tilelang._language.moves import is_point, over_region, paired
from anytile.tilelang._language.tree import Update

_ORDERS: dict[str | None, ir.Order] = {
    None: ir.Order.RELAXED,
    "consume": ir.Order.ACQUIRE,
    **{order.value: order for order in ir.Order if order is not ir.Order.WEAK},
}


class address_of:
    """An element, for the functions that take its address. It is not a number."""

    def __init__(self, element: Elements, *access: object, **extent: object) -> None:
        region = region_of(element)
        self.definition = region.at([0] * len(region.shape))


def _element(x: Elements) -> Expr:
    region = region_of(x)
    if region.dtype.bits < 8 or region.dtype._is_coded or region.dtype is BOOL:
        raise TypeError(f"there are no atomic operations on {region.dtype}")
    return region.at([0] * len(region.shape))


def _order(name: str | None) -> ir.Order:
    if name not in _ORDERS:
        raise ValueError(f"there is no memory order {name!r}")
    return _ORDERS[name]


def _atomic(
    kind: str, dst: Elements, value: Operand, order: str | None, return_prev: bool
) -> Expr | None:
    builder, order, target = current(), _order(order), _element(dst)
    if kind == "or" and not target.dtype._is_integer:
        raise TypeError(f"T.atomic_or needs integers, not {target.dtype}")
    if return_prev:
        if not (is_point(dst) and is_point(value)):
            raise ValueError("`return_prev` needs one element, not a region")
        args = [target, cast(value, target.dtype)]
        reads, call = [RUNNING, EVERY_LANE], object()  # so that no two merge
        return node("atomic", target.dtype, args, reads, name=kind, order=order, call=call)
    if not is_point(value):
        with paired(value, dst) as (source, target):
            builder.emit(Update(target, cast(source, target.dtype), kind, order))
    elif is_point(dst):
        builder.emit(Update(target, cast(value, target.dtype), kind, order))
    else:
        value = cast(builder.let(expr(value)), target.dtype)
        with over_region(region := region_of(dst)) as indices:
            builder.emit(Update(region.along(indices), value, kind, order))
    return None


def atomic_add(
    dst: Elements,
    value: Operand,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: object = None,
) -> Expr | None:
    """Adds to an element, once in each thread that runs it, or to a region, once."""
    return _atomic("add", dst, value, memory_order, return_prev)


def atomic_max(
    dst: Elements,
    value: Operand,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: object = None,
) -> Expr | None:
    """Like `atomic_add`, but keeps the greater value."""
    return _atomic("max", dst, value, memory_order, return_prev)


def atomic_min(
    dst: Elements,
    value: Operand,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: object = None,
) -> Expr | None:
    """Like `atomic_add`, but keeps the lesser value."""
    return _atomic("min", dst, value, memory_order, return_prev)


def atomic_or(dst: Elements, value: Operand, memory_order: str | None = None) -> None:
    """Like `atomic_add`, but sets bits."""
    _atomic("or", dst, value, memory_order, False)


def atomic_load(src: Elements, memory_order: str = "seq_cst") -> Expr:
    """Reads an element that other blocks may write."""
    element = _element(src)
    return node("watch", element.dtype, [element], [RUNNING], order=_order(memory_order))


def atomic_store(dst: Elements, src: Operand, memory_order: str = "seq_cst") -> None:
    """Writes an element that other blocks may read."""
    _atomic("exchange", _element(dst), expr(src), memory_order, False)


def _add_run(dst: Elements, value: Operand, length: int, return_prev: bool) -> None:
    if return_prev:
        raise ValueError("`return_prev` would give a vector, and vector types are not supported")
    lane = vector_axis(length).index()
    target, source = (x.at([0] * (len(x.shape) - 1) + [lane]) for x in map(region_of, (dst, value)))
    atomic_add(target, source)


def atomic_addx2(dst: Elements, value: Operand, return_prev: bool = False) -> None:
    """Adds the two elements that start at `value` to the two that start at `dst`."""
    _add_run(dst, value, 2, return_prev)


def atomic_addx4(dst: Elements, value: Operand, return_prev: bool = False) -> None:
    """Adds the four elements that start at `value` to the four that start at `dst`."""
    _add_run(dst, value, 4, return_prev)
