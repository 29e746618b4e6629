"""Adds to the thread interpreter `mma.sync`, `wgmma`, `ldmatrix` and `cp.async`.

What runs in the background keeps touching its memory until it is waited for, so a missing wait,
fence or barrier shows as a `Hazard`.
"""

import numpy as np

from anytile import ir
from anytile.cuda.operations import MMA_K_BYTES, WARPGROUP
from anytile.cuda.simulator.threads import Hazard, ThreadInterpreter, Touch, acting_as
from anytile.gpu.thread_ir import WARP, Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter import memory
from anytile.interpreter.casts import Array, cast
from anytile.interpreter.program import Arrays

_BACKGROUND = -1  # stands for a thread, where the hardware acts for one
_PASS_RUNNING_ACCUMULATORS = ("wgmma", "wgmma_wait", "for", "if")


def _widened(data: Array, dtype: ir.DType) -> Array:
    """Bytes as numbers. Tensor cores drop the low bits of an f32."""
    data = data.view(np.uint32) & 0xFFFFE000 if dtype is ir.F32 else data
    return data.view(dtype.numpy).astype(np.float64 if dtype.is_float else np.int64)


def swizzled(offsets: Array, width: int) -> Array:
    """Where the hardware puts the bytes of rows that are `width` bytes long."""
    return offsets ^ (offsets >> 3 & width - 16)


class MmaInterpreter(ThreadInterpreter):
    def __init__(self, mapping: ThreadMapping, shared_bytes: int, checks_bounds: bool) -> None:
        super().__init__(mapping, shared_bytes, checks_bounds)
        # Groups of unfinished work, from the oldest. The last is still open.
        self.copies: list[list[Touch]] = [[]]
        self.wgmmas: list[list[tuple[Touch, Arrays]]] = [[]]
        self.unfenced: list[Touch] = []
        self.just_fenced: list[Touch] = []  # copies whose fence no barrier has followed yet
        self.running: set[int] = set()

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        if (
            self.running
            and op.name not in _PASS_RUNNING_ACCUMULATORS
            and self.running & {*map(id, operands)}
        ):
            raise Hazard(f"{op} uses an accumulator that was not waited for")
        return super().execute(op, operands)

    def _settle(self) -> None:
        self.touches += [touch for group in self.copies for touch in group]
        self.touches += [touch for group in self.wgmmas for touch, _ in group]
        self.just_fenced = []
        super()._settle()

    def run_thread_store(self, op: ir.Op, address: Array, live: Array, *values: Array) -> None:
        super().run_thread_store(op, address, live, *values)
        if op.attrs["space"] is Space.SHARED:
            self.unfenced.append(self.touches[-1])

    @ir.rule("copy_async")
    def run_copy_async(
        self, op: ir.Op, source: Array, live: Array, target: Array, acts: Array
    ) -> None:
        size = op.attrs["bytes"]
        reading = acting_as(op, "thread_load", Space.GLOBAL)
        sources, touching = self._reach(reading, source, live & acts, size)
        data = np.zeros((len(self.threads), size), np.uint8)
        data[touching] = memory.read(sources[:, None] + np.arange(size), ir.U8)
        targets, acting = self._reach(op, target, acts, size)
        if len(np.unique(targets)) < len(targets):
            raise Hazard(f"threads race to copy the same bytes at {op}")
        memory.write(targets[:, None] + np.arange(size), data[acting])
        touch = self.touches.pop()
        self.copies[-1].append(touch._replace(threads=np.full(len(touch.threads), _BACKGROUND)))

    @ir.rule("cp_async_commit")
    def run_cp_async_commit(self, op: ir.Op) -> None:
        self.copies.append([])

    @ir.rule("cp_async_wait")
    def run_cp_async_wait(self, op: ir.Op) -> None:
        while len(self.copies) > op.attrs["pending"] + 1:
            finished = self.copies.pop(0)
            self.touches += finished
            self.unfenced += finished

    @ir.rule("fence_proxy_async")
    def run_fence_proxy_async(self, op: ir.Op) -> None:
        """Other threads learn of the fence only at a barrier."""
        self.just_fenced += [x for x in self.unfenced if x.op.name == "copy_async"]
        self.unfenced = []

    @ir.rule("load_matrices")
    def run_load_matrices(self, op: ir.Op, address: Array) -> Arrays:
        addresses, _ = self._reach(op, address, np.array(True), 16)
        matrices = memory.read(addresses[:, None] + np.arange(0, 16, 2), ir.U16).reshape(
            -1, 4, 8, 8
        )
        matrices = matrices.swapaxes(2, 3) if op.attrs["transposed"] else matrices
        words = np.ascontiguousarray(matrices).view(np.uint32)
        return [words[:, i].ravel() for i in range(len(op.results))]

    @ir.rule("store_matrices")
    def run_store_matrices(self, op: ir.Op, address: Array, *words: Array) -> None:
        gives_row = self.threads % WARP < 8 * len(words)
        store = acting_as(op, "thread_store", Space.SHARED)
        addresses, _ = self._reach(store, address, gives_row, 16)
        self.unfenced.append(self.touches[-1])
        held = np.stack([self._each(x) for x in words]).view(np.uint16)
        matrices = held.reshape(len(words), -1, 8, 8).swapaxes(0, 1)
        matrices = matrices.swapaxes(2, 3) if op.attrs["transposed"] else matrices
        memory.write(addresses[:, None] + np.arange(0, 16, 2), matrices.reshape(-1, 8))

    def _fragments(self, words: Arrays, dtype: ir.DType) -> Array:
        """By word, warp and group of four lanes, what those lanes hold side by side."""
        held = _widened(np.stack([self._each(x) for x in words]), dtype)
        return held.reshape(len(words), -1, 8, 16 // dtype.size)

    def _rows_in(self, words: Arrays, dtype: ir.DType) -> Array:
        """Each warp's 16 rows of A."""
        a = self._fragments(words, dtype)
        return np.block([[a[0], a[2]], [a[1], a[3]]])

    def _accumulate(self, op: ir.Op, product: Array, accumulators: Arrays) -> Arrays:
        """`product` has 16 rows for each warp."""
        parts = [
            product[:, row : row + 8, block + column : block + 8 : 2].ravel()
            for block in range(0, product.shape[2], 8)
            for row in (0, 8)
            for column in (0, 1)
        ]
        total = op.results[0].dtype
        wide = ir.F64 if total.is_float else ir.I64
        return [
            cast(part + old, wide, total) for part, old in zip(parts, accumulators, strict=True)
        ]

    @ir.rule("mma")
    def run_mma(self, op: ir.Op, *operands: Array) -> Arrays:
        a, b = (
            self._rows_in(operands[:4], op.attrs["a"]),
            self._fragments(operands[4:6], op.attrs["b"]),
        )
        return self._accumulate(op, a @ np.block([b[0], b[1]]).swapaxes(1, 2), operands[6:])

    def _described(self, op: ir.Op, side: int, descriptor: Array, rows: int) -> tuple[Array, Array]:
        """For each warpgroup, the rows by K that a descriptor names; and their bytes."""
        dtype = op.attrs["ab"[side]]
        groups = self._each(descriptor).reshape(-1, WARPGROUP)
        if (groups != groups[:, :1]).any():
            raise Hazard(f"the threads of a warpgroup disagree at {op}")
        fields = groups[:, :1, None]
        start, leading, stride = (
            (fields >> at & 0x3FFF).astype(np.int64) * 16 for at in (0, 16, 32)
        )
        width = 256 >> int(fields.flat[0] >> 62)
        row, byte = np.ogrid[:rows, :MMA_K_BYTES]
        if op.attrs["transposed"][side]:
            k, along = byte // dtype.size, row * dtype.size + byte % dtype.size
            offsets = (
                start + along % width + along // width * leading + k % 8 * width + k // 8 * stride
            )
        else:
            offsets = start + byte + row % 8 * width + row // 8 * stride
        addresses = self.shared.address + swizzled(offsets, width)
        if addresses.max() >= self.shared.high:
            raise Hazard(f"{op} leaves shared memory")
        return _widened(memory.read(addresses, ir.U8), dtype), addresses.ravel()

    @ir.rule("wgmma")
    def run_wgmma(self, op: ir.Op, *operands: Array) -> Arrays:
        count, product, read = len(op.results), np.array(0), []
        width = 4 if op.operands[count].dtype is ir.U32 else 1
        for at in range(count, len(operands), width + 1):
            b, addresses = self._described(op, 1, operands[at + width], 2 * count)
            read.append(addresses)
            if width == 1:
                a, addresses = self._described(op, 0, operands[at], 64)
                read.append(addresses)
            else:
                a = self._rows_in(operands[at : at + width], op.attrs["a"])
            product = product + a.reshape(len(b), 64, -1) @ b.swapaxes(1, 2)
        addresses = np.unique(np.concatenate(read))
        if any(np.isin(x.addresses, addresses).any() for x in self.unfenced + self.just_fenced):
            raise Hazard(f"{op} reads what was written with no proxy fence after it")
        accumulators = self._accumulate(op, product.reshape(-1, 16, 2 * count), operands[:count])
        touch = Touch(addresses, np.full(len(addresses), _BACKGROUND - 1), self.markers, op)
        self.wgmmas[-1].append((touch, accumulators))
        self.running.update(map(id, accumulators))
        return accumulators

    @ir.rule("wgmma_commit")
    def run_wgmma_commit(self, op: ir.Op) -> None:
        self.wgmmas.append([])

    @ir.rule("wgmma_wait")
    def run_wgmma_wait(self, op: ir.Op, *accumulators: Array) -> Arrays:
        while len(self.wgmmas) > op.attrs["pending"] + 1:
            for touch, finished in self.wgmmas.pop(0):
                self.touches.append(touch)
                self.running.difference_update(map(id, finished))
        return accumulators
