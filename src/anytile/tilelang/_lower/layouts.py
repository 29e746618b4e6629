"""Says where an element lies in a global tensor that `T.annotate_layout` has rearranged."""

from __future__ import annotations

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import dense_strides
from anytile.tilelang._language.dtypes import INT64
from anytile.tilelang._language.expr import Expr, Size, cast
from anytile.tilelang._language.linear import Linear, linear, same
from anytile.tilelang._lower.substitution import with_values


def positions(element: Expr, layout: tree.Arrangement) -> list[tuple[Linear, Size]]:
    """Each index into the layout's dense array, and its stride."""
    buffer, indices = element.attrs["buffer"], list(element.args)
    if buffer.dtype.bits != layout.bits:
        raise ValueError(f"`{buffer.name}` has a layout, and is viewed with another size of type")
    if len(buffer.shape) != len(layout.shape) or not all(map(same, buffer.shape, layout.shape)):
        pairs = zip(indices, dense_strides(buffer.shape), strict=True)
        flat = sum((cast(index, INT64) * stride for index, stride in pairs), cast(0, INT64))
        sizes = zip(layout.shape, dense_strides(layout.shape), strict=True)
        indices = [flat // stride % size for size, stride in sizes]
    values = dict(zip(layout.indices, indices, strict=True))
    forms = [_separated(linear(with_values(x, values))) for x in layout.outputs]
    return list(zip(forms, dense_strides(layout.output_shape), strict=True))


def _separated(form: Linear) -> Linear:
    """With `k * 4 + i // 8` for `(k * 32 + i) // 8`, so that only a scalar moves with `k`."""
    total = Linear({}, form.offset)
    for atom, factor in form.terms.items():
        if isinstance(atom, Expr) and atom.op in ("idiv", "rem"):
            total += _divided(atom) * factor
        else:
            total += Linear({atom: factor})
    return total


def _divided(x: Expr) -> Linear:
    dividend, divisor = x.args
    if not divisor.is_constant or (n := int(divisor)) < 1:
        return Linear({x: 1})
    if x.attrs["rounding"] != "down" and dividend.bounds[0] < 0:
        return Linear({x: 1})
    whole, others = _separated(linear(dividend)).divided(n)
    rest = others.as_type(x.dtype)
    return whole + linear(rest // n) if x.op == "idiv" else linear(rest % n)
