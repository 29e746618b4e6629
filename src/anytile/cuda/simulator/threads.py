"""Interprets thread IR.

It runs one program at a time. A value is one number, or an array with an entry for each thread. It
fails on what a GPU would get wrong only now and then: threads that touch the same bytes with no
barrier between them, that part ways at a branch, or that leave their shared memory.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.gpu.thread_ir import COMMUTING, WARP, Among, Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter import Interpreter, Region, memory
from anytile.interpreter.arithmetic import evaluate
from anytile.interpreter.casts import Array
from anytile.interpreter.program import Arrays


class Hazard(AssertionError):
    """A fault of the lowering."""


class Exit(Exception):
    """The program has halted."""


class Touch(NamedTuple):
    addresses: Array  # of each byte
    threads: Array
    marker: int  # how many `memory_effect` markers came before it
    op: ir.Op


def _stage(touch: Touch) -> int:
    """Touches of one stage need no order: those of a marker, and integer updates of one kind."""
    op = touch.op
    if op.name == "thread_atomic" and not op.results and op.attrs["kind"] in COMMUTING:
        dtype = op.operands[-1].dtype
        return hash((op.attrs["kind"], dtype)) if dtype.is_integer else touch.marker
    return touch.marker


def acting_as(op: ir.Op, name: str, space: Space) -> ir.Op:
    """Stands for one of the accesses that `op` makes."""
    return ir.Op(name, (), (), {"space": space}, (), op.location)


class ThreadInterpreter(Interpreter):
    """`shared_bytes` is for one program. With `checks_bounds`, accesses must stay in the arrays."""

    def __init__(
        self, mapping: ThreadMapping, shared_bytes: int, checks_bounds: bool = True
    ) -> None:
        super().__init__()
        self.mapping, self.shared_bytes, self.checks_bounds = mapping, shared_bytes, checks_bounds
        self.shared = self.memory.regions[self.memory.allocate(shared_bytes * mapping.programs)]
        self.threads = np.zeros(0, np.uint32)
        self.arguments: Arrays = ()
        self.in_block = self.markers = 0
        self.touches: list[Touch] = []
        self.before_warps_met = 0  # how many of them came before the last barrier of a warp
        self.meetings: list[ir.Op] = []  # the steps that take a whole warp or block

    def launch(
        self, function: ir.Function, grid: Sequence[int], arguments: Sequence[Region | ir.Number]
    ) -> None:
        mapping, (x, y, z) = self.mapping, (*grid, 1, 1)[:3]
        self.grid = -(-x // mapping.programs), y, z
        for region in arguments:
            if isinstance(region, Region):
                self.memory.add(region)
        numbers = [
            a.address if isinstance(a, Region) else a for a in (*arguments, mapping.programs, x)
        ]
        with np.errstate(all="ignore"):
            arrays = [
                np.array(number, parameter.dtype.numpy)
                for number, parameter in zip(numbers, function.parameters, strict=True)
            ]
            for block in self.blocks_of(self.grid):
                self.program = block
                paths = {
                    self._run_threads(function, arrays, in_block)
                    for in_block in range(mapping.programs)
                }
                if mapping.shares_warp and len(paths - {()}) > 1:
                    raise Hazard("programs that share a warp went different ways")

    def blocks_of(self, grid: Sequence[int]) -> Iterator[tuple[int, ...]]:
        return (x[::-1] for x in itertools.product(*map(range, reversed(grid))))

    def _run_threads(
        self, function: ir.Function, arguments: Arrays, in_block: int
    ) -> tuple[ir.Op, ...]:
        mapping, self.in_block, self.meetings, self.arguments = (
            self.mapping,
            in_block,
            [],
            arguments,
        )
        first = in_block if mapping.interleaved else in_block * mapping.threads
        self.threads = (first + np.arange(mapping.threads) * mapping.spacing).astype(np.uint32)
        try:
            self.block(function.body, arguments)
        except Exit:
            return ()
        finally:
            self._settle()
        return tuple(self.meetings)

    def _each(self, x: Array) -> Array:
        return np.broadcast_to(x, self.threads.shape)

    def _uniform(self, op: ir.Op, x: Array) -> Array:
        if x.shape and (x != x[0]).any():
            raise Hazard(f"the threads of a program disagree at {op}")
        return x[0, ...] if x.shape else x

    def run_for(self, op: ir.Op, start: Array, stop: Array, step: Array, *initial: Array) -> Arrays:
        start, stop, step = (self._uniform(op, x) for x in (start, stop, step))
        return super().run_for(op, start, stop, step, *initial)

    def run_while(self, op: ir.Op, *initial: Array) -> Arrays:
        (test, body), carried = op.regions, list(initial)
        while self._uniform(op, self.block(test, carried)[0]):
            carried = list(self.block(body, carried))
        return carried

    def run_if(self, op: ir.Op, condition: Array) -> Arrays:
        return super().run_if(op, self._uniform(op, condition))

    def run_halt(self, op: ir.Op) -> None:
        raise Exit

    @ir.rule("thread_index")
    def run_thread_index(self, op: ir.Op) -> Arrays:
        return [self.threads]

    @ir.rule("opaque")
    def run_opaque(self, op: ir.Op, address: Array) -> Arrays:
        return [address]

    @ir.rule("join_halves")
    def run_join_halves(self, op: ir.Op, low: Array, high: Array) -> Arrays:
        return [low.astype(np.uint32) | high.astype(np.uint32) << 16]

    @ir.rule("paired")
    def run_paired(self, op: ir.Op, *words: Array) -> Arrays:
        name, source, to = op.attrs["operation"], op.attrs["source"], op.attrs["to"]
        if source is ir.F32:
            pairs = [np.stack([*map(self._each, words)], axis=1).ravel()]
        else:
            pairs = [self._each(x).copy().view(source.numpy) for x in words]
        attrs = {"to": to} if name == "cast" else {}
        return [evaluate(name, source, pairs, attrs).view(op.result.dtype.numpy)]

    @ir.rule("shuffle_lanes")
    def run_shuffle_lanes(self, op: ir.Op, word: Array, lane: Array) -> Arrays:
        self.meetings.append(op)
        lane = lane ^ self.threads if op.attrs["relative"] else lane
        sources = self.threads // WARP * WARP + lane % WARP
        members = np.searchsorted(self.threads, sources) % len(self.threads)
        if (self.threads[members] != sources).any():
            raise Hazard(f"{op} reads from another program's thread")
        return [self._each(word)[members]]

    @ir.rule("reduce_lanes")
    def run_reduce_lanes(self, op: ir.Op, word: Array) -> Arrays:
        kind, lanes = op.attrs["kind"], self._each(word).reshape(-1, WARP).T
        attrs = ir.ELEMENTWISE[kind].attrs
        total = reduce(lambda *pair: evaluate(kind, op.result.dtype, pair, attrs), lanes)
        return [np.repeat(total, WARP)]

    @ir.rule("warp_uniform")
    def run_warp_uniform(self, op: ir.Op, word: Array) -> Arrays:
        if np.ptp(self._each(word).reshape(-1, WARP), axis=1).any():
            raise Hazard(f"the threads of a warp disagree at {op}")
        return [word]

    @ir.rule("thread_barrier")
    def run_thread_barrier(self, op: ir.Op) -> None:
        self.meetings.append(op)
        sizes = {
            Among.WARP: WARP,
            Among.BLOCK: self.mapping.block_threads,
            Among.CLUSTER: len(self.threads),
        }
        if np.ptp(self.threads // sizes[op.attrs["among"]]) == 0:
            self._settle()
        elif op.attrs["among"] is Among.WARP:
            self._check(self.touches[self.before_warps_met :])
            self.before_warps_met = len(self.touches)

    @ir.rule("next_program")
    def run_next_program(self, op: ir.Op) -> None:
        """Programs may race in global memory, and the kernel is to blame if they do."""
        self._check_all()
        kept = [x.op.attrs.get("space") is not Space.GLOBAL for x in self.touches]
        self.before_warps_met = sum(kept[: self.before_warps_met])
        self.touches = list(itertools.compress(self.touches, kept))

    @ir.rule("fence")
    def run_fence(self, op: ir.Op) -> None:
        """Programs run one after another."""

    @ir.rule("memory_effect")
    def run_memory_effect(self, op: ir.Op, *buffer: Array) -> None:
        self.markers += 1

    @ir.rule("shared_address")
    def run_shared_address(self, op: ir.Op, in_block: Array) -> Arrays:
        return [in_block * op.attrs["stride"] + op.attrs["offset"]]

    @ir.rule("generic_address")
    def run_generic_address(self, op: ir.Op, address: Array) -> Arrays:
        return [address.astype(np.int64) + self.shared.address]

    def _settle(self) -> None:
        self._check_all()
        self.touches, self.before_warps_met = [], 0

    def _check_all(self) -> None:
        self._check(self.touches[self.before_warps_met :])
        if self.before_warps_met:
            self._check([x._replace(threads=x.threads // WARP) for x in self.touches])

    def _check(self, touches: Sequence[Touch]) -> None:
        """Checks accesses that no barrier parts. One marker's may write a byte many times."""
        writes = np.array(
            [x.op.name in ("thread_store", "thread_atomic", "copy_async") for x in touches]
        )
        if not writes.any():
            return
        addresses = np.concatenate([x.addresses for x in touches])
        order = np.argsort(addresses, kind="stable")
        starts = np.flatnonzero(np.diff(addresses[order], prepend=-1))
        numbers = np.repeat(np.arange(len(touches)), [len(x.addresses) for x in touches])[order]

        def varies(x: Array) -> Array:
            return np.minimum.reduceat(x, starts) != np.maximum.reduceat(x, starts)

        shared = varies(np.concatenate([x.threads for x in touches])[order])
        staged = varies(np.array([*map(_stage, touches)])[numbers]) | varies(writes[numbers])
        for group in np.flatnonzero(shared & staged & np.maximum.reduceat(writes[numbers], starts)):
            ops = dict.fromkeys(touches[i].op for i in np.split(numbers, starts[1:])[group])
            raise Hazard(f"threads race, with no barrier between {list(ops)}")

    def _reach(self, op: ir.Op, address: Array, live: Array, size: int) -> tuple[Array, Array]:
        """The host addresses of the threads that take part, and which those are."""
        addresses, live = self._each(address).astype(np.int64), self._each(live).copy()
        if (addresses[live] % size).any():
            raise Hazard(f"{op} is misaligned")
        if op.attrs.get("space", Space.SHARED).is_shared:
            within = addresses[live] - self.in_block * self.shared_bytes
            if ((within < 0) | (within + size > self.shared_bytes)).any():
                raise Hazard(f"{op} leaves its program's shared memory")
            addresses += self.shared.address
        else:
            live &= self._allowed(op, addresses, live, size)
        touched = (addresses[live, None] + np.arange(size)).ravel()
        self.touches.append(Touch(touched, np.repeat(self.threads[live], size), self.markers, op))
        return addresses[live], live

    def _allowed(self, op: ir.Op, addresses: Array, live: Array, size: int) -> Array:
        allowed = np.full(addresses.shape, not self.checks_bounds)
        for region in self.memory.regions[1:]:
            if region.writable or op.name == "thread_load":
                allowed |= (region.low <= addresses) & (addresses <= region.high - size)
        if (live & ~allowed).any():
            self.out_of_bounds.append(op)
        return allowed

    @ir.rule("thread_load")
    def run_thread_load(self, op: ir.Op, address: Array, live: Array, *fills: Array) -> Arrays:
        dtype = op.results[0].dtype
        addresses, touching = self._reach(op, address, live, dtype.size * len(fills))
        results = np.stack([np.where(self._each(live), 0, fill) for fill in fills])
        offsets = np.arange(len(fills))[:, None] * dtype.size
        results[:, touching] = memory.read(addresses + offsets, dtype)
        return list(results)

    @ir.rule("prefetch_l2")
    def run_prefetch_l2(self, op: ir.Op, address: Array, live: Array) -> None:
        """A GPU ignores one that is out of bounds, but that shows a wrong address."""
        reading = acting_as(op, "thread_load", Space.GLOBAL)
        self._allowed(reading, self._each(address).astype(np.int64), self._each(live), 1)

    @ir.rule("thread_store")
    def run_thread_store(self, op: ir.Op, address: Array, live: Array, *values: Array) -> None:
        size = values[0].itemsize
        addresses, touching = self._reach(op, address, live, size * len(values))
        stacked = np.stack([self._each(x)[touching] for x in values], axis=1)
        memory.write(addresses[:, None] + np.arange(len(values)) * size, stacked)

    @ir.rule("thread_atomic")
    def run_thread_atomic(self, op: ir.Op, address: Array, live: Array, *values: Array) -> Arrays:
        dtype = op.operands[-1].dtype
        elements = [values] if op.attrs["kind"] == "cas" else [[x] for x in values]
        addresses, touching = self._reach(op, address, live, dtype.size * len(elements))
        single = ir.Op("update", (), [(dtype, ())], op.attrs, (), op.location)
        old = np.zeros((len(elements), len(self.threads)), dtype.numpy)
        for at, member in zip(addresses, np.flatnonzero(touching), strict=True):
            for i, data in enumerate(elements):
                own = (self._each(x)[member, ...] for x in data)
                old[i, member] = self.update(single, np.array(at + i * dtype.size), *own)
        return list(old[: len(op.results)])
