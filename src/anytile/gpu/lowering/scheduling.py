"""In: thread IR, which does each operation for all its registers. Out: one register at a time.

The assembler keeps close to the order that it is given. A long formula such as Philox would
otherwise hold the temporaries of all of a thread's elements at once.
"""

from collections import Counter
from itertools import groupby

from anytile import ir, passes

_LONG_RUN = 512


def order_depth_first(function: ir.Function) -> None:
    """Works in place. Only arithmetic moves, and never past anything else."""
    uses = passes.use_counts(function.body)
    for block in (function.body, *(x for op in function.body.walk() for x in op.regions)):
        ops: list[ir.Op] = []
        for is_pure, group in groupby(block.ops, _is_pure):
            run = list(group)
            inside = Counter(x for op in run for x in op.operands)
            needed = [op for op in run if any(uses[x] > inside[x] for x in op.results)]
            ops += _depth_first(needed, set(run)) if is_pure and len(run) >= _LONG_RUN else run
        block.ops = ops


def _is_pure(op: ir.Op) -> bool:
    return ir.OPERATIONS[op.name].effect == "none" and not op.regions


def _depth_first(roots: list[ir.Op], left: set[ir.Op]) -> list[ir.Op]:
    ordered, pending = [], roots[::-1]
    while pending:
        op = pending[-1]
        if sources := [x.op for x in reversed(op.operands) if x.op and x.op in left]:
            pending += sources
        elif pending.pop() in left:
            left.remove(op)
            ordered.append(op)
    return ordered
