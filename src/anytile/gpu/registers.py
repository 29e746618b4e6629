"""Estimates how many registers a program's tiles need, before they have layouts."""

from collections.abc import Sequence

from anytile import ir
from anytile.gpu.layouts.assignment import cheap_tiles
from anytile.gpu.thread_ir import WORD_BYTES
from anytile.passes.analysis.uses import use_counts
from anytile.passes.views import indexing_operations

FULL_FILE_THREADS = 256  # so many can use all the registers that there are
TILE_REGISTERS = 216  # of such a thread's; the rest hold addresses and temporaries

_VIEWS = ("broadcast_in_dim", "reshape")


def overflows_registers(function: ir.Function) -> bool:
    """Whether it would spill much, however many threads it had."""
    return peak_registers(function) > FULL_FILE_THREADS * 232


def peak_registers(function: ir.Function) -> int:
    """The most 32-bit registers that tiles hold at once, in all the threads of a program."""
    ops = list(function.body.walk())
    free = cheap_tiles(function) | _only_multiplied(ops)
    free |= _made_on_demand(function, free)
    if packs := any(op.name == "dot" for op in ops):  # only a vector's first address is needed
        free |= {op.result for op in indexing_operations(function)}

    def held(values: Sequence[ir.Value]) -> set[ir.Value]:
        tiles = map(_viewed, values)
        return {x for x in tiles if x.shape and x not in free and not isinstance(x, ir.Constant)}

    def words(x: ir.Value) -> int:
        return x.count * max(x.dtype.size, 1 if packs else WORD_BYTES) // WORD_BYTES

    def peak(block: ir.Block, live: set[ir.Value]) -> int:
        """Walks backwards, and leaves in `live` what the block needs from before it."""
        live |= held(block.results)
        most = 0
        for op in reversed(block.ops):
            if op.name not in _VIEWS:
                most = max(most, sum(map(words, live)))
                live.difference_update(op.results)
                for region in op.regions:
                    most = max(most, peak(region, live))
                live |= held(op.operands)
        live.difference_update(block.params)
        return most

    return peak(function.body, set())


def _viewed(x: ir.Value) -> ir.Value:
    while op := x.defined_by(*_VIEWS):
        x = op.operands[0]
    return x


def _made_on_demand(function: ir.Function, free: set[ir.Value]) -> set[ir.Value]:
    """Tiles that are computed from broadcast vectors, each element just as it is needed."""
    uses, found = use_counts(function.body), set[ir.Value]()

    def is_at_hand(x: ir.Value) -> bool:
        return isinstance(x, ir.Constant) or x in free or x in found or _viewed(x).count < x.count

    for block in (function.body, *(x for op in function.body.walk() for x in op.regions)):
        ops = [op for op in block.ops if op.name in ir.ELEMENTWISE and op.result.shape]
        reductions = [op for op in block.ops if op.name == "reduce"]
        operands = {
            _viewed(x)
            for op in (*ops, *reductions)
            for x in op.operands
            if _viewed(x).count == x.count
        }
        for op in ops:
            if uses[op.result] == 1 and op.result in operands and all(map(is_at_hand, op.operands)):
                found.add(op.result)
    return found


def _only_multiplied(ops: Sequence[ir.Op]) -> set[ir.Value]:
    """The loaded tiles that only dots read, which they do from shared memory."""
    operands: set[ir.Value] = set()
    others: set[ir.Value] = set()
    for op in (op for op in ops if op.name not in _VIEWS):
        count = 2 if op.name == "dot" else 0
        operands.update(map(_viewed, op.operands[:count]))
        others.update(map(_viewed, op.operands[count:]))
    return {x for x in operands - others if x.defined_by("load")}
