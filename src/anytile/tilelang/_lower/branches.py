"""In: a branch whose two sides only load a tile from one array. Out: one load, of a chosen address.

A target can then pipeline it. A side may clear what lies past a bound, as that for a tail does.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from anytile import ir


class _Side(NamedTuple):
    load: ir.Op
    clearing: ir.Op | None = None  # the `select` that makes zeros of its lanes past a bound


def merge_loads(block: ir.Block) -> None:
    """Works in place, while `block` is being built."""
    ops, block.ops = block.ops, []
    for op in ops:
        for region in op.regions:
            with ir.inside(region):
                merge_loads(region)
        if op.name == "if" and op.results and (pairs := _paired_loads(op)):
            _merge(op, pairs, block)
        else:
            block.ops.append(op)


def _side(x: ir.Value) -> _Side | None:
    clearing = x.defined_by("select")
    if not (load := (clearing.operands[1] if clearing else x).defined_by("load")):
        return None
    if clearing:
        zeros = clearing.operands[2], load.operands[-1]
        is_cleared = all(isinstance(y, ir.Constant) and not ir.bits_of(y) for y in zeros)
        return _Side(load, clearing) if is_cleared and _bound(clearing.operands[0]) else None
    return _Side(load)


def _bound(mask: ir.Value) -> ir.Op | None:
    """The comparison, if `mask` is that of 32-bit indices with a scalar."""
    view = mask.defined_by("broadcast_in_dim")
    test = (view.operands[0] if view else mask).defined_by("lt", "le")
    is_bound = test and test.operands[1].dtype is ir.I32 and ir.is_uniform(test.operands[1])
    return test if is_bound else None


def _paired_loads(branch: ir.Op) -> list[tuple[_Side, _Side]]:
    """The two sides of each result, if the branch does nothing else but arithmetic."""
    pairs = []
    for results in zip(*(region.results for region in branch.regions), strict=True):
        first, second = map(_side, results)
        if not first or not second or first.load.attrs != second.load.attrs:
            return []
        a, b = (ir.Access.split(x.load.operands)[0] for x in (first, second))
        if a.base is not b.base or a.strides != b.strides or first.load.attrs["volatile"]:
            return []
        pairs.append((first, second))
    inner, own = {*branch.nested()}, _operations(pairs)
    is_plain = all(ir.OPERATIONS[op.name].effect == "none" and not op.regions for op in inner - own)
    readers = inner - {side.clearing for pair in pairs for side in pair}
    is_chained = any(x.op in own for op in readers for x in op.operands)
    return pairs if is_plain and not is_chained and own <= inner else []


def _operations(pairs: list[tuple[_Side, _Side]]) -> set[ir.Op]:
    return {op for pair in pairs for side in pair for op in side if op}


def _merge(branch: ir.Op, pairs: list[tuple[_Side, _Side]], block: ir.Block) -> None:
    (condition,), own = branch.operands, _operations(pairs)
    block.ops += [op for op in branch.nested() if op not in own]
    for result, (first, second) in zip(branch.results, pairs, strict=True):
        ir.set_location(first.load.location)
        sides = zip(first.load.operands, second.load.operands, strict=True)
        access, data = ir.Access.split(
            [a if a is b else ir.select(condition, a, b) for a, b in sides]
        )
        for side, is_taken in (first, condition), (second, ~condition):
            if side.clearing:
                mask = _only_if(is_taken, side.clearing.operands[0])
                access = replace(access, mask=access.mask & mask)
        result.op = ir.emit("load", [*access.operands, *data], [result.type], **first.load.attrs)
        result.op.results = (result,)


def _only_if(condition: ir.Value, mask: ir.Value) -> ir.Value:
    """`mask | ~condition`, in the form of a bound, which keeps the load a view."""
    test, view = _bound(mask), mask.defined_by("broadcast_in_dim")
    assert test
    index, limit = map(ir.as_i64, (test.operands[0], ir.compact(test.operands[1], ())))
    inside = ir.elementwise(test.name, index, ir.select(condition, limit, ir.I32.highest + 1))
    return ir.broadcast_in_dim(inside, mask.shape, view.attrs["axes"]) if view else inside
