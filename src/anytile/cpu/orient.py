"""In: any accesses. Out: each is a scalar, a gather, or a view along its last axis.

No access keeps a unit axis, and an axis that is known to be contiguous comes last.
"""

from collections.abc import Sequence

from anytile import ir


def orient_accesses(function: ir.Function) -> ir.Function:
    return _Orienter(function).run()


def _kept_axes(op: ir.Op, access: ir.Access, size: int) -> list[int]:
    gathered = access.gathered_axes

    def repeats(k: int) -> bool:
        facts = (access.strides[k], 0), (access.lows[k], 0), (access.highs[k], access.shape[k])
        return op.name == "load" and k not in gathered and all(ir.equals(*x) for x in facts)

    axes = [k for k, length in enumerate(access.shape) if length > 1 and not repeats(k)]
    if op.name == "atomic":
        return axes
    contiguous = [k for k in axes if k not in gathered and ir.equals(access.strides[k], size)]
    return sorted(axes, key=lambda k: k in contiguous[-1:])


def _along(access: ir.Access, axes: Sequence[int]) -> ir.Access:
    live = ir.TRUE
    for k in set(range(len(access.shape))) - set(axes):
        live &= access.lows[k] < access.highs[k]
    strides, lows, highs = (
        [xs[k] for k in axes] for xs in (access.strides, access.lows, access.highs)
    )
    mask = ir.compact(access.mask, axes)
    if axes:
        highs[0] = ir.select(live, highs[0], 0)
    return ir.Access(
        ir.compact(access.base, axes if ir.varying_axes(access.base) else ()),
        access.start,
        ir.compact(access.offsets, axes),
        mask if axes else mask & live,
        tuple(strides),
        tuple(lows),
        tuple(highs),
    )


class _Orienter(ir.Rewriter):
    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name not in ir.ACCESSES:
            return super().rewrite(op, operands)
        access, data = ir.Access.split(operands)
        shape, axes = access.shape, _kept_axes(op, access, data[0].dtype.size)
        access = _along(access, axes)
        is_gather = len(axes) - 1 in access.gathered_axes or access.base.shape
        if is_gather:
            access = access.as_gather()
        if op.name != "load":
            data = [ir.compact(x, axes) for x in data]
        types = [(x.dtype, access.shape) for x in op.results]
        results = ir.emit(op.name, [*access.operands, *data], types, **op.attrs).results
        return [ir.broadcast_in_dim(x, shape, axes) for x in results]
