"""Warp specialisation. In: block IR with channels. Out: the same, in roles.

The *producer* is one warp, which runs only the fills of TMA channels, and the loops and arithmetic
around them. It goes as far ahead of the *consumer*, the program's own threads, as the channels
allow. If the consumer needs all of an SM's registers, the producer comes with a warpgroup that
gives up its own. The other warps of that one only come to the barriers that hold the whole block.
"""

from collections.abc import Mapping
from functools import partial

from anytile import ir, passes
from anytile.cuda.operations import (
    CHANNEL_OPERATIONS,
    WARPGROUP,
    Channel,
    Tiles,
    channel_of,
    tiles_of,
)
from anytile.cuda.plan import Plan
from anytile.gpu import block_ir
from anytile.gpu.thread_ir import WARP, Role
from anytile.gpu.tiles.loops import read_only_arrays

CONSUMER = "consumer"
_LARGE_CONSUMER = Role(CONSUMER, 2 * WARPGROUP // WARP, registers=240)
_PRODUCERS_WARPGROUP = Role("producer's warpgroup", WARPGROUP // WARP, registers=24)
PRODUCER = Role("producer", 1)
_IDLE = Role("idle", WARPGROUP // WARP - 1)

# What a block must have been given at its launch, or the consumer would wait for ever for its own.
REGISTERS_IN_ALL = sum(
    WARP * x.warps * (x.registers or 0) for x in (_LARGE_CONSUMER, _PRODUCERS_WARPGROUP)
)


def add_producer(function: ir.Function, plan: Plan) -> ir.Function | None:
    """Gives None if nothing is loaded by TMA, or only the consumer can find the addresses."""
    channels = [
        channel_of(op) for op in function.body.walk() if op.name == "channel" and _by_tma(op)
    ]
    if not channels:
        return None
    producer = _only(function, "channel_open", "channel_fill", "channel_close")
    if not _runs_in_one_warp(producer, function):
        return None
    idle = _only(producer, "channel_open", "channel_close")
    result = ir.Function(function.name, function.parameters)
    with ir.building(result) as params:
        shared = {channel: ir.emit("channel", (), [(channel, ())]).result for channel in channels}

        def play(part: ir.Function, tiles: Tiles = Tiles.WHOLE) -> None:
            _InRole(part, shared, tiles).inline(part.body, params)

        def produce() -> None:
            block_ir.roles({PRODUCER: partial(play, producer), _IDLE: partial(play, idle)})

        consume = partial(play, function, Tiles.PARTIAL)
        if plan.moves_registers:
            block_ir.roles({_LARGE_CONSUMER: consume, _PRODUCERS_WARPGROUP: produce})
        else:
            consumer = Role(CONSUMER, plan.mapping.threads // WARP)
            block_ir.roles({consumer: consume, PRODUCER: partial(play, producer)})
    return result


def _by_tma(op: ir.Op) -> bool:
    return op.name in CHANNEL_OPERATIONS and bool(channel_of(op).tensor_maps)


def _only(function: ir.Function, *names: str) -> ir.Function:
    """A copy that does only these things to TMA channels, and halts where `function` does."""

    def is_kept(op: ir.Op) -> bool:
        return op.name == "halt" or (op.name in names and _by_tma(op))

    return passes.remove_dead_code(ir.Rewriter(function).run(), is_kept)


def _runs_in_one_warp(producer: ir.Function, whole: ir.Function) -> bool:
    """Whether it needs only scalars, and only memory that the consumer cannot change."""
    ops, constant = list(producer.body.walk()), read_only_arrays(whole)
    pairs = zip(whole.body.params, producer.body.params, strict=True)
    read_only = {new for old, new in pairs if old in constant}
    filled = {x.op for op in ops if op.name == "channel_fill" for x in tiles_of(op)}

    def can_run(op: ir.Op) -> bool:
        if op in filled or (_by_tma(op) and op.name != "channel_read"):
            return True
        if any(x.count > 1 for x in (*op.operands, *op.results)):
            return False
        if op.name == "load":
            return op.operands[0] in read_only
        is_pure = ir.OPERATIONS[op.name].effect == "none" and op.name != "take"
        return is_pure or op.name in ("for", "while", "if", "halt")

    return all(map(can_run, ops))


class _InRole(ir.Rewriter):
    """Copies a function into a role, where it uses the channels that the roles share."""

    def __init__(
        self, function: ir.Function, shared: Mapping[Channel, ir.Value], tiles: Tiles
    ) -> None:
        super().__init__(function)
        self.shared, self.tiles = shared, tiles

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "channel" and _by_tma(op):
            return [self.shared[channel_of(op)]]
        if op.name == "channel_fill" and _by_tma(op):
            return ir.emit(op.name, operands, tiles=self.tiles).results
        return super().rewrite(op, operands)
