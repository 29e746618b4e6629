"""Lowers loads, stores and atomics: each thread moves the vectors that its layout gives it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile import ir, passes
from anytile.caching import cached_property
from anytile.gpu import words
from anytile.gpu.linear_layout import Bits, Layout, axis_bits, span
from anytile.gpu.lowering.conversions import share
from anytile.gpu.shared_memory.banks import WarpAccess, choose_swizzle, swizzle
from anytile.gpu.shared_memory.owners import Owners, owners_of
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES, SharedTile
from anytile.gpu.thread_ir import COMMUTING, VECTOR_BYTES, WORD_BYTES, Space
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.tiles.loops import read_only_arrays
from anytile.gpu.tiles.static import static_values
from anytile.gpu.words import Registers

_MANY_PIECES = 16


class Piece(NamedTuple):
    """What one instruction moves."""

    address: ir.Value
    live: ir.Value
    indices: Sequence[int]


def can_copy_async(load: ir.Op, size: int, is_read_only: bool) -> bool:
    """The hardware copies whole words, `size` bytes at a time, and can only fill with zeros."""
    fill = ir.Access.split(load.operands)[1][0]
    may_be_stale = load.attrs["cache"] is ir.Cache.GLOBAL and not is_read_only
    least = VECTOR_BYTES if may_be_stale else WORD_BYTES  # narrower copies go through L1
    return size >= least and isinstance(fill, ir.Constant) and not ir.bits_of(fill)


class Accesses:
    """`get` gives the registers of a value."""

    def __init__(
        self, function: ir.Function, mapping: ThreadMapping, get: Callable[[ir.Value], Registers]
    ) -> None:
        self.function, self.mapping, self.get = function, mapping, get
        self.scratch: dict[ir.Value, ir.Value] = {}  # the shared address of each
        self.read_only = read_only_arrays(function)
        names = {op.name for op in function.body.walk()}
        self.has_scratch, self.has_loops = "scratch" in names, bool(names & {"for", "while"})
        accesses = (op for op in function.body.walk() if op.name in ir.ACCESSES)
        offsets = {ir.Access.split(op.operands)[0].offsets for op in accesses}
        self.index = passes.IndexAnalysis(function)
        self.static = static_values(function, offsets).values

    def load(self, op: ir.Op, layout: Layout) -> Registers:
        vector = op.attrs["vector"]
        access, (fill, *_) = ir.Access.split(op.operands)
        is_constant = access.base in self.read_only
        bypasses_l1 = op.attrs["cache"] is ir.Cache.GLOBAL
        # Threads could see different values in memory that changes, so one reads for all.
        once = op.attrs["volatile"] or (bypasses_l1 and not is_constant)
        pieces = list(self.pieces(access, layout, vector, once or op in self._by_first_thread))
        if not is_constant:
            self.mark(op)
        held: dict[int, ir.Value] = {}
        with self._ordered(op, len(pieces)) as attrs:
            # To save their predicates, the assembler would put such loads off until after stores.
            is_scattered = len(pieces) >= _MANY_PIECES and not (vector or self.has_loops)
            attrs["read_only"] = is_constant and not (bypasses_l1 or is_scattered)
            for address, live, indices in pieces:
                loaded = words.load(address, live, self.get(fill)[0], len(indices), **attrs)
                held.update(zip(indices, loaded, strict=True))
        registers = [held[index] for index in layout.indices]
        return share(self.mapping, registers, layout) if once else registers

    def copy_async(self, op: ir.Op, layout: Layout, tile: SharedTile) -> bool:
        """Says whether it could."""
        (access, (fill, *_)), vector = ir.Access.split(op.operands), op.attrs["vector"]
        size, is_read_only = fill.dtype.size << len(vector), access.base in self.read_only
        if self.space(access) is not Space.GLOBAL or not can_copy_async(op, size, is_read_only):
            return False
        if not is_read_only:
            self.mark(op)
        acts = self.mapping.is_first_among(layout.copy_mask)
        for address, live, (index, *_) in self.pieces(access, layout, vector, once=False):
            ir.emit("copy_async", [address, live, tile.address_of(layout, index), acts], bytes=size)
        return True

    def store(self, op: ir.Op, layout: Layout) -> None:
        access, (value,) = ir.Access.split(op.operands)
        held = dict(zip(layout.indices, self.get(value), strict=True))
        pieces = list(self.pieces(access, layout, op.attrs["vector"], once=True))
        self.mark(op)
        with self._ordered(op, len(pieces)) as attrs:
            for address, live, indices in pieces:
                words.store(address, live, [held[index] for index in indices], **attrs)

    def atomic(self, op: ir.Op, layout: Layout, is_used: bool) -> Registers:
        access, data = ir.Access.split(op.operands)
        held = [dict(zip(layout.indices, self.get(x), strict=True)) for x in data]
        vector = op.attrs["vector"] if self.space(access) is Space.GLOBAL else ()
        pieces = list(self.pieces(access, layout, vector, once=True))
        reads = is_used or op.attrs["order"].acquires  # a reduction alone acquires nothing
        kind, dtype = op.attrs["kind"], data[0].dtype
        commutes = kind in COMMUTING and dtype.is_integer and not (reads or ir.is_fence(op))
        self.mark(op, family=(kind, dtype) if commutes else None)
        old: dict[int, ir.Value] = {}
        with self._ordered(op, len(pieces)) as attrs:
            for address, live, indices in pieces:
                values = [registers[index] for registers in held for index in indices]
                types = [(op.result.dtype, ())] * len(indices) if reads else []
                atomic = ir.emit("thread_atomic", [address, live, *values], types, (), **attrs)
                old.update(zip(indices, atomic.results, strict=False))
        if not is_used:
            return ()
        return share(self.mapping, [old[index] for index in layout.indices], layout)

    @contextmanager
    def _ordered(self, op: ir.Op, count: int) -> Iterator[dict[str, object]]:
        """Gives the attributes of the `count` instructions of `op`, and fences them if need be.

        A fence on each side orders many accesses for less than each ordering itself. No
        instruction is sequentially consistent without one.
        """
        order, scope = op.attrs["order"], op.attrs["scope"]
        if scope is ir.Scope.BLOCK and self.mapping.blocks > 1:
            scope = ir.Scope.DEVICE  # the program has several blocks
        attrs = {**op.attrs, "scope": scope, "space": self.space(ir.Access.split(op.operands)[0])}
        attrs = {key: x for key, x in attrs.items() if key not in ("vector", "threads")}
        if ir.is_fence(op) and (count > 1 or order is ir.Order.SEQ_CST):
            ir.fence_before(order, scope)
            yield {**attrs, "order": ir.Order.RELAXED}
            ir.fence_after(order, scope)
        else:
            yield attrs

    def space(self, access: ir.Access) -> Space:
        if access.base in self.scratch:
            return Space.SHARED
        is_array = self.function.parameter_of(access.base) or not self.has_scratch
        return Space.GLOBAL if is_array else Space.GENERIC

    @cached_property
    def _by_first_thread(self) -> set[ir.Op]:
        """Scalars' accesses to shared memory, but for the loads whose results others need.

        A serial loop over them then has no barriers, as when one thread sums up some counts.
        """
        ops, found = list(self.function.body.walk()), set()
        needed = {x for op in ops for region in op.regions for x in region.results}
        for op in reversed(ops):
            is_plain = op.name in ("load", "store") and not ir.is_strong(op)
            is_shared = is_plain and self.is_shared(op.operands[0])
            is_own = is_shared or op.name in ir.ELEMENTWISE or (is_plain and op.name == "store")
            has_tiles = any(x.shape for x in (*op.operands, *op.results))
            if has_tiles or not is_own or not needed.isdisjoint(op.results):
                needed.update(op.operands)
            elif is_shared:
                found.add(op)
        return found

    def is_shared(self, base: ir.Value) -> bool:
        return ir.is_scratch(base)

    def family_of(self, op: ir.Op) -> Hashable:
        """Accesses of one family need no barrier between them."""
        return "first thread" if op in self._by_first_thread else None

    def mark(self, op: ir.Op, *, family: Hashable = None) -> None:
        base, writes = op.operands[0], op.name in ("store", "atomic") or ir.is_fence(op)
        if base in self.scratch:
            buffer, owners = self.scratch[base], self.owners(op)
            family = family or self.family_of(op)
            ir.emit("memory_effect", [buffer], writes=writes, owners=owners, family=family)
        if base not in self.scratch or ir.is_fence(op):
            parameter = None if ir.is_fence(op) else self.function.parameter_of(base)
            ir.emit(
                "memory_effect", group=parameter and parameter.group, writes=writes, family=family
            )

    def owners(self, op: ir.Op) -> Owners | None:
        """For an access to scratch. Only the first of the threads with copies writes."""
        access, data = ir.Access.split(op.operands)
        scratch = access.base.defined_by("scratch")
        if not scratch or (offsets := self.known_offsets(access)) is None:
            return None
        layout = access.offsets.layout or self.mapping.scalar_layout
        assert isinstance(layout, Layout)
        threads = np.arange(self.mapping.threads)
        threads = threads if op.name == "load" else threads[threads & layout.copy_mask == 0]
        indices = np.bitwise_xor.outer(np.array(span(layout.threads))[threads], layout.indices)
        bounds, unit = self.index.ranges[access.start], data[0].dtype.size
        size = scratch.attrs["bytes"]
        return owners_of(access.base, size, access.start, bounds, offsets[indices], threads, unit)

    @cached_property
    def _swizzles(self) -> dict[ir.Value, int]:
        """For each scratch that only its own accesses can reach."""
        ops, uses = list(self.function.body.walk()), passes.use_counts(self.function.body)
        found = {}
        for scratch in (op for op in ops if op.name == "scratch"):
            own = [op for op in ops if op.name in ir.ACCESSES and op.operands[0] is scratch.result]
            can_swizzle = (
                len(own) == uses[scratch.result] and not scratch.attrs["bytes"] % BANK_ROW_BYTES
            )
            if can_swizzle:
                known = [x for op in own if (x := self._of_first_warp(op))]
                found[scratch.result] = choose_swizzle(known)
        return found

    def _of_first_warp(self, op: ir.Op) -> WarpAccess | None:
        (access, data), vector = ir.Access.split(op.operands), op.attrs["vector"]
        layout = access.offsets.layout
        if not isinstance(layout, Layout) or (offsets := self.known_offsets(access)) is None:
            return None
        lanes, size = span(layout.threads[: self.mapping.lane_bits]), data[0].dtype.size
        return WarpAccess(offsets[lanes], size << len(vector), len(layout.indices) >> len(vector))

    def known_offsets(self, access: ir.Access) -> NDArray[np.int64] | None:
        """Each lane's, from the access's start."""
        strides = [x.value for x in access.strides if isinstance(x, ir.Constant)]
        gathered = access.offsets
        if len(strides) < len(access.shape) or not (
            isinstance(gathered, ir.Constant) or gathered in self.static
        ):
            return None
        given = gathered.value if isinstance(gathered, ir.Constant) else self.static[gathered]
        viewed = np.tensordot(np.array(strides, np.int64), np.indices(access.shape), 1)
        return np.ravel(viewed + given)

    def pieces(
        self, access: ir.Access, layout: Layout, vector: Bits, once: bool
    ) -> Iterator[Piece]:
        """With `once`, only the first of the threads that hold copies is live."""

        def scalar(x: ir.Value) -> ir.Value:
            return self.get(x)[0]

        firsts = layout.without(vector)
        buffer = self.scratch.get(access.base)
        origin, displacement = scalar(access.start), 0
        # Added last, it is part of the instruction, and accesses that differ in it share the rest.
        last = origin.defined_by("add") if not firsts.registers else None
        if last and isinstance(last.operands[1], ir.Constant):
            origin, displacement = last.operands[0], int(last.operands[1].value)
        if buffer is None and not access.base.shape:
            origin += scalar(access.base)
        lives = [self.mapping.is_first_among(layout.copy_mask if once else 0)] * len(firsts.indices)
        strides: dict[int, ir.Value] = {}
        for axis in range(len(access.shape)):
            distances = {bit: 1 << i for i, bit in enumerate(axis_bits(access.shape, axis))}
            along = firsts.renamed(distances)
            own = ir.cast(self.mapping.spread(along.threads), ir.I32)
            stride, low, high = (
                scalar(x[axis]) for x in (access.strides, access.lows, access.highs)
            )
            origin += ir.cast(own, ir.I64) * stride
            strides |= {bit: stride * distance for bit, distance in distances.items()}
            for number, place in enumerate(span(distances.get(x, 0) for x in firsts.registers)):
                if not ir.equals(low, 0):
                    lives[number] &= low - own <= place
                if isinstance(high, ir.Constant) and high.value <= place:
                    lives[number] = ir.FALSE
                elif not (
                    isinstance(high, ir.Constant) and high.value > place + sum(along.threads)
                ):
                    lives[number] &= high - own > place
        if (steps := self._steps(access.offsets, firsts)) is not None:
            origin += scalar(access.offsets)
        if buffer is None and firsts.registers and self.has_loops:
            origin = ir.emit("opaque", [origin], [origin.type]).result
        addresses = [origin]
        for bit in firsts.registers:
            addresses += [address + strides[bit] for address in addresses]
        gathered = [access.offsets, access.mask] + ([access.base] if access.base.shape else [])
        tiles = [dict(zip(layout.indices, self.get(x), strict=True)) for x in gathered]
        for index, address, live in zip(firsts.indices, addresses, lives, strict=True):
            offset, mask, *base = (tile[index] for tile in tiles)
            address = (
                sum(base, address + (offset if steps is None else steps[index])) + displacement
            )
            if buffer is not None:
                digits = self._swizzles.get(access.base, 0)
                address = buffer + swizzle(ir.cast(address, ir.U32), digits)
            yield Piece(address, live & mask, [index ^ k for k in span(vector)])

    def _steps(self, offsets: ir.Value, layout: Layout) -> dict[int, int] | None:
        """How far each register's offset is from the first's, if every thread agrees.

        One address and constants then serve, where each would have had registers of its own.
        """
        if offsets not in self.static or not layout.registers:
            return None
        indices = np.bitwise_xor.outer(span(layout.threads), layout.indices)
        table = np.ravel(self.static[offsets])[indices]
        steps = table - table[:, :1]
        if (steps != steps[0]).any():
            return None
        return dict(zip(layout.indices, map(int, steps[0]), strict=True))
