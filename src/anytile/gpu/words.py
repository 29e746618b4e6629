"""Moves registers of any type as machine words: to and from memory, and between lanes."""

from collections.abc import Sequence

from anytile import ir
from anytile.gpu.thread_ir import WORD_BYTES

Registers = Sequence[ir.Value]


def _unsigned(size: int) -> ir.DType:
    return ir.integer_type(8 * size, signed=False)


def pack(registers: Registers) -> list[ir.Value]:
    """The registers' bytes, as 32-bit words where they fill them. 64-bit values stay whole."""
    parts = [ir.cast(x, ir.U8) if x.dtype is ir.BOOL else x for x in registers]
    parts = [ir.bitcast(x, _unsigned(x.dtype.size)) for x in parts]
    while len(parts) > 1 and parts[0].dtype.size < WORD_BYTES:
        parts = [_join(low, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts


def _word_of(part: ir.Value, shift: int) -> ir.Value | None:
    """The word that `unpack` took `part` from, if it lay at `shift`."""
    cast = part.defined_by("cast")
    word = cast.operands[0] if cast and not cast.attrs["saturate"] else None
    if not (word and shift):
        return word
    op = word.defined_by("shr")
    return op.operands[0] if op and ir.equals(op.operands[1], shift) else None


def _join(low: ir.Value, high: ir.Value) -> ir.Value:
    wide = _unsigned(2 * low.dtype.size)
    if (word := _word_of(low, 0)) and word.dtype is wide and word is _word_of(high, low.dtype.bits):
        return word
    if wide is ir.U32 and not isinstance(low, ir.Constant):
        return ir.emit("join_halves", [low, high], [(wide, ())]).result
    return ir.cast(low, wide) | ir.cast(high, wide) << low.dtype.bits


def unpack(words: Registers, dtype: ir.DType) -> list[ir.Value]:
    parts = [
        ir.cast(word >> shift, _unsigned(dtype.size))
        for word in words
        for shift in range(0, word.dtype.bits, 8 * dtype.size)
    ]
    return [ir.not_equal(x, 0) if dtype is ir.BOOL else ir.bitcast(x, dtype) for x in parts]


def load(
    address: ir.Value, live: ir.Value, fill: ir.Value, count: int, **attrs: object
) -> list[ir.Value]:
    """Reads `count` adjacent elements with one instruction."""
    if live is ir.FALSE:
        return [fill] * count
    fills = pack([fill] * count)
    op = ir.emit("thread_load", [address, live, *fills], [x.type for x in fills], (), **attrs)
    return unpack(op.results, fill.dtype)


def store(address: ir.Value, live: ir.Value, registers: Registers, **attrs: object) -> None:
    if live is not ir.FALSE:
        ir.emit("thread_store", [address, live, *pack(registers)], (), (), **attrs)


def warp_uniform(word: ir.Value) -> ir.Value:
    """What the assembler knows that a warp agrees on, it computes once for the warp."""
    if isinstance(word, ir.Constant):
        return word
    return ir.emit("warp_uniform", [word], [word.type]).result


def shuffle(registers: Registers, lane: ir.Value, relative: bool = False) -> list[ir.Value]:
    """The registers, which have one type, as another lane of the warp holds them."""

    def fetch(word: ir.Value) -> ir.Value:
        if word.dtype is ir.U64:
            return _join(*map(fetch, unpack([word], ir.U32)))
        operands = [ir.cast(word, ir.U32), lane]
        op = ir.emit("shuffle_lanes", operands, [(ir.U32, ())], relative=relative)
        return ir.cast(op.result, word.dtype)

    return unpack([fetch(word) for word in pack(registers)], registers[0].dtype)
