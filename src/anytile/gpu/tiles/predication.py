"""In: a loop that loads under a branch. Out: the loads before the branch, masked by its condition.

They can then start an iteration early, as the other loads of the loop do.
"""

from dataclasses import replace
from itertools import takewhile

from anytile import ir, passes
from anytile.gpu.tiles.loops import needed_by

_NOT_STREAMING = ("for", "while", "dot", "halt")


def predicate_loads(function: ir.Function) -> ir.Function:
    if any(op.name == "asm" for op in function.body.walk()):
        return function  # its threads may disagree on a condition
    loops = (op for op in function.body.walk() if op.name == "for" and _streams(op))
    branches = (op for loop in loops for op in loop.regions[0].ops if op.name == "if")
    early = {op: found for op in branches if any(found := [*map(_early, op.regions)])}
    return passes.remove_dead_code(_Predication(function, early).run()) if early else function


def _streams(loop: ir.Op) -> bool:
    return all(op.name not in _NOT_STREAMING for op in loop.nested())


def _is_plain_load(op: ir.Op) -> bool:
    is_plain = op.name == "load" and not op.attrs["volatile"] and not ir.is_fence(op)
    return is_plain and not ir.is_scratch(op.operands[0])


def _early(region: ir.Block) -> list[ir.Op]:
    """The loads that come before any effect, with what their addresses need."""

    def may_move(op: ir.Op) -> bool:
        return _is_plain_load(op) or (ir.OPERATIONS[op.name].effect == "none" and not op.regions)

    ops = list(takewhile(may_move, region.ops))
    needed = needed_by([*filter(_is_plain_load, ops)], ops)
    return [op for op in ops if op in needed]


class _Predication(ir.Rewriter):
    def __init__(self, function: ir.Function, early: dict[ir.Op, list[list[ir.Op]]]) -> None:
        super().__init__(function)
        self._early = early
        self._moved = {op for regions in early.values() for ops in regions for op in ops}

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op in self._moved:
            return [self[x] for x in op.results]
        if op in self._early:
            for ops, is_taken in zip(self._early[op], (operands[0], ~operands[0]), strict=True):
                for each in ops:
                    self._move(each, is_taken)
            ir.set_location(op.location)
        return super().rewrite(op, operands)

    def _move(self, op: ir.Op, is_taken: ir.Value) -> None:
        operands = self.operands(op)
        ir.set_location(op.location)
        if op.name == "load":
            access, data = ir.Access.split(operands)
            operands = [*replace(access, mask=access.mask & is_taken).operands, *data]
        self.values.update(zip(op.results, super().rewrite(op, operands), strict=True))
