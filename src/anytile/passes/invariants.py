"""In: loops that compute the same tile in every iteration. Out: they compute it once, before."""

from anytile import ir


def hoist_invariants(function: ir.Function) -> ir.Function:
    """Changes `function` in place, and returns it. What a branch guards stays there."""
    _hoist_within(function.body)
    return function


def _hoist_within(block: ir.Block) -> None:
    ops: list[ir.Op] = []
    for op in block.ops:
        for region in op.regions:
            _hoist_within(region)
            if op.name in ("for", "while"):
                ops += _take_invariants(region)
        ops.append(op)
    block.ops = ops


def _take_invariants(body: ir.Block) -> list[ir.Op]:
    changing, taken, kept = set(body.params), [], []
    for op in body.ops:
        is_pure = ir.OPERATIONS[op.name].effect == "none" and not op.regions
        if is_pure and changing.isdisjoint(op.operands):
            taken.append(op)
        else:
            kept.append(op)
            changing.update(op.results)
    body.ops = kept
    return taken
