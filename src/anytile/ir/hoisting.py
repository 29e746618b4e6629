"""Moves operations out of the loops that do not change their operands."""

import math

from anytile.ir.core import Block, Function, Op
from anytile.ir.operations import OPERATIONS

_LOOPS = ("for", "while")


def hoist_invariants(function: Function, longest: float = math.inf) -> Function:
    """Works in place. What lies in a branch stays there, as the branch may be rare.

    Nothing leaves a loop of more than `longest` operations, which could keep little in registers.
    """
    _hoist_within(function.body, longest)
    return function


def _hoist_within(block: Block, longest: float) -> int:
    """Gives the number of operations in `block`, at any depth."""
    ops: list[Op] = []
    total = len(block.ops)
    for op in block.ops:
        for region in op.regions:
            total += (size := _hoist_within(region, longest))
            if op.name in _LOOPS and size <= longest:
                ops += _take_invariants(region)
        ops.append(op)
    block.ops = ops
    return total


def _take_invariants(body: Block) -> list[Op]:
    varying, invariant, rest = set(body.params), [], []
    for op in body.ops:
        if (
            OPERATIONS[op.name].effect == "none"
            and not op.regions
            and varying.isdisjoint(op.operands)
        ):
            invariant.append(op)
        else:
            rest.append(op)
            varying.update(op.results)
    body.ops = rest
    return invariant
