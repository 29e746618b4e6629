"""The barriers of warp roles, as counters in scratch memory."""

from collections.abc import Sequence
from enum import IntEnum

from anytile import ir


class Field(IntEnum):
    """The words of one barrier."""

    EXPECTED = 0
    ARRIVED = 1
    BYTES = 2  # that are due
    PHASE = 3  # how many are over


class Words:
    """An array of i32 in scratch."""

    def __init__(self, count: int) -> None:
        self.count, self.base = count, ir.scratch(count * ir.I32.size)
        ir.store(ir.Access.dense(self.base, ir.I32, (count,)), ir.constant(0, ir.I32))

    def _at(self, index: ir.Operand) -> ir.Access:
        return ir.Access.dense(self.base, ir.I32, (), ir.as_i64(index) * ir.I32.size)

    def __getitem__(self, index: ir.Operand) -> ir.Value:
        return ir.load(self._at(index), ir.I32)

    def __setitem__(self, index: ir.Operand, value: ir.Operand) -> None:
        ir.store(self._at(index), ir.constant(0, ir.I32) + value)

    def whole(self) -> ir.Value:
        return ir.load(ir.Access.dense(self.base, ir.I32, (self.count,)), ir.I32)


def first_cells(groups: Sequence[ir.Barriers], blocks: int) -> dict[ir.Barriers, int]:
    """Barriers are numbered by their array, then by their block, and then by their index."""
    firsts, count = {}, 0
    for group in groups:
        firsts[group] = count
        count += len(group.arrivals) * blocks
    return firsts


class Counters:
    """A *cell* is the number of one barrier."""

    def __init__(self, groups: Sequence[ir.Barriers], blocks: int) -> None:
        self.firsts = first_cells(groups, blocks)
        expected = [count for group in groups for count in group.arrivals * blocks]
        self.words = Words(max(len(expected), 1) * len(Field))
        for cell, count in enumerate(expected):
            self.words[cell * len(Field) + Field.EXPECTED.value] = count

    def cell(self, group: ir.Barriers, index: ir.Operand, block: ir.Operand) -> ir.Value:
        block = 0 if group.kind is ir.BarrierKind.CLUSTER else block
        return ir.constant(self.firsts[group], ir.I32) + block * len(group.arrivals) + index

    def get(self, cell: ir.Value, field: Field) -> ir.Value:
        return self.words[cell * len(Field) + field.value]

    def add(self, cell: ir.Value, field: Field, amount: ir.Operand) -> None:
        """Completes the phases that this makes whole."""
        words = {x: self.get(cell, x) + (amount if x is field else 0) for x in Field}
        whole = ir.quotient(words[Field.ARRIVED], words[Field.EXPECTED])
        phases = ir.select(ir.equal(words[Field.BYTES], 0), whole, 0)
        words[Field.ARRIVED] -= phases * words[Field.EXPECTED]
        words[Field.PHASE] += phases
        for x in sorted({field, Field.ARRIVED, Field.PHASE}):
            self.words[cell * len(Field) + x.value] = words[x]

    def leave(self, role: ir.WarpRole, block: int) -> None:
        for group in self.firsts:
            if group.counts_exits:
                self.add(self.cell(group, 0, block), Field.EXPECTED, -role.threads)
