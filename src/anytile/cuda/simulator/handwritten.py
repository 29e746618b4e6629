"""Simulates a kernel whose warp roles are written by hand. The roles take turns at their waits.

Each role is an interpreter of its own threads, on a Python thread of its own, and one runs at a
time. Within a role, threads are checked for races as in any kernel. Between roles, it fails on
bytes that are read before their copy was waited for, are overwritten under a running `wgmma`, or
reach `wgmma` with no proxy fence; on arrivals that overshoot a phase; and on a deadlock.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from anytile import ir
from anytile.cuda.arch import REGISTERS_PER_SM
from anytile.cuda.compiler import Lowered
from anytile.cuda.operations import WARPGROUP
from anytile.cuda.simulator.mma import MmaInterpreter, swizzled
from anytile.cuda.simulator.threads import Hazard, Touch, acting_as
from anytile.gpu.thread_ir import WARP, Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter import Region, memory
from anytile.interpreter.casts import Array
from anytile.interpreter.memory import Memory
from anytile.interpreter.program import Arrays

_RANK_SHIFT = 24  # an address of the cluster has its block's rank, plus one, above the offset


class _Stop(BaseException):
    """Another role has failed."""


@dataclass
class _Barrier:
    expected: int = 0
    arrived: int = 0
    bytes_due: int = 0
    phase: int = 0
    # By phase: the copies that it covers, and the writes that no proxy fence has followed.
    landing: defaultdict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    unfenced: defaultdict[int, list[Touch]] = field(default_factory=lambda: defaultdict(list))

    def add(self, op: ir.Op, arrivals: int = 0, size: int = 0) -> None:
        self.arrived, self.bytes_due = self.arrived + arrivals, self.bytes_due + size
        if self.arrived > self.expected:
            raise Hazard(f"{op} makes more arrivals than the phase needs")
        if 0 < self.arrived == self.expected and not self.bytes_due:
            self.arrived, self.phase = 0, self.phase + 1


@dataclass
class _Block:
    shared: Region
    threads: int  # that have not ended
    registers: int = 0  # that roles have given up, less those that they have taken
    mbarriers: dict[int, _Barrier] = field(default_factory=dict)
    named: defaultdict[int, _Barrier] = field(default_factory=lambda: defaultdict(_Barrier))
    for_all: set[int] = field(default_factory=set)  # named barriers whose latest use had no count

    def __post_init__(self) -> None:
        self.is_landing = np.zeros(self.shared.high - self.shared.low, bool)


class _Cluster:
    def __init__(self, blocks: Sequence[_Block]) -> None:
        self.blocks, self.barrier = blocks, _Barrier(sum(x.threads for x in blocks))
        self.roles: list[_Role] = []
        self.error: BaseException | None = None
        self.has_stopped = threading.Semaphore(0)

    def run(self) -> None:
        while waiting := [role for role in self.roles if not role.has_ended]:
            ready = next((role for role in waiting if self.error or role.can_go_on()), None)
            if ready is None:
                self.error = Hazard(f"roles would wait for ever at {[x.at for x in waiting]}")
                continue
            ready.turn.release()
            self.has_stopped.acquire()
            self.roles.append(self.roles.pop(self.roles.index(ready)))
        if self.error:
            raise self.error


def launch_roles(
    lowered: Lowered,
    checks_bounds: bool,
    grid: Sequence[int],
    arguments: Sequence[Region | ir.Number],
) -> list[ir.Op]:
    """Gives the accesses that left their arrays."""
    function, mapping, shared_bytes = lowered.threads, lowered.plan.mapping, lowered.shared_bytes
    arrays, out_of_bounds = Memory(), list[ir.Op]()
    shared = [arrays.regions[arrays.allocate(shared_bytes)] for _ in range(mapping.blocks)]
    for region in (x for x in arguments if isinstance(x, Region)):
        arrays.add(region)
    numbers = [x.address if isinstance(x, Region) else x for x in (*arguments, 1, grid[0])]
    with np.errstate(all="ignore"):
        pairs = zip(numbers, function.parameters, strict=True)
        values = [np.array(number, parameter.dtype.numpy) for number, parameter in pairs]
    for program in itertools.product(*map(range, reversed(grid))):
        cluster = _Cluster([_Block(region, mapping.block_threads) for region in shared])
        for rank in range(mapping.blocks):
            role = _Role(cluster, rank, range(mapping.block_threads), shared_bytes, checks_bounds)
            role.memory, role.out_of_bounds, role.arguments = arrays, out_of_bounds, values
            role.grid, role.program = grid, program[::-1]
            role.start(function.body, values)
        cluster.run()
    return out_of_bounds


class _Role(MmaInterpreter):
    def __init__(
        self, cluster: _Cluster, rank: int, threads: range, shared_bytes: int, checks_bounds: bool
    ) -> None:
        super().__init__(ThreadMapping(len(threads)), 0, checks_bounds)
        self.cluster, self.rank, self.own = cluster, rank, cluster.blocks[rank]
        self.shared, self.shared_bytes = self.own.shared, shared_bytes
        self.threads = np.array(threads, np.uint32)
        self.turn, self.has_ended, self.has_parted = threading.Semaphore(0), False, False
        self.can_go_on: Callable[[], bool] = lambda: True
        self.at: ir.Op | None = None
        self.cluster_phase = 0
        self.launch_registers = 0

    # Turns

    def start(self, body: ir.Block, arguments: Arrays = ()) -> None:
        def run() -> None:
            try:
                self._take_turn()
                with np.errstate(all="ignore"):
                    self.block(body, arguments)
                self._settle()
                if not self.has_parted:
                    self._leave()
            except BaseException as error:
                self.cluster.error = self.cluster.error or error
            self.has_ended = True
            self.cluster.has_stopped.release()

        self.cluster.roles.append(self)
        threading.Thread(target=run, daemon=True).start()

    def _take_turn(self) -> None:
        self.turn.acquire()
        if self.cluster.error:
            raise _Stop

    def _wait(self, op: ir.Op, is_over: Callable[[], bool]) -> None:
        if not is_over():
            self.at, self.can_go_on = op, is_over
            self.cluster.has_stopped.release()
            self._take_turn()

    def _leave(self) -> None:
        self.own.threads -= len(self.threads)
        for barrier in (self.cluster.barrier, *(self.own.named[x] for x in self.own.for_all)):
            barrier.expected -= len(self.threads)
            barrier.add(ir.Op("halt", (), (), {}, (), None))

    @ir.rule("roles")
    def run_roles(self, op: ir.Op) -> None:
        first, self.has_parted = int(self.threads[0]), True
        if sum(role.warps for role in op.attrs["roles"]) * WARP != len(self.threads):
            raise Hazard(f"the roles of {op} do not have its threads between them")
        for warps, region in zip(op.attrs["roles"], op.regions, strict=True):
            threads = range(first, first := first + warps.warps * WARP)
            role = _Role(self.cluster, self.rank, threads, self.shared_bytes, self.checks_bounds)
            role.memory, role.out_of_bounds = self.memory, self.out_of_bounds
            role.grid, role.program, role.arguments = self.grid, self.program, self.arguments
            own = role.threads - self.threads[0]
            role.values = {name: x[own] if x.shape else x for name, x in self.values.items()}
            role.launch_registers = (
                self.launch_registers or REGISTERS_PER_SM // len(self.threads) & -8
            )
            role.start(region)

    @ir.rule("set_registers")
    def run_set_registers(self, op: ir.Op) -> None:
        change = op.attrs["count"] - self.launch_registers
        if self.threads[0] % WARPGROUP or len(self.threads) % WARPGROUP:
            raise Hazard(f"{op} is not for whole warpgroups")
        if op.attrs["grows"] != (change > 0):
            raise Hazard(f"{op} goes the wrong way")
        self._wait(op, lambda: self.own.registers >= change * len(self.threads))
        self.own.registers -= change * len(self.threads)

    # Places

    @ir.rule("thread_in_block")
    def run_thread_in_block(self, op: ir.Op) -> Arrays:
        return [self.threads]

    @ir.rule("rank_in_cluster")
    def run_rank_in_cluster(self, op: ir.Op) -> Arrays:
        return [np.array(self.rank, np.uint32)]

    @ir.rule("elect")
    def run_elect(self, op: ir.Op, is_chosen: Array) -> Arrays:
        if self._each(is_chosen).sum() != WARP:
            raise Hazard(f"{op} is not for one warp")
        return [np.array(True)]

    @ir.rule("as_mbarrier", "pinned")
    def run_as_mbarrier(self, op: ir.Op, address: Array) -> Arrays:
        return [address]

    @ir.rule("cluster_address")
    def run_cluster_address(self, op: ir.Op, address: Array, rank: Array) -> Arrays:
        return [address | rank + 1 << _RANK_SHIFT]

    @ir.rule("peer_address")
    def run_peer_address(self, op: ir.Op, address: Array, rank: Array) -> Arrays:
        block = self.cluster.blocks[int(self._uniform(op, rank))]
        return [address.astype(np.int64) + block.shared.address]

    def _locate(self, op: ir.Op, address: Array) -> tuple[_Block, int]:
        rank, offset = divmod(int(self._uniform(op, address)), 1 << _RANK_SHIFT)
        if not (block := self.cluster.blocks[rank - 1] if rank else self.own).threads:
            raise Hazard(f"{op} reaches a block that has ended")
        return block, offset

    # Barriers

    def _mbarrier(self, op: ir.Op, address: Array) -> _Barrier:
        block, offset = self._locate(op, address)
        if offset not in block.mbarriers:
            raise Hazard(f"{op} is at an mbarrier that is not initialised")
        return block.mbarriers[offset]

    def _release(self, op: ir.Op, barrier: _Barrier, arrivals: int) -> None:
        barrier.unfenced[barrier.phase] += self.unfenced
        barrier.add(op, arrivals)

    def _acquire(self, op: ir.Op, barrier: _Barrier, phase: int) -> None:
        self._wait(op, lambda: barrier.phase > phase)
        for addresses in barrier.landing.pop(phase, ()):
            self.own.is_landing[addresses - self.shared.address] = False
        self.unfenced = list(
            {id(x): x for x in (*self.unfenced, *barrier.unfenced[phase])}.values()
        )

    @ir.rule("named_barrier")
    def run_named_barrier(self, op: ir.Op) -> None:
        number, threads = op.attrs["number"], op.attrs["threads"]
        barrier = self.own.named[number]
        if barrier.arrived and barrier.expected != (threads or self.own.threads):
            raise Hazard(f"{op} disagrees with another use about its count")
        (self.own.for_all.discard if threads else self.own.for_all.add)(number)
        barrier.expected, phase = threads or self.own.threads, barrier.phase
        self._release(op, barrier, len(self.threads))
        if op.attrs["waits"]:
            self._acquire(op, barrier, phase)
            self._settle()

    @ir.rule("cluster_arrive")
    def run_cluster_arrive(self, op: ir.Op) -> None:
        self.cluster_phase = self.cluster.barrier.phase
        self._release(op, self.cluster.barrier, len(self.threads))

    @ir.rule("cluster_wait")
    def run_cluster_wait(self, op: ir.Op) -> None:
        self._acquire(op, self.cluster.barrier, self.cluster_phase)
        self._settle()

    @ir.rule("fence_cluster")
    def run_fence_cluster(self, op: ir.Op) -> None:
        """Roles run one at a time."""

    @ir.rule("mbarrier_init")
    def run_mbarrier_init(self, op: ir.Op, address: Array) -> None:
        self.own.mbarriers[int(self._uniform(op, address))] = _Barrier(op.attrs["arrivals"])

    @ir.rule("mbarrier_arrive_by")
    def run_mbarrier_arrive_by(self, op: ir.Op, address: Array, count: Array, live: Array) -> None:
        arrivals = int(self._each(live).sum()) * int(self._uniform(op, count))
        self._release(op, self._mbarrier(op, address), arrivals)

    @ir.rule("mbarrier_add_tx", "mbarrier_complete_tx")
    def run_mbarrier_add_tx(self, op: ir.Op, address: Array, size: Array) -> None:
        sign = 1 if op.name == "mbarrier_add_tx" else -1
        self._mbarrier(op, address).add(op, size=sign * int(self._uniform(op, size)))

    @ir.rule("mbarrier_wait")
    def run_mbarrier_wait(self, op: ir.Op, address: Array, is_odd: Array) -> None:
        barrier = self._mbarrier(op, address)
        is_under_way = barrier.phase % 2 == self._uniform(op, is_odd)
        self._acquire(op, barrier, barrier.phase if is_under_way else barrier.phase - 1)

    # Copies and products

    @ir.rule("cp_async_mbarrier_arrive")
    def run_cp_async_mbarrier_arrive(self, op: ir.Op, address: Array) -> None:
        barrier = self._mbarrier(op, address)
        for touch in (x for group in self.copies for x in group):
            barrier.landing[barrier.phase].append(touch.addresses)
            store = acting_as(touch.op, "thread_store", Space.SHARED)
            barrier.unfenced[barrier.phase].append(touch._replace(op=store))
        self.copies = [[] for _ in self.copies]
        self._release(op, barrier, len(self.threads) if op.attrs["counts"] else 0)

    def run_copy_async(
        self, op: ir.Op, source: Array, live: Array, target: Array, acts: Array
    ) -> None:
        super().run_copy_async(op, source, live, target, acts)
        self._start_writing(op, self.own, self.copies[-1][-1].addresses)

    def run_cp_async_wait(self, op: ir.Op) -> None:
        for touch in (x for group in self.copies[: -op.attrs["pending"] - 1] for x in group):
            self.own.is_landing[touch.addresses - self.shared.address] = False
        super().run_cp_async_wait(op)

    def _start_writing(self, op: ir.Op, block: _Block, addresses: Array) -> None:
        running = (x for role in self.cluster.roles for group in role.wgmmas for x, _ in group)
        if any(np.isin(touch.addresses, addresses).any() for touch in running):
            raise Hazard(f"{op} overwrites what a `wgmma` may still be reading")
        block.is_landing[addresses - block.shared.address] = True

    @ir.rule("tma_load_box")
    def run_tma_load_box(self, op: ir.Op, target: Array, address: Array, source: Array) -> None:
        box, barrier = op.attrs["tensor_map"], self._mbarrier(op, address)
        (block, start), first = self._locate(op, target), int(self._uniform(op, source))
        stride, width = box.stride(self.arguments), box.columns * box.size
        panel, row, byte = np.ogrid[: box.panels, : box.rows, :width]
        sources = (first + panel * width + row * stride + byte).ravel()
        is_misaligned = (first | stride) % 16 or stride < 0 or start % (8 * width)
        if is_misaligned or start + sources.size > self.shared_bytes:
            raise Hazard(f"TMA would refuse {op}")
        inside = self._allowed(
            acting_as(op, "thread_load", Space.GLOBAL), sources, np.array(True), 1
        )
        data = np.zeros(sources.size, np.uint8)
        data[inside] = memory.read(sources[inside], ir.U8)
        targets = block.shared.address + swizzled(start + np.arange(data.size), width)
        if any(np.isin(touch.addresses, targets).any() for touch in self.touches):
            raise Hazard(f"{op} overwrites what this role's other threads may still be using")
        self._start_writing(op, block, targets)
        memory.write(targets, data)
        barrier.landing[barrier.phase].append(targets)
        barrier.add(op, size=-data.size)

    @ir.rule("wgmma_wait_group")
    def run_wgmma_wait_group(self, op: ir.Op) -> None:
        self.run_wgmma_wait(op)

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        results = super().execute(op, operands)
        if op.name in ("thread_load", "load_matrices", "wgmma"):
            touch = self.wgmmas[-1][-1][0] if op.name == "wgmma" else self.touches[-1]
            offsets = touch.addresses - self.shared.address
            if self.own.is_landing[offsets[(offsets >= 0) & (offsets < self.shared_bytes)]].any():
                raise Hazard(f"{op} reads a copy that was not waited for")
        return results
