"""In: block IR that stores a tile of output in each iteration. Out: the same, with a TMA store.

The threads only put the tile in shared memory, and go on to the next while TMA writes it out. A
tile that its mask cuts short is stored by the threads, from the same buffer.
"""

from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.operations import TensorMap
from anytile.cuda.pipelines.tma import is_whole, tensor_map_for
from anytile.gpu import block_ir
from anytile.gpu.block_ir import SharedBuffer
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.gpu.linear_layout import axis_bits
from anytile.gpu.thread_ir import Among


class Output(NamedTuple):
    store: ir.Op
    buffer: SharedBuffer
    tensor_map: TensorMap


def output_of(function: ir.Function) -> Output | None:
    """A kernel's only store, if TMA can make it, and nothing in the kernel waits to see it."""
    ops = list(function.body.walk())
    stores = [op for op in ops if op.name == "store"]
    is_ordered = any(ir.is_strong(op) or op.name in ("barrier", "halt", "asm") for op in ops)
    if len(stores) != 1 or is_ordered or not function.parameter_of(stores[0].operands[0]):
        return None
    (store,), loads = stores, (op for op in ops if op.name == "load")
    access, (tile,) = ir.Access.split(store.operands)
    if any(ir.may_overlap(function, access.base, op.operands[0]) for op in loads):
        return None
    if tile.count == 1 or tile.dtype is ir.BOOL:
        return None
    footprint = footprints_of(function, passes.IndexAnalysis(function), False)[store]
    axis = next(i for i in range(len(tile.shape)) if footprint.order[0] in axis_bits(tile.shape, i))
    tensor_map = tensor_map_for(function, store, axis, footprint)
    return Output(store, SharedBuffer(tile.type, axis, 1), tensor_map) if tensor_map else None


def store_by_tma(function: ir.Function) -> ir.Function:
    if not (output := output_of(function)):
        return function
    result = ir.Function(function.name, function.parameters)
    with ir.building(result) as params:
        buffer = ir.emit("shared_buffer", (), [(output.buffer, ())]).result
        ir.emit("memory_effect", [buffer], writes=True, discards=True)
        _Storing(function, output, buffer).inline(function.body, params)
        _wait()  # A block's shared memory is gone once it has ended.
        ir.emit("memory_effect", [buffer])
    return passes.remove_dead_code(result)


def _wait() -> None:
    block_ir.elected(lambda: ir.emit("tma_store_wait"))


class _Storing(ir.Rewriter):
    def __init__(self, function: ir.Function, output: Output, buffer: ir.Value) -> None:
        super().__init__(function)
        self.output, self.buffer = output, buffer

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op is not self.output.store:
            return super().rewrite(op, operands)
        access, (tile,) = ir.Access.split(operands)
        stage, target = ir.constant(0, ir.U32), ir.address_of(access.base) + access.start
        _wait()
        ir.emit("thread_barrier", among=Among.BLOCK)
        ir.emit("store_to_shared", [tile, self.buffer, stage])
        ir.emit("fence_proxy_async")
        ir.emit("thread_barrier", among=Among.BLOCK)

        def by_tma() -> None:
            ir.emit("tma_store", [self.buffer, target], tensor_map=self.output.tensor_map)

        def by_threads() -> None:
            staged = ir.emit("shared_tile", [self.buffer, stage], [tile.type]).result
            ir.store(access, staged, **op.attrs)
            ir.emit("fence_proxy_async", space="")  # TMA may store to the same elements later

        ir.if_(is_whole(access), lambda: block_ir.elected(by_tma), by_threads)
        return ()
