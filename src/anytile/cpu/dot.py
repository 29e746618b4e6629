"""Lowers `dot` to a microkernel that holds a block of the result in registers."""

from anytile import ir
from anytile.cpu.frame import Frame
from anytile.cpu.tiles import Buffer, Index, Point, Tile, Values, converted, each_index, each_strip

_MOST_ROWS = 8


def _working_type(*dtypes: ir.DType) -> ir.DType:
    is_wide = any(dtype.bits == 64 for dtype in dtypes)
    return (ir.F32, ir.F64)[is_wide] if dtypes[0].is_float else (ir.I32, ir.I64)[is_wide]


def multiply(frame: Frame, result: Buffer, a: Tile, b: Tile, accumulator: Tile) -> None:
    """`result` may be a buffer that only `accumulator` reads, and only lane for lane."""
    machine, dtype = frame.machine, _working_type(a.dtype, b.dtype, accumulator.dtype)
    *_, height, breadth = shape = result.shape
    row_axis, column_axis = len(shape) - 2, len(shape) - 1
    registers = 16 if machine.is_x86 and machine.vector_bytes < 64 else 32
    lanes = machine.vector_bytes // dtype.size
    vectors = min(registers // 8, -(-breadth // lanes))
    block_height = min((registers - vectors - 1) // vectors, _MOST_ROWS)

    left, right = frame.as_buffer(converted(a, dtype)), converted(b, dtype)
    # Rows of an array are often a power of two apart, and would evict each other before reuse.
    is_packed = isinstance(right, Buffer) and right.address is frame.arena
    if not is_packed and height > block_height:
        right = frame.copy(right)
    initial = converted(accumulator, dtype)

    def add_product(x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        return ir.fma(x, y, total) if dtype.is_float and machine.has_fma else x * y + total

    def block(corner: Point, first_row: ir.Value, count: int) -> None:
        rows = [corner.moved(row_axis, first_row + i) for i in range(count)]

        def step(k: ir.Value, totals: Values) -> Values:
            y = right.lanes(corner.moved(row_axis, k))
            # Each is read just before its use, so that few registers hold them.
            xs = (left.lanes(Point(row.moved(column_axis, k).at)) for row in rows)
            return [add_product(x, y, total) for x, total in zip(xs, totals, strict=True)]

        totals = ir.for_(0, a.shape[-1], 1, [initial.lanes(row) for row in rows], step)
        for row, total in zip(rows, totals, strict=True):
            result.put(row, ir.cast(total, result.dtype))

    def matrix(index: Index) -> None:
        def panel(column: ir.Value, width: int) -> None:
            corner = Point(index, column_axis, width).moved(column_axis, column)
            each_strip(height, block_height, lambda row, count: block(corner, row, count))

        each_strip(breadth, vectors * lanes, panel)

    each_index(shape, [row_axis, column_axis], matrix)
