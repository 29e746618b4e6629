"""Gives the work of starting the tensor engine's copies to a warp of its own.

That warp, the *producer*, runs just the copies of a per-thread program, and the loops and
arithmetic around them. It goes as far ahead of the team as the gates allow. The other warps of its
warpgroup only come to its barriers, which so hold the whole block.
"""

from collections.abc import Sequence

from anytile import ir, passes
from anytile.gpu import words
from anytile.gpu.layouts.linear import log2
from anytile.gpu.thread_mapping import ThreadMapping, thread_index
from anytile.ir.threads import WARP, WARPGROUP

Values = Sequence[ir.Value]

# Registers change hands between whole warpgroups, so the producer comes with three idle warps.
SERVED_THREADS = 2 * WARPGROUP
_PRODUCER_REGISTERS, _TEAM_REGISTERS = 24, 240
_REPEATABLE = ("halt", "shared_buffer", "program_id", "num_programs")


def _starts_copies(op: ir.Op) -> bool:
    return op.name == "if" and any(x.name == "gate_expect" for x in op.regions[0].ops)


def split_off_producer(function: ir.Function) -> ir.Function | None:
    """Takes the copies out of `function`, unless they need something that only the team knows."""
    ops = list(function.body.walk())
    # A user's inline PTX may count on the threads of the block, as `bar.sync` does.
    if not any(map(_starts_copies, ops)) or any(op.name == "asm" for op in ops):
        return None
    producer = passes.remove_dead_code(_Producer(function).run())
    if any(op.name == "unknown" for op in producer.body.walk()):
        return None
    _remove_copies(function)
    return producer


def _remove_copies(function: ir.Function) -> ir.Function:
    for block in [function.body, *(x for op in function.body.walk() for x in op.regions)]:
        block.ops = [op for op in block.ops if not _starts_copies(op)]
    return passes.remove_dead_code(function)


class _Producer(ir.Rewriter):
    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if _starts_copies(op):
            whole = ir.Rewriter(self.function)
            whole.values = self.values
            return whole.rewrite(op, [ir.emit("elect", [ir.TRUE], [(ir.BOOL, ())]).result])
        if (
            ir.OPERATIONS[op.name].effect == "none"
            or op.regions
            or op.name in _REPEATABLE
            or op.attrs.get("read_only")
            or op.attrs.get("with_producer")
        ):
            return super().rewrite(op, operands)
        return ir.emit("unknown", (), [x.type for x in op.results]).results


class _Copy(ir.Rewriter):
    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op.name in ir.ELEMENTWISE:  # it has been simplified already
            return ir.emit(op.name, operands, [op.result.type], **op.attrs).results
        return super().rewrite(op, operands)


def join_roles(function: ir.Function, producer: ir.Function, mapping: ThreadMapping) -> ir.Function:
    """The program of the whole block."""
    result, first = ir.Function(function.name, function.parameters), mapping.threads // WARP
    idler = _remove_copies(_Copy(producer).run())
    with ir.building(result) as params:
        warp = words.same_in_warp(thread_index() >> log2(WARP))

        def play(role: ir.Function) -> None:
            _Copy(role).inline(role.body, params)

        def produce() -> None:
            ir.emit("give_registers", keep=_PRODUCER_REGISTERS)
            ir.if_(ir.equal(warp, first), lambda: play(producer), lambda: play(idler))

        def consume() -> None:
            ir.emit("take_registers", total=_TEAM_REGISTERS)
            play(function)

        ir.if_(warp >= first, produce, consume)
    return result
