"""In: a role's tile IR. Out: the same, with its TMA loads as boxes, and its copies made plain.

TMA takes only whole, aligned tiles. The role's threads copy any other by `cp.async`, a few rows at
a time so that a producer needs few registers, and hold up the same mbarrier until that lands.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.handwritten.buffers import Buffer, Matrix, matrix_of
from anytile.cuda.handwritten.kernel import Kernel
from anytile.cuda.operations import TensorMap
from anytile.cuda.pipelines.tma import is_whole, row_stride
from anytile.gpu.thread_ir import VECTOR_BYTES

_MOST_BOX_ROWS = 256
_VECTORS_IN_A_STRIP = 2  # for each thread


class Box(NamedTuple):
    tensor_map: TensorMap
    target: int  # from the buffer's first byte, or from the block of rows that the copy picks
    row: int  # of the source, as is the next
    column: int  # in bytes


def lower_copies(function: ir.Function, kernel: Kernel, threads: int, has_tma: bool) -> ir.Function:
    return passes.remove_dead_code(_Copies(function, kernel, threads, has_tma).run())


def _powers_of_two(size: int) -> Iterator[tuple[int, int]]:
    """The start and length of each part, from the longest down."""
    start = 0
    while start < size:
        length = 1 << (size - start).bit_length() - 1
        yield start, length
        start += length


def _part(access: ir.Access, starts: Sequence[ir.Operand], shape: ir.Shape) -> ir.Access:
    """Of a view."""
    start = sum(
        (x * ir.as_i64(n) for x, n in zip(access.strides, starts, strict=True)), access.start
    )
    lows, highs = (
        [bound - n for bound, n in zip(bounds, starts, strict=True)]
        for bounds in (access.lows, access.highs)
    )
    view = ir.Access.view(access.base, shape, start, access.strides, lows, highs)
    return replace(view, mask=ir.broadcast(ir.compact(access.mask, ()), shape))


def _is_view(access: ir.Access) -> bool:
    return len(access.shape) == 2 and ir.equals(access.offsets, 0) and ir.is_uniform(access.mask)


class _Copies(ir.Rewriter):
    def __init__(self, function: ir.Function, kernel: Kernel, threads: int, has_tma: bool) -> None:
        super().__init__(function)
        self.kernel, self.threads, self.has_tma = kernel, threads, has_tma
        self.buffers = {x: kernel.buffers[i] for x, i in kernel.buffers_of(function).items()}
        self.index = passes.IndexAnalysis(function)
        self.loads: dict[ir.Op, ir.Op] = {}  # for each store that copies an array to a buffer
        self.sole_stores: dict[ir.Op, ir.Op] = {}  # for each TMA load that is just one of those
        self._find(function.body)
        self.begin: ir.Op | None = None
        self.stored = dict(_read_back(function, self.buffers))

    def _find(self, block: ir.Block) -> None:
        fresh, acting = set[ir.Op](), list[ir.Op]()  # the loads since anything acted
        for op in block.ops:
            for region in op.regions:
                self._find(region)
            if op.name == "store" and op.operands[0] in self.buffers:
                load = _chosen(op.operands[-1])[0].op
                if load and load in fresh:
                    self.loads[op] = load
            if op.name == "load" and op.operands[0] not in self.buffers and not ir.acts(op):
                fresh.add(op)
            elif ir.acts(op) or op.regions:
                fresh, acting = set(), [*acting[-2:], op]
                names = [x.name for x in acting]
                if names == ["async_begin", "store", "async_end"] and acting[1] in self.loads:
                    self.sole_stores[acting[0]] = acting[1]

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "async_begin" and op.attrs["queue"] is ir.Queue.TMA_LOAD:
            self.begin = op
            if op not in self.sole_stores:
                self._begin_by_threads(op)
        elif op.name == "async_end" and (begin := self.begin):
            self.begin = None
            if begin not in self.sole_stores:
                self._end_by_threads(begin)
        elif op in self.stored:
            return [self[self.stored[op]]]
        elif op in self.loads:
            self._copy(op, *ir.Access.split(operands))
        else:
            return super().rewrite(op, operands)
        return ()

    def _begin_by_threads(self, begin: ir.Op) -> None:
        queue = None if begin.attrs["bytes"] else ir.Queue.CP_ASYNC
        ir.emit("async_begin", self.operands(begin), queue=queue)

    def _end_by_threads(self, begin: ir.Op, is_fenced: bool = False) -> None:
        ir.emit("async_end")
        barriers, size = begin.attrs["barriers"], begin.attrs["bytes"]
        ir.emit(
            "copies_arrive",
            self.operands(begin),
            barriers=barriers,
            bytes=size,
            is_fenced=is_fenced,
        )

    def _copy(self, store: ir.Op, target: ir.Access, data: ir.Values) -> None:
        load, begin = self.loads[store], self.begin
        source, (fill,) = ir.Access.split(self.operands(load))
        _, condition = _chosen(store.operands[-1])
        if condition is not None:
            source = replace(source, mask=source.mask & self[condition])
        if not (begin and self.sole_stores.get(begin) is store):
            return self._by_threads(source, target, fill, in_strips=False)

        def by_threads(is_fenced: bool = False) -> None:
            self._begin_by_threads(begin)
            self._by_threads(source, target, fill, in_strips=True)
            self._end_by_threads(begin, is_fenced)

        def by_tma() -> None:
            total = target.offsets.count * fill.dtype.size
            address = ir.address_of(source.base) + source.start
            ir.emit(
                "tma_boxes",
                [target.base, target.start - origin, address, pitch, *self.operands(begin)],
                barriers=begin.attrs["barriers"],
                boxes=tuple(boxes),
                bytes=0 if begin.attrs["bytes"] else total,
                is_remote=self.kernel.is_remote(begin.operands[1]),
            )

        matrix = matrix_of(ir.Access.split(store.operands)[0], fill.dtype.size)
        if not (matrix and _is_view(source) and (boxes := self._boxes(load, store, matrix))):
            return by_threads()
        origin, pitch = matrix.start.origin, source.strides[1 - matrix.axis]
        is_inside = is_whole(source) & ir.compact(source.mask & target.mask, ())
        # The threads wait for a tail and fence it, so that no reader of a whole tile needs to.
        ir.if_(is_inside, by_tma, partial(by_threads, self.kernel.blocks == 1))
        return None

    def _boxes(self, load: ir.Op, store: ir.Op, matrix: Matrix) -> list[Box]:
        source, size = ir.Access.split(load.operands)[0], load.result.dtype.size
        buffer: Buffer = self.buffers[store.operands[0]]
        pitch = source.strides[1 - matrix.axis]
        stride = row_stride(self.function, pitch)
        alignment = min(self.index.divisibility[x] for x in (source.base, source.start, pitch))
        if not (
            self.has_tma
            and stride
            and self.function.parameter_of(source.base)
            and ir.equals(source.strides[matrix.axis], size)
            and alignment >= VECTOR_BYTES
            and buffer.has_panels_for(matrix)
        ):
            return []
        boxes, row, panels = [], 0, matrix.bytes // buffer.panel
        while row < matrix.rows:
            first = matrix.start.origin + row * buffer.pitch
            in_block = buffer.rows - first // buffer.pitch % buffer.rows
            rows = min(matrix.rows - row, _MOST_BOX_ROWS)
            rows = rows if buffer.panel == buffer.pitch else min(rows, in_block)
            together = panels if rows == buffer.rows else 1  # those lie one after another
            tensor_map = TensorMap(size, buffer.panel // size, rows, *stride, together)
            for column in range(0, matrix.bytes, together * buffer.panel):
                boxes.append(Box(tensor_map, buffer.at(first + column), row, column))
            row += rows
        return boxes

    def _by_threads(
        self, source: ir.Access, target: ir.Access, fill: ir.Value, in_strips: bool
    ) -> None:
        def move(column: int, shape: ir.Shape, row: ir.Operand, _: object = ()) -> None:
            tile = ir.load(_part(source, [row, column], shape), fill.dtype, fill)
            ir.store(_part(target, [row, column], shape), tile)

        if not (_is_view(source) and _is_view(target)):
            return ir.store(target, ir.load(source, fill.dtype, fill))
        rows, columns = source.shape
        elements = _VECTORS_IN_A_STRIP * VECTOR_BYTES * self.threads // fill.dtype.size
        for column, width in _powers_of_two(columns):
            strip = min(max(elements // width, 1), rows) if in_strips else rows
            ir.for_(ir.constant(0, ir.I32), rows, strip, (), partial(move, column, (strip, width)))
        return None


def _read_back(
    function: ir.Function, buffers: Container[ir.Value]
) -> Iterator[tuple[ir.Op, ir.Value]]:
    """The loads of a flag or an index that was just stored, with it. They need no barrier then."""
    for block in (function.body, *(x for op in function.body.walk() for x in op.regions)):
        latest: ir.Op | None = None
        for op in block.ops:
            if op.name == "load" and latest and op.operands[:-1] == latest.operands[:-1]:
                access, (value,) = ir.Access.split(latest.operands)
                bounds = zip((*access.lows, *access.highs), (0, *value.shape), strict=False)
                is_plain = ir.equals(access.mask, 1) and all(ir.equals(*pair) for pair in bounds)
                if is_plain and value.type == op.result.type and len(value.shape) == 1:
                    yield op, value
            elif ir.acts(op) or any(map(ir.acts, op.nested())):
                latest = op if op.name == "store" and op.operands[0] in buffers else None


def _chosen(value: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    """A load and its condition, if `value` is that load where the condition holds, or else zero."""
    if (op := value.defined_by("select")) and (load := op.operands[1].defined_by("load")):
        zeros = (op.operands[2], load.operands[-1])
        if all(isinstance(x, ir.Constant) and not ir.bits_of(x) for x in zeros):
            return load.result, op.operands[0]
    return value, None
