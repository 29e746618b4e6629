"""Replaces the 16-bit instructions that ptxas and the driver miscompile (CUDA 12 and 13.0).

This works on the text, as LLVM would fold an equivalent in the IR back into the same instruction.
"""

import re

_NEG = re.compile(r"\tneg\.s16\s+(%\w+), (%\w+);")
_ABS = re.compile(r"\tabs\.s16\s+(%\w+), (%\w+);")
_MASK = re.compile(r"\tand\.b16\s+(%\w+), (%\w+), (-?\d+);")
_NARROWING = re.compile(r"cvt\.[\w.]*(f16|x2)\.f32")


def _clear_bits(match: re.Match[str]) -> str:
    result, operand, cleared = match[1], match[2], ~int(match[3])
    return f"\tor.b16 {result}, {operand}, {cleared}; xor.b16 {result}, {result}, {cleared};"


def avoid_miscompiles(ptx: str) -> str:
    # These two are done in 32 bits and not wrapped, so -32768 gives +32768 to a wider use.
    ptx = _NEG.sub(r"\tmul.lo.s16 \1, \2, -1;", ptx)
    ptx = _ABS.sub(r"\t{ .reg .b32 w; cvt.s32.s16 w, \2; abs.s32 w, w; cvt.u16.u32 \1, w; }", ptx)
    # A mask between a conversion and the low half of a word is dropped: `abs` keeps the sign.
    return _MASK.sub(_clear_bits, ptx) if _NARROWING.search(ptx) else ptx
