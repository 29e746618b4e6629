"""In: an instrumented function with warp roles. Out: one that tells Python of each *event*.

An event is an operation on a barrier or a queue, or an access that may race. The kernel writes
its number and its scalars to a record, as i64 words, and then calls back.
"""

import ctypes
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.check.state import Event, Header
from anytile.errors import Location

_WORD = ir.I64.size
_SILENT = ("warp_roles", "block_rank", "block_offset")
# Beside the operations' own names:
STARTS, PASSES, ENDS, PROGRAM_ENDS = "starts", "passes", "ends", "program ends"
GLOBAL_ACCESS = "global access"


class RoleEvent(NamedTuple):
    name: str
    role: int
    attrs: ir.Attrs
    location: Location | None
    words: int
    shape: ir.Shape = ()  # of an access, whose record may have tiles after its words
    has_tiles: bool = False


class Occurrence(NamedTuple):
    event: RoleEvent
    number: int
    block: int
    operands: Sequence[int]
    address: int  # of the record

    def tiles(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """An access's offsets and mask."""
        shape, start = self.event.shape, self.address + self.event.words * _WORD
        count = int(np.prod(shape))
        raw = memoryview((ctypes.c_char * (count * (_WORD + 1))).from_address(start))
        offsets = np.frombuffer(raw, np.int64, count)
        mask = np.frombuffer(raw, bool, count, count * _WORD)
        return offsets.reshape(shape), mask.reshape(shape)


def occurrence_at(address: int, events: Sequence[RoleEvent]) -> Occurrence:
    event = events[ctypes.c_int64.from_address(address).value]
    number, block, *operands = (ctypes.c_int64 * event.words).from_address(address)[:]
    return Occurrence(event, number, block, operands, address)


def with_events(
    function: ir.Function, on_chip: Container[int], in_global: Container[int]
) -> tuple[ir.Function, list[RoleEvent]]:
    """It is given the numbers of the sites to follow. The last parameter is the launch's state."""
    if not ir.roles_of(function):
        return function, []
    tracer = _Tracer(function, on_chip, in_global)
    return tracer.run(), tracer.events


class _Tracer(ir.Rewriter):
    def __init__(
        self, function: ir.Function, on_chip: Container[int], in_global: Container[int]
    ) -> None:
        super().__init__(function)
        self.on_chip, self.in_global, self.events = on_chip, in_global, list[RoleEvent]()
        self.role: int | None = None
        self.rank: ir.Value = ir.constant(0, ir.I32)
        watches = [op for op in function.body.walk() if op.name == "watch"]
        lanes = max((op.operands[2].count for op in watches), default=0)
        words = max((len(op.operands) for op in watches), default=0) + 5
        self.record_bytes = words * _WORD + lanes * (_WORD + 1)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "warp_roles":
            return self._roles(op)
        site = op.attrs["site"] if op.name == "watch" and self.role is not None else 0
        if site in self.in_global:
            self._tell(GLOBAL_ACCESS, op)
        elif site in self.on_chip:
            access = ir.Access.split(operands)[0]
            is_view = ir.equals(access.offsets, 0) and ir.equals(access.mask, 1)
            scalars = access.start, *access.strides, *access.lows, *access.highs
            self._tell(op.name, op, scalars, access.shape, () if is_view else operands[2:4])
        elif op.name in ir.ROLE_OPERATIONS and op.name not in _SILENT:
            self._tell(op.name, op, operands)
        results = super().rewrite(op, operands)
        if op.name == "barrier_wait":
            self._tell(PASSES, op)
        return results

    def _roles(self, op: ir.Op) -> ir.Values:
        self.record, regions = ir.scratch(self.record_bytes), []
        for self.role, region in enumerate(op.regions):
            regions.append(block := ir.Block())
            with ir.inside(block):
                self.rank = ir.emit("block_rank", (), [(ir.I32, ())]).result
                self._tell(STARTS, op)
                self.inline(region)
                self._tell(ENDS, op)
        ir.emit(op.name, (), (), regions, **op.attrs)
        self.rank = ir.constant(0, ir.I32)
        self._tell(PROGRAM_ENDS, op)
        return ()

    def _tell(
        self,
        name: str,
        op: ir.Op,
        scalars: ir.Values = (),
        shape: ir.Shape = (),
        tiles: ir.Values = (),
    ) -> None:
        words = [ir.as_i64(len(self.events)), *map(ir.as_i64, (self.rank, *scalars))]
        role = self.role or 0
        self.events.append(
            RoleEvent(name, role, op.attrs, op.location, len(words), shape, bool(tiles))
        )
        at = 0
        for x in (*words, *tiles):
            ir.store(ir.Access.dense(self.record, *x.type, at), x)
            at += x.count * x.dtype.size
        state = self.result.body.params[-1]
        other, callback = (
            ir.Access.dense(state, ir.I64, (), field.offset)
            for field in (Header.other, Header.callback)
        )
        ir.store(other, ir.address_of(self.record))
        ir.call("anytile_invoke", ir.load(callback, ir.I64, volatile=True), int(Event.IN_ROLE))
