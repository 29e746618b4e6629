"""Takes a kernel with warp roles apart: a function for each role, and what they all share.

A role's function takes the kernel's parameters, then its shared buffers, and last its mbarriers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from anytile import ir, passes
from anytile.cuda.handwritten.buffers import Buffer, Matrix, arranged, matrix_of
from anytile.gpu.block_ir import unpermuted
from anytile.gpu.thread_ir import VECTOR_BYTES
from anytile.gpu.tiles.folding import fold_reductions
from anytile.gpu.tiles.loops import read_only_arrays

_FIRST_GROUP = -16  # below those of any array
_ALWAYS_CLEARED_BYTES = 4 << 10


def work_of(function: ir.Function) -> dict[ir.Op, ir.Op]:
    """The `async_begin` of each operation that is asynchronous work."""
    found, begin = {}, None
    for op in function.body.walk():
        if op.name in ("async_begin", "async_end"):
            begin = op if op.name == "async_begin" else None
        elif begin:
            found[op] = begin
    return found


@dataclass(frozen=True)
class Kernel:
    source: ir.Function
    roles: Sequence[ir.WarpRole]
    blocks: int
    functions: Sequence[ir.Function]
    buffers: Sequence[Buffer]
    is_cleared: Sequence[bool]  # for each buffer
    feeds_hardware: Sequence[bool]  # whether `wgmma` may read it, or TMA write it
    mbarriers: Mapping[ir.Barriers, int]  # the number of each array's first
    read_only: Sequence[int]  # parameters
    # For an array of mbarriers, how many of the hardware's arrivals stand for one of the kernel's.
    scales: Mapping[ir.Barriers, int] = field(default_factory=dict)

    def buffers_of(self, function: ir.Function) -> dict[ir.Value, int]:
        params = function.body.params[len(self.source.parameters) : -1]
        return {param: number for number, param in enumerate(params)}

    def is_remote(self, rank: ir.Value) -> bool:
        """Whether it may be another block's."""
        return self.blocks > 1 and not rank.defined_by("block_rank")

    @property
    def mbarrier_counts(self) -> list[int]:
        return [n * self.scales.get(group, 1) for group in self.mbarriers for n in group.arrivals]

    def stores_to_peers(self, function: ir.Function) -> bool:
        stores = (begin for op, begin in work_of(function).items() if op.name == "store")
        return any(self.is_remote(begin.operands[1]) for begin in stores)


def take_apart(function: ir.Function, op: ir.Op) -> Kernel:
    blocks = op.attrs["blocks"]
    scratch = [x for x in function.body.ops if x.name == "scratch"]
    extra = [
        ir.Parameter(name, ir.MEMORY, VECTOR_BYTES, _FIRST_GROUP - number)
        for number, name in enumerate([*(f"shared{i}" for i in range(len(scratch))), "mbarriers"])
    ]
    roles = (_OneRole(function, region, scratch).run(extra) for region in op.regions)
    functions = [passes.remove_dead_code(fold_reductions(role)) for role in roles]
    buffers, is_cleared, feeds = [], [], []
    for number, allocation in enumerate(scratch, len(function.parameters)):
        uses = [use for role in functions for use in _uses(role, role.body.params[number])]
        size = allocation.attrs["bytes"] // blocks if uses else 0
        matrices = [x for _, x, is_hardware in uses if x and is_hardware]
        buffers.append(arranged(size, matrices, (x for _, x, _ in uses if x)))
        stores = [(x, matrix) for x, matrix, _ in uses if x.name != "load"]
        is_filled = stores and all(matrix for _, matrix in stores)
        is_cleared.append(size < _ALWAYS_CLEARED_BYTES or not is_filled)
        feeds.append(any(is_hardware for *_, is_hardware in uses))
    groups = [x for x in ir.barriers_in(op.nested()) if x.kind is ir.BarrierKind.MBARRIER]
    firsts = accumulate((len(x.arrivals) for x in groups), initial=0)
    constant = read_only_arrays(function)
    return Kernel(
        function,
        op.attrs["roles"],
        blocks,
        functions,
        buffers,
        is_cleared,
        feeds,
        dict(zip(groups, firsts, strict=False)),
        [number for number, x in enumerate(function.body.params) if x in constant],
    )


def _uses(function: ir.Function, base: ir.Value) -> Iterator[tuple[ir.Op, Matrix | None, bool]]:
    """Each access to a buffer, and whether it is a dot's or TMA's."""
    ops, work = list(function.body.walk()), work_of(function)
    operands = {unpermuted(x)[0].op for op in ops if op.name == "dot" for x in op.operands[:2]}
    for op in ops:
        if op.name in ir.ACCESSES and op.operands[0] is base:
            access, data = ir.Access.split(op.operands)
            by_tma = op in work and work[op].attrs["queue"] is ir.Queue.TMA_LOAD
            yield op, matrix_of(access, data[0].dtype.size), by_tma or op in operands


class _OneRole(ir.Rewriter):
    def __init__(self, function: ir.Function, region: ir.Block, scratch: Sequence[ir.Op]) -> None:
        super().__init__(function)
        self.region, self.scratch = region, scratch
        self.outside = set(function.body.ops)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "warp_roles":
            return self.inline(self.region)
        if op in self.scratch:
            position = len(self.function.parameters) + self.scratch.index(op)
            return [self.result.body.params[position]]
        if op.name == "block_offset":  # each block has its own memory
            return [ir.constant(0, ir.I64)]
        # Only the stores that clear the buffers come before the roles. And a role that stopped at
        # a failed assertion would leave the others waiting.
        if op.name == "halt" or (op.name == "store" and op in self.outside):
            return ()
        return super().rewrite(op, operands)
