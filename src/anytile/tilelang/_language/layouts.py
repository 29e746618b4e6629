"""Layouts. One of a global tensor says where its elements lie in the array; any other is a hint."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from anytile.tilelang._language.buffers import Buffer, Shape, sizes_of
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import INT64, TypeName
from anytile.tilelang._language.dtypes import dtype as dtype_of
from anytile.tilelang._language.expr import Expr, Operand, Size, Var, cast, expr, plain
from anytile.tilelang._language.linear import linear
from anytile.tilelang._language.tree import Arrangement, Assert

Forward = Callable[..., Operand | Sequence[Operand]]


class Layout:
    """Where a buffer's elements lie: `forward_fn` maps their indices to those of a dense array.

    It has an effect only on a global tensor.
    """

    def __init__(self, shape: Shape, forward_fn: Forward) -> None:
        self._shape, self._forward = shape, forward_fn


class OnChipLayout(Layout):
    """A layout for shared memory or registers. It is accepted, and has no effect."""

    def __init__(self, *description: object, **named: object) -> None:
        pass


class Fragment(OnChipLayout):
    """Which thread holds each of a fragment's elements. It is accepted, and has no effect."""


def get_swizzle_layout(
    row_idx: Size, col_idx: Size, row_size: int, dtype: TypeName, swizzle_bytes: int | None = None
) -> tuple[Size, Size, Size]:
    """An element's panel, row and column, once pieces of 16 bytes are spread over the banks."""
    piece = 128 // dtype_of(dtype).bits
    pieces = (swizzle_bytes or min(128, row_size * 16 // piece)) // 16  # in a panel's row
    panel, column = col_idx // (pieces * piece), col_idx % (pieces * piece)
    return panel, row_idx, column ^ row_idx % 8 // (8 // pieces) * piece


def annotate_layout(layout_map: Mapping[Buffer, Layout | Forward]) -> None:
    """Says where the elements of each global tensor lie, for the whole of this kernel."""
    for buffer, given in layout_map.items():
        if not buffer.data.is_global:
            continue
        layout = Layout(buffer.shape, given) if callable(given) else given
        if not isinstance(layout, Layout) or isinstance(layout, OnChipLayout):
            raise TypeError(f"the global tensor `{buffer.name}` needs a `T.Layout` or a function")
        arrangement = current().kernel.layouts[buffer.data] = _traced(layout, buffer)
        count, name = _count(buffer.shape), buffer.name
        _require(_count(arrangement.shape) == count, f"`{name}` has another size than its layout")
        _require(
            _count(arrangement.output_shape) <= count,
            f"the layout of `{name}` has the shape {list(arrangement.output_shape)}, "
            "which is larger than the tensor",
        )


def _count(shape: Sequence[Size]) -> Expr:
    return expr(math.prod(cast(size, INT64) for size in shape))


def _require(condition: Expr, message: str) -> None:
    if not condition.is_constant and condition.is_host:
        current().before_kernel(Assert(condition, message))
    elif condition.is_constant and not condition:
        raise ValueError(message)


def _traced(layout: Layout, buffer: Buffer) -> Arrangement:
    shape = sizes_of(layout._shape)
    indices = [Var("index", bounds=(0, max(expr(n).bounds[1] - 1, 0))) for n in shape]
    results = layout._forward(*indices)
    outputs = [expr(x) for x in (results if isinstance(results, Sequence) else [results])]
    for x in outputs:
        if not x.dtype._is_integer or x.leaves.difference(indices, x.symbols):
            raise ValueError("a layout must give integers that depend only on its indices")
    sizes = dict(zip(indices, shape, strict=True))
    extents = [plain(_greatest(x, sizes) + 1) for x in outputs]
    return Arrangement(shape, buffer.dtype.bits, indices, outputs, extents)


def _greatest(x: Expr, sizes: Mapping[Var, Size]) -> Size:
    """Interval arithmetic, as in the original, where a size may be known only at a launch."""
    if x.is_host:
        return x
    if isinstance(x, Var):
        return sizes[x] - 1
    if not x.symbols and all(isinstance(n, int) for i, n in sizes.items() if i in x.leaves):
        return linear(x).bounds[1]
    if x.op == "cast":
        return _greatest(x.args[0], sizes)
    first, last = x.args[0], x.args[-1]
    if x.op == "add":
        return _greatest(first, sizes) + _greatest(last, sizes)
    if x.op == "sub":
        return _greatest(first, sizes) - (last if last.is_host else last.bounds[0])
    if x.op == "mul" and min(first.bounds[0], last.bounds[0]) >= 0:
        return _greatest(first, sizes) * _greatest(last, sizes)
    if x.op in ("idiv", "rem", "shr") and last.is_host and last.bounds[0] >= 0:
        most = _greatest(first, sizes)
        return last - 1 if x.op == "rem" else most // last if x.op == "idiv" else most >> last
    return x.bounds[1]
