"""Adds to the thread interpreter a cluster of two blocks that multicast their loads.

Each block has a thread of the host, and runs until it has to wait for the other.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from anytile import ir
from anytile.cuda.simulator.roles import RoleInterpreter
from anytile.cuda.simulator.threads import Hazard
from anytile.gpu.thread_ir import Among
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter import Region
from anytile.interpreter.casts import Array
from anytile.interpreter.program import Arrays


class Cluster:
    def __init__(self, mapping: ThreadMapping, shared_bytes: int, checks_bounds: bool) -> None:
        self.turn = threading.Condition()
        self.blocks = [_Block(self, rank, mapping, shared_bytes, checks_bounds) for rank in (0, 1)]
        self.blocks[1].known_over = self.blocks[0].known_over
        self.failures: list[BaseException] = []

    @property
    def out_of_bounds(self) -> list[ir.Op]:
        return [op for block in self.blocks for op in block.out_of_bounds]

    def launch(
        self, function: ir.Function, grid: Sequence[int], arguments: Sequence[Region | ir.Number]
    ) -> None:
        def run(block: _Block) -> None:
            with self.turn:
                try:
                    block.launch(function, grid, arguments)
                except BaseException as error:
                    self.failures.append(error)
                block.can_go_on = lambda: False
                self.turn.notify()

        if grid[0] % 2:
            raise Hazard(f"a grid of {grid[0]} blocks is no whole number of clusters")
        with ThreadPoolExecutor(len(self.blocks)) as pool:
            list(pool.map(run, self.blocks))
        for failure in self.failures:
            raise failure


class _Block(RoleInterpreter):
    def __init__(
        self,
        cluster: Cluster,
        rank: int,
        mapping: ThreadMapping,
        shared_bytes: int,
        checks_bounds: bool,
    ) -> None:
        super().__init__(mapping, shared_bytes, checks_bounds)
        self.cluster, self.rank, self.cluster_barriers = cluster, rank, 0
        self.can_go_on: Callable[[], bool] = lambda: True

    @property
    def peer(self) -> _Block:
        return self.cluster.blocks[self.rank ^ 1]

    def blocks_of(self, grid: Sequence[int]) -> Iterator[tuple[int, ...]]:
        return (x for x in super().blocks_of(grid) if x[0] % 2 == self.rank)

    def _wait_until(self, op: ir.Op, is_over: Callable[[], bool]) -> None:
        self.can_go_on = is_over
        while not is_over():
            if not self.peer.can_go_on():
                raise Hazard(f"{op} would wait for ever")
            self.cluster.turn.notify()
            self.cluster.turn.wait()
        self.can_go_on = lambda: True

    def run_mbarrier_wait(self, op: ir.Op, address: Array, is_odd: Array) -> None:
        if self.must_wait(op, address, is_odd):
            self._wait_until(op, lambda: not self.must_wait(op, address, is_odd))
        super().run_mbarrier_wait(op, address, is_odd)

    def run_roles_barrier(self, op: ir.Op) -> None:
        if op.attrs["among"] is Among.CLUSTER:
            self.cluster_barriers += 1
            self._wait_until(op, lambda: self.peer.cluster_barriers >= self.cluster_barriers)
        super().run_roles_barrier(op)

    @ir.rule("mbarrier_arrive_in_cluster")
    def run_mbarrier_arrive_in_cluster(
        self, op: ir.Op, address: Array, live: Array, has_peer: Array
    ) -> None:
        self.run_mbarrier_arrive(op, address, live)
        target = self.peer if has_peer else self
        self.arrive(op, target.mbarrier_at(op, address), live)
        target.run_ahead()

    @ir.rule("tma_multicast_box")
    def run_tma_multicast_box(self, op: ir.Op, *operands: Array) -> None:
        for block in self.cluster.blocks:
            block.run_tma_load_box(op, *operands)

    @ir.rule("rank_in_cluster")
    def run_rank_in_cluster(self, op: ir.Op) -> Arrays:
        return [np.array(self.rank, np.uint32)]
