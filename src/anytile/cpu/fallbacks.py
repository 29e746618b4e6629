"""In: `if guard: load a view, else: gather`. Out: one load, of that view or of the gathered tile.

A branch would copy its result. Now only the rare gather is copied, and the view is read in place.
"""

from anytile import ir
from anytile.cpu.accesses import is_view


def merge_fallbacks(function: ir.Function) -> ir.Function:
    branches = (op for op in function.body.walk() if op.name == "if" and len(op.results) == 1)
    loads = {op: load for op in branches if (load := _only_load(op.regions[0]))}
    return _Merger(function, loads).run() if loads else function


def _only_load(block: ir.Block) -> ir.Op | None:
    """A view's load, if the block does no more than locate it, and yield it, maybe permuted."""
    (result,) = block.results
    permutation = result.defined_by("broadcast_in_dim")
    load = (permutation.operands[0] if permutation else result).defined_by("load")
    if not load or load not in block.ops or load.result.count != result.count:
        return None
    others = (op for op in block.ops if op not in (load, permutation))
    only_locates = all(op.name in ir.ELEMENTWISE and not op.result.shape for op in others)
    is_plain = is_view(load) and not ir.is_strong(load) and result.dtype is not ir.MEMORY
    return load if only_locates and is_plain else None


class _Merger(ir.Rewriter):
    def __init__(self, function: ir.Function, loads: dict[ir.Op, ir.Op]) -> None:
        super().__init__(function)
        self.loads = loads

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if not (load := self.loads.get(op)):
            return super().rewrite(op, operands)
        (guard,), (then, otherwise), loaded = operands, op.regions, load.result
        permutation = then.results[0].defined_by("broadcast_in_dim")
        axes = permutation.attrs["axes"] if permutation else range(len(loaded.shape))
        spare = ir.Access.dense(ir.scratch(loaded.count * loaded.dtype.size), *loaded.type)
        ir.if_(~guard, lambda: ir.store(spare, ir.compact(self.inline(otherwise)[0], axes)))
        for each in then.ops:
            ir.set_location(each.location)
            given = self.operands(each)
            if each is load:
                pairs = zip(given, spare.operands, strict=False)
                given = [*(x if x.shape else ir.select(guard, x, y) for x, y in pairs), given[-1]]
            self.values[each.result] = super().rewrite(each, given)[0]
        return [self[then.results[0]]]
