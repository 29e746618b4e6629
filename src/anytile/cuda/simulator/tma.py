"""Adds to the thread interpreter the tensor copy engine, and the gates that order its copies.

Warps run in step here, so a wait that is not already over would never be.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anytile import ir
from anytile.cuda.simulator.mma import MatrixInterpreter, swizzled
from anytile.cuda.simulator.threads import Hazard, Touch, acting_as
from anytile.interpreter import memory
from anytile.interpreter.casts import Array
from anytile.interpreter.program import Arrays
from anytile.ir.threads import WARP


@dataclass
class _Gate:
    arrivals: int
    arrived: int = 0
    bytes_due: int = 0
    phase: int = 0
    landing: list[range] = field(default_factory=list)  # copies that have not been waited for
    before: list[Touch] = field(default_factory=list)  # what its arrivals came after

    def advance(self) -> None:
        if self.arrived == self.arrivals and not self.bytes_due:
            self.arrived, self.phase = 0, self.phase + 1


def _meets(touch: Touch, place: range) -> bool:
    return bool(((place.start <= touch.addresses) & (touch.addresses < place.stop)).any())


class BoxInterpreter(MatrixInterpreter):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.gates: dict[int, _Gate] = {}
        self.known_over: set[int] = set()  # the touches that the copying thread has waited for

    def _gate(self, op: ir.Op, address: Array) -> _Gate:
        if not (gate := self.gates.get(int(self._uniform(op, address)))):
            raise Hazard(f"{op} is at a gate that is not open")
        return gate

    def _unfinished(self) -> list[Touch]:
        return [*self.touches, *(touch for group in self.products for touch, _ in group)]

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        results = super().execute(op, operands)
        if self.gates and op.name in ("thread_load", "load_matrices", "wgmma"):
            touch = self.products[-1][-1][0] if op.name == "wgmma" else self.touches[-1]
            copies = [x for group in self.copies for x in group]
            clashes = [_meets(touch, x) for gate in self.gates.values() for x in gate.landing]
            clashes += [bool(np.isin(x.addresses, touch.addresses).any()) for x in copies]
            if any(clashes):
                raise Hazard(f"{op} reads a copy that was not waited for")
        return results

    def _touch_gate(self, op: ir.Op, name: str, address: Array, live: Array | None = None) -> None:
        """By default, for the one thread that was elected."""
        live = self.threads == 0 if live is None else live
        self._reach(acting_as(op, name, "shared"), address, live, 8)

    def run_elect(self, op: ir.Op, is_chosen: Array) -> Arrays:
        if self._each(is_chosen).sum() != WARP:
            raise Hazard(f"{op} is not for one warp")
        return [np.array(True)]

    def run_gate_open(self, op: ir.Op, address: Array) -> None:
        self._touch_gate(op, "thread_store", address)
        self.gates[int(self._uniform(op, address))] = _Gate(op.attrs["arrivals"])

    def run_gate_close(self, op: ir.Op, address: Array) -> None:
        self._touch_gate(op, "thread_store", address)
        if self.gates.pop(int(self._uniform(op, address))).landing:
            raise Hazard(f"{op} comes before its copy has been waited for")
        self.known_over.clear()

    def run_gate_expect(self, op: ir.Op, address: Array, size: Array) -> None:
        gate = self._gate(op, address)
        gate.arrived += 1
        gate.bytes_due += int(self._uniform(op, size))
        gate.advance()

    def run_gate_arrive(self, op: ir.Op, address: Array, live: Array) -> None:
        gate = self._gate(op, address)
        self._touch_gate(op, "thread_load", address, live)
        if arrivals := int(self._each(live).sum()):
            gate.arrived, gate.before = gate.arrived + arrivals, list(self.touches)
            gate.advance()

    def is_shut(self, op: ir.Op, address: Array, is_odd: Array) -> bool:
        return bool(self._gate(op, address).phase % 2 == self._uniform(op, is_odd))

    def run_gate_wait(self, op: ir.Op, address: Array, is_odd: Array) -> None:
        gate = self._gate(op, address)
        self._touch_gate(op, "thread_load", address, np.array(True))
        if self.is_shut(op, address, is_odd):
            raise Hazard(f"{op} would wait for ever")
        self.known_over.update(map(id, gate.before))
        gate.landing.clear()

    def run_copy_box(self, op: ir.Op, target: Array, address: Array, source: Array) -> None:
        box, gate = op.attrs["tensor_map"], self._gate(op, address)
        start, first = (int(self._uniform(op, x)) for x in (target, source))
        stride, width = box.stride(self.arguments), box.columns * box.size
        if (first | stride) % 16 or stride < 0 or start % (8 * width):
            raise Hazard(f"the copy engine would refuse {op}")
        sources = first + np.arange(box.rows)[:, None] * stride + np.arange(width)
        inside = self._allowed(acting_as(op, "thread_load", "global"), sources, np.array(True), 1)
        data = np.zeros(sources.shape, np.uint8)
        data[inside] = memory.read(sources[inside], ir.U8)
        place = range(self.shared.address + start, self.shared.address + start + data.size)
        if any(id(x) not in self.known_over and _meets(x, place) for x in self._unfinished()):
            raise Hazard(f"{op} overwrites what may still be in use")
        memory.write(
            self.shared.address + swizzled(start + np.arange(data.size), width), data.ravel()
        )
        gate.landing.append(place)
        gate.bytes_due -= data.size
        gate.advance()
