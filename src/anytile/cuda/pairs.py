"""Elementwise operations on narrow types, which one instruction does for two elements at once.

Each gives the bits that the two scalar operations would, but for those of a NaN.
"""

from collections.abc import Sequence

from anytile import ir
from anytile.cuda.arch import Arch
from anytile.gpu import words
from anytile.gpu.words import Registers

_HALVES = (ir.F16, ir.BF16)
_FP8 = (ir.F8E4M3, ir.F8E5M2)


def in_pairs(op: ir.Op, operands: Sequence[Registers], arch: Arch) -> Registers | None:
    """The registers of the result, if the GPU has such instructions for `op`."""
    source, to = op.operands[-1].dtype, op.result.dtype
    if len(operands[0]) < 2 or op.attrs.get("rounding", "nearest") != "nearest":
        return None
    if op.name == "cast" and source.is_float and to.is_float and arch.has_bf16_casts:
        return _cast(operands[0], to, arch)
    if op.name == "cast" and source in (ir.F32, *_HALVES) and to in (ir.I8, ir.U8):
        return _paired("cast", [[ir.cast(x, ir.F32) for x in operands[0]]], to)
    has_arithmetic = source is ir.F16 or (source is ir.BF16 and arch.has_bf16_arithmetic)
    if op.name in ("add", "sub", "mul", "fma", "neg") and has_arithmetic:
        return _paired(op.name, operands, to)
    return None


def _cast(registers: Registers, to: ir.DType, arch: Arch) -> Registers | None:
    """Only the last step may round."""
    source = registers[0].dtype
    if source is ir.F64 or (not arch.has_fp8_casts and {source, to} & {*_FP8}):
        return None
    if source in _FP8:
        registers = _paired("cast", [registers], ir.F16)
    if to not in (*_HALVES, *_FP8) or to is registers[0].dtype:
        return [ir.cast(x, to) for x in registers]
    return _paired("cast", [[ir.cast(x, ir.F32) for x in registers]], to)


def _paired(name: str, operands: Sequence[Registers], to: ir.DType) -> Registers:
    source, word = operands[0][0].dtype, ir.integer_type(2 * to.bits, signed=False)
    results: list[ir.Value] = []
    for at in range(0, len(operands[0]), 2):
        pairs = [x[at : at + 2] for x in operands]
        inputs = pairs[0] if source is ir.F32 else [words.pack(pair)[0] for pair in pairs]
        op = ir.emit("paired", inputs, [(word, ())], operation=name, source=source, to=to)
        results += words.unpack(op.results, to)
    return results
