"""Moves operations out of the loops that do not change their operands."""

from anytile.ir.core import Block, Function, Op
from anytile.ir.operations import OPERATIONS

_LOOPS = ("for", "while")


def hoist_invariants(function: Function) -> Function:
    """Works in place. What lies in a branch stays there, as the branch may be rare."""
    _hoist_within(function.body)
    return function


def _hoist_within(block: Block) -> None:
    ops: list[Op] = []
    for op in block.ops:
        for region in op.regions:
            _hoist_within(region)
            if op.name in _LOOPS:
                ops += _take_invariants(region)
        ops.append(op)
    block.ops = ops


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
