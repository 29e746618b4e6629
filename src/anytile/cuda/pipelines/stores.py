"""In: block IR that stores the results of dots. Out: the same, with those stores made by TMA.

Each warp puts its own part of a tile in shared memory, and goes on while TMA writes that out. So
warps need not meet, and one warpgroup's epilogue runs beside the other's dots. An atomic sum of a
tile leaves in the same way.
"""

from collections.abc import Collection, Mapping

from anytile import ir, passes
from anytile.cuda.operations import TensorMap
from anytile.cuda.pipelines.tma import tensor_map_for
from anytile.gpu.block_ir import SharedBuffer
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.thread_ir import Among
from anytile.gpu.tiles.persistence import is_loop_over_programs


def outputs_of(function: ir.Function) -> dict[ir.Op, TensorMap]:
    """The writes that TMA can make, and that nothing in the kernel waits to see."""
    ops, uses = list(function.body.walk()), passes.use_counts(function.body)
    sums = {op for op in ops if _is_plain_sum(op) and op.result not in uses}
    if any(ir.is_strong(op) or op.name in ("barrier", "halt", "asm") for op in {*ops} - sums):
        return {}
    accesses = [op for op in ops if op.name in (*ir.ACCESSES, "copy_to_shared")]
    products = {_sides(op.result) for op in ops if op.name in ("dot", "dot_start")}

    def is_alone(op: ir.Op) -> bool:
        others = (x.operands[0] for x in accesses if x is not op)
        return not any(ir.may_overlap(function, op.operands[0], x) for x in others)

    writes = [
        op
        for op in accesses
        if (op.name == "store" or op in sums) and function.parameter_of(op.operands[0])
        if _sides(op.operands[-1]) in products and op.operands[-1].dtype is not ir.BOOL
        if is_alone(op)
    ]
    footprints = footprints_of(function, passes.IndexAnalysis(function), True) if writes else {}
    maps = {op: tensor_map_for(function, op, footprints[op]) for op in writes}
    return {op: x._replace(adds=op in sums) for op, x in maps.items() if x}


def _sides(tile: ir.Value) -> ir.Shape:
    return tuple(size for size in tile.shape if size > 1)


def _is_plain_sum(op: ir.Op) -> bool:
    return (
        op.name == "atomic"
        and (op.attrs["kind"], op.result.dtype) == ("add", ir.F32)
        and op.attrs["order"] is ir.Order.RELAXED
        and op.attrs["scope"] is not ir.Scope.SYSTEM
    )


def store_by_tma(function: ir.Function, buffer_bytes: int) -> ir.Function:
    if not (outputs := outputs_of(function)):
        return function
    loops = (op for op in function.body.walk() if op.name in ("for", "while"))
    own_loops = (op for op in loops if not is_loop_over_programs(op))
    repeated = {op for loop in own_loops for op in loop.nested() if op.name == "store"}
    result = ir.Function(function.name, function.parameters)
    with ir.building(result) as params:
        room = SharedBuffer((ir.U8, (buffer_bytes,)), axis=0, stages=1)
        buffer = ir.emit("shared_buffer", (), [(room, ())]).result
        ir.emit("memory_effect", [buffer], writes=True, discards=True)
        _Storing(function, outputs, repeated, buffer).inline(function.body, params)
        ir.emit("tma_store_wait", pending=0)  # A block's shared memory is gone once it has ended.
        ir.emit("memory_effect", [buffer])
    return passes.remove_dead_code(result)


class _Storing(ir.Rewriter):
    def __init__(
        self,
        function: ir.Function,
        outputs: Mapping[ir.Op, TensorMap],
        repeated: Collection[ir.Op],
        buffer: ir.Value,
    ) -> None:
        super().__init__(function)
        self.outputs, self.repeated, self.buffer = outputs, repeated, buffer

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op not in self.outputs:
            return super().rewrite(op, operands)
        if op in self.repeated:  # The program's last store may have been to the same elements.
            ir.emit("tma_store_wait", pending=0, until_written=True)
            ir.emit("fence_proxy_async", space="")
            ir.emit("thread_barrier", among=Among.BLOCK)
        ir.emit("bulk_store", [*operands, self.buffer], box=self.outputs[op])
        return [ir.constant(0, *x.type) for x in op.results]  # which nothing uses
