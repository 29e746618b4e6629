"""In: a branch that sets a flag, and later ones that test it, as an early `return` leaves them.

Out: the later ones lie inside the first. The tiles that it handed on are then used where they were
made, so the index analysis and the view pass can see what they are.
"""

from collections.abc import Sequence
from functools import partial

from anytile import ir

_DEEPEST = 8  # each flag nests the rest of its block one level further


def thread_jumps(function: ir.Function) -> ir.Function:
    blocks = [function.body, *(x for op in function.body.walk() for x in op.regions)]
    threaded = {op for x in blocks for i, op in enumerate(x.ops) if _skips_rest(op, x.ops, i + 1)}
    return _Threading(function, threaded).run() if threaded else function


def _skips_rest(op: ir.Op, ops: Sequence[ir.Op], start: int) -> bool:
    """Whether `op` hands on more than flags, and one of its sides skips `ops[start:]`."""
    if op.name != "if" or all(x.type == (ir.BOOL, ()) for x in op.results):
        return False
    return any(_do_nothing(ops, start, _flags(op, side, {})) for side in op.regions)


def _flags(op: ir.Op, side: ir.Block, known: dict[ir.Value, bool]) -> dict[ir.Value, bool]:
    flags = {}
    for result, x in zip(op.results, side.results, strict=True):
        if x in known or (isinstance(x, ir.Constant) and x.type == (ir.BOOL, ())):
            flags[result] = bool(x.value) if isinstance(x, ir.Constant) else known[x]
    return flags


def _do_nothing(ops: Sequence[ir.Op], start: int, known: dict[ir.Value, bool]) -> bool:
    for op in (ops[i] for i in range(start, len(ops))):
        if op.name not in ("not", "if") or op.operands[0] not in known:
            return False
        if op.name == "not":
            known[op.result] = not known[op.operands[0]]
        elif (side := op.regions[0 if known[op.operands[0]] else 1]).ops:
            return False
        else:
            known |= _flags(op, side, known)
    return start < len(ops)


class _Threading(ir.Rewriter):
    def __init__(self, function: ir.Function, threaded: set[ir.Op]) -> None:
        super().__init__(function)
        self.threaded, self.depth = threaded, 0

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        at = next((i for i, op in enumerate(block.ops) if op in self.threaded), None)
        if at is None or self.depth == _DEEPEST:
            return super().inline(block, arguments)
        op, before, rest = block.ops[at], ir.Block(), ir.Block()
        before.params, before.ops = block.params, block.ops[:at]
        rest.params, rest.ops, rest.results = list(op.results), block.ops[at + 1 :], block.results

        def side(region: ir.Block) -> ir.Values:
            return self.inline(rest, self.inline(region))

        super().inline(before, arguments)
        self.depth += 1
        results = ir.if_(self[op.operands[0]], *(partial(side, x) for x in op.regions))
        self.depth -= 1
        return results
