"""The rules that lower NVIDIA's operations of block IR to thread IR."""

from functools import partial

from anytile import ir
from anytile.cuda import operations
from anytile.cuda.arch import Arch
from anytile.cuda.mma.dots import Dot, InRegisters, Operand, mark_read
from anytile.cuda.mma.twins import twins_in
from anytile.cuda.mma.units import Unit
from anytile.cuda.operations import MBARRIER, MBARRIER_BYTES, MBarriers
from anytile.cuda.pairs import in_pairs
from anytile.cuda.tma_stores import lower_bulk_store
from anytile.gpu.lowering.program import Lowering
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_mapping import ThreadMapping


class CudaLowering(Lowering):
    def __init__(self, function: ir.Function, mapping: ThreadMapping, arch: Arch) -> None:
        super().__init__(function, mapping)
        self.arch, self.stores_matrices = arch, arch.has_stmatrix
        self.placed: dict[ir.Value, Operand] = {}
        self.twins = dict(twins_in(function.body))
        self.rules |= {
            **dict.fromkeys(operations.BOTH_LEVELS, self.copy),
            "mbarriers": self._mbarriers,
            "mbarrier_at": self._mbarrier_at,
            "tma_load": partial(self._tma_load, "tma_load_box"),
            "tma_multicast": partial(self._tma_load, "tma_multicast_box"),
            "bulk_store": partial(lower_bulk_store, self),
            "to_dot_operand": self._to_dot_operand,
            "dot_start": self._dot_start,
            "dot_wait": self._dot_wait,
        }

    def elementwise(self, op: ir.Op) -> None:
        if registers := in_pairs(op, [*map(self.registers, op.operands)], self.arch):
            self.held[op.result] = registers
        else:
            super().elementwise(op)

    def _mbarriers(self, op: ir.Op) -> None:
        assert isinstance(op.result.dtype, MBarriers)
        self.held[op.result] = [self.mapping.allocate(op.result.dtype.count * MBARRIER_BYTES)]

    def _mbarrier_at(self, op: ir.Op) -> None:
        first, index = map(self.scalar, op.operands)
        address = first + index * MBARRIER_BYTES
        self.held[op.result] = ir.emit("as_mbarrier", [address], [(MBARRIER, ())]).results

    def _tma_load(self, name: str, op: ir.Op) -> None:
        start = self.stage_of(*op.operands[:2]).start
        ir.emit(name, [start, *map(self.scalar, op.operands[2:])], (), **op.attrs)

    def _to_dot_operand(self, op: ir.Op) -> None:
        (x,) = op.operands
        operand = self.shared.get(x) or InRegisters(self.layout(x), self.registers(x))
        dot = Dot(self.mapping, op.result)
        self.placed[op.result] = dot.place(operand, self.arch.has_stmatrix, self._copy_of(op, dot))

    def _copy_of(self, op: ir.Op, dot: Dot) -> SharedTile | None:
        """A buffer of the same tile, for a type that dots can read either way round."""
        for other, names in self.twins[op] if dot.dtype.size == 2 else ():
            is_fenced = dot.unit is not Unit.WGMMA or Dot(self.mapping, other).unit is Unit.WGMMA
            if isinstance(tile := self.placed[other], SharedTile) and is_fenced:
                return tile.renamed(names)
        return None

    def _dot_start(self, op: ir.Op) -> None:
        a, b, accumulator = op.operands
        operands = self.placed[a], self.placed[b]
        self.held[op.result] = Dot(self.mapping, a).start(op, operands, self.registers(accumulator))

    def _dot_wait(self, op: ir.Op) -> None:
        (x,) = op.operands
        if dot := x.defined_by("dot_start"):  # its operands' buffers are in use until now
            mark_read([self.placed[operand] for operand in dot.operands[:2]])
        registers = self.registers(x)
        types = [register.type for register in registers]
        self.held[op.result] = ir.emit("wgmma_wait", registers, types, **op.attrs).results
