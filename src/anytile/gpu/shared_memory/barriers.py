"""Inserts the barriers that make a team's threads behave as one program.

Each `phase` says what the accesses after it touch. A barrier goes before it if another thread may
still be in an earlier phase that touches the same memory, and one of the two writes.
"""

from typing import NamedTuple

from anytile import ir
from anytile.gpu.thread_mapping import ThreadMapping


class _Touch(NamedTuple):
    place: range | int | None  # bytes of shared memory, a group of arrays, or anywhere
    writes: bool

    def clashes(self, other: "_Touch") -> bool:
        a, b = self.place, other.place
        if isinstance(a, range) and isinstance(b, range):
            meet = a.start < b.stop and b.start < a.stop
        else:
            meet = a == b or None in (a, b)
        return meet and (self.writes or other.writes)


Pending = frozenset[_Touch]


def _touch_of(phase: ir.Op) -> _Touch:
    if not phase.operands:
        return _Touch(phase.attrs["group"], phase.attrs["writes"])
    assert phase.operands[0].op
    buffer = phase.operands[0].op.attrs
    return _Touch(
        range(buffer["offset"], buffer["offset"] + buffer["bytes"]), phase.attrs["writes"]
    )


def insert_barriers(function: ir.Function, mapping: ThreadMapping) -> None:
    # A block's shared memory may not be written before that block is known to have started.
    starting = [_Touch(range(1 << 32), writes=False)] * (mapping.blocks > 1)
    _Barriers(mapping).block(function.body, frozenset(starting))


class _Barriers:
    def __init__(self, mapping: ThreadMapping) -> None:
        self.mapping = mapping
        self.at_loop_heads: dict[ir.Op, Pending] = {}

    def block(self, block: ir.Block, pending: Pending) -> Pending:
        """Gives what may be unfinished at the end. A second visit only adds barriers."""
        ops, among = [], self.mapping.reach
        opened: Pending = frozenset()  # by the phases just before, whose accesses are yet to come
        for op in block.ops:
            touches = self._touches(op)
            opened = opened if op.name == "phase" else frozenset()
            if op.name == "barrier" or any(a.clashes(b) for a in touches for b in pending):
                if self.mapping.threads > 1:
                    attrs = {"among": among, "with_producer": ""}
                    ops.append(ir.Op("synchronize", (), (), attrs, (), op.location))
                pending = opened
            if op.name != "barrier":
                ops.append(op)
            if op.name == "phase":
                pending, opened = pending | touches, opened | touches
            elif op.name == "halt" or (op.name == "synchronize" and op.attrs["among"] == among):
                pending = frozenset()
            elif op.name == "if":
                pending = frozenset().union(*(self.block(x, pending) for x in op.regions))
            elif op.regions:
                pending = self._loop(op, pending)
        block.ops = ops
        return pending

    def _touches(self, op: ir.Op) -> set[_Touch]:
        """A loop is waited for once, outside it."""
        if op.name in ("for", "while"):
            return {
                _touch_of(x) for region in op.regions for x in region.walk() if x.name == "phase"
            }
        return {_touch_of(op)} if op.name == "phase" else set()

    def _loop(self, op: ir.Op, pending: Pending) -> Pending:
        head = pending | self.at_loop_heads.get(op, pending)
        while True:
            leaving = self.block(op.regions[0], head) if op.name == "while" else head
            again = self.block(op.regions[-1], leaving)
            if again <= head:
                self.at_loop_heads[op] = head
                return leaving
            head |= again
