"""Adds to the thread interpreter TMA, and the mbarriers that order its loads.

Warps run in step here, so a wait that is not already over would never be.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.cuda.simulator.mma import MmaInterpreter, swizzled
from anytile.cuda.simulator.threads import Hazard, Touch, acting_as
from anytile.gpu.thread_ir import WARP, Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter import memory
from anytile.interpreter.casts import Array
from anytile.interpreter.program import Arrays


@dataclass
class _MBarrier:
    arrivals: int
    arrived: int = 0
    bytes_due: int = 0
    phase: int = 0
    landing: list[range] = field(default_factory=list)  # copies that have not been waited for
    before: dict[object, list[Touch]] = field(default_factory=dict)  # each block's arrivals

    def advance(self) -> None:
        if self.arrived == self.arrivals and not self.bytes_due:
            self.arrived, self.phase = 0, self.phase + 1


class _Store(NamedTuple):
    op: ir.Op
    place: range  # in shared memory
    targets: Array  # the address of each byte
    data: Array


def _meets(touch: Touch, place: range) -> bool:
    return bool(((place.start <= touch.addresses) & (touch.addresses < place.stop)).any())


class TmaInterpreter(MmaInterpreter):
    def __init__(self, mapping: ThreadMapping, shared_bytes: int, checks_bounds: bool) -> None:
        super().__init__(mapping, shared_bytes, checks_bounds)
        self.mbarriers: dict[int, _MBarrier] = {}
        self.storing: list[list[_Store]] = [[]]  # groups, from the oldest; the last is still open
        self.just_read: list[_Store] = []  # no barrier has followed their wait yet
        self.unwritten: list[_Store] = []
        self.known_over: set[int] = set()  # the touches that the copying thread has waited for

    def mbarrier_at(self, op: ir.Op, address: Array) -> _MBarrier:
        if not (mbarrier := self.mbarriers.get(int(self._uniform(op, address)))):
            raise Hazard(f"{op} is at an mbarrier that is not initialised")
        return mbarrier

    def _unfinished(self) -> list[Touch]:
        return [*self.touches, *(touch for group in self.wgmmas for touch, _ in group)]

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        results = super().execute(op, operands)
        if self.mbarriers and op.name in ("thread_load", "load_matrices", "wgmma"):
            touch = self.wgmmas[-1][-1][0] if op.name == "wgmma" else self.touches[-1]
            copies = [x for group in self.copies for x in group]
            clashes = [
                _meets(touch, x) for mbarrier in self.mbarriers.values() for x in mbarrier.landing
            ]
            clashes += [bool(np.isin(x.addresses, touch.addresses).any()) for x in copies]
            if any(clashes):
                raise Hazard(f"{op} reads a copy that was not waited for")
        if op.name in ("thread_store", "store_matrices"):
            stores = (x for group in (*self.storing, self.just_read) for x in group)
            if any(_meets(self.touches[-1], x.place) for x in stores):
                raise Hazard(f"{op} overwrites what TMA is still storing")
        return results

    def _touch_mbarrier(
        self, op: ir.Op, name: str, address: Array, live: Array | None = None
    ) -> None:
        """By default, for the one thread that was elected."""
        live = self.threads == 0 if live is None else live
        self._reach(acting_as(op, name, Space.SHARED), address, live, 8)

    @ir.rule("elect")
    def run_elect(self, op: ir.Op, is_chosen: Array) -> Arrays:
        if self._each(is_chosen).sum() != WARP:
            raise Hazard(f"{op} is not for one warp")
        return [np.array(True)]

    @ir.rule("as_mbarrier")
    def run_as_mbarrier(self, op: ir.Op, address: Array) -> Arrays:
        return [address]

    @ir.rule("mbarrier_init")
    def run_mbarrier_init(self, op: ir.Op, address: Array) -> None:
        self._touch_mbarrier(op, "thread_store", address)
        self.mbarriers[int(self._uniform(op, address))] = _MBarrier(op.attrs["arrivals"])

    @ir.rule("mbarrier_inval")
    def run_mbarrier_inval(self, op: ir.Op, address: Array) -> None:
        self._touch_mbarrier(op, "thread_store", address)
        if self.mbarriers.pop(int(self._uniform(op, address))).landing:
            raise Hazard(f"{op} comes before its copy has been waited for")
        self.known_over.clear()

    @ir.rule("mbarrier_expect_tx")
    def run_mbarrier_expect_tx(self, op: ir.Op, address: Array, size: Array) -> None:
        mbarrier = self.mbarrier_at(op, address)
        mbarrier.arrived += 1
        mbarrier.bytes_due += int(self._uniform(op, size))
        mbarrier.advance()

    @ir.rule("mbarrier_arrive")
    def run_mbarrier_arrive(self, op: ir.Op, address: Array, live: Array) -> None:
        self._touch_mbarrier(op, "thread_load", address, live & (self.threads % WARP == 0))
        self.arrive(op, self.mbarrier_at(op, address), live)

    def arrive(self, op: ir.Op, mbarrier: _MBarrier, live: Array) -> None:
        if arrivals := int(self._each(live)[::WARP].sum()):
            mbarrier.arrived += arrivals
            if mbarrier.arrived > mbarrier.arrivals:
                raise Hazard(f"{op} is one arrival too many")
            mbarrier.before[self] = list(self.touches)
            mbarrier.advance()

    def must_wait(self, op: ir.Op, address: Array, is_odd: Array) -> bool:
        return bool(self.mbarrier_at(op, address).phase % 2 == self._uniform(op, is_odd))

    @ir.rule("mbarrier_wait")
    def run_mbarrier_wait(self, op: ir.Op, address: Array, is_odd: Array) -> None:
        mbarrier = self.mbarrier_at(op, address)
        self._touch_mbarrier(op, "thread_load", address, np.array(True))
        if self.must_wait(op, address, is_odd):
            raise Hazard(f"{op} would wait for ever")
        self.known_over.update(id(x) for touches in mbarrier.before.values() for x in touches)
        mbarrier.landing.clear()

    def _box(self, op: ir.Op, shared: Array, in_global: Array) -> tuple[range, Array, Array]:
        """Its bytes of shared memory, and where each byte lies there and in global memory."""
        box = op.attrs["tensor_map"]
        start, first = (int(self._uniform(op, x)) for x in (shared, in_global))
        stride, width = box.stride(self.arguments), box.columns * box.size
        swizzle = width if box.rows > 1 else 16
        if (first | stride) % 16 or stride < 0 or start % (8 * swizzle):
            raise Hazard(f"TMA would refuse {op}")
        panel, row, byte = np.ogrid[: box.panels, : box.rows, :width]
        addresses = (first + panel * width + row * stride + byte).ravel()
        place = range(self.shared.address + start, self.shared.address + start + addresses.size)
        offsets = swizzled(start + np.arange(addresses.size), swizzle)
        return place, self.shared.address + offsets, addresses

    @ir.rule("tma_store_box")
    def run_tma_store_box(self, op: ir.Op, source: Array, target: Array) -> None:
        sources, targets = (self.run_warp_uniform(op, x)[0] for x in (source, target))
        for first in range(0, len(self.threads), WARP):
            start, address = (self._each(x)[first, ...] for x in (sources, targets))
            place, shared, in_global = self._box(op, start, address)
            unordered = self.touches[self.before_warps_met :] + self.unfenced
            if any(_meets(x, place) for x in unordered):
                raise Hazard(f"{op} reads what was written with no proxy fence and barrier after")
            self.storing[-1].append(_Store(op, place, in_global, memory.read(shared, ir.U8)))

    @ir.rule("tma_store_commit")
    def run_tma_store_commit(self, op: ir.Op) -> None:
        self.storing.append([])

    @ir.rule("tma_store_wait")
    def run_tma_store_wait(self, op: ir.Op) -> None:
        """Only the thread that started a store knows that it has been read."""
        while len(self.storing) > op.attrs["pending"] + 1:
            self.just_read += self.storing[0]
            self.unwritten += self.storing.pop(0)
        if op.attrs["until_written"]:
            self._write_stores()

    def run_thread_barrier(self, op: ir.Op) -> None:
        self.just_read = []
        super().run_thread_barrier(op)

    def _write_stores(self) -> None:
        """They happen as late as they may, and in the wrong order."""
        while self.unwritten:
            op, _, targets, data = self.unwritten.pop()
            as_store = acting_as(op, "thread_store", Space.GLOBAL)
            inside = self._allowed(as_store, targets, np.array(True), 1)
            targets, data = targets[inside], data[inside]
            if op.attrs["tensor_map"].adds:  # and its rows may overlap
                terms = data.view(np.float32)
                targets, places = np.unique(targets[:: ir.F32.size], return_inverse=True)
                data = memory.read(targets, ir.F32)
                np.add.at(data, places, terms)
            memory.write(targets, data)

    def _run_threads(
        self, function: ir.Function, arguments: Arrays, in_block: int
    ) -> tuple[ir.Op, ...]:
        meetings = super()._run_threads(function, arguments, in_block)
        for store in (x for group in self.storing for x in group):
            raise Hazard(f"the block ends before {store.op} has")
        self.just_read = []
        self._write_stores()
        return meetings

    @ir.rule("tma_load_box")
    def run_tma_load_box(self, op: ir.Op, target: Array, address: Array, source: Array) -> None:
        mbarrier, (place, shared, sources) = (
            self.mbarrier_at(op, address),
            self._box(op, target, source),
        )
        inside = self._allowed(
            acting_as(op, "thread_load", Space.GLOBAL), sources, np.array(True), 1
        )
        data = np.zeros(sources.shape, np.uint8)
        data[inside] = memory.read(sources[inside], ir.U8)
        if any(id(x) not in self.known_over and _meets(x, place) for x in self._unfinished()):
            raise Hazard(f"{op} overwrites what may still be in use")
        memory.write(shared, data)
        mbarrier.landing.append(place)
        mbarrier.bytes_due -= data.size
        mbarrier.advance()
