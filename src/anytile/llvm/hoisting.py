"""Moves operations out of the loops that do not change their operands.

LLVM offers this only inside its standard pipelines, which double the time that a build takes.
"""

from anytile import ir

_LOOPS = ("for", "while")


def hoist_invariants(block: ir.Block) -> None:
    """Works in place. What lies in a branch stays there, as the branch may be rare."""
    ops: list[ir.Op] = []
    for op in block.ops:
        for region in op.regions:
            hoist_invariants(region)
            if op.name in _LOOPS:
                ops += _take_invariants(region)
        ops.append(op)
    block.ops = ops


def _take_invariants(body: ir.Block) -> list[ir.Op]:
    varying, invariant, rest = set(body.params), [], []
    for op in body.ops:
        if ir.OPERATIONS[op.name].effect == "none" and varying.isdisjoint(op.operands):
            invariant.append(op)
        else:
            rest.append(op)
            varying.update(op.results)
    body.ops = rest
    return invariant
