"""In: a branch whose two sides only load a tile from one array. Out: one load, of a chosen address.

A target can then pipeline it.
"""

from __future__ import annotations

from anytile import ir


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


def _paired_loads(branch: ir.Op) -> list[tuple[ir.Op, ir.Op]]:
    """The two loads that give each result, if the branch does nothing else but arithmetic."""
    pairs = []
    for results in zip(*(region.results for region in branch.regions), strict=True):
        first, second = (x.defined_by("load") for x in results)
        if not first or not second or first.attrs != second.attrs or first.attrs["volatile"]:
            return []
        a, b = (ir.Access.split(x.operands)[0] for x in (first, second))
        if a.base is not b.base or a.strides != b.strides:
            return []
        pairs.append((first, second))
    loads = {load for pair in pairs for load in pair}
    others = {op for op in branch.nested() if op not in loads}
    is_plain = all(ir.OPERATIONS[op.name].effect == "none" and not op.regions for op in others)
    is_chained = any(x.op in loads for op in branch.nested() for x in op.operands)
    return pairs if is_plain and not is_chained and loads <= {*branch.nested()} else []


def _merge(branch: ir.Op, pairs: list[tuple[ir.Op, ir.Op]], block: ir.Block) -> None:
    block.ops += [op for op in branch.nested() if op.name != "load"]
    for result, (first, second) in zip(branch.results, pairs, strict=True):
        ir.set_location(first.location)
        sides = zip(first.operands, second.operands, strict=True)
        operands = [a if a is b else ir.select(branch.operands[0], a, b) for a, b in sides]
        result.op = ir.emit("load", operands, [result.type], **first.attrs)
        result.op.results = (result,)
