"""In: block IR with channels. Out: block IR with shared buffers, `cp.async`, TMA and mbarriers.

This is where mbarriers are placed: a channel that TMA fills gets two for each stage. The *full*
one completes when the stage's bytes have landed, and the *empty* one when every warp has read them.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from anytile import ir, passes
from anytile.cuda.operations import (
    CHANNEL_OPERATIONS,
    MBARRIER,
    Channel,
    MBarriers,
    Tiles,
    channel_of,
    tiles_of,
)
from anytile.cuda.pipelines.roles import CONSUMER
from anytile.cuda.pipelines.tma import is_whole
from anytile.gpu import block_ir
from anytile.gpu.thread_ir import WARP, Among, Role
from anytile.gpu.thread_mapping import ThreadMapping

Loads = Mapping[ir.Op, ir.Values]  # one for each buffer, with the operands that it has here

# Named barriers. By the memory model one would do at an opening, but compute-sanitizer's racecheck
# then reports the mbarriers of a kernel's second loop.
_OPENING, _CLOSING = (1, 3), (2,)


def lower_channels(function: ir.Function, mapping: ThreadMapping) -> ir.Function:
    if not any(op.name == "channel" for op in function.body.walk()):
        return function
    return passes.remove_dead_code(_Channels(function, mapping).run())


def advance(iteration: ir.Value, distance: int | ir.Value, stages: int) -> ir.Value:
    """Builds a later iteration of a channel, or an earlier one, at most `stages` away."""
    if isinstance(distance, int):
        distance %= 2 * stages
    elif ir.equals(iteration, 0):
        return distance
    return _modulo(iteration + distance, 2 * stages)


def _modulo(x: ir.Value, modulus: int) -> ir.Value:
    """For an unsigned `x` below twice the modulus."""
    return ir.minimum(x, x - modulus)


class _CpAsync:
    """Threads copy their own pieces, and a barrier at the top of each iteration shares them."""

    def __init__(self, channel: Channel, mapping: ThreadMapping) -> None:
        self.channel, self.mapping = channel, mapping
        self.buffers = [ir.emit("shared_buffer", (), [(x, ())]).result for x in channel.buffers]

    def stage(self, iteration: ir.Value) -> ir.Value:
        return _modulo(iteration, self.channel.stages)

    def barrier(self) -> None:
        ir.emit("thread_barrier", among=self.mapping.barrier_scope)

    def open(self, role: Role | None) -> None:
        for buffer in self.buffers:
            ir.emit("memory_effect", [buffer], writes=True, discards=True)

    def fill(self, iteration: ir.Value, loads: Loads, tiles: Tiles, shared: ir.Values) -> None:
        for buffer, (load, operands) in zip(self.buffers, loads.items(), strict=True):
            self.copy(load, operands, buffer, iteration)

    def copy(self, load: ir.Op, operands: ir.Values, buffer: ir.Value, iteration: ir.Value) -> None:
        ir.set_location(load.location)
        ir.emit("copy_to_shared", [*operands, buffer, self.stage(iteration)], **load.attrs)

    def commit(self) -> None:
        ir.emit("cp_async_commit")

    def wait(self, iteration: ir.Value, pending: int) -> None:
        ir.emit("cp_async_wait", pending=pending)
        if self.channel.feeds_wgmma:
            ir.emit("fence_proxy_async")
        self.barrier()

    def read(self, iteration: ir.Value, whole: ir.Value, number: int) -> ir.Value:
        buffer = self.channel.buffers[number]
        operands = [self.buffers[number], self.stage(iteration)]
        return ir.emit("shared_tile", operands, [(buffer.element, buffer.shape)]).result

    def release(self, iteration: ir.Value, *conditions: ir.Value, refills: bool) -> None:
        if refills:
            self.barrier()

    def close(self, role: Role | None) -> None:
        for buffer in self.buffers:
            ir.emit("memory_effect", [buffer])


class _Tma(_CpAsync):
    """One thread has whole tiles loaded, and warps meet only at the mbarriers.

    A partial tile, which its mask cuts short, is copied and waited for as by `_CpAsync`.
    """

    def __init__(self, channel: Channel, mapping: ThreadMapping) -> None:
        super().__init__(channel, mapping)
        self.mbarriers = ir.emit("mbarriers", (), [(MBarriers(2 * channel.stages), ())]).result
        self.has_partial_tiles = False

    def _mbarrier(self, index: ir.Value | int) -> ir.Value:
        operands = [self.mbarriers, ir.constant(0, ir.U32) + index]
        return ir.emit("mbarrier_at", operands, [(MBARRIER, ())]).result

    def _full(self, iteration: ir.Value) -> ir.Value:
        return self._mbarrier(self.stage(iteration))

    def _empty(self, iteration: ir.Value) -> ir.Value:
        return self._mbarrier(self.stage(iteration) + self.channel.stages)

    def _meet(self, role: Role | None, numbers: Sequence[int]) -> None:
        if role is None:
            return self.barrier()
        if self.channel.blocks > 1:
            relaxed = numbers == _OPENING
            ir.emit("roles_barrier", number=numbers[0], among=Among.CLUSTER, relaxed=relaxed)
        else:
            for number in numbers:
                ir.emit("roles_barrier", number=number)

    def open(self, role: Role | None) -> None:
        def initialise() -> None:
            warps = self.channel.blocks * self.mapping.threads // WARP
            for index in range(2 * self.channel.stages):
                arrivals = 1 if index < self.channel.stages else warps
                ir.emit("mbarrier_init", [self._mbarrier(index)], arrivals=arrivals)

        if role is None or role.name == CONSUMER:
            super().open(role)
            ir.emit("memory_effect", [self.mbarriers], writes=True, discards=True)
            block_ir.elected(initialise)
            ir.emit("fence_proxy_async")
        self._meet(role, _OPENING)

    def fill(self, iteration: ir.Value, loads: Loads, tiles: Tiles, shared: ir.Values) -> None:
        whole = [is_whole(ir.Access.split(operands)[0]) for operands in loads.values()]

        def by_threads() -> None:
            self.barrier()  # by now, each has released the stage
            for number, (load, operands) in enumerate(loads.items()):
                copy = partial(self.copy, load, operands, self.buffers[number], iteration)
                ir.if_(~whole[number], copy)

        def by_tma() -> None:
            pairs = zip(whole, self.channel.buffers, strict=True)
            size = reduce(operator.add, (ir.cast(x, ir.U32) * y.stage_bytes for x, y in pairs))
            ir.emit("mbarrier_wait", [self._empty(iteration), iteration < self.channel.stages])
            ir.emit("mbarrier_expect_tx", [self._full(iteration), size])
            for number, (load, operands) in enumerate(loads.items()):
                ir.set_location(load.location)
                start = partial(self._load, operands, number, iteration)
                is_shared = shared[number] if shared else ir.FALSE
                ir.if_(whole[number] & ~is_shared, partial(start, "tma_load"))
                if shared:  # the blocks take turns
                    rank = ir.emit("rank_in_cluster", (), [(ir.U32, ())]).result
                    is_own = ir.equal(iteration & 1, rank)
                    ir.if_(is_shared & is_own, partial(start, "tma_multicast"))

        if tiles is not Tiles.WHOLE:
            all_whole = reduce(operator.and_, whole)
            self.has_partial_tiles |= all_whole is not ir.TRUE
            ir.if_(~all_whole, by_threads)
        if tiles is not Tiles.PARTIAL:
            block_ir.elected(by_tma)

    def _load(self, load_operands: ir.Values, number: int, iteration: ir.Value, name: str) -> None:
        access = ir.Access.split(load_operands)[0]
        source = ir.address_of(access.base) + access.start
        operands = [self.buffers[number], self.stage(iteration), self._full(iteration), source]
        ir.emit(name, operands, tensor_map=self.channel.tensor_maps[number])

    def commit(self) -> None:
        if self.has_partial_tiles:
            super().commit()

    def wait(self, iteration: ir.Value, pending: int) -> None:
        ir.emit("mbarrier_wait", [self._full(iteration), iteration >= self.channel.stages])

    def read(self, iteration: ir.Value, whole: ir.Value, number: int) -> ir.Value:
        ir.if_(~whole, partial(super().wait, iteration, self.channel.prefetch - 1))
        return super().read(iteration, whole, number)

    def release(self, iteration: ir.Value, *conditions: ir.Value, refills: bool) -> None:
        name = "mbarrier_arrive_in_cluster" if self.channel.blocks > 1 else "mbarrier_arrive"
        ir.emit(name, [self._empty(iteration), *conditions])

    def close(self, role: Role | None) -> None:
        def invalidate() -> None:
            for index in range(2 * self.channel.stages):
                ir.emit("mbarrier_inval", [self._mbarrier(index)])

        self._meet(role, _CLOSING)
        if role is None or role.name == CONSUMER:
            ir.emit("memory_effect", [self.mbarriers], writes=True)
            block_ir.elected(invalidate)
            super().close(role)


class _Channels(ir.Rewriter):
    def __init__(self, function: ir.Function, mapping: ThreadMapping) -> None:
        super().__init__(function)
        self.mapping = mapping
        self.loaders: dict[Channel, _CpAsync] = {}
        self.role: Role | None = None

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "roles":
            pairs = zip(op.attrs["roles"], op.regions, strict=True)
            block_ir.roles({role: partial(self._play, role, region) for role, region in pairs})
            return ()
        if op.name not in CHANNEL_OPERATIONS:
            return super().rewrite(op, operands)
        channel = channel_of(op)
        if op.name == "channel":
            kind = _Tma if channel.tensor_maps else _CpAsync
            self.loaders[channel] = kind(channel, self.mapping)
            return op.results  # nothing new uses it
        loader = self.loaders[channel]
        if op.name == "channel_read":
            return [loader.read(operands[1], operands[2], op.attrs["buffer"])]
        steps: dict[str, Callable[[], None]] = {
            "channel_open": lambda: loader.open(self.role),
            "channel_fill": lambda: self._fill(loader, op, operands),
            "channel_commit": loader.commit,
            "channel_wait": lambda: loader.wait(operands[1], op.attrs["pending"]),
            "channel_release": lambda: loader.release(*operands[1:], refills=op.attrs["refills"]),
            "channel_close": lambda: loader.close(self.role),
        }
        steps[op.name]()
        return ()

    def _fill(self, loader: _CpAsync, op: ir.Op, operands: ir.Values) -> None:
        loads = {tile.op: self.operands(tile.op) for tile in tiles_of(op) if tile.op}
        loader.fill(operands[1], loads, op.attrs["tiles"], operands[2 + len(loads) :])

    def _play(self, role: Role, region: ir.Block) -> None:
        outer, self.role = self.role, role
        self.inline(region)
        self.role = outer
