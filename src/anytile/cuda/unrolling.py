"""Unrolls small loops and starts all their loads first, so that several are in flight at once."""

from collections.abc import Sequence

from anytile import ir
from anytile.cuda.team import Team
from anytile.ir.builder import hoist
from anytile.ir.layout import log2

Values = Sequence[ir.Value]

REGISTERS_IN_FLIGHT = 32
MOST_COPIES = 8
_MOST_INSTRUCTIONS = 2048
_OBSTACLES = ("for", "while", "if", "dot", "halt", "scratch")


def unroll_loops(function: ir.Function, team: Team) -> ir.Function:
    loops = (op for op in function.body.walk() if op.name == "for")
    copies = {op: count for op in loops if (count := _copies(function, op, team)) > 1}
    return _Unrolling(function, copies).run() if copies else function


def _copies(function: ir.Function, loop: ir.Op, team: Team) -> int:
    ops = loop.regions[0].ops
    loads = [op for op in ops if op.name == "load"]
    written = [op.operands[0] for op in ops if op.name in ("store", "atomic")]
    if (
        not loads
        or any(op.name in _OBSTACLES or ir.is_fence(op) or op.attrs.get("volatile") for op in ops)
        or any(ir.may_overlap(function, op.operands[0], x) for op in loads for x in written)
        or any(op.name == "atomic" for op in _needed_by(loads, ops))
    ):
        return 1

    def share(x: ir.Value) -> int:
        return max(x.count // team.threads, 1)

    registers = sum(share(op.result) * max(op.result.dtype.size // 4, 1) for op in loads)
    instructions = sum(share(x) for op in ops for x in op.results)
    most = min(REGISTERS_IN_FLIGHT // registers, _MOST_INSTRUCTIONS // instructions, MOST_COPIES)
    return 1 << log2(most or 1)


def _needed_by(roots: Sequence[ir.Op], ops: Sequence[ir.Op]) -> set[ir.Op]:
    needed = set(roots)
    for op in reversed(ops):
        if op in needed:
            users = [op, *(inner for region in op.regions for inner in region.ops)]
            needed.update(x.op for user in users for x in user.operands if x.op)
            needed.update(x.op for region in op.regions for x in region.results if x.op)
    return needed.intersection(ops)


def _trip_count(start: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
    unsigned = ir.integer_type(start.dtype.bits, signed=False)
    distance = ir.cast(ir.select(step > 0, stop - start, start - stop), unsigned)
    count = ir.quotient(distance - 1, ir.cast(ir.absolute(step), unsigned)) + 1
    return ir.select(ir.range_is_entered(start, stop, step), count, 0)


class _Unrolling(ir.Rewriter):
    def __init__(self, function: ir.Function, copies: dict[ir.Op, int]) -> None:
        super().__init__(function)
        self.copies = copies

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op not in self.copies:
            return super().rewrite(op, operands)
        (start, stop, step, *initial), copies = operands, self.copies[op]

        def iterations(first: ir.Value, count: int, carried: Values) -> Values:
            block, index = ir.Block(), start + ir.cast(first, start.dtype) * step
            with ir.inside(block):
                for copy in range(count):
                    carried = self.inline(op.regions[0], [index + step * copy, *carried])
            early = _needed_by([x for x in block.ops if x.name == "load"], block.ops)
            block.ops.sort(key=lambda x: x not in early)
            hoist(block)
            return carried

        trips = _trip_count(start, stop, step)
        whole = trips & -copies
        carried = ir.for_(0, whole, copies, initial, lambda i, x: iterations(i, copies, x))
        return ir.for_(whole, trips, 1, carried, lambda i, x: iterations(i, 1, x))
