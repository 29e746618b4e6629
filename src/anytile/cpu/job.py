"""The block of memory through which a launch talks to its threads. Every field is 8 bytes.

An array is a *record* in it: its address, its storage's two ends, and whether it is writable. A
value of type MEMORY is lowered to its record's offset, so `ir.ABSOLUTE` names the first record.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir

GRID = 32
CHUNK = 56  # how many programs a thread claims at once
ARENAS = 64  # their offset from the job
ARENA_PITCH = 72
KERNEL = 80
MAIN_THREAD = 88
# These four are for a round of suspended workers, and zero before the first.
ARENA_TABLE = 96  # the address of their arenas' addresses
WORKERS = 104
SPIN_FUEL = 112
END_OF_ROUND = 120  # a worker that finishes this program, or a later one, starts no other
# What threads write is kept off the cache lines that they only read.
NEXT_PROGRAM = 128
NEXT_ARENA = 136
OUT_OF_BOUNDS_WRITE = 144  # the first one's site, from 1, its MEMORY and its offset
OUT_OF_BOUNDS_READ = 168  # whether there was one
READ_LOG = 176  # its address
RUNNING = 192  # how many threads are in the kernel
STOPPED = 200
EXCEPTION = 208  # the one that stopped it: its type, value and traceback
IN_PYTHON = 232  # whether the main thread has left the kernel to run signal handlers
NEXT_VISIT = 240  # when it will do so
CLOCK = 248  # two words
UNFINISHED = 264  # whether it was stopped, or a worker was suspended
HALTED = 272  # whether a program failed an assertion
RESUMED_KERNEL = 280  # in a round, where `KERNEL` is the routine that calls it
SEATS = 288  # how many more threads may join in
ARRIVALS = 296  # 16 bytes, each of which counts the finished parts of one program's split reduction
ARGUMENTS = 320

# The log of out-of-bounds reads is a count, then three fields for each site and MEMORY, as above.
MOST_LOGGED_READS = 1024
READ_LOG_BYTES = 8 + 24 * MOST_LOGGED_READS

ABSOLUTE_RECORD = 0, 4096, ir.I64.highest, 1  # a null pointer, at least, is caught

_CODES = {ir.MEMORY: "4q", ir.F32: "f4x", ir.F64: "d", ir.U64: "Q"}


def layout(dtypes: Sequence[ir.DType]) -> struct.Struct:
    """Packs the fields up to `MAIN_THREAD`, `READ_LOG` and the arguments, and zeroes the rest."""
    arguments = "".join(_CODES.get(dtype, "q") for dtype in dtypes)
    gaps = READ_LOG - MAIN_THREAD - 8, ARGUMENTS - READ_LOG - 8
    return struct.Struct(f"<11qQ{gaps[0]}xQ{gaps[1]}x{arguments}")


def argument_offsets(dtypes: Sequence[ir.DType]) -> list[int]:
    return [layout(dtypes[:count]).size for count in range(len(dtypes))]


class Record(NamedTuple):
    address: ir.Value
    low: ir.Value
    high: ir.Value
    writable: ir.Value

    @staticmethod
    def read(job: ir.Value, memory: ir.Value) -> "Record":
        return Record(*(ir.read(job, memory + 8 * field, ir.I64) for field in range(4)))

    def holds(self, offset: ir.Value, extent: ir.Operand, writes: bool) -> ir.Value:
        """Whether `extent` bytes from `offset` may be touched. `offset` may be any number."""
        # All but the last sum and comparison can leave a loop.
        starts = ir.maximum(self.high - self.low - extent + 1, 0)
        if writes:
            starts = ir.select(ir.equal(self.writable, 0), 0, starts)
        return ir.cast(offset + (self.address - self.low), ir.U64) < ir.cast(starts, ir.U64)

    def holds_view(
        self,
        start: ir.Value,
        strides: Sequence[ir.Value],
        sizes: Sequence[ir.Operand],
        size: int,
        writes: bool,
    ) -> ir.Value:
        """The same for a box of elements of `size` bytes, which has a lane on every axis."""
        extent, is_sane = ir.as_i64(size), ir.TRUE
        for stride, length in zip(strides, sizes, strict=True):
            reach = stride * (ir.as_i64(length) - 1)
            start, extent = start + ir.minimum(reach, 0), extent + ir.absolute(reach)
            is_sane &= ir.cast(ir.absolute(stride), ir.U64) < 1 << 38  # so that no sum overflows
        return is_sane & self.holds(start, extent, writes)
