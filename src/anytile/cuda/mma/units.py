"""Which instructions do a dot, and the layout in which they leave its result."""

from collections.abc import Sequence
from enum import Enum

from anytile import ir
from anytile.cuda.arch import REGISTERS_PER_SM, Arch
from anytile.cuda.operations import MMA_K_BYTES, WARPGROUP
from anytile.gpu.block_ir import Part, unpermuted
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, log2
from anytile.gpu.thread_ir import WORD_BYTES
from anytile.gpu.thread_mapping import ThreadMapping

_WIDEST_WGMMA = 256
_FP8 = {ir.F8E4M3, ir.F8E5M2}


class Unit(Enum):
    """By the least rows and columns that it takes."""

    FMA = 1, 1
    MMA = 16, 8
    WGMMA = 64, 16


def bits_of(shape: ir.Shape) -> tuple[Bits, Bits, Bits]:
    """The bits of the batch, of the rows and of the columns."""
    batch = tuple(bit for axis in range(len(shape) - 2) for bit in axis_bits(shape, axis))
    return batch, axis_bits(shape, len(shape) - 2), axis_bits(shape, len(shape) - 1)


def _input_types(op: ir.Op, unit: Unit) -> list[ir.DType]:
    """The fp8 instructions sum in fewer than 32 bits. Unless that is allowed, f16 serves."""
    types = [x.dtype for x in op.operands[:2]]
    is_native = unit is Unit.WGMMA and op.attrs["precision"] == "tf32" and {*types} <= _FP8
    if unit is Unit.FMA or (is_native and op.operands[0].shape[-1] >= MMA_K_BYTES):
        return types
    return [ir.F16 if dtype in _FP8 else dtype for dtype in types]


def is_tf32x3(op: ir.Op) -> bool:
    return op.attrs["precision"] == "tf32x3" and op.operands[0].dtype is ir.F32


def _can_do(unit: Unit, op: ir.Op, arch: Arch) -> bool:
    (a, b), (rows, columns) = _input_types(op, unit), op.result.shape[-2:]
    takes_f32 = op.attrs["precision"] == "tf32" or (unit is Unit.MMA and is_tf32x3(op))
    halves = (ir.F16, ir.BF16) if arch.has_wide_mma else (ir.F16,)
    floats = (*halves, ir.F32) if takes_f32 and arch.has_wide_mma else halves
    # `wgmma` mixes signs only from PTX 8.4, which would ask for a newer driver.
    are_bytes = {a, b} <= {ir.I8, ir.U8} and (a is b or unit is Unit.MMA)
    return (
        (are_bytes or {a, b} <= _FP8 or (a is b and a in floats))
        and op.result.dtype.size <= WORD_BYTES
        and op.operands[0].shape[-1] * a.size >= MMA_K_BYTES
        and rows >= unit.value[0]
        and columns >= unit.value[1]
    )


def unit_of(op: ir.Op, mapping: ThreadMapping, arch: Arch) -> Unit:
    has_warpgroups = arch.has_wgmma and mapping.threads >= WARPGROUP
    units = [Unit.WGMMA, Unit.MMA] if has_warpgroups else [Unit.MMA]
    return next((unit for unit in units if _can_do(unit, op, arch)), Unit.FMA)


def operand_types(op: ir.Op, unit: Unit) -> Sequence[ir.DType]:
    """What A, B and the accumulator are to be cast to."""
    size = max(WORD_BYTES, *(x.dtype.size for x in op.operands))
    wide = {4: ir.F32, 8: ir.F64}[size] if op.result.dtype.is_float else ir.integer_type(8 * size)
    return [*_input_types(op, unit), wide]


def accumulator_layouts(function: ir.Function, mapping: ThreadMapping) -> dict[ir.Op, Layout]:
    """For each `dot_start`."""
    ops = [op for op in function.body.walk() if op.name in ("dot_start", "reduce")]
    keeps_rows = sum(op.attrs.get("part") is not Part.SECOND_HALF for op in ops) > 1
    dots = (op for op in ops if op.name == "dot_start")
    return {
        op: _result_layout(op, op.attrs["unit"], mapping, keeps_rows and not _transposes_a(op))
        for op in dots
    }


def _transposes_a(dot: ir.Op) -> bool:
    """Its rows then are not those of the dots before it."""
    moved = [axis for axis in unpermuted(dot.operands[0])[1] if axis is not None]
    return moved != sorted(moved)


def _result_layout(op: ir.Op, unit: Unit, mapping: ThreadMapping, keeps_rows: bool) -> Layout:
    """With `keeps_rows`, a warp holds whole rows if it can, to reduce them or multiply again."""
    batch, rows, columns = map(list, bits_of(op.result.shape))
    if unit is Unit.FMA:
        vector = min(max(log2(op.result.count) - mapping.thread_bits + 1, 0) // 2, 2)
        registers, threads, columns = columns[:vector], [], columns[vector:]
    else:
        registers, threads = [columns[0], rows[3]], [*columns[1:3], *rows[:3]]
        rows, columns = rows[4:], columns[3:]
    if unit is Unit.WGMMA:
        # A warpgroup multiplies 64 rows by contiguous columns, so it is told apart by the highest.
        threads, rows = [*threads, *rows[:2]], rows[2:]
        registers, columns = [*registers, columns[0]], columns[:0:-1]
    while len(threads) < mapping.thread_bits:
        # Otherwise each thread's part stays near a square, which reads the least of both operands.
        is_taller = len(rows) > len(columns) or (len(rows) == len(columns) and not registers)
        by_rows = unit is Unit.WGMMA or (keeps_rows and unit is Unit.MMA) or is_taller
        threads.append((batch or (rows if by_rows else columns) or rows or columns or [0]).pop(0))
    return Layout.of([*registers, *batch, *rows, *columns], threads)


def wgmma_columns(shape: ir.Shape, layout: Layout, has_a_in_registers: bool) -> Bits:
    """The column bits that one instruction covers."""
    warps = layout.threads[log2(WARPGROUP) :]
    # Its accumulator cannot be spilled, so it may take only half of a thread's registers. Beside A
    # and other accumulators, the assembler may find no room for more than a quarter.
    widest = min(_WIDEST_WGMMA, REGISTERS_PER_SM >> len(layout.threads))
    count = log2(widest // 2 if has_a_in_registers else widest)
    return tuple(bit for bit in bits_of(shape)[2][:count] if bit not in warps)
