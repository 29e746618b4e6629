"""In: loads of what the program has just loaded or stored. Out: uses of the tile that it has.

A norm that makes two passes over a row reloads it, even where one tile holds the whole row.
"""

from collections.abc import Hashable, Iterator

from anytile import ir, passes
from anytile.gpu.tiles.loops import may_synchronise, polls_of

_LARGEST_TILE = 4096  # a larger one may be reloaded on purpose, to spare registers


def forward_tiles(function: ir.Function) -> ir.Function:
    ops = list(function.body.walk())
    if any(op.name == "dot" for op in ops) or may_synchronise(function, ops) or polls_of(function):
        return function
    blocks = (function.body, *(x for op in ops for x in op.regions))
    sources = dict(pair for block in blocks for pair in _sources(function, block))

    class Forwarding(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if (source := sources.get(op)) is None:
                return super().rewrite(op, operands)
            if source.name == "load" and source.operands[-1] is op.operands[-1]:
                return [self[source.result]]
            access, (fill,) = ir.Access.split(operands)
            tile = self[source.result if source.name == "load" else source.operands[-1]]
            return [ir.select(access.live_lanes(), tile, fill)]

    return passes.remove_dead_code(Forwarding(function).run()) if sources else function


def _sources(function: ir.Function, block: ir.Block) -> Iterator[tuple[ir.Op, ir.Op]]:
    """Each load that can be spared, with the earlier access of the same elements."""
    known: dict[Hashable, ir.Op] = {}
    for op in block.ops:
        for inner in (op, *op.nested()):
            if inner.name in ("store", "atomic"):
                base = inner.operands[0]
                known = {
                    key: x
                    for key, x in known.items()
                    if not ir.may_overlap(function, base, x.operands[0])
                }
            elif ir.acts(inner) and inner.name not in ("barrier", "halt"):
                known = {}
        if op.name not in ("load", "store") or not _is_plain(op):
            continue
        key = *op.operands[:-1], op.operands[-1].dtype
        if op.name == "load" and key in known:
            yield op, known[key]
        elif op.name == "load" or _has_distinct_lanes(op):
            known[key] = op


def _is_plain(op: ir.Op) -> bool:
    is_small = 1 < ir.Access.split(op.operands)[0].offsets.count <= _LARGEST_TILE
    return is_small and not ir.is_strong(op) and op.attrs["cache"] is not ir.Cache.GLOBAL


def _has_distinct_lanes(store: ir.Op) -> bool:
    """Otherwise a lane could read back what another stored."""
    access, (value,) = ir.Access.split(store.operands)
    axes = []
    for stride, size, high in zip(access.strides, access.shape, access.highs, strict=True):
        if size > 1 and not isinstance(stride, ir.Constant):
            return False
        if size > 1 and isinstance(stride, ir.Constant):
            axes.append((abs(stride.value), high.value if isinstance(high, ir.Constant) else size))
    reach = value.dtype.size
    for step, count in sorted(axes):
        if step < reach or step >> 40:
            return False
        reach += step * max(count - 1, 0)
    return ir.is_uniform(access.offsets) and not access.base.shape
