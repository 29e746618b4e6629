"""In: a loop over tiles of output, each with operands of its own. Out: those come by a channel.

Such an operand, like attention's queries, is loaded once for a whole inner loop of dots. With a
channel, the producer loads the next tile's ahead, and the warps need not meet to share it.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from anytile import ir, passes
from anytile.cuda.operations import Channel, TensorMap
from anytile.cuda.pipelines.channels import advance
from anytile.cuda.pipelines.tma import is_whole, tensor_map_for
from anytile.gpu.block_ir import SharedBuffer, unpermuted
from anytile.gpu.layouts.coalescing import Footprint, footprints_of
from anytile.gpu.tiles.loops import read_only_arrays

_DOTS = ("dot", "dot_start")


def operands_in(function: ir.Function, block: ir.Block) -> dict[ir.Op, TensorMap]:
    """The loads before the block's first dot that TMA can make, and that only dots read."""
    read_only, first = read_only_arrays(function), takewhile(lambda x: not _has_dots(x), block.ops)
    loads = [op for op in first if op.name == "load" and op.operands[0] in read_only]
    loads = [op for op in loads if _is_only_multiplied(op.result, block)]
    footprints = _footprints(function) if loads else {}
    maps = {op: tensor_map_for(function, op, footprints[op]) for op in loads}
    return {op: x for op, x in maps.items() if x}


def _has_dots(op: ir.Op) -> bool:
    return any(x.name in (*_DOTS, "dot_wait") for x in (op, *op.nested()))


def _footprints(function: ir.Function) -> dict[ir.Op, Footprint]:
    return footprints_of(function, passes.IndexAnalysis(function), has_vector_atomics=False)


def _is_only_multiplied(tile: ir.Value, block: ir.Block) -> bool:
    def is_among(values: ir.Values) -> bool:
        return any(unpermuted(x)[0] is tile for x in values)

    ops = list(block.walk())
    views = {op for op in ops if op.name == "broadcast_in_dim" and op.operands[0] is tile}
    uses = (op.operands[2 * (op.name in _DOTS) :] for op in ops if op not in views)
    yields = (block.results, *(region.results for op in ops for region in op.regions))
    loops = (op for op in ops if op.name == "for")
    return (
        tile.dtype.size == 2  # which dots read either way round
        and all(op.result.count == tile.count for op in views)
        and not any(map(is_among, (*uses, *yields)))
        and any(is_among(op.operands) for loop in loops for op in loop.nested())
    )


def load_operands_ahead(function: ir.Function, stages: int) -> ir.Function:
    loops = (op for op in function.body.ops if op.name == "for")
    found = {op: x for op in loops if (x := operands_in(function, op.regions[0]))}
    return passes.remove_dead_code(_Loading(function, found, stages).run()) if found else function


class _Loading(ir.Rewriter):
    def __init__(
        self, function: ir.Function, loops: Mapping[ir.Op, Mapping[ir.Op, TensorMap]], stages: int
    ) -> None:
        super().__init__(function)
        self.loops, self.stages, self.footprints = loops, stages, _footprints(function)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.loops:
            return super().rewrite(op, operands)
        (body,), loads = op.regions, self.loops[op]
        buffers = [
            SharedBuffer(x.result.type, self.footprints[x].axis_of(x.result.shape), self.stages)
            for x in loads
        ]
        kind = Channel(buffers, prefetch=1, tensor_maps=[*loads.values()])
        channel = ir.emit("channel", (), [(kind, ())]).result

        def iterate(index: ir.Value, carried: ir.Values) -> ir.Values:
            iteration, *values = carried
            self.values.update(zip(body.params, [index, *values], strict=True))
            self._run(body.ops, list(loads), channel, iteration)
            return [advance(iteration, 1, self.stages), *(self[x] for x in body.results)]

        ir.emit("channel_open", [channel])
        initial = [ir.constant(0, ir.U32), *operands[3:]]
        _, *results = ir.for_(operands[0], operands[1], operands[2], initial, iterate)
        ir.emit("channel_close", [channel])
        return results

    def _run(
        self, ops: Sequence[ir.Op], loads: Sequence[ir.Op], channel: ir.Value, iteration: ir.Value
    ) -> None:
        """Loads as late as it may, so that the first stages of the inner loop need not wait."""
        tiles = {op.result for op in loads}
        views = [op for op in ops if op.name == "broadcast_in_dim" and op.operands[0] in tiles]
        ops = [op for op in ops if op not in (*loads, *views)]
        dots = list(filter(_has_dots, ops))
        for op in ops:
            if op is dots[0]:
                self._copy(loads)
                ir.emit("channel_fill", [channel, iteration, *(self[x.result] for x in loads)])
                ir.emit("channel_commit", [channel])
                ir.emit("channel_wait", [channel, iteration], pending=0)
                for number, load in enumerate(loads):
                    whole = is_whole(ir.Access.split(self.operands(load))[0])
                    given, types = [channel, iteration, whole], [load.result.type]
                    read = ir.emit("channel_read", given, types, buffer=number)
                    self.values[load.result] = read.result
                self._copy(views)
            self._copy([op])
            if op is dots[-1]:
                ir.emit("channel_release", [channel, iteration, ir.TRUE], refills=False)

    def _copy(self, ops: Sequence[ir.Op]) -> None:
        for op in ops:
            ir.set_location(op.location)
            self.values.update(zip(op.results, self.rewrite(op, self.operands(op)), strict=True))
