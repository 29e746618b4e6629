"""What all parts of lowering share: the machine, the job, and the space in a thread's arena."""

import math

from anytile import ir, llvm
from anytile.cpu.job import Record
from anytile.cpu.routines import FILL_BYTES
from anytile.cpu.tiles import Buffer, Tile, fill, machine_type
from anytile.errors import Location

CACHE_LINE = 64
LASTING_BYTES = 512


def _registers(machine: llvm.Machine) -> int:
    return 16 if machine.is_x86 and machine.vector_bytes < 64 else 32


def carried_bytes(machine: llvm.Machine) -> int:
    """The most of a tile that a loop may carry in registers."""
    return _registers(machine) // 2 * machine.vector_bytes


class Frame:
    """`position` is the plan's number for the operation that is being lowered."""

    def __init__(
        self, machine: llvm.Machine, job: ir.Value, arena: ir.Value, streams: bool, amx_depth: int
    ) -> None:
        self.streams = streams
        self.machine = machine
        self.job = job
        self.arena = arena
        self.records: dict[ir.Value, Record] = {}  # of the arguments, read before any loop
        self.amx_depth = amx_depth  # see `amx.depth_of`
        self.position = 0
        self.arena_bytes = LASTING_BYTES
        self.sites: list[Location | None] = []
        self.registers = _registers(machine)
        self.lanes = machine.vector_bytes // 4  # of one register, for 32-bit elements
        self.width = 2 * self.lanes  # two registers at a time stand in for unrolling
        # The start, the end and the last position of each span in use, in order.
        self._taken: list[tuple[int, int, float]] = [(0, LASTING_BYTES, math.inf)]

    def record(self, memory: ir.Value) -> Record:
        return self.records.get(memory) or Record.read(self.job, memory)

    def site(self) -> ir.Value:
        """A number for the current source line, by which an out-of-bounds access names it."""
        self.sites.append(ir.current_location())
        return ir.as_i64(len(self.sites))

    def lasting_word(self) -> int:
        """Where the latest site may keep a hint from one program to the next. Sites may share."""
        return len(self.sites) * 8 % LASTING_BYTES

    def reserve(self, size: int, until: float) -> int:
        size = -(-(size + FILL_BYTES) // CACHE_LINE) * CACHE_LINE
        self._taken = [span for span in self._taken if span[2] >= self.position]
        start = 0
        for low, high, _ in self._taken:
            if start + size <= low:
                break
            start = high
        self._taken = sorted([*self._taken, (start, start + size, until)])
        self.arena_bytes = max(self.arena_bytes, start + size)
        return start

    def buffer(self, dtype: ir.DType, shape: ir.Shape, until: float = 0) -> Buffer:
        """It lasts through the current operation, and to the position `until`."""
        dtype = machine_type(dtype)
        offset = self.reserve(math.prod(shape) * dtype.size, max(until, self.position))
        return Buffer.dense(dtype, shape, self.arena, offset)

    def copy(self, tile: Tile, until: int = 0) -> Buffer:
        return fill(self.buffer(tile.dtype, tile.shape, until), tile, self.width)

    def as_buffer(self, tile: Tile) -> Buffer:
        return tile if isinstance(tile, Buffer) else self.copy(tile)
