"""The rules that lower one role's block IR to thread IR: its barriers, copies and products."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import pairwise

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.handwritten.accesses import BufferAccesses
from anytile.cuda.handwritten.kernel import Kernel, work_of
from anytile.cuda.handwritten.warps import Warps
from anytile.cuda.lowering import CudaLowering
from anytile.cuda.mma.dots import Dot, mark_read
from anytile.cuda.mma.units import Unit
from anytile.cuda.operations import MBARRIER, MBARRIER_BYTES
from anytile.gpu.block_ir import buffer_of
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_ir import WARP, Among, thread_index
from anytile.gpu.thread_mapping import ThreadMapping


def mbarrier_at(address: ir.Value) -> ir.Value:
    return ir.emit("as_mbarrier", [address], [(MBARRIER, ())]).result


def _are_pieces(a: ir.Op, b: ir.Op) -> bool:
    """Whether two stores are parts of one statement's, which are all of different sizes."""
    return (
        a.location == b.location
        and a.operands[0] is b.operands[0]
        and a.operands[2].shape != b.operands[2].shape
    )


class RoleLowering(CudaLowering):
    """Threads write what the `copied` mbarriers announce, so a fence follows their waits."""

    accesses: BufferAccesses

    def __init__(
        self,
        function: ir.Function,
        kernel: Kernel,
        warps: Warps,
        role: int,
        arch: Arch,
        copied: Collection[ir.Barriers],
    ) -> None:
        super().__init__(function, ThreadMapping(warps.threads[role]), arch)
        self.kernel, self.warps, self.role, self.copied = kernel, warps, role, copied
        self.accesses = BufferAccesses(function, self.mapping, self.registers, kernel)
        self.work = work_of(function)
        self.copies = self._find_copies()
        self._touches_buffers = any(  # by its threads' own accesses
            op.name in ir.ACCESSES and op.operands[0] in self.accesses.numbers
            for op in function.body.walk()
            if op not in self.copies
        )
        # The pieces of one copy are waited for together.
        blocks = [function.body, *(x for op in function.body.walk() for x in op.regions)]
        acting = ([op for op in x.ops if ir.acts(op) or op.regions] for x in blocks)
        pairs = (pair for ops in acting for pair in pairwise(ops))
        self.continued = {a for a, b in pairs if b in self.copies and _are_pieces(a, b)}
        self.parts = [op for op in function.body.walk() if op.name == "buffer_part"]
        self._elects = bool(kernel.mbarriers)
        self.rules |= {
            **dict.fromkeys(("async_begin", "async_end"), lambda op: None),
            "async_commit": self._commit,
            "async_wait": self._drain,
            "block_rank": self._block_rank,
            "barrier_arrive": self._arrive,
            "barrier_expect": self._expect,
            "barrier_wait": self._wait,
            "buffer_part": self._buffer_part,
            "tma_boxes": self._tma_boxes,
            "copies_arrive": self._copies_arrive,
            "wgmma_wait_group": self._wait_for_dots,
        }

    # Accesses

    def _is_to_peer(self, store: ir.Op) -> bool:
        return store in self.work and self.kernel.is_remote(self.work[store].operands[1])

    def _find_copies(self) -> dict[ir.Op, ir.Op]:
        """The load of each store that `cp.async` can make with it."""
        uses, found = passes.use_counts(self.function.body), {}
        latest = None  # the load, if nothing has acted since
        for op in self.function.body.walk():
            is_copy = op.name == "store" and latest and op.operands[-1] is latest.result
            if latest and is_copy and op.operands[0] in self.accesses.numbers:
                is_sole = uses[latest.result] == 1 and not self._is_to_peer(op)
                if is_sole and self.accesses.can_copy(latest, op):
                    found[op] = latest
            if op.name == "load" or ir.acts(op) or op.name in ("for", "while", "if"):
                latest = None if op.name != "load" or ir.acts(op) else op
        return found

    def _load(self, op: ir.Op) -> None:
        if tile := self.accesses.whole_tile(op):
            self.accesses.mark(op)
            self.held[op.result] = tile.read(self._access_layout(op))
        elif op not in self.copies.values():
            super()._load(op)

    def _store(self, op: ir.Op) -> None:
        accesses, layout, begin = self.accesses, self._access_layout(op), self.work.get(op)
        if op in self.copies:
            is_async = bool(begin and begin.attrs["queue"] is ir.Queue.CP_ASYNC)
            accesses.copy(self.copies[op], op, layout, is_async)
            if is_async or op in self.continued:
                return
            ir.emit("cp_async_commit")
            ir.emit("cp_async_wait", pending=0)
        elif begin and self._is_to_peer(op):
            accesses.store_to_peer(op, layout, self._unsigned(begin.operands[1]))
            ir.emit("fence_cluster")
        elif tile := accesses.whole_tile(op):
            accesses.mark(op)
            tile.write(self.registers(op.operands[-1]), layout, self.arch.has_stmatrix)
        else:
            super()._store(op)
        self._fence_after(op)

    def _atomic(self, op: ir.Op) -> None:
        super()._atomic(op)
        self._fence_after(op)

    def _fence_after(self, op: ir.Op) -> None:
        number = self.accesses.numbers.get(op.operands[0])
        if number is not None and self.kernel.feeds_hardware[number]:
            self._fence_proxy()

    def _fence_proxy(self) -> None:
        if self.arch.has_wgmma or self.arch.has_tma:
            ir.emit("fence_proxy_async")

    def _meet(self) -> None:
        ir.emit("thread_barrier", among=self.mapping.barrier_scope)

    def _commit(self, op: ir.Op) -> None:
        """A TMA store is made by the threads, and is over at once."""
        if op.attrs["queue"] is ir.Queue.CP_ASYNC:
            ir.emit("cp_async_commit")

    def _drain(self, op: ir.Op) -> None:
        if op.attrs["queue"] is ir.Queue.CP_ASYNC:
            ir.emit("cp_async_wait", pending=op.attrs["pending"])
            self._fence_proxy()
            self._meet()

    # Products

    def _place_of(self, part: ir.Op) -> range:
        matrix = part.attrs["matrix"]
        if matrix.start.step:
            return self.accesses.place(part.operands[0])
        last = matrix.start.origin + (matrix.rows - 1) * matrix.pitch + matrix.bytes - 1
        return self.accesses.place(part.operands[0], matrix.start.origin, last)

    def _buffer_part(self, op: ir.Op) -> None:
        handle = buffer_of(op.result)
        base, start = op.operands
        like = handle.element, handle.shape
        tile = self.accesses.tile(base, start, op.attrs["matrix"], like)
        address = ir.emit("pinned", [tile.buffer], [tile.buffer.type]).result
        self.shared[op.result] = replace(tile, buffer=address)
        ir.emit("memory_effect", group=self._place_of(op))

    def _mark_operands(self) -> None:
        """Any of them may have been read until now, by another warp. That needs no barrier here."""
        for place in dict.fromkeys(map(self._place_of, self.parts)):
            ir.emit("memory_effect", group=place, follows=False)

    def _dot_start(self, op: ir.Op) -> None:
        operands, dot = [self.placed[x] for x in op.operands[:2]], Dot(self.mapping, op.operands[0])
        # The assembler serialises instructions of different widths that run on one accumulator.
        dot.narrows_for_a = False
        self.held[op.result] = dot.start(op, operands, self.registers(op.operands[2]))
        if op.attrs["unit"] is not Unit.WGMMA:
            self._mark_operands()
        elif any(isinstance(x, SharedTile) and x.stage is None for x in operands):
            mark_read(operands)  # this buffer is ours, and is soon used for something else
            registers = self.held[op.result]
            types = [x.type for x in registers]
            self.held[op.result] = ir.emit("wgmma_wait", registers, types, pending=0).results

    def _dot_wait(self, op: ir.Op) -> None:
        super()._dot_wait(op)
        self._mark_operands()

    def _wait_for_dots(self, op: ir.Op) -> None:
        self.copy(op)
        self._mark_operands()

    # Barriers

    def _unsigned(self, x: ir.Value) -> ir.Value:
        return ir.cast(self.scalar(x), ir.U32)

    def _block_rank(self, op: ir.Op) -> None:
        rank = ir.emit("rank_in_cluster", (), [(ir.U32, ())]).result
        self.held[op.result] = [ir.cast(rank, ir.I32)]

    def _in_block(self, address: ir.Value, rank: ir.Value, is_remote: bool) -> ir.Value:
        if not is_remote:
            return address
        return ir.emit("cluster_address", [address, self._unsigned(rank)], [address.type]).result

    def _mbarrier(self, op: ir.Op, index: ir.Value, rank: ir.Value, is_remote: bool) -> ir.Value:
        number = self._unsigned(index) + self.kernel.mbarriers[op.attrs["barriers"]]
        address = self._unsigned(self.function.body.params[-1]) + number * MBARRIER_BYTES
        return mbarrier_at(self._in_block(address, rank, is_remote))

    def _by_one_thread(self, build: Callable[[], object]) -> None:
        is_elected = ir.emit("elect", [self._is_first_warp], [(ir.BOOL, ())]).result
        ir.emit("if", [is_elected], (), [ir.region(build), ir.Block()])

    def _arrive(self, op: ir.Op) -> None:
        group, (index, rank, count) = op.attrs["barriers"], op.operands
        if group.kind is ir.BarrierKind.CLUSTER:
            ir.emit("cluster_arrive")
            return
        if group.kind is ir.BarrierKind.NAMED:
            number, threads = self.warps.barriers[group]
            ir.emit("named_barrier", number=number, threads=threads, waits=op.attrs["waits"])
            return
        is_remote, threads = self.kernel.is_remote(rank), self.mapping.threads
        mbarrier = self._mbarrier(op, index, rank, is_remote)
        is_each_thread, scale = ir.equals(count, threads), self.kernel.scales.get(group, 1)
        if op.attrs["after_copies"]:
            # That arrival orders only the copies, so any other store needs a plain one too.
            counts = is_each_thread and scale > 1
            ir.emit("cp_async_mbarrier_arrive", [mbarrier], counts=counts)
            scale -= 1 if counts else 0
        total = self._unsigned(count) * scale
        if is_remote:
            is_by_each = scale >= threads and self.kernel.stores_to_peers(self.function)
        else:
            is_by_each = is_each_thread and self._touches_buffers
        if is_by_each:
            # compute-sanitizer would not see that one lane arrives for the others' accesses.
            operands = [mbarrier, ir.quotient(total, threads), ir.TRUE]
            ir.emit("mbarrier_arrive_by", operands, is_remote=is_remote)
            return
        # Each warp makes its share of the arrivals, if they divide. Or else one makes them all.
        is_even = isinstance(count, ir.Constant) and count.value % (threads // WARP) == 0
        each = threads if not is_even else WARP
        ir.emit("thread_barrier", among=Among.WARP if each == WARP else Among.BLOCK)
        share = ir.quotient(total, threads // each)
        operands = [mbarrier, share, ir.equal(thread_index() & each - 1, 0)]
        ir.emit("mbarrier_arrive_by", operands, is_remote=is_remote)

    def _expect(self, op: ir.Op) -> None:
        index, rank, size = op.operands
        operands = [self._mbarrier(op, index, rank, False), self._unsigned(size)]
        self._by_one_thread(lambda: ir.emit("mbarrier_add_tx", operands))

    def _wait(self, op: ir.Op) -> None:
        group, (index, rank, is_odd) = op.attrs["barriers"], op.operands
        if group.kind is ir.BarrierKind.CLUSTER:
            ir.emit("cluster_wait")
        elif group.kind is ir.BarrierKind.MBARRIER:
            ir.emit("mbarrier_wait", [self._mbarrier(op, index, rank, False), self.scalar(is_odd)])
            if group in self.copied:
                if self.kernel.blocks > 1:
                    ir.emit("fence_cluster")
                self._fence_proxy()

    def _tma_boxes(self, op: ir.Op) -> None:
        (base, start, source, pitch, index, rank), is_remote = op.operands, op.attrs["is_remote"]

        def load() -> None:
            mbarrier = self._mbarrier(op, index, rank, is_remote)
            if op.attrs["bytes"]:
                ir.emit("mbarrier_add_tx", [mbarrier, ir.constant(op.attrs["bytes"], ir.U32)])
            first = self._in_block(self.accesses.address(base, start), rank, is_remote)
            for box in op.attrs["boxes"]:
                address = self.scalar(source) + self.scalar(pitch) * box.row + box.column
                operands = [first + box.target, mbarrier, address]
                ir.emit("tma_load_box", operands, tensor_map=box.tensor_map)

        ir.emit("memory_effect", group=self.accesses.place(base), writes=True, lasts=False)
        self._by_one_thread(load)

    def _copies_arrive(self, op: ir.Op) -> None:
        index, rank = op.operands
        mbarrier = self._mbarrier(
            op, index, rank, bool(op.attrs["bytes"]) and self.kernel.blocks > 1
        )
        if not op.attrs["bytes"]:
            if op.attrs["is_fenced"]:
                ir.emit("cp_async_commit")
                ir.emit("cp_async_wait", pending=0)
                self._fence_proxy()
                self._meet()
            else:
                ir.emit("cp_async_mbarrier_arrive", [mbarrier])
            return
        self._meet()
        operands = [mbarrier, ir.constant(op.attrs["bytes"], ir.U32)]
        self._by_one_thread(lambda: ir.emit("mbarrier_complete_tx", operands))
