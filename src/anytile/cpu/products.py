"""In: any dots. Out: dots whose operands have the types that the machine's best instruction takes.

The conversions are operations of their own, so they can leave a loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, llvm


class Method(NamedTuple):
    """How products are summed. An `instruction` takes a word of steps along K in each lane."""

    left: ir.DType
    right: ir.DType
    accumulator: ir.DType
    instruction: str | None = None  # $0 is the accumulator, $1 the left words and $2 the right
    accumulates: bool = True
    is_amx: bool = False  # and then `instruction` is a mnemonic alone

    @property
    def pace(self) -> int:
        return 4 // self.right.size if self.instruction else 1

    @property
    def word(self) -> ir.DType:
        return ir.U32 if self.instruction else self.right


AMX_ROWS = 16  # of a register, which has as many words in each
_AMX_LEAST_BYTES = 32  # along K

_BYTES = {ir.I8, ir.U8}
# By the operands' types, with the feature that each needs.
_AMX_INSTRUCTIONS = {
    (ir.BF16, ir.BF16): ("amx-bf16", ir.F32, "tdpbf16ps"),
    (ir.I8, ir.I8): ("amx-int8", ir.I32, "tdpbssd"),
    (ir.I8, ir.U8): ("amx-int8", ir.I32, "tdpbsud"),
    (ir.U8, ir.I8): ("amx-int8", ir.I32, "tdpbusd"),
    (ir.U8, ir.U8): ("amx-int8", ir.I32, "tdpbuud"),
}
_BFLOATS = Method(ir.BF16, ir.BF16, ir.F32, "vdpbf16ps $2, $1, $0")
_HALVES = Method(ir.I16, ir.I16, ir.I32, "vpmaddwd $2, $1, $0", accumulates=False)
# With the feature that each needs, the width of its registers, and the types that it is for.
_INSTRUCTIONS: Sequence[tuple[str, int, set[ir.DType], set[ir.DType], Method]] = (
    ("avx512bf16", 64, {ir.BF16}, {ir.BF16}, _BFLOATS),
    ("avx512vnni", 64, {ir.U8}, _BYTES, Method(ir.U8, ir.I8, ir.I32, "vpdpbusd $2, $1, $0")),
    ("avx512vnni", 64, {ir.I8}, _BYTES, Method(ir.I8, ir.U8, ir.I32, "vpdpbusd $1, $2, $0")),
    ("avx512bw", 64, {*_BYTES, ir.I16}, _BYTES, _HALVES),
    ("avx2", 32, {*_BYTES, ir.I16}, _BYTES, _HALVES),
)


def method_for(machine: llvm.Machine, a: ir.Value, b: ir.Value, accumulator: ir.Value) -> Method:
    m, (k, n) = a.shape[-2], b.shape[-2:]
    is_wide = any(x.dtype.bits == 64 for x in (a, b, accumulator))
    fills_registers = not (m % AMX_ROWS or n % AMX_ROWS or k * a.dtype.size % _AMX_LEAST_BYTES)
    if (amx := _AMX_INSTRUCTIONS.get((a.dtype, b.dtype))) and fills_registers and not is_wide:
        feature, sums, mnemonic = amx
        if machine.has(feature):
            return Method(a.dtype, b.dtype, sums, mnemonic, is_amx=True)
    for feature, size, lefts, rights, method in _INSTRUCTIONS:
        fits = not k % method.pace and not n % (size // 4)
        suits = a.dtype in lefts and b.dtype in rights and not is_wide
        if machine.has(feature) and size == machine.vector_bytes and fits and suits:
            return method
    narrow, wide = (ir.F32, ir.F64) if a.dtype.is_float else (ir.I32, ir.I64)
    dtype = wide if is_wide else narrow
    return Method(dtype, dtype, dtype)


def _with_other_sign(a: ir.Value, b: ir.Value, accumulator: ir.Value, to: ir.DType) -> ir.Values:
    """Moves the bytes of `b` into the range of `to`, and takes off what that adds to each row."""
    shift, rank = to.lowest - b.dtype.lowest, len(a.shape)
    excess = ir.reduce_with("add", ir.cast(a, ir.I32), rank - 1) * shift
    excess = ir.broadcast_in_dim(
        ir.cast(excess, accumulator.dtype), accumulator.shape, range(rank - 1)
    )
    # Before any transpose, which the dot can then do on whole words.
    spread = b.defined_by("broadcast_in_dim")
    moved = ir.bitcast((spread.operands[0] if spread else b) ^ ir.constant(0x80, b.dtype), to)
    if spread:
        moved = ir.broadcast_in_dim(moved, b.shape, spread.attrs["axes"])
    return moved, accumulator - excess


class _Converter(ir.Rewriter):
    def __init__(self, function: ir.Function, machine: llvm.Machine) -> None:
        super().__init__(function)
        self.machine = machine

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "dot":
            (a, b, accumulator), method = operands, method_for(self.machine, *operands)
            if {b.dtype, method.right} == _BYTES:
                b, accumulator = _with_other_sign(a, b, accumulator, method.right)
            operands = ir.cast(a, method.left), b, accumulator
        return super().rewrite(op, operands)


def convert_operands(function: ir.Function, machine: llvm.Machine) -> ir.Function:
    has_dots = any(op.name == "dot" for op in function.body.walk())
    return _Converter(function, machine).run() if has_dots else function
