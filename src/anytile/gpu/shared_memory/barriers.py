"""Inserts the barriers that make a program's threads behave as one.

Each `memory_effect` marker says what the accesses after it touch. A barrier goes before it if
another thread may still be at an earlier one that touches the same memory, and one of them writes.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from anytile import ir
from anytile.errors import CompileError
from anytile.gpu.shared_memory.owners import Owners
from anytile.gpu.thread_ir import Among
from anytile.gpu.thread_mapping import ThreadMapping

_COLLECTIVE = ("thread_barrier", "shuffle_lanes", "reduce_lanes", "shared_address")


class _Effect(NamedTuple):
    place: range | int | None  # bytes of shared memory, a group of arrays, or anywhere
    writes: bool
    owners: Owners | None = None
    family: Hashable = None  # such as atomics that commute, or the first thread's own accesses

    def conflicts(self, other: "_Effect") -> bool:
        a, b = self.place, other.place
        if isinstance(a, range) and isinstance(b, range):
            meet = a.start < b.stop and b.start < a.stop
        else:
            meet = a == b or None in (a, b)
        are_related = self.family is not None and self.family == other.family
        if are_related or not (meet and (self.writes or other.writes)):
            return False
        if self.owners and other.owners and self.owners.buffer is other.owners.buffer:
            return self.owners.meets(other.owners)
        return True


Pending = frozenset[_Effect]


def _effect_of(marker: ir.Op) -> _Effect:
    place = marker.attrs["group"]
    if marker.operands:
        assert marker.operands[0].op
        buffer = marker.operands[0].op.attrs
        place = range(buffer["offset"], buffer["offset"] + buffer["bytes"])
    return _Effect(place, marker.attrs["writes"], marker.attrs["owners"], marker.attrs["family"])


def _is_barrier(op: ir.Op, among: Among) -> bool:
    return op.attrs.get("among") is among or (op.name == "named_barrier" and op.attrs["waits"])


def insert_barriers(
    function: ir.Function, mapping: ThreadMapping, divergent: Collection[ir.Op] = ()
) -> None:
    """Threads may part ways at the `divergent` loops and branches, so those get none inside."""
    pending: Pending = frozenset()
    if mapping.blocks > 1:  # a block's shared memory may not be written until it has started
        pending = frozenset([_Effect(range(1 << 32), writes=False)])
    _Barriers(mapping, divergent).block(function.body, pending)


class _Barriers:
    def __init__(self, mapping: ThreadMapping, divergent: Collection[ir.Op]) -> None:
        self.mapping, self.divergent = mapping, divergent
        self.at_loop_heads: dict[ir.Op, Pending] = {}

    def block(self, block: ir.Block, pending: Pending) -> Pending:
        """Gives what may be unfinished at the end. A second visit only adds barriers."""
        ops, among = [], self.mapping.barrier_scope
        opened: Pending = frozenset()  # by the markers just before, whose accesses are yet to come
        for op in block.ops:
            effects = self._effects(op)
            opened = opened if op.name == "memory_effect" else frozenset()
            if any(a.conflicts(b) for a in effects for b in pending):
                if self.mapping.threads > 1:
                    ops.append(ir.Op("thread_barrier", (), (), {"among": among}, (), op.location))
                pending = opened
            ops.append(op)
            if op.name == "memory_effect":
                own = {_effect_of(op)} if op.attrs["lasts"] else set()
                pending, opened = pending | own, opened | own
            elif op.name in ("halt", "roles_barrier") or _is_barrier(op, among):
                pending = frozenset()
            elif op.name == "next_program":
                pending = frozenset(x for x in pending if isinstance(x.place, range))
            elif op in self.divergent:
                _refuse_collectives(op)
                pending |= effects
            elif op.name in ("if", "roles"):
                pending = frozenset().union(*(self.block(x, pending) for x in op.regions))
            elif op.regions:
                pending = self._loop(op, pending)
        block.ops = ops
        return pending

    def _effects(self, op: ir.Op) -> set[_Effect]:
        """A loop is waited for once, outside it."""
        ops = op.nested() if op.name in ("for", "while") or op in self.divergent else [op]
        return {_effect_of(x) for x in ops if x.name == "memory_effect" and x.attrs["follows"]}

    def _loop(self, op: ir.Op, pending: Pending) -> Pending:
        head = pending | self.at_loop_heads.get(op, pending)
        while True:
            leaving = self.block(op.regions[0], head) if op.name == "while" else head
            again = self.block(op.regions[-1], leaving)
            if again <= head:
                self.at_loop_heads[op] = head
                return leaving
            head |= again


def _refuse_collectives(divergent: ir.Op) -> None:
    for op in divergent.nested():
        if op.name in _COLLECTIVE:
            raise CompileError(
                "this needs all the threads of the program, but only some of them get here",
                op.location,
                "move it out of the loop or branch whose condition depends on the thread's number",
            )
