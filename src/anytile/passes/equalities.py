"""In: a 64-bit index tile compared with a scalar, as in `offsets == label`. Out: its iota compared.

The scalar takes over the index's sums and widening casts, so each lane needs one 32-bit comparison.
"""

from anytile import ir


def narrow_equalities(function: ir.Function) -> ir.Function:
    found = {op: sides for op in function.body.walk() if (sides := _sides(op))}

    class Narrowing(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op not in found:
                return super().rewrite(op, operands)
            tile, scalar = (self[x] for x in found[op])
            is_equal = _equals(tile, ir.compact(scalar, ()))
            return [is_equal if op.name == "eq" else ~is_equal]

    return Narrowing(function).run() if found else function


def _sides(op: ir.Op) -> tuple[ir.Value, ir.Value] | None:
    if op.name not in ("eq", "ne") or op.operands[0].dtype not in (ir.I64, ir.U64):
        return None
    tile, scalar = sorted(op.operands, key=ir.is_uniform)
    return (tile, scalar) if ir.is_uniform(scalar) and _counts(tile) else None


def _step(tile: ir.Value) -> ir.Value | None:
    """The tile that this one is, but for a broadcast, a wider type or a scalar term."""
    if op := tile.defined_by("add"):
        other, term = sorted(op.operands, key=ir.is_uniform)
        return other if ir.is_uniform(term) else None
    if op := tile.defined_by("cast"):
        source = op.operands[0]
        is_wider = source.dtype.is_integer and source.dtype.bits < tile.dtype.bits
        return source if is_wider and not op.attrs["saturate"] else None
    return op.operands[0] if (op := tile.defined_by("broadcast_in_dim")) else None


def _counts(tile: ir.Value) -> bool:
    while source := _step(tile):
        tile = source
    return bool(tile.defined_by("iota")) and tile.count <= tile.dtype.highest


def _equals(tile: ir.Value, scalar: ir.Value, is_possible: ir.Value = ir.TRUE) -> ir.Value:
    op, source = tile.op, _step(tile)
    assert op
    if not source:
        is_possible &= (scalar >= 0) & (scalar < tile.count)
        return ir.equal(ir.iota(tile.count), ir.select(is_possible, ir.cast(scalar, ir.I32), -1))
    if op.name == "add":
        term = op.operands[1 - op.operands.index(source)]
        return _equals(source, scalar - ir.compact(term, ()), is_possible)
    if op.name == "cast":
        narrow = ir.cast(scalar, source.dtype)
        return _equals(source, narrow, is_possible & ir.equal(ir.cast(narrow, tile.dtype), scalar))
    return ir.broadcast_in_dim(_equals(source, scalar, is_possible), tile.shape, op.attrs["axes"])
