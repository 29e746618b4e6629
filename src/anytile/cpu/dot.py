"""Lowers `dot` to a microkernel that holds a block of the result in registers."""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, llvm
from anytile.cpu.frame import Frame
from anytile.cpu.tiles import (
    ZERO,
    Buffer,
    Index,
    Point,
    Tile,
    Values,
    converted,
    each_index,
    each_strip,
)

_MOST_ROWS = 8


class Method(NamedTuple):
    """How products are summed. An `instruction` takes two steps of the depth in each lane."""

    operands: ir.DType
    totals: ir.DType
    instruction: str | None = None
    accumulates: bool = True


_BYTES = {ir.I8, ir.U8}
# With the feature that each needs, the types that it is for, and the width of its registers.
_PAIRED: Sequence[tuple[str, set[ir.DType], int, Method]] = (
    ("avx512bf16", {ir.BF16}, 64, Method(ir.BF16, ir.F32, "vdpbf16ps")),
    ("avx512vnni", _BYTES, 64, Method(ir.I16, ir.I32, "vpdpwssd")),
    ("avx512bw", _BYTES, 64, Method(ir.I16, ir.I32, "vpmaddwd", accumulates=False)),
    ("avx2", _BYTES, 32, Method(ir.I16, ir.I32, "vpmaddwd", accumulates=False)),
)


def method_for(machine: llvm.Machine, a: ir.Value, b: ir.Value, accumulator: ir.Value) -> Method:
    depth, breadth = b.shape[-2:]
    is_wide = any(x.dtype.bits == 64 for x in (a, b, accumulator))
    for feature, dtypes, size, method in _PAIRED:
        is_even = not depth % 2 and not breadth % (size // 4) and size == machine.vector_bytes
        suits = b.dtype in dtypes and a.dtype in (*dtypes, method.operands) and not is_wide
        if machine.has(feature) and is_even and suits:
            return method
    dtype = (ir.F32, ir.F64)[is_wide] if a.dtype.is_float else (ir.I32, ir.I64)[is_wide]
    return Method(dtype, dtype)


class Product:
    """`result` may be a buffer that only `accumulator` reads, and only lane for lane."""

    def __init__(
        self, frame: Frame, method: Method, result: Buffer, a: Tile, b: Tile, accumulator: Tile
    ) -> None:
        self.frame = frame
        self.method = method
        self.result = result
        self.a = frame.as_buffer(converted(a, method.operands))
        self.b = converted(b, method.operands)
        self.initial = converted(accumulator, method.totals)
        self.rows, self.columns = len(result.shape) - 2, len(result.shape) - 1  # axes
        self.pace = 2 if method.instruction else 1
        self.steps = a.shape[-1] // self.pace
        self.word = ir.U32 if method.instruction else method.operands  # one step's operands
        machine, registers = frame.machine, frame.registers
        self.lanes = machine.vector_bytes // method.totals.size
        vectors = min(registers // 8, -(-result.shape[-1] // self.lanes))
        spare = registers - vectors - (1 if method.accumulates else 2)
        self.block_shape = min(spare // vectors, _MOST_ROWS), vectors * self.lanes

    def build(self) -> None:
        def matrix(index: Index) -> None:
            breadth, width = self.result.shape[-1], self.block_shape[1]
            each_strip(breadth, width, lambda column, count: self._panel(index, column, count))

        each_index(self.result.shape, [self.rows, self.columns], matrix)

    def _panel(self, index: Index, column: ir.Value, width: int) -> None:
        """Computes `width` columns of the result."""
        starts = range(0, width, self.lanes)
        corner = Point(index, self.columns)
        vectors = [
            corner._replace(width=min(self.lanes, width - j)).moved(self.columns, column + j)
            for j in starts
        ]
        panel = self._packed(vectors, width)
        height, block_height = self.result.shape[-2], self.block_shape[0]
        each_strip(height, block_height, lambda row, count: self._block(vectors, panel, row, count))

    def _step_of_b(self, vector: Point, step: ir.Value) -> ir.Value:
        rows = [
            self.b.lanes(vector.moved(self.rows, step * self.pace + i)) for i in range(self.pace)
        ]
        if self.pace == 1:
            return rows[0]
        low, high = (ir.cast(ir.bitcast(x, ir.U16), ir.U32) for x in rows)
        return low | high << 16

    def _place(self, step: ir.Value, i: int, vector: Point) -> Point:
        return Point((step, ir.as_i64(i * self.lanes)), 1, vector.width)

    def _packed(self, vectors: Sequence[Point], width: int) -> Buffer | None:
        """A dense copy of these columns of b, whose own rows would evict each other."""
        b = self.b
        is_dense = isinstance(b, Buffer) and b.address is self.frame.arena and b.shape[-1] == width
        if self.result.shape[-2] <= self.block_shape[0] or (is_dense and self.pace == 1):
            return None
        panel = self.frame.buffer(self.word, (self.steps, width))

        def pack(step: ir.Value, _: Values) -> None:
            for i, vector in enumerate(vectors):
                panel.put(self._place(step, i, vector), self._step_of_b(vector, step))

        ir.for_(0, self.steps, 1, (), pack)
        return panel

    def _add_product(self, x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        instruction, machine = self.method.instruction, self.frame.machine
        if not instruction:
            return ir.fma(x, y, total) if x.dtype.is_float and machine.has_fma else x * y + total
        operands = [ir.broadcast(x, y.shape), y, *[total] * self.method.accumulates]
        constraints = "=v,v,v" + ",0" * self.method.accumulates
        text = f"{instruction} $2, $1, $0"
        sums = ir.emit(
            "asm", operands, [total.type], text=text, constraints=constraints, volatile=False
        )
        return sums.result if self.method.accumulates else sums.result + total

    def _block(
        self, vectors: Sequence[Point], panel: Buffer | None, first: ir.Value, count: int
    ) -> None:
        points = [x.moved(self.rows, first + i) for i in range(count) for x in vectors]

        def advance(step: ir.Value, totals: Values) -> Values:
            ys = [
                panel.lanes(self._place(step, i, x)) if panel else self._step_of_b(x, step)
                for i, x in enumerate(vectors)
            ]
            sums: list[ir.Value] = []
            # Each element of a is read just before its use, so that few registers hold them.
            for row in points[:: len(vectors)]:
                offset = self.a.offset_of(row.moved(self.columns, ZERO).at) + step * self.word.size
                x = ir.read(self.a.address, offset, self.word)
                sums += [
                    self._add_product(x, *pair)
                    for pair in zip(ys, totals[len(sums) :], strict=False)
                ]
            return sums

        totals = ir.for_(0, self.steps, 1, [self.initial.lanes(x) for x in points], advance)
        for point, total in zip(points, totals, strict=True):
            self.result.put(point, ir.cast(total, self.result.dtype))


def convert_operands(function: ir.Function, machine: llvm.Machine) -> ir.Function:
    """Makes the conversion of each left operand an operation, which can leave a loop."""

    class Converter(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: Values) -> Values:
            if op.name == "dot":
                left = ir.cast(operands[0], method_for(machine, *operands).operands)
                operands = [left, *operands[1:]]
            return super().rewrite(op, operands)

    has_dots = any(op.name == "dot" for op in function.body.walk())
    return Converter(function).run() if has_dots else function
