"""NVIDIA's operations, in block IR and in thread IR: mbarriers, TMA, channels and tensor cores."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from anytile import ir
from anytile.gpu.block_ir import Handle, SharedBuffer, buffer_of
from anytile.gpu.thread_ir import dtypes_of
from anytile.ir import BOOL, F32, I32, I64, U32, U64, Operation, signature

WARPGROUP = 128
MMA_K_BYTES = 32
MBARRIER_BYTES = 8

MMA_TYPES = {
    ir.F16: "f16",
    ir.BF16: "bf16",
    ir.F32: "tf32",
    ir.I8: "s8",
    ir.U8: "u8",
    ir.F8E4M3: "e4m3",
    ir.F8E5M2: "e5m2",
}


class TensorMap(NamedTuple):
    """What TMA is told at launch: a box, and the distance between its rows.

    The box may start at any multiple of 16 bytes, and lands swizzled by the width of its rows. A
    tile that is wider than any swizzle has several `panels` side by side, which land one by one.
    A box of one row is not swizzled.
    """

    size: int  # of an element
    columns: int
    rows: int
    parameter: int | None  # the stride is this argument, if any, times `scale`
    scale: int
    panels: int = 1
    adds: bool = False  # a store adds its f32s to those in memory, atomically

    def stride(self, arguments: Sequence[float]) -> int:
        return self.scale * (1 if self.parameter is None else int(arguments[self.parameter]))


MBARRIER = Handle("mbarrier")


class MBarriers(Handle):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"mbarriers<{count}>")


class Channel(Handle):
    """A queue of tiles in shared memory, with a buffer for each load and `stages` stages in each.

    It is filled `prefetch` iterations before it is read: by TMA if it has `tensor_maps`, and
    otherwise by `cp.async`. Its operations name an iteration modulo twice the number of stages,
    which gives the stage and the parity of its use. The two `blocks` of a cluster may fill it
    together, and a stage is then free once both have released it.
    """

    def __init__(
        self,
        buffers: Sequence[SharedBuffer],
        prefetch: int,
        tensor_maps: Sequence[TensorMap],
        feeds_wgmma: bool = True,
        blocks: int = 1,
    ) -> None:
        self.buffers, self.stages, self.feeds_wgmma = buffers, buffers[0].stages, feeds_wgmma
        self.prefetch, self.tensor_maps, self.blocks = prefetch, tensor_maps, blocks
        tiles = ", ".join(f"{x.element}{list(x.shape)}" for x in buffers)
        loader = "multicast" if blocks > 1 else "TMA" if tensor_maps else "cp.async"
        super().__init__(f"channel<{self.stages} x ({tiles}) by {loader}>")

    @property
    def shared_bytes(self) -> int:
        return self.stages * sum(buffer.stage_bytes for buffer in self.buffers)


class Tiles(Enum):
    """Those that a `channel_fill` loads. TMA takes only the whole ones, which no mask cuts."""

    ALL = auto()
    WHOLE = auto()
    PARTIAL = auto()


def channel_of(op: ir.Op) -> Channel:
    channel = (op.operands or op.results)[0].dtype
    if not isinstance(channel, Channel):
        raise ValueError(f"{op} has no channel")
    return channel


def tiles_of(fill: ir.Op) -> ir.Values:
    return fill.operands[2:][: len(channel_of(fill).buffers)]


def _on_channel(op: ir.Op, *takes: ir.DType) -> bool:
    return signature([channel_of(op), *takes])(op)


def _fills(op: ir.Op) -> bool:
    channel = channel_of(op)
    tiles = [(x.element, x.shape) for x in channel.buffers]
    shared = [(BOOL, ())] * len(tiles) if channel.blocks > 1 else []
    return (
        [x.type for x in op.operands[1:]] == [(U32, ()), *tiles, *shared]
        and all(x.defined_by("load") for x in tiles_of(op))
        and not op.results
    )


def _releases(op: ir.Op) -> bool:
    return _on_channel(op, U32, *[BOOL] * channel_of(op).blocks)


def _reads(op: ir.Op) -> bool:
    buffer = channel_of(op).buffers[op.attrs["buffer"]]
    is_right = op.result.type == (buffer.element, buffer.shape)
    return is_right and [x.type for x in op.operands[1:]] == [(U32, ()), (BOOL, ())]


def _allocates_mbarriers(op: ir.Op) -> bool:
    return isinstance(op.result.dtype, MBarriers) and not op.operands


def _picks_mbarrier(op: ir.Op) -> bool:
    mbarriers = op.operands[0].dtype
    return isinstance(mbarriers, MBarriers) and signature([mbarriers, U32], [MBARRIER])(op)


def _loads_by_tma(op: ir.Op) -> bool:
    buffer, box = buffer_of(op.operands[0]), op.attrs["tensor_map"]
    fits = box.size == buffer.element.size and buffer.shape[buffer.axis] == box.columns * box.panels
    return fits and signature([buffer, U32, MBARRIER, I64])(op)


def _accumulator_type(op: ir.Op) -> ir.DType | None:
    a, b = op.attrs["a"], op.attrs["b"]
    if a not in MMA_TYPES or b not in MMA_TYPES or (a.size, a.is_float) != (b.size, b.is_float):
        return None
    return F32 if a.is_float else I32


def _mma(op: ir.Op) -> bool:
    dtype = _accumulator_type(op)
    return dtype is not None and signature([U32] * 6 + [dtype] * 4, [dtype] * 4)(op)


def _wgmma(op: ir.Op) -> bool:
    dtype, count = _accumulator_type(op), len(op.results)
    inputs = dtypes_of(op.operands[count:])
    step = [U32] * 4 + [U64] if inputs[0] is U32 else [U64] * 2
    return (
        dtype is not None
        and count in range(4, 129, 4)
        and signature([dtype] * count + step * (len(inputs) // len(step)), [dtype] * count)(op)
        and len(op.attrs["transposed"]) == 2
    )


def _wgmma_wait(op: ir.Op) -> bool:
    accumulators = dtypes_of(op.operands)
    return {*accumulators} in ({F32}, {I32}) and signature(accumulators, accumulators)(op)


def _paired(op: ir.Op) -> bool:
    source, to = op.attrs["source"], op.attrs["to"]
    words = [[F32, F32] if x is F32 else [ir.integer_type(2 * x.bits, False)] for x in (source, to)]
    return signature(words[0] * ir.ELEMENTWISE[op.attrs["operation"]].arity, words[1])(op)


# `pipelines.channels` turns these into the operations below.
CHANNEL_OPERATIONS = {
    "channel": Operation("reads", rule=lambda op: signature(gives=[channel_of(op)])(op)),
    # Any number of loops may use a channel between these two. The others start with it too.
    "channel_open": Operation("acts", rule=_on_channel),
    "channel_close": Operation("acts", rule=_on_channel),
    # (..., iteration, *tiles): starts to load the tiles, which are those of `load` operations.
    # In a cluster, it is then told for each whether the peer loads the same.
    "channel_fill": Operation("acts", {"tiles": Tiles.ALL}, _fills),
    # Follows each fill, and takes its place in the iterations that have nothing left to load.
    "channel_commit": Operation("acts", rule=_on_channel),
    # (..., iteration). At least `pending` commits by `cp.async` have followed that iteration's.
    "channel_wait": Operation("acts", {"pending": 0}, lambda op: _on_channel(op, U32)),
    # (..., iteration, whether the tile is whole): the tile, which is good until its release.
    "channel_read": Operation("acts", {"buffer": None}, _reads),
    # (..., iteration, whether there was one). With `refills`, a fill comes before the next wait.
    # In a cluster, it is then told whether the peer has a program.
    "channel_release": Operation("acts", {"refills": False}, _releases),
}

BLOCK_OPERATIONS = {
    **CHANNEL_OPERATIONS,
    "mbarriers": Operation("reads", rule=_allocates_mbarriers),
    "mbarrier_at": Operation(rule=_picks_mbarrier),  # (mbarriers, index)
    # (buffer, stage, mbarrier, global address): starts to load a whole tile.
    "tma_load": Operation("acts", {"tensor_map": None}, _loads_by_tma),
    "tma_multicast": Operation("acts", {"tensor_map": None}, _loads_by_tma),  # for both blocks
}

# These mean the same at both levels.
BOTH_LEVELS = {
    # An mbarrier completes a phase when it has had its `arrivals`, and the bytes that they expect.
    "mbarrier_init": Operation("acts", {"arrivals": None}, signature([MBARRIER])),
    "mbarrier_expect_tx": Operation("acts", rule=signature([MBARRIER, U32])),  # and arrives
    # (..., predicate): one arrival for each warp, once all its threads have come.
    "mbarrier_arrive": Operation("acts", rule=signature([MBARRIER, BOOL])),
    # (..., predicate, whether at the peer): the same, and once more there or else here.
    "mbarrier_arrive_in_cluster": Operation("acts", rule=signature([MBARRIER, BOOL, BOOL])),
    "rank_in_cluster": Operation(rule=signature(gives=[U32])),
    # (..., whether the phase to wait for is odd). Phase -1 is over from the start.
    "mbarrier_wait": Operation("acts", rule=signature([MBARRIER, BOOL])),
    "mbarrier_inval": Operation("acts", rule=signature([MBARRIER])),
    # Shows `wgmma` and TMA what this thread has put in shared memory, or with no `space`, anywhere.
    "fence_proxy_async": Operation("acts", {"space": ".shared::cta"}, signature()),
    # Leaves so many groups of the warp's TMA stores, and waits until the others have been read.
    "tma_store_wait": Operation("acts", {"pending": None, "until_written": False}, signature()),
    "cp_async_commit": Operation("acts", rule=signature()),  # closes a group of `copy_async`
    "cp_async_wait": Operation("acts", {"pending": None}, signature()),  # leaves so many groups
}

THREAD_OPERATIONS = {
    # An elementwise `operation` on two elements, each pair in one word. Two f32s take two operands.
    "paired": Operation(attrs={"operation": None, "source": None, "to": None}, rule=_paired),
    "as_mbarrier": Operation(rule=signature([U32], [MBARRIER])),  # (shared address)
    # (shared address, mbarrier, global address): one `cp.async.bulk.tensor`.
    "tma_load_box": Operation("acts", {"tensor_map": None}, signature([U32, MBARRIER, I64])),
    "tma_multicast_box": Operation("acts", {"tensor_map": None}, signature([U32, MBARRIER, I64])),
    # (shared address, global address): one for each warp, whose threads agree on both.
    "tma_store_box": Operation("acts", {"tensor_map": None}, signature([U32, I64])),
    "tma_store_commit": Operation("acts", rule=signature()),  # closes a group of them
    # Two warpgroups take turns, by a named barrier each. The first gets the `first_turn`.
    **dict.fromkeys(("first_turn", "await_turn", "pass_turn"), Operation("acts", rule=signature())),
    # (4 words of A, 2 words of B, 4 accumulators): a warp's product of 16 x 32 by 32 x 8 bytes.
    "mma": Operation("reads", {"a": None, "b": None}, _mma),
    # (*accumulators, then for each step 4 words or a descriptor of A, and a descriptor of B):
    # starts a warpgroup's product of 64 rows. Until `wgmma_wait`, only `wgmma` may use its results.
    "wgmma": Operation("acts", {"a": None, "b": None, "transposed": None, "fence": True}, _wgmma),
    "wgmma_commit": Operation("acts", rule=signature()),  # closes a group of them
    # (*accumulators), given back once only `pending` groups are still running.
    "wgmma_wait": Operation("acts", {"pending": None}, _wgmma_wait),
}

ir.OPERATIONS.update(BLOCK_OPERATIONS | BOTH_LEVELS | THREAD_OPERATIONS)
