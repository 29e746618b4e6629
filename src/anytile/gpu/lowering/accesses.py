"""Lowers loads, stores and atomics: each thread moves the vectors that its layout gives it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from anytile import ir
from anytile.gpu import words
from anytile.gpu.layouts.linear import Bits, Layout, axis_bits, span
from anytile.gpu.lowering.conversions import share
from anytile.gpu.shared_memory.tiles import SharedTile
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import Registers

Get = Callable[[ir.Value, Layout], Registers]


class _Piece(NamedTuple):
    """What one instruction moves."""

    address: ir.Value
    live: ir.Value
    indices: Sequence[int]


def read_only_arrays(function: ir.Function) -> set[ir.Value]:
    """The arrays that cannot change while the kernel runs, as far as it could tell."""
    ops = list(function.body.walk())
    if any(ir.is_fence(op) or op.attrs.get("volatile") for op in ops):
        return set()
    written = {op.operands[0] for op in ops if op.name in ("store", "atomic")}
    arrays = [x for x in function.body.params if x.dtype is ir.MEMORY]
    return {x for x in arrays if not any(ir.may_overlap(function, x, y) for y in written)}


class Accesses:
    """`get` gives a tile's registers, and `buffers` the shared address of each scratch buffer."""

    def __init__(
        self,
        function: ir.Function,
        mapping: ThreadMapping,
        get: Get,
        buffers: Mapping[ir.Value, ir.Value],
    ) -> None:
        self.function, self.mapping, self.get, self.buffers = function, mapping, get, buffers
        self.read_only = read_only_arrays(function)
        self.has_scratch = any(op.name == "scratch" for op in function.body.walk())

    def load(self, op: ir.Op, layout: Layout, vector: Bits) -> Registers:
        access, (fill, *_) = ir.Access.split(op.operands)
        is_constant = access.base in self.read_only
        bypasses_l1 = op.attrs["cache"] is ir.Cache.GLOBAL
        # Threads could see different values in memory that changes, so one reads for all.
        once = op.attrs["volatile"] or (bypasses_l1 and not is_constant)
        pieces = list(self._pieces(access, layout, vector, once))
        if not is_constant:
            self._open(op)
        held: dict[int, ir.Value] = {}
        with self._ordered(op, len(pieces)) as attrs:
            attrs["read_only"] = is_constant and not bypasses_l1
            for address, live, indices in pieces:
                loaded = words.load(address, live, self.get(fill, layout)[0], len(indices), **attrs)
                held.update(zip(indices, loaded, strict=True))
        registers = [held[index] for index in layout.indices]
        return share(self.mapping, registers, layout) if once else registers

    def copy(self, op: ir.Op, layout: Layout, vector: Bits, tile: SharedTile) -> None:
        """The hardware copies whole words from global memory, and can only fill with zeros."""
        access, (fill, *_) = ir.Access.split(op.operands)
        size = fill.dtype.size << len(vector)
        is_zero = isinstance(fill, ir.Constant) and not ir.bits_of(fill)
        may_be_stale = op.attrs["cache"] is ir.Cache.GLOBAL and access.base not in self.read_only
        least = words.VECTOR_BYTES if may_be_stale else words.WORD_BYTES  # narrower ones use L1
        if size < least or not is_zero or self._space(access) != "global":
            return tile.write(self.load(op, layout, vector), layout)
        if access.base not in self.read_only:
            self._open(op)
        acts = self.mapping.is_first_among(layout.copy_mask)
        for address, live, (index, *_) in self._pieces(access, layout, vector, once=False):
            ir.emit("copy_async", [address, live, tile.address_of(layout, index), acts], bytes=size)

    def store(self, op: ir.Op, layout: Layout, vector: Bits) -> None:
        access, (value,) = ir.Access.split(op.operands)
        held = dict(zip(layout.indices, self.get(value, layout), strict=True))
        pieces = list(self._pieces(access, layout, vector, once=True))
        self._open(op)
        with self._ordered(op, len(pieces)) as attrs:
            for address, live, indices in pieces:
                words.store(address, live, [held[index] for index in indices], **attrs)

    def atomic(self, op: ir.Op, layout: Layout, vector: Bits, is_used: bool) -> Registers:
        access, data = ir.Access.split(op.operands)
        held = [dict(zip(layout.indices, self.get(x, layout), strict=True)) for x in data]
        vector = vector if self._space(access) == "global" else ()
        pieces = list(self._pieces(access, layout, vector, once=True))
        self._open(op)
        reads = is_used or op.attrs["order"].acquires  # a reduction alone acquires nothing
        old: dict[int, ir.Value] = {}
        with self._ordered(op, len(pieces)) as attrs:
            for address, live, indices in pieces:
                values = [registers[index] for registers in held for index in indices]
                types = [(op.result.dtype, ())] * len(indices) if reads else []
                results = ir.emit(
                    "thread_atomic", [address, live, *values], types, (), **attrs
                ).results
                old.update(zip(indices, results, strict=False))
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
        attrs = {**op.attrs, "scope": scope, "space": self._space(ir.Access.split(op.operands)[0])}
        if ir.is_fence(op) and (count > 1 or order is ir.Order.SEQ_CST):
            ir.fence_before(order, scope)
            yield {**attrs, "order": ir.Order.RELAXED}
            ir.fence_after(order, scope)
        else:
            yield attrs

    def _space(self, access: ir.Access) -> str:
        if access.base in self.buffers:
            return "shared"
        is_array = self.function.parameter_of(access.base) or not self.has_scratch
        return "global" if is_array else "generic"

    def _open(self, op: ir.Op) -> None:
        base, writes = op.operands[0], op.name in ("store", "atomic") or ir.is_fence(op)
        if base in self.buffers:
            ir.emit("phase", [self.buffers[base]], writes=writes)
        if base not in self.buffers or ir.is_fence(op):
            parameter = None if ir.is_fence(op) else self.function.parameter_of(base)
            ir.emit("phase", group=parameter and parameter.group, writes=writes)

    def _pieces(
        self, access: ir.Access, layout: Layout, vector: Bits, once: bool
    ) -> Iterator[_Piece]:
        """With `once`, only the first of the threads that hold copies is live."""

        def scalar(x: ir.Value) -> ir.Value:
            return self.get(x, layout)[0]

        firsts = layout.without(vector)
        buffer = self.buffers.get(access.base)
        origin = scalar(access.start)
        if buffer is None and not access.base.shape:
            origin += scalar(access.base)
        lives = [self.mapping.is_first_among(layout.copy_mask * once)] * len(firsts.indices)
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
                if not (isinstance(high, ir.Constant) and high.value > place + sum(along.threads)):
                    lives[number] &= high - own > place
        addresses = [origin]
        for bit in firsts.registers:
            addresses += [address + strides[bit] for address in addresses]
        gathered = [access.offsets, access.mask, *[access.base] * bool(access.base.shape)]
        tiles = [dict(zip(layout.indices, self.get(x, layout), strict=True)) for x in gathered]
        for index, address, live in zip(firsts.indices, addresses, lives, strict=True):
            offset, mask, *base = (tile[index] for tile in tiles)
            address = sum(base, address + offset)
            if buffer is not None:
                address = buffer + ir.cast(address, ir.U32)
            yield _Piece(address, live & mask, [index ^ k for k in span(vector)])
