"""Unrolls small loops and starts all their loads first, so that several are in flight at once."""

from collections.abc import Sequence

from anytile import ir, passes
from anytile.gpu.linear_layout import log2
from anytile.gpu.thread_ir import VECTOR_BYTES
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import constant_range, may_load_early, needed_by
from anytile.ir.builder import hoist

_MOST_INSTRUCTIONS = 1024
_NOT_UNROLLED = ("for", "while", "dot")


def unroll_loops(function: ir.Function, mapping: ThreadMapping, most: int) -> ir.Function:
    factors = unroll_factors(function, mapping, most)
    if not factors:
        return function
    unrolled = _Unrolling(function, factors).run()
    if any(op.name == "if" for loop in factors for op in loop.nested()):
        return passes.drop_settled_bounds(unrolled)  # such as a test for the first iteration
    return unrolled


def unroll_factors(function: ir.Function, mapping: ThreadMapping, most: int) -> dict[ir.Op, int]:
    """For the loops that are unrolled. Only one that loads little is unrolled `most` times."""
    loops = (op for op in function.body.walk() if op.name == "for")
    factors = {op: _copies(function, op, mapping, most) for op in loops}
    return {op: count for op, count in factors.items() if count > 1}


def _only_computes_and_stores(op: ir.Op) -> bool:
    """Whether its regions do, if it has any."""
    names = {x.name for x in op.nested()} - {"store", "if"}
    return all(ir.OPERATIONS[name].effect == "none" and name != "dot" for name in names)


def _writes(op: ir.Op) -> bool:
    """Or has some other effect, itself or in its regions."""
    return any(ir.acts(x) and x.name != "load" for x in (op, *op.nested()))


def _early(ops: Sequence[ir.Op]) -> set[ir.Op]:
    """The loads, and all that must come before them.

    A later iteration's address may come from a write, which must not pass the writes before it.
    """
    loads, writes = [op for op in ops if op.name == "load"], [*filter(_writes, ops)]
    needed = needed_by(loads, ops)
    while writes and writes[-1] not in needed:
        writes.pop()
    return needed_by([*loads, *writes], ops)


def _copies(function: ir.Function, loop: ir.Op, mapping: ThreadMapping, most: int) -> int:
    ops = loop.regions[0].ops
    loads = [op for op in ops if op.name == "load"]
    if (
        not loads
        or any(op.name in _NOT_UNROLLED or not _only_computes_and_stores(op) for op in ops)
        or not may_load_early(function, loop, loads)
        or any(map(_writes, needed_by(loads, ops)))
    ):
        return 1

    def share(count: int) -> int:
        return max(count // mapping.threads, 1)

    instructions = sum(share(x.count) for op in loop.nested() for x in op.results)
    in_flight = sum(share(op.result.count) * max(op.result.dtype.size, 2) for op in loads)
    fitting = most * VECTOR_BYTES // in_flight
    if indices := constant_range(*loop.operands[:3]):
        most = min(most, len(indices))
        fitting *= 2 if len(indices) == 2 else 1  # what is no longer carried makes room
    most = min(fitting, most)
    return 1 << log2(min(most, _MOST_INSTRUCTIONS // instructions) or 1)


class _Unrolling(ir.Rewriter):
    def __init__(self, function: ir.Function, copies: dict[ir.Op, int]) -> None:
        super().__init__(function)
        self.copies = copies

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.copies:
            return super().rewrite(op, operands)
        (start, stop, step, *initial), copies = operands, self.copies[op]

        def iterations(first: ir.Value, count: int, carried: ir.Values) -> ir.Values:
            block, index = ir.Block(), start + ir.cast(first, start.dtype) * step
            with ir.inside(block):
                for copy in range(count):
                    carried = self.inline(op.regions[0], [index + step * copy, *carried])
            early = _early(block.ops)
            block.ops.sort(key=lambda x: x not in early)
            hoist(block)
            return carried

        trips = ir.trip_count(start, stop, step)
        whole = trips & -copies
        carried = ir.for_(0, whole, copies, initial, lambda i, x: iterations(i, copies, x))
        if isinstance(trips, ir.Constant):
            return iterations(whole, trips.value % copies, carried)
        return ir.for_(whole, trips, 1, carried, lambda i, x: iterations(i, 1, x))
