"""In: a chain of dots that adds up the slices along K of two tiles. Out: one dot of the tiles.

A kernel that is written for `mma.sync` steps along K itself. Its slices would be loaded apart, in
rows too short for TMA.
"""

from collections.abc import Mapping
from typing import NamedTuple

from anytile import ir, passes
from anytile.gpu.block_ir import unpermuted
from anytile.gpu.tiles.cuts import slice_starts


class _Slice(NamedTuple):
    tile: ir.Value
    is_transposed: bool
    span: range  # along K


def join_dots(function: ir.Function) -> ir.Function:
    dots = [op for op in function.body.walk() if op.name == "dot" and _slices(op)]
    uses = passes.use_counts(function.body) if dots else {}
    firsts = {op: first for op in dots if (first := _first_of_chain(op, uses))}

    class Joining(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op in firsts:
                wholes = [
                    ir.permute(self[x.tile], (1, 0)) if x.is_transposed else self[x.tile]
                    for x in _slices(op)
                ]
                operands = [*wholes, self[firsts[op].operands[2]]]
            return super().rewrite(op, operands)

    return passes.remove_dead_code(Joining(function).run()) if firsts else function


def _slice(operand: ir.Value, k_axis: int) -> _Slice | None:
    part, axes = unpermuted(operand)
    if len(operand.shape) != 2 or {*axes} != {0, 1} or len(axes) != 2:
        return None
    if not (part.op and (starts := slice_starts(part.op))):
        return None
    tile, k = part.op.operands[0], list(axes).index(k_axis)
    if starts[1 - k] or part.shape[1 - k] != tile.shape[1 - k]:
        return None
    return _Slice(tile, k != k_axis, range(starts[k], starts[k] + part.shape[k]))


def _slices(dot: ir.Op) -> list[_Slice]:
    """Of both operands, if they are the same part of K. A narrow sum rounds at each dot."""
    a, b = _slice(dot.operands[0], 1), _slice(dot.operands[1], 0)
    return [a, b] if a and b and a.span == b.span and not dot.result.dtype.is_narrow_float else []


def _first_of_chain(last: ir.Op, uses: Mapping[ir.Value, int]) -> ir.Op | None:
    """If the chain covers all of K in order, and nothing else sees its partial sums."""
    a, b = _slices(last)
    if {a.tile.shape[not a.is_transposed], b.tile.shape[b.is_transposed]} != {a.span.stop}:
        return None
    dot, start = last, a.span.start
    while start > 0:
        earlier = dot.operands[2].defined_by("dot")
        if not earlier or uses[earlier.result] > 1 or earlier.attrs != last.attrs:
            return None
        slices = _slices(earlier)
        if [x._replace(span=a.span) for x in slices] != [a, b] or slices[0].span.stop != start:
            return None
        dot, start = earlier, slices[0].span.start
    return dot if start == 0 else None
