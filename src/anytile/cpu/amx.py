"""Lowers `dot` to Intel's AMX, whose eight registers each hold 16 rows of up to 64 bytes.

Four hold a block of the accumulator, and two each hold a part of the left and the right operand.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial

from anytile import ir, llvm
from anytile.cpu.frame import Frame
from anytile.cpu.packing import Right
from anytile.cpu.products import AMX_ROWS, Method, method_for
from anytile.cpu.tiles import ZERO, Buffer, Point, Tile, Uniform, converted, each_strip, fill

_Hook = Callable[[int], None]

_ROW_BYTES = 64
_SUMS, _LEFT, _RIGHT = 0, 4, 6  # the first register of each


def depth_of(function: ir.Function, machine: llvm.Machine) -> int:
    """The bytes along K that each instruction takes, or zero if no dot uses AMX."""
    dots = [op.operands for op in function.body.walk() if op.name == "dot"]
    rows = [x[0].shape[-1] * x[0].dtype.size for x in dots if method_for(machine, *x).is_amx]
    return math.gcd(_ROW_BYTES, *rows) if rows else 0


def _instruction(text: str, *operands: ir.Value) -> None:
    """LLVM knows nothing of the registers, and keeps these in order with each other and memory."""
    ir.emit("asm", operands, text=text, constraints="r," * len(operands) + "~{memory}")


def configure(depth: int) -> None:
    """As a thread starts, and after any call that may run code with shapes of its own."""
    if depth:
        row_bytes = [_ROW_BYTES] * 4 + [depth] * 2 + [_ROW_BYTES] * 2
        rows = [AMX_ROWS] * 6 + [depth // 4] * 2
        words = struct.unpack("<8Q", struct.pack("<B15x8H16x8B8x", 1, *row_bytes, *rows))
        data = f".quad {', '.join(map(hex, words))}"
        _instruction(f"jmp 3f; .p2align 6; 2: {data}; 3: ldtilecfg 2b(%rip)")


def release(depth: int) -> None:
    """Or the system would save 8 KB of registers at each switch from this thread."""
    if depth:
        _instruction("tilerelease")


def _place(buffer: Buffer, *index: ir.Value) -> ir.Values:
    return buffer.address_of(index), buffer.strides[-2]


def _load(register: int, buffer: Buffer, *index: ir.Value) -> None:
    _instruction(f"tileloadd ($0,$1), %tmm{register}", *_place(buffer, *index))


def _is_zero(tile: Tile) -> bool:
    return isinstance(tile, Uniform) and ir.equals(tile.scalar, 0)


def _nothing(*registers: int) -> None:
    pass


class Block:
    """Up to two by two registers of a result, from the row `first` of a panel's `vectors`."""

    def __init__(
        self, frame: Frame, method: Method, vectors: Sequence[Point], first: ir.Value, height: int
    ) -> None:
        self._method, self._steps_at_once = method, frame.amx_depth // 4
        self._corners = {
            _SUMS + 2 * i + j: (*x.at[:-2], first + i * AMX_ROWS, x.at[-1])
            for i in range(height // AMX_ROWS)
            for j, x in enumerate(vectors)
        }

    def load(self, sums: Buffer | None, *registers: int) -> None:
        """By default all of them. Without `sums`, they are zeroed."""
        for register in registers or self._corners:
            if sums:
                _load(register, sums, *self._corners[register])
            else:
                _instruction(f"tilezero %tmm{register}")

    def store(self, sums: Buffer, *registers: int) -> None:
        for x in registers or self._corners:
            _instruction(f"tilestored %tmm{x}, ($0,$1)", *_place(sums, *self._corners[x]))

    def multiply(
        self, a: Buffer, panel: Buffer, enter: _Hook = _nothing, leave: _Hook = _nothing
    ) -> None:
        """`enter` is called just before each register's first product, and `leave` after its last.

        Registers are not renamed, so only thus can the moves of some overlap the others' work.
        """
        method, at_once = self._method, self._steps_at_once

        def advance(step: ir.Value, before: _Hook = _nothing, after: _Hook = _nothing) -> None:
            for sums, corner in self._corners.items():
                i, j = divmod(sums - _SUMS, 2)
                before(sums)
                if not j:
                    _load(_LEFT + i, a, *corner[:-1], step * method.pace)
                if not i:
                    _load(_RIGHT + j, panel, step, ir.as_i64(j * AMX_ROWS))
                _instruction(f"{method.instruction} %tmm{_RIGHT + j}, %tmm{_LEFT + i}, %tmm{sums}")
                after(sums)

        if not (last := panel.shape[0] - at_once):
            return advance(ZERO, enter, leave)
        advance(ZERO, before=enter)
        ir.for_(at_once, last, at_once, (), lambda step, _: advance(step))
        advance(ir.as_i64(last), after=leave)


class AmxProduct:
    """It takes what a `Product` does."""

    def __init__(
        self, result: Buffer, a: Tile, b: Right, accumulator: Tile, needed: ir.Value | None
    ) -> None:
        frame, dtype = b.frame, b.method.accumulator
        self.result, self.b, self.needed = result, b, needed
        self.sums = result if result.dtype is dtype else frame.buffer(dtype, result.shape)
        self.initial: Buffer | None = None
        if isinstance(accumulator, Buffer) and accumulator.dtype is dtype:
            self.initial = accumulator
        elif not _is_zero(accumulator):
            self.initial = fill(self.sums, converted(accumulator, dtype), frame.width)
        self.a = frame.as_buffer(a)

    def build(self) -> None:
        def panel(vectors: Sequence[Point]) -> None:
            block = partial(self._block, vectors, self.b.packed(vectors))
            each_strip(self.result.shape[-2], 2 * AMX_ROWS, block, self.needed)

        self.b.each_panel(panel)
        if self.sums is not self.result:
            fill(self.result, converted(self.sums, self.result.dtype), self.b.frame.width)

    def _block(self, vectors: Sequence[Point], panel: Buffer, first: ir.Value, height: int) -> None:
        block = Block(self.b.frame, self.b.method, vectors, first, height)
        enter, leave = partial(block.load, self.initial), partial(block.store, self.sums)
        block.multiply(self.a, panel, enter, leave)
